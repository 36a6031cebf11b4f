from datetime import date

import pytest

from heartline.common.errors import InputError
from heartline.processing.step import scoring_rows
from heartline.processing.study import load_study, stored_study
from tests.processing import records as r


def test_the_printed_study_is_the_default(heartline, study_from):
    assert study_from(heartline("study").stdout) == study_from("") == load_study()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon_year = 3", "unknown key 'horizon_year'. Did you mean 'horizon_years'"),
        ("[measurements.bmi]\nplausable = [1, 2]", "'measurements.bmi.plausable'. Did you mean 'plausible'"),
        ("[gate]\nseed = 1", "Put 'seed' at the top"),
        ("[measurements.bmii]\nunit = 'x'", "measurements.bmii"),
        ("[measurements]\nplatelet = false", "drops 'measurements.platelet'"),
        ("[conditions.asthma]", "'conditions.asthma': give it `codes`"),
        ("[measurements.bmi]\nplausible = [9, 8]", "lowest, highest"),
        ("[measurements.age]\ncodes = ['1']\nunit = 'a'\nplausible = [0, 9]", "'age' is taken already"),
        ("[conditions.\"x'; DROP\"]\ncodes = ['1']", "a name starts with a lower-case letter"),
        ("[outcome]\nname = 'stroke'\nlocal_codes = ['CVA']", "would keep the codes of heart failure"),
        ("[outcome]\ncodes = 'I50'", "'outcome.codes' must be a list"),
        ("[outcome]\ncodes.icd9 = [428.0]", "each code in quotes"),
        ("data_end = 2019", "'data_end' must be a date, such as"),
        ("[columns]\nId = 'MRN'", r"such as \[columns.patients\]"),
        ("[steps]\nname = 'a'", "two brackets"),
        ("horizon_years = 0", "'horizon_years'"),
        ("horizon_years = five\n", "not valid TOML.*line 1"),
    ],
)
def test_a_faulty_study_names_the_key(study_from, text, message):
    with pytest.raises(InputError, match=message):
        study_from(text)


def test_another_outcome_inherits_no_code_of_the_default(build_quarters):
    records = r.ending().condition("bystander", "2015-01-01", "I50.9").patient("a").reading("a", "2015-01-01")
    study = f"[outcome]\ncodes.snomed = [{r.DIABETES}]\n[measurements]\nbmi = false\n[conditions]\ndiabetes = false"
    built = build_quarters(records.condition("a", "2016-01-01", r.DIABETES), study)
    assert built.rows.label.tolist() == [1, 0]
    assert not {"bmi", "bmi_last", "has_diabetes"} & set(built.rows)


def test_a_renamed_column_must_be_there_unless_the_name_came_with_a_model(new_folder, study_from):
    folder, study = r.write_synthea(r.ending(), new_folder()), study_from("[columns.conditions]\nSTART = 'ONSET'")
    with pytest.raises(InputError, match="no column ONSET"):
        scoring_rows(folder, study)
    assert len(scoring_rows(folder, stored_study(study.model_dump(mode="json"))).rows) == 1


def test_a_models_study_forgets_its_data_end(study_from):
    study = study_from("data_end = 2020-01-01\nhorizon_years = 3")
    stored = stored_study(study.model_dump(mode="json"))
    assert (study.data_end, stored.data_end, stored.horizon_years) == (date(2020, 1, 1), None, 3)


@pytest.mark.parametrize(("study", "code"), [("[outcome]\ncodes = ['I4?.0']", "I420"), ("", "I11.01")])
def test_an_icd_code_matches_as_sites_write_it(build_quarters, study, code):
    assert build_quarters(r.ending().condition("bystander", "2015-01-01", code), study).rows.label.tolist() == [1]


@pytest.mark.parametrize(("text", "years"), [("date_order = 'day-first'", 1), ("max_reading_age_years = 2", 2)])
def test_a_users_study_changes_only_the_keys_that_it_states(study_from, tmp_path, text, years):
    (tmp_path / "own.toml").write_text(text)
    stored = study_from("max_reading_age_years = 1").model_dump(mode="json")
    assert stored_study(stored, tmp_path / "own.toml").max_reading_age_years == years
