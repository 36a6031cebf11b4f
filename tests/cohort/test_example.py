"""The example cohort, by the commands that its README gives."""

import json

import pytest

from heartline.cohort.store.database import Store
from heartline.cohort.store.steps import load_cohort, render_submission
from heartline.processing.step import process, scoring_rows
from heartline.processing.study import load_study
from heartline.training.train import train
from tests.cohort.helpers import faults, table

DONORS = ["007", "012", "019", "023", "031", "044"]


@pytest.fixture
def succeed(heartline, example):
    def run(command, *more):
        done = heartline(*command.split(), *more)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_to_mcode_the_store_and_argo(succeed, tmp_path):
    succeed("cohort map example/mcode.yml example/sheets --out mcode")
    assert "6 added" in succeed("cohort load mcode/packets.json")
    assert (tmp_path / ".heartline/cohort/store.db").stat().st_mode & 0o077 == 0
    succeed("cohort render --out rendered")
    objects = json.loads((tmp_path / "rendered/composition.json").read_text())["composition_objects"]
    assert [each["donor"]["submitter_donor_id"] for each in objects] == DONORS
    assert objects[0]["primary_diagnoses"][0]["cancer_type_code"]["id"] == "ICD10:C50.4"

    succeed("cohort render --format tsv --program-id DEMO-CA --out rendered")
    assert {key: cell for key, cell in table(tmp_path / "rendered/donor.tsv")[3].items() if cell} == {
        "program_id": "DEMO-CA",
        "submitter_donor_id": "023",
        "vital_status": "Deceased",
        "cause_of_death": "Died of cancer",
        "survival_time": "271",
        "primary_site": "Colon",
    }
    losses = json.loads((tmp_path / "rendered/submission-losses.json").read_text())
    assert {"field": "subject.date_of_birth", "values": 6, "packets": 6} in losses["lost_fields"]


def test_directly_to_argo_which_agrees_with_the_way_through_mcode(succeed, dictionary, tmp_path):
    succeed("cohort map example/argo.yml example/sheets --out argo --dictionary", dictionary)
    report = json.loads((tmp_path / "argo/report.json").read_text())
    assert report["errors"] == []
    assert ["lacks their scripts" in warning["message"] for warning in report["warnings"]] == [True]
    assert "functions" not in (tmp_path / "example/argo.yml").read_text()
    assert len(table(tmp_path / "argo/sample_registration.tsv")) == 7

    succeed("cohort map example/mcode.yml example/sheets --out mcode")
    succeed("cohort load mcode")
    succeed("cohort render --format tsv --program-id DEMO-CA --out rendered --dictionary", dictionary)
    for name in ("donor", "treatment", "chemotherapy", "radiation"):
        direct, rendered = ((tmp_path / way / f"{name}.tsv").read_text().splitlines() for way in ("argo", "rendered"))
        assert sorted(direct) == sorted(rendered)


def test_to_records_that_a_model_trained_on_the_sample_scores(succeed, sample, tmp_path):
    study = load_study(None)
    process(sample, tmp_path / "features", study)
    train(tmp_path / "features", tmp_path / "model", study)
    succeed("cohort map example/records.yml example/sheets --out records")
    succeed("score model records --out risks.csv")
    risks = {row["patient_id"]: float(row["risk"]) for row in table(tmp_path / "risks.csv")}
    assert sorted(risks) == ["007", "012", "019", "031"]  # 023 has died, and 044 has heart failure.
    assert 0 < risks["031"] < risks["012"] < 1  # a woman of 43, and a man of 75

    first = scoring_rows(tmp_path / "records", study, None).rows.set_index("patient_id").loc["007"]
    assert (first["age"], first["sex"], first["systolic"], first["has_hypertension"]) == (70, "F", 138, 1)


@pytest.mark.parametrize(
    ("manifest", "sheet", "old", "new", "field"),
    [
        ("argo.yml", "Patients", "14/03/1951", "1951", "primary_diagnosis.0.age_at_diagnosis"),
        ("mcode.yml", "Drugs", "3639,02/03", "3 639,02/03", "medication_statement.0.medication_code"),
    ],
)
def test_its_rules_make_up_no_age_or_code(example, run_map, manifest, sheet, old, new, field):
    file = example / f"sheets/{sheet}.csv"
    file.write_text(file.read_text().replace(old, new))
    assert [fault[:2] for fault in faults(run_map(example / manifest, example / "sheets"))] == [("007", field)]


def test_its_sheets_as_one_workbook_give_the_same(example, run_map, tmp_path):
    results = run_map(example / "argo.yml", example / "sheets", workbook=tmp_path / "one.xlsx")
    assert run_map(example / "argo.yml", tmp_path / "one.xlsx") == results


@pytest.mark.parametrize("name", ["007", "023"])
def test_a_second_primary_cancer_reaches_argo_both_ways(example, run_map, tmp_path, name):
    with (example / "sheets/Diagnoses.csv").open("a") as sheet:
        sheet.write(
            f"{name},DX-9,13/05/2021,C34.1,Lung,Bronchus and lung,Right,No,AJCC 8th edition,T1a,N0,M0,Stage IA1,\n"
        )
    direct = run_map(example / "argo.yml", example / "sheets")
    run_map(example / "mcode.yml", example / "sheets")
    load_cohort(tmp_path / "out", store := Store(str(tmp_path / "store.db")), "a", tmp_path)
    rendered = render_submission(store, "a", tmp_path / "rendered", "DEMO-CA", None)
    assert faults(direct) == faults(rendered) == []
    for file in ("donor.tsv", "treatment.tsv"):
        assert sorted(direct.files[file]) == sorted(rendered.files[file])
