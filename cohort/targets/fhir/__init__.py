"""mCODE packets as FHIR R4 bundles, under the profiles of HL7's mCODE guide."""
