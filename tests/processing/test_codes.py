"""What the study makes of the data's codes, and `heartline codes`, which shows it."""

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.code_list import list_codes
from heartline.processing.step import stage
from heartline.processing.study import load_study
from tests.processing import records as r

DAY = "2015-03-31"


def people(*ids):
    records = r.ending()
    for id in ids:
        records.followed(id).reading(id, "2015-01-01")
    return records


def test_cells_that_hold_more_than_a_code(build, study_from, new_folder):
    cells = {"I10;I50.9": 1, "401.9, 428.0": 1, "['I10', 'I509']": 1, "ICD10:I50.9": 1, "I50.9 says Dr Doe": 1}
    cells |= {"I50,9": 1, "444,814,428": 0, "No I50.9": 0, "I10 E11": 0}
    records = people(*map(str, range(len(cells))))
    for n, cell in enumerate(cells):
        records.condition(str(n), "2016-01-01", cell)
    stage(r.write_synthea(records, new_folder()), staged := new_folder(), study_from())
    assert "Doe" not in next(staged.glob("heartline*.json")).read_text()
    built = build(staged)
    assert {cell: built.of(str(n), "label")[DAY] for n, cell in enumerate(cells)} == cells


def test_smoking_answers_count_raw_and_staged(build, study_from, new_folder):
    answers = {
        "Current every day smoker": 1,
        " HEAVY tobacco smoker": 1,
        r.SMOKING: 1,
        "Former smoker": 0,
        "Ask Doe": 0,
    }
    records = people(*map(str, range(len(answers))), "other")
    for n, answer in enumerate(answers):
        records.reading(str(n), "2014-12-01", answer, "72166-2")
    folder = r.write_synthea(records.reading("other", "2014-12-01", "Smoker", "1234-5"), new_folder())
    stage(folder, staged := new_folder(), study_from())
    for built in (build(folder), build(staged)):
        assert [built.of(id, "has_smoking")[DAY] for id in (*"01234", "other")] == [*answers.values(), 0]
    assert "Doe" not in next(staged.glob("heartline*.json")).read_text()


def test_a_study_gives_any_units_factor(build):
    records = people("a").reading("a", "2015-01-01", 2, "X1", "Stones").reading("a", "2015-01-02", "≥ 10", "X1", "kg")
    study = "[measurements.mass]\ncodes = ['X1']\nunit = 'kg'\nplausible = [1, 99]\nfactors = {stones = 6}"
    assert build(records, study).of("a", "mass")[DAY] == 11


def test_outcomes_of_unknown_patients_are_weighed_apart(build):
    records = r.population(100).condition("01000", "2016-01-01")
    records.conditions = [row for row in records.conditions if row["CODE"] != r.FAILURE or row["PATIENT"] < "1010"]
    with pytest.raises(InputError, match=r"records of the outcome .* unknown patient \(conditions.csv, line"):
        build(records)


def test_a_relatives_history_is_not_the_patients(build, new_folder):
    tables = r.omop_tables(people("own", "relative's"))
    tables["observation"] = [
        {"person_id": id, "observation_date": "2016-01-01", "observation_concept_id": concept}
        | {"value_as_concept_id": 319835, "observation_source_concept_id": 319835}
        for id, concept in {"own": 4214956, "relative's": 4167217}.items()
    ]
    built = build(r.write_tables(tables, new_folder()))
    assert [built.of(id, "label")[DAY] for id in ("own", "relative's")] == [1, 0]


@pytest.fixture(scope="module")
def described(new_folder):
    records = r.population()
    for n in range(12):
        id = str(1000 + n)
        records.condition(id, "2012-01-01", "74960003", DESCRIPTION="Acute left ventricular failure")
        records.condition(id, "2012-01-01", "R69", DESCRIPTION="Told Mrs Doe" if n < 9 else "")
        if n < 9:
            records.condition(id, "2012-01-01", "I51.9", DESCRIPTION="Heart failure, says Dr Doe")
            records.condition(id, "2012-01-01", "call Doe").reading(id, "2012-01-01", 70, unit="Doe's")
    return r.write_synthea(records, new_folder())


def test_codes_are_listed_with_no_small_count_or_rare_text(described):
    table = list_codes(described, load_study())
    rows = table.set_index("code")
    assert rows.loc["loinc/8480-6", ["units", "patients", "use"]].tolist() == ["mm[Hg]", 40, "systolic"]
    assert rows.loc["snomed/88805009", "use"] == "the outcome"
    assert rows.loc["snomed/74960003", "description"] == "Acute left ventricular failure"
    assert rows.loc["icd10/I51.9", "patients"] is pd.NA
    assert "Doe" not in table.to_csv() and table.attrs["withheld"] == 1


def test_the_command_searches_by_words(described, heartline):
    done = heartline("codes", described, "FAILURE")
    _, first, second = done.stdout.splitlines()
    assert first.split()[:2] == ["snomed/74960003", "12"] and second.split()[:2] == ["icd10/I51.9", "<10"]
    assert "like the outcome" in second


def test_staging_keeps_the_note_on_lookalikes_but_not_their_text(described, build, study_from, new_folder):
    stage(described, staged := new_folder(), study_from("max_set_aside = 1"))
    for folder in (described, staged):
        assert "icd10/I51.9, snomed/74960003." in build(folder, "max_set_aside = 1").quality["warnings"][0]
    assert "Doe" not in next(staged.glob("heartline*.json")).read_text()


def test_all_codes_of_a_measurement_are_one_input(build):
    study = "[inputs]\nall_codes = true\n[measurements.systolic]\nlocal_codes = ['BP-SYS']"
    records = r.population()
    usual = build(records, study).code_inputs
    for n, row in enumerate(row for row in records.observations if row["CODE"] == r.SYSTOLIC):
        row["CODE"] = ("BP-SYS", "8459-0")[n % 2]
    assert "loinc/8480-6" in set(usual.code)
    pd.testing.assert_frame_equal(build(records, study).code_inputs, usual)


@pytest.mark.parametrize("sodium", ["Na", "NA"])
@pytest.mark.parametrize("write", [r.write_synthea, r.write_parquet, r.write_ndjson, r.write_omop])
def test_sodium_is_not_taken_for_a_missing_code(build, study_from, new_folder, write, sodium):
    study, ids, staged = "[inputs]\nall_codes = true", [f"p{number}" for number in range(10)], new_folder()
    records = people(*ids)
    for id in ids:
        records.reading(id, "2015-01-01", 140, sodium, r.UNITS[r.PULSE])
    folder = write(records, new_folder())
    stage(folder, staged, study_from(study))
    for built in (build(folder, study), build(staged, study)):
        lines = built.code_inputs
        assert set(lines["last"][lines.code.str.upper().str.endswith("/NA")]) == {140}


def test_concept_ids_that_a_spreadsheet_has_touched(build, new_folder):
    tables = r.omop_tables(people("a", "b"))
    row = {"person_id": "a", "condition_start_date": "2016-01-01", "condition_concept_id": "319,835"}
    tables["condition_occurrence"] = [row, row | {"person_id": "b", "condition_concept_id": "3.198350E+05"}]
    built = build(r.write_tables(tables, new_folder()))
    assert built.of("a", "label")[DAY] == built.of("b", "label")[DAY] == 1
    row["condition_concept_id"] = "3.20E+05"
    with pytest.raises(InputError, match="concept id cannot be read"):
        build(r.write_tables(tables, new_folder()))
