"""Claims, and what other tools write: ACES's labels, OHDSI's cohorts, and MEDS from OMOP_MEDS."""

import json

import pandas as pd
import pytest

from heartline.common.errors import InputError

PATIENTS = "Id,BIRTHDATE,DEATHDATE,GENDER\n1,1950-01-01,,F\n2,1950-01-01,,M\n3,1950-01-01,,M\n"


def study_for(folder, more="", index="index.csv"):
    (folder / "index.csv").write_text("patient_id,index_date\n1,2019-06-30\n2,2019-06-30\n3,2019-06-30\n")
    rules = "horizon_days = 365\nmin_history_days = 0\ndata_end = 2021-01-01\ninfer_follow_up = false"
    return f"{rules}\n[index]\nat = 'table'\nfile = '{folder / index}'\n{more}"


@pytest.mark.parametrize(
    ("case", "positive"), [("labels-in-shards", 10), ("labels-not-boolean", 10), ("index-ohdsi-cohort", None)]
)
def test_another_tools_index_gives_its_rows(shared, build, case, positive):
    folder = shared / "faults/hospital" / case
    rows = build(folder / "records", (folder / "study.toml").read_text().replace('file = "', f'file = "{folder}/')).rows
    assert len(rows) == 30
    assert positive in (None, rows.label.sum())


def test_labels_need_no_table_of_diagnoses_and_must_be_two_classes(build, new_folder):
    data, own = new_folder(), new_folder()
    (data / "patients.csv").write_text(PATIENTS)
    (data / "procedures.csv").write_text("START,PATIENT,CODE\n" + "".join(f"2019-01-01,{n},80146002\n" for n in "123"))
    labels = pd.DataFrame({"subject_id": [1, 2, 3], "prediction_time": "2019-06-30", "float_value": [1.0, 0.0, 0.0]})
    labels.to_csv(own / "labels.csv", index=False)
    assert build(data, study_for(own, index="labels.csv")).rows.label.tolist() == [1, 0, 0]
    labels.assign(float_value=[1, 0, 2.5]).to_csv(own / "labels.csv", index=False)
    with pytest.raises(InputError, match="line 4, has no float_value"):
        build(data, study_for(own, index="labels.csv"))


@pytest.fixture
def claims(new_folder):
    data = new_folder()
    (data / "patients.csv").write_text(PATIENTS)
    (data / "conditions.csv").write_text(
        "START,PATIENT,DX1,DX1_POA,DX2,DX25\n2019-01-01,1,E119,Y,I10,\n2019-08-01,1,,,,I509\n"
        "2019-01-01,2,J189,N,NULL,\n2019-01-01,3,J189,N,,4019\n"
    )
    return data


@pytest.mark.parametrize("code", ['"DX*"', '["DX1", "dx2", "DX25"]'])
def test_each_column_of_diagnoses_is_a_record(build, new_folder, claims, code):
    built = build(claims, study_for(new_folder(), f"[columns.conditions]\nCODE = {code}"))
    assert built.rows[["label", "has_hypertension", "has_diabetes"]].to_numpy().tolist() == [
        [1, 1, 1],
        [0, 0, 0],
        [0, 1, 0],
    ]
    assert (built.quality["tables"]["conditions"]["read"], built.set_aside("conditions")) == (6, {})


def test_a_listed_column_of_diagnoses_must_be_there(build, new_folder, claims):
    with pytest.raises(InputError, match="has no column DX3"):
        build(claims, study_for(new_folder(), '[columns.conditions]\nCODE = ["DX1", "DX3"]'))


def test_one_of_several_cohorts_must_be_named(build, new_folder, claims):
    own, columns = new_folder(), '[columns.conditions]\nCODE = "DX*"'
    (own / "cohort.csv").write_text(
        "cohort_definition_id,subject_id,cohort_start_date\n7,2,2019-06-30\n8,1,2019-07-01\n"
    )
    with pytest.raises(InputError, match="holds the cohorts 7, 8"):
        build(claims, study_for(own, columns, "cohort.csv"))
    assert build(claims, study_for(own, f"cohort = 7\n{columns}", "cohort.csv")).rows.patient_id.tolist() == ["2"]


@pytest.mark.parametrize("kind", ["Claim", "ExplanationOfBenefit"])
def test_a_claims_diagnoses_are_known_at_its_end_unless_admitting(build, new_folder, kind):
    def claim(patient, code, start, end, role="principal", **more):
        concept = {"coding": [{"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": code}]}
        return {"resourceType": kind, "patient": {"reference": f"Patient/{patient}"}, **more} | {
            "billablePeriod": {"start": start, "end": end},
            "diagnosis": [{"diagnosisCodeableConcept": concept, "type": [{"coding": [{"code": role}]}]}],
        }

    resources = [{"resourceType": "Patient", "id": id, "birthDate": "1950-01-01", "gender": "male"} for id in "123"]
    resources += [claim(id, "J189", "2018-01-01", "2018-01-01") for id in "123"]
    resources += [
        claim(1, "I10", "2019-06-28", "2019-07-03"),
        claim(2, "I10", "2019-06-28", "2019-07-03", "admitting"),
        claim(1, "I509", "2019-09-01", "2019-09-01"),
        claim(2, "I509", "2019-09-01", "2019-09-01", status="cancelled"),
        claim(3, "I509", "2019-09-01", "2019-09-01", use="preauthorization"),
    ]
    data = new_folder()
    (data / "all.ndjson").write_text("\n".join(map(json.dumps, resources)))
    rows = build(data, study_for(new_folder())).rows
    assert (rows.label.tolist(), rows.has_hypertension.tolist()) == ([1, 0, 0], [0, 1, 0])


def test_meds_from_omop_has_its_diagnoses_stays_units_and_traits(build, new_folder):
    events = [(n, "1950-01-01", "MEDS_BIRTH") for n in (1, 2, 3)] + [(n, None, "GENDER//8532") for n in (1, 2, 3)]
    events += [
        (1, "2019-05-01", "LOINC//8480-6", "measurement", 125, 8876),
        (1, "2019-08-01", "SNOMED//88805009//start", "condition_occurrence"),
        (2, "2019-05-01", "Visit//9201//start", "visit_occurrence"),
        (2, "2019-05-04", "Visit//9201//end", "visit_occurrence"),
        (2, "2019-08-01", "SNOMED//88805009//end", "condition_occurrence"),
        (3, "2019-05-01", "SNOMED//59621000//start", "condition_occurrence"),
        (3, "2019-05-01", "SNOMED//320128//start", "condition_era", 1),
    ]
    names = ["subject_id", "time", "code", "table_name", "numeric_value", "unit"]
    table = pd.DataFrame(dict(zip(names, event, strict=False)) for event in events)
    data = new_folder()
    (data / "data").mkdir()
    table.assign(time=pd.to_datetime(table.time)).to_parquet(data / "data/0.parquet")
    built = build(data, study_for(new_folder()))
    rows, stays = built.rows, built.quality["stays"]
    assert (rows.label.tolist(), rows.has_hypertension.tolist()) == ([1, 0, 0], [0, 0, 1])
    assert (rows.systolic[0], set(rows.sex), stays["stays"], stays["without_discharge"]) == (125, {"F"}, 1, 0)
