"""One packet as a bundle.

Fields are taken out of a copy of the packet, so whatever stays behind is what was lost. What a profile requires and
the packet lacks is marked as unknown, and never made up.
"""

import json
import re
import uuid
from typing import Any
from urllib.parse import quote

from heartline.cohort.problems import Finding, Packet
from heartline.cohort.targets.base import as_list, pruned
from heartline.cohort.targets.fhir import terms
from heartline.cohort.targets.fhir.terms import ABSENT, coded, concept, moment, reference, take_date, take_from

MCODE = "http://hl7.org/fhir/us/mcode/StructureDefinition/mcode-"
_US_CORE = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-"
_HL7 = "http://terminology.hl7.org/CodeSystem/"
_GENDERS = {"MALE": "male", "FEMALE": "female", "OTHER_SEX": "other", "UNKNOWN_SEX": "unknown"}
_STATUSES = {
    "clinical_status": ("condition-clinical", "active recurrence relapse inactive remission resolved"),
    "verification_status": ("condition-ver-status", "unconfirmed provisional differential confirmed refuted"),
}
# A profile, and the SNOMED CT codes of its clinical and its pathologic observation.
_STAGES = {
    "primary_tumor_category": ("tnm-primary-tumor-category", "399504009", "384625004"),
    "regional_nodes_category": ("tnm-regional-nodes-category", "399534004", "371494008"),
    "distant_metastases_category": ("tnm-distant-metastases-category", "399387003", "371497001"),
    "stage_group": ("tnm-stage-group", "399537006", "399588009"),
}
_SURGERY, _RADIOTHERAPY, _COURSE = "387713003", "108290001", "1217123003"


class Bundle:
    """Of a valid packet: `rendered` is the bundle, and `left` is what it could not take."""

    def __init__(self, packet: Packet, cohort: str) -> None:
        self.left = left = pruned(packet)
        self.findings: list[Finding] = []
        self.donor: str = left["subject"].pop("id")
        if left["id"] == self.donor:
            del left["id"]
        self._system = f"urn:heartline:cohort:{quote(cohort, safe='')}"
        self._entries: list[Packet] = []
        self._names: set[str] = set()
        self._subject = self._patient(left["subject"])
        conditions = as_list(left.get("cancer_condition"))
        self._conditions: dict[str, Packet] = {}
        for condition in sorted(conditions, key=lambda condition: condition["condition_type"]):
            self._condition(condition)
        for medication in left.get("medication_statement", []):
            self._medication(medication)
        for procedure in left.get("cancer_related_procedures", []):
            self._procedure(procedure)
        for specimen in left.get("genomics_report", {}).get("genetic_specimen", []):
            self._specimen(specimen)
        self.rendered = {
            "resourceType": "Bundle",
            "id": self._name("Bundle"),
            "meta": {"profile": [f"{MCODE}patient-bundle"]},
            "type": "collection",
            "entry": pruned(self._entries),
        }

    def _name(self, *parts: str) -> str:
        """The same in each rendering, so that a server replaces a resource and does not add another."""
        name = str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps([self._system, self.donor, *parts])))
        if name in self._names:  # Two entities of the packet share an id.
            return self._name(*parts, str(len(self._names)))
        self._names.add(name)
        return name

    def _add(self, kind: str, profile: str, identifier: str, **elements: Any) -> Packet:
        """Gives a reference to the new resource."""
        name = self._name(profile, identifier)
        is_patient = kind == "Patient"
        resource = {
            "resourceType": kind,
            # Readers, ours among them, know a patient by this id.
            "id": identifier if is_patient and re.fullmatch(r"[A-Za-z0-9.-]{1,64}", identifier) else name,
            "meta": {"profile": [MCODE + profile]},
            "identifier": [{"system": self._system if is_patient else None, "value": identifier}],
            "subject": None if is_patient else self._subject,
        }
        self._entries.append({"fullUrl": f"urn:uuid:{name}", "resource": resource | elements})
        return reference(name)

    def _patient(self, subject: Packet) -> Packet:
        died, deceased = moment(self.left.pop("date_of_death", None)), subject.pop("deceased", None)
        origins = [
            {"url": _US_CORE + key, "extension": [{"url": "text", "valueString": subject.pop(key)}]}
            for key in ("race", "ethnicity")
            if key in subject
        ]
        patient = self._add(
            "Patient",
            "cancer-patient",
            self.donor,
            extension=origins,
            active=subject.pop("active", None),
            name=[ABSENT],
            gender=_GENDERS[subject.pop("sex", "UNKNOWN_SEX")],
            birthDate=subject.pop("date_of_birth", None),
            **({"deceasedDateTime": died} if died else {"deceasedBoolean": deceased}),
        )
        self._entries[-1]["resource"]["identifier"] += [{"value": name} for name in subject.pop("alternate_ids", [])]
        return patient

    def _condition(self, condition: Packet) -> None:
        kind, name = condition.pop("condition_type"), condition.pop("id")
        diagnosed = moment(condition.pop("date_of_diagnosis", None))
        histology = take_from(condition, "histology_morphology_behavior", systems=(terms.SNOMED, f"{_HL7}icd-o-3"))
        extensions = _extensions("histology-morphology-behavior", histology)
        if diagnosed:
            url = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
            extensions.append({"url": url, "valueDateTime": diagnosed})
        self._conditions[name] = self._add(
            "Condition",
            f"{kind}-cancer-condition",
            name,
            extension=extensions,
            clinicalStatus=_status(condition, "clinical_status"),
            verificationStatus=_status(condition, "verification_status"),
            category=[coded("problem-list-item", f"{_HL7}condition-category")],
            code=concept(condition.pop("code")),
            bodySite=_sites(condition, "body_site"),
            onsetDateTime=diagnosed,
        )
        if kind == "primary":  # The guide stages no other.
            resource = self._entries[-1]["resource"]
            groups = [self._staging(staging, self._conditions[name]) for staging in condition.get("tnm_staging", [])]
            resource["stage"] = [{"assessment": [group]} for group in groups]

    def _staging(self, staging: Packet, condition: Packet) -> Packet:
        name, is_clinical = staging.pop("id"), staging.pop("tnm_type") == "clinical"
        del staging["cancer_condition"]  # its place says as much
        methods = {key: concept(staging[key].pop("staging_system", None), terms.STAGING_SYSTEMS) for key in _STAGES}
        staged = take_date(staging, "date")
        members: list[Packet] = []
        for key, (profile, clinical, pathologic) in _STAGES.items():
            members.append(
                self._add(
                    "Observation",
                    profile,
                    name,
                    status="final",
                    code=coded(clinical if is_clinical else pathologic),
                    focus=[condition],
                    **({"effectiveDateTime": staged} if staged else {"effectivePeriod": ABSENT}),
                    valueCodeableConcept=concept(staging[key].pop("data_value")),
                    method=methods[key] or methods["stage_group"] or ABSENT,
                    hasMember=list(members) if key == "stage_group" else None,
                )
            )
        return members[-1]

    def _reasons(self, entity: Packet, path: str) -> Packet:
        """A treatment that names no condition is for the patient's one cancer."""
        named = entity.get("reason_reference", list(self._conditions) if len(self._conditions) == 1 else [])
        entity["reason_reference"] = [name for name in named if name not in self._conditions]
        reasons = {
            "reasonReference": [self._conditions[name] for name in named if name in self._conditions],
            "reasonCode": [concept(entity.pop("reason_code", None))],
        }
        if not pruned(reasons):
            self.findings.append(Finding((path,), "is for no known condition, and mCODE asks for one", "warning"))
        return reasons

    def _medication(self, medication: Packet) -> None:
        period = {key: moment(medication.pop(f"{key}_date", None)) for key in ("start", "end")}
        self._add(
            "MedicationAdministration",
            "cancer-related-medication-administration",
            medication.pop("id"),
            extension=_intent(medication),
            status="completed" if period["end"] else "unknown",
            statusReason=list(map(concept, medication.pop("termination_reason", []))),
            medicationCodeableConcept=concept(medication.pop("medication_code")),
            effectivePeriod=pruned(period) or ABSENT,
            **self._reasons(medication, "medication_statement"),
        )

    def _procedure(self, procedure: Packet) -> None:
        extensions, period = _intent(procedure), {key: take_date(procedure, f"{key}_date") for key in ("start", "end")}
        if procedure.pop("procedure_type") == "surgical":
            profile, category = "cancer-related-surgical-procedure", _SURGERY
            code, sites = concept(procedure.pop("code")), _sites(procedure, "body_site")
        else:
            profile, category = "radiotherapy-course-summary", _RADIOTHERAPY
            code, sites = coded(_COURSE), take_from(procedure, "body_site")
            # The profile fixes the code, and has room for the packet's only if that is a modality.
            modality = concept(procedure["code"], terms.MODALITIES) or {}
            if modality.get("coding", [{}])[0].get("code") in terms.MODALITIES.values():
                del procedure["code"]
                inner = _extensions("radiotherapy-modality", [modality])
                extensions.append({"url": f"{MCODE}radiotherapy-modality-and-technique", "extension": inner})
        self._add(
            "Procedure",
            profile,
            procedure.pop("id"),
            extension=extensions,
            status="completed" if period["end"] else "unknown",
            category=coded(category),
            code=code,
            performedPeriod=pruned(period) or ABSENT,
            bodySite=sites,
            **self._reasons(procedure, "cancer_related_procedures"),
        )

    def _specimen(self, specimen: Packet) -> None:
        self._add(
            "Specimen",
            "human-specimen",
            specimen.pop("id"),
            type=concept(specimen.pop("specimen_type")),
            collection={"bodySite": next(iter(_sites(specimen, "collection_body")), None)},
        )


def _extensions(name: str, concepts: list[Packet]) -> list[Packet]:
    return [{"url": MCODE + name, "valueCodeableConcept": each} for each in concepts]


def _intent(treatment: Packet) -> list[Packet]:
    return _extensions("procedure-intent", take_from(treatment, "treatment_intent", terms.INTENTS))


def _sites(entity: Packet, key: str) -> list[Packet]:
    """The side goes on each site, or on a site of its own if there is none."""
    side = _extensions("laterality-qualifier", take_from(entity, "laterality", terms.SIDES))
    # The first packets gave a site as plain text.
    sites = [{"text": site} if isinstance(site, str) else concept(site) for site in as_list(entity.pop(key, None))]
    return [{"extension": side} | (site or {}) for site in sites or ([{}] if side else [])]


def _status(condition: Packet, key: str) -> Packet | None:
    system, codes = _STATUSES[key]
    if key in condition and (code := condition[key]["label"].lower()) in codes.split():
        del condition[key]
        return coded(code, _HL7 + system)
    return None
