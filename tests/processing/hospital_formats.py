"""A made-up hospital, written in each format as sites would write it."""

import random
from dataclasses import dataclass, field
from datetime import date, timedelta

import pandas as pd

from tests.processing import records as r

DIAGNOSES = {"585.3": "N18.3", "401.9": "I10", "427.31": "I48.91", "496": "J44.9"}  # until October 2015, and since
PRODUCTS, INGREDIENT, CREATININE = ("310429", "313988", "197732"), "4603", "2160-0"
STUDY = """horizon_days = 30\nmin_history_days = 0\ndata_end = 2017-12-31\ninfer_follow_up = false
outcome.event = "admission"\nindex.at = "{}"\n"""
# Each class of visit in Tuva's words, OMOP's concepts, HL7's codes and MEDS's codes.
CLASSES = {
    "inpatient": ("acute inpatient", 9201, "IMP", "Visit/IP"),
    "emergency": ("ED", 8870, "EMER", "Visit/ER"),
    "outpatient": ("office visit", 9202, "AMB", "Visit/OP"),
    "home": ("home health", 581476, "HH", "Visit/HH"),
}


@dataclass
class Facts:
    patients: list = field(default_factory=list)
    visits: list = field(default_factory=list)  # number, patient, class, start, end
    diagnoses: list = field(default_factory=list)  # patient, day, revision, code, visit
    medicines: list = field(default_factory=list)  # patient, day, product
    readings: list = field(default_factory=list)  # patient, day, creatinine
    stays: list = field(default_factory=list)  # the truth: patient, admission, discharge


def made_up_hospital(seed, patients=30):
    chance, facts = random.Random(seed), Facts(list(range(1, patients + 1)))
    for patient in facts.patients:
        day = date(2014, 1, 1)
        while (day := day + timedelta(chance.choice([3, 20, 150, 200]) + chance.randrange(30))).year < 2017:
            kind, nights = chance.choice(list(CLASSES)), chance.randrange(5)
            is_stay = kind == "inpatient" or (kind == "emergency" and nights >= 2)
            start, day, number = day, day + timedelta(nights), len(facts.visits) + 1
            facts.visits.append((number, patient, kind, start, day))
            if is_stay and chance.random() < 0.3:  # a transfer
                facts.visits.append((number + 1, patient, "inpatient", day, day := day + timedelta(3)))
            if is_stay:
                facts.stays.append((patient, start, day))
            old, new = chance.choice(list(DIAGNOSES.items()))
            coded = (9, old) if start < date(2015, 10, 1) else (10, new)
            facts.diagnoses.append((patient, start, *coded, number))
            facts.medicines.append((patient, start, chance.choice(PRODUCTS)))
            facts.readings.append((patient, start, 9999 if chance.random() < 0.02 else chance.randrange(5, 15) / 8))
    return facts


def rows(columns, cells):
    return [dict(zip(columns.split(), each, strict=True)) for each in cells]


def write_csv(facts, folder):
    visits = [(n, patient, CLASSES[kind][0], a, b) for n, patient, kind, a, b in facts.visits]
    tables = {
        "patients": rows("Id BIRTHDATE DEATHDATE GENDER", [(id, "1950-01-01", "", "F") for id in facts.patients]),
        "encounters": rows("Id PATIENT ENCOUNTERCLASS START STOP", visits),
        "conditions": rows("PATIENT START SYSTEM CODE ENCOUNTER", facts.diagnoses),
        "medications": rows("PATIENT START CODE INGREDIENT", [(*each, INGREDIENT) for each in facts.medicines]),
        "observations": rows("PATIENT DATE VALUE CODE UNITS", [(*x, CREATININE, "mg/dL") for x in facts.readings]),
    }
    return r.write_tables(tables, folder)


def write_omop(facts, folder):
    """The diagnoses' concepts are not in `concept`, so that only their source values tell what they are."""
    concepts = [(code, "RxNorm", code, "Clinical Drug") for code in PRODUCTS]
    concepts += [(1, "RxNorm", INGREDIENT, "Ingredient"), (2, "LOINC", CREATININE, "Lab Test")]
    tables = {
        "person": rows(
            "person_id year_of_birth month_of_birth day_of_birth gender_concept_id",
            [(id, 1950, 1, 1, 8532) for id in facts.patients],
        ),
        "concept": rows("concept_id vocabulary_id concept_code concept_class_id", concepts),
        "concept_ancestor": rows("ancestor_concept_id descendant_concept_id", [(1, code) for code in PRODUCTS]),
        "visit_occurrence": rows(
            "visit_occurrence_id person_id visit_concept_id visit_start_date visit_end_date",
            [(n, patient, CLASSES[kind][1], a, b) for n, patient, kind, a, b in facts.visits],
        ),
        "condition_occurrence": rows(
            "person_id condition_start_date condition_concept_id condition_source_value visit_occurrence_id",
            [(patient, day, 77, code, visit) for patient, day, _, code, visit in facts.diagnoses],
        ),
        "drug_exposure": rows("person_id drug_exposure_start_date drug_concept_id", facts.medicines),
        "measurement": rows(
            "person_id measurement_date value_as_number measurement_concept_id unit_source_value",
            [(*each, 2, "mg/dL") for each in facts.readings],
        ),
    }
    return r.write_tables(tables, folder)


def write_fhir(facts, folder):
    def resource(kind, patient, **fields):
        return {"resourceType": kind, "subject": {"reference": f"Patient/{patient}"}, **fields}

    rxnorm = "http://www.nlm.nih.gov/research/umls/rxnorm"
    found = [
        {"resourceType": "Patient", "id": str(id), "birthDate": "1950-01-01", "gender": "female"}
        for id in facts.patients
    ]
    for code in PRODUCTS:
        made_of = [{"itemCodeableConcept": r.concept(INGREDIENT, rxnorm)}]
        found.append({"resourceType": "Medication", "id": code, "code": r.concept(code, rxnorm), "ingredient": made_of})
    for number, patient, kind, start, end in facts.visits:
        fields = {"id": str(number), "class": {"code": CLASSES[kind][2]}}
        found.append(resource("Encounter", patient, period={"start": str(start), "end": str(end)}, **fields))
    for patient, day, revision, code, visit in facts.diagnoses:
        coded = {"coding": [{"system": f"http://hl7.org/fhir/sid/icd-{revision}-cm", "code": code}]}
        encounter = {"reference": f"Encounter/{visit}"}
        found.append(resource("Condition", patient, code=coded, onsetDateTime=str(day), encounter=encounter))
    for patient, day, code in facts.medicines:
        medication = {"reference": f"Medication/{code}"}
        found.append(resource("MedicationRequest", patient, authoredOn=str(day), medicationReference=medication))
    for patient, day, value in facts.readings:
        codings = [{"system": "http://loinc.org", "code": code} for code in ("8716-3", CREATININE)]
        fields = {"code": {"coding": codings[:: 1 if patient % 2 else -1]}, "effectiveDateTime": str(day)}
        found.append(resource("Observation", patient, valueQuantity={"value": value, "code": "mg/dL"}, **fields))
    return r.write_resources(found, folder)


def write_meds(facts, folder):
    found = rows("subject_id time code", [(id, date(1950, 1, 1), "MEDS_BIRTH") for id in facts.patients])
    found += rows("subject_id code", [(id, "GENDER//F") for id in facts.patients])
    found += rows(
        "visit_id subject_id code time end", [(n, id, CLASSES[kind][3], a, b) for n, id, kind, a, b in facts.visits]
    )
    found += rows(
        "subject_id time code visit_id",
        [(id, day, f"ICD{n}CM//{code}", visit) for id, day, n, code, visit in facts.diagnoses],
    )
    found += rows("subject_id time code", [(id, day, f"RxNorm//{code}") for id, day, code in facts.medicines])
    found += rows(
        "subject_id time numeric_value code unit", [(*x, f"LOINC//{CREATININE}", "mg/dL") for x in facts.readings]
    )
    codes = rows("code parent_codes", [(f"RxNorm//{code}", [f"RxNorm//{INGREDIENT}"]) for code in PRODUCTS])
    for name, table in {"data/0": found, "metadata/codes": codes}.items():
        (folder / name).parent.mkdir()
        pd.DataFrame(table).to_parquet(folder / f"{name}.parquet")
    return folder


WRITERS = (write_csv, write_omop, write_fhir, write_meds)


def assert_same_table(one, other):
    pd.testing.assert_frame_equal(one.rows, other.rows, check_exact=True)
    pd.testing.assert_frame_equal(one.code_inputs, other.code_inputs, check_exact=True)
    assert one.quality["stays"] == other.quality["stays"]
    # Only FHIR gives a record several codes of equal rank, and so has headings.
    assert one.quality["profile"] | {"headings": []} == other.quality["profile"] | {"headings": []}
