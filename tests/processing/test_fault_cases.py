"""Small exports with the traits of real ones, against rows that were worked out with pandas alone."""

import pandas as pd
import pytest

from heartline.processing.step import scoring_rows

CASES = """all-zip birth-1900 code-list death-1900 fhir-contained fhir-deleted fhir-differential fhir-dotted-ids
    fhir-encounter-date fhir-identifier-ref fhir-incremental-withdrawn fhir-jsonl fhir-link fhir-ndjson-as-json
    fhir-onset-age fhir-outcome-no-patient fhir-sibling-loinc fhir-snomed-usual future-2099 future-typo guid-case
    nhs-codes omop-aou omop-aou-zero omop-concept-tab omop-death-conflict omop-history-of omop-orders omop-prefixed
    omop-ruleout omop-shards omop-sqlcmd part-named subfolder unit-spellings utf16 xlsx"""


@pytest.fixture
def cases(shared):
    return shared / "faults/records"


@pytest.mark.parametrize("case", CASES.split())
def test_the_right_rows(cases, build_quarters, case):
    right = pd.read_csv(cases / case / "right.csv", dtype={"patient_id": str})
    rows = build_quarters(cases / case / "data").rows.astype({"index_date": str})
    right = right.sort_values(["patient_id", "index_date"], ignore_index=True)
    pd.testing.assert_frame_equal(rows[right.columns], right, check_dtype=False)


@pytest.mark.parametrize("case", CASES.split())
def test_the_default_study_finds_the_same_inputs_and_outcomes_on_those_dates(cases, build, case):
    right = pd.read_csv(cases / case / "right.csv", dtype={"patient_id": str})
    study = f"min_history_days = 0\n[index]\nat = 'table'\nfile = '{cases / case / 'right.csv'}'"
    rows = build(cases / case / "data", study).rows.astype({"index_date": str})
    rows["label"] = (rows.event == "outcome").astype(int)
    right = right.sort_values(["patient_id", "index_date"], ignore_index=True)
    pd.testing.assert_frame_equal(rows[right.columns], right, check_dtype=False)


@pytest.mark.parametrize(
    ("case", "column", "values"),
    [
        ("creatinine-unit", "creatinine", {1.0}),
        ("mmol", "chol", {193, 193.4}),
        ("gm-dl", "hb", {13.5}),
        ("lab-limit", "ntprobnp", {200, 35000}),
        ("egfr-60", "egfr", {45, 60}),
    ],
)
def test_the_right_values(cases, build, case, column, values):
    built = build(cases / case / "data", "data_end = 2021-12-31\n" + (cases / case / "study.toml").read_text())
    assert set(built.rows[column].dropna().round(1)) == values
    assert built.set_aside("observations") == {}


def test_a_descendant_counts_without_the_table_of_ancestors(cases, build_quarters):
    assert build_quarters(cases / "omop-no-ancestor/data").of("100001", "label")["2014-06-30"] == 1


def test_shifted_years_are_dates(cases, build):
    assert build(cases / "year-2200/data").quality["data_end"] > "2200"


def test_a_stray_date_moves_nobodys_score(cases, study_from):
    scored = scoring_rows(cases / "future-reading/data", study_from(measured=True))
    assert (str(scored.as_of), len(scored.rows)) == ("2020-12-31", 1000)


def test_a_patient_who_has_left_is_not_scored(cases, study_from):
    assert scoring_rows(cases / "left-patients/data", study_from()).unscored.patient_id.tolist() == ["left"]
