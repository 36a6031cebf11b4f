"""Medicines, procedures and visits in each format, and the traits of MEDS datasets."""

from datetime import datetime

import pandas as pd
import pytest

from heartline.processing.step import stage
from tests.processing import records as r

STUDY = """horizon_days = 30\nmin_history_days = 0\ninfer_follow_up = false\ndata_end = 2020-12-31
[index]\nat = "discharges"\n[outcome]\nevent = "admission"\n[inputs]\nmin_patients = 2"""
IDS, MEDICINE, PROCEDURE = ("1", "2"), "314076", "40701008"
STAYS = [("2020-01-01", "2020-01-05"), ("2020-01-20", "2020-01-22")]
NOTE = "Doe, 12 Elm St"


def synthea(folder):
    tables = {
        "patients": [{"Id": id, "BIRTHDATE": "1960-01-01", "DEATHDATE": "", "GENDER": "F"} for id in IDS],
        "medications": [{"START": "2020-01-02", "PATIENT": id, "CODE": MEDICINE, "REASON": NOTE} for id in IDS],
        "procedures": [{"DATE": "2020-01-03", "PATIENT": id, "CODE": PROCEDURE} for id in IDS],
        "encounters": [
            {"Id": id + start, "START": start, "STOP": end, "PATIENT": id, "ENCOUNTERCLASS": "Inpatient", "CODE": NOTE}
            for id in IDS
            for start, end in STAYS
        ],
    }
    return r.write_tables(tables, folder)


def omop(folder):
    tables = {
        "person": [{"person_id": id, "year_of_birth": 1960, "gender_concept_id": 8532} for id in IDS],
        "concept": [
            {"concept_id": 7, "vocabulary_id": "RxNorm", "concept_code": MEDICINE},
            {"concept_id": 8, "vocabulary_id": "SNOMED", "concept_code": PROCEDURE},
        ],
        "drug_exposure": [
            {"person_id": id, "drug_concept_id": 7, "drug_exposure_start_date": "2020-01-02", "drug_source_value": NOTE}
            for id in IDS
        ],
        "procedure_occurrence": [
            {"person_id": id, "procedure_concept_id": 8, "procedure_date": "2020-01-03"} for id in IDS
        ],
        "visit_occurrence": [
            {"person_id": id, "visit_concept_id": 9201, "visit_start_date": start, "visit_end_date": end}
            for id in IDS
            for start, end in STAYS
        ],
    }
    return r.write_tables(tables, folder)


def fhir(folder):
    drug = r.concept(MEDICINE, "http://www.nlm.nih.gov/research/umls/rxnorm") | {"text": NOTE}
    medication = {"resourceType": "Medication", "id": "m", "code": drug}
    resources = [medication]
    for id, reference in zip(IDS, ("Medication/m", "#m"), strict=True):
        request = {"resourceType": "MedicationRequest", "authoredOn": "2020-01-02", "contained": [medication]}
        request["medicationReference"] = {"reference": reference}
        own = [request, request | {"status": "cancelled", "authoredOn": "2020-01-04"}]
        own.append(
            {"resourceType": "Procedure", "code": r.concept(PROCEDURE), "performedPeriod": {"start": "2020-01-03"}}
        )
        own += [
            {"resourceType": "Encounter", "class": {"code": "IMP"}, "period": {"start": a, "end": b}} for a, b in STAYS
        ]
        resources += [each | {"subject": {"reference": f"Patient/{id}"}} for each in own]
        resources.append({"resourceType": "Patient", "id": id, "birthDate": "1960-01-01", "gender": "female"})
    return r.write_resources(resources, folder)


def write_meds(rows, folder, subject="subject_id"):
    (folder / "data/train").mkdir(parents=True)
    table = pd.DataFrame(rows, columns=[subject, "time", "code", "text_value"])
    table.assign(time=pd.to_datetime(table.time)).to_parquet(folder / "data/train/0.parquet")
    return folder


def meds(folder):
    own = [("1960-01-01", "MEDS_BIRTH"), (None, "GENDER//F"), ("2020-01-02", f"RxNorm/{MEDICINE}")]
    own.append(("2020-01-03", f"SNOMED//{PROCEDURE}"))
    for start, end in STAYS:
        own += [(start, "HOSPITAL_ADMISSION//URGENT"), (end, "HOSPITAL_DISCHARGE//HOME")]
    return write_meds([(int(id), *each, NOTE) for id in IDS for each in own], folder)


@pytest.mark.parametrize("write", [synthea, omop, fhir, meds])
def test_each_format_gives_the_same_stays_and_inputs_and_stages_no_text(build, study_from, new_folder, write):
    stage(write(new_folder()), staged := new_folder(), study_from(STUDY))
    built = build(staged, STUDY)
    for id in IDS:
        assert built.of(id, "event", "days", "sex") == {
            "2020-01-05": ("outcome", 15, "F"),
            "2020-01-22": ("none", 30, "F"),
        }
    days = built.code_inputs.query("row == 0").set_index("code").days_since
    assert (days[f"medicine/{MEDICINE}"], days[f"snomed/{PROCEDURE}"]) == (3, 2)
    text = "".join(pd.read_parquet(file).to_csv() for file in staged.glob("*.parquet"))
    assert "Doe" not in text + next(staged.glob("heartline*.json")).read_text()


def test_meds_texts_limits_and_old_names(build_quarters, new_folder):
    rows = [(1, datetime(1960, 1, 1), "MEDS_BIRTH", None), (1, datetime(2021, 1, 1), "LOINC/8867-4", "<40")]
    for code, text in {
        "LOINC//8867-4": ">200",
        "LOINC/72166-2": "Current smoker",
        "DIAGNOSIS//ICD//9//4019": None,
        "ICD9Proc/42.81": None,
        "HCFA/428": None,
    }.items():
        rows.append((1, datetime(2015, 1, 1), code, text))
    built = build_quarters(write_meds(rows, new_folder(), "patient_id"))
    assert built.of("1", "heart_rate", "has_smoking", "has_hypertension", "label") == {"2015-03-31": (200, 1, 1, 0)}
    assert "another code system" not in str(built.quality["warnings"])
