"""Rows at the edges of a day, a stay or the data, and what staging leaves behind."""

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.features.flow import why_few_outcomes
from heartline.processing.step import process, scoring_rows, stage
from tests.features.hospital import PLAIN, busy_hospital, hospital
from tests.processing import records as r

READMISSION = f'{PLAIN}horizon_days = 30\nindex.at = "discharges"\n[outcome]\nevent = "admission"\n'
TWO_STAYS = {
    "1950-01-01 00:00": "MEDS_BIRTH",
    "2018-01-01 10:00": "HOSPITAL_ADMISSION//EW",
    "2018-01-05 10:00": "HOSPITAL_DISCHARGE//HOME",
    "2018-01-15 10:00": "ADMISSION",
    "2018-01-20 09:00": "ICD10CM//I50.9",
    "2018-01-20 10:00": "DISCHARGE",
}


def meds(folder, codes):
    (folder / "data").mkdir()
    rows = pd.DataFrame({"subject_id": 1, "time": pd.to_datetime(list(codes)), "code": list(codes.values())})
    rows.to_parquet(folder / "data/0.parquet")
    return folder


def test_a_meds_stay_lasts_to_its_discharge_also_when_written_and_read_again(build, study_from, new_folder):
    data, again = meds(new_folder(), TWO_STAYS), new_folder()
    process(data, again, study_from(READMISSION), as_meds=True, for_training=False)
    for folder in (data, again):
        built = build(folder, READMISSION + 'codes = ["I50*"]')
        assert built.of("1", "event", "days") == {"2018-01-05": ("outcome", 10), "2018-01-20": ("none", 30)}
    assert list(build(data, PLAIN + 'index.at = "visits"').of("1", "age")) == ["2018-01-01", "2018-01-15"]


def test_a_part_nested_in_a_long_stay_neither_ends_it_nor_makes_its_next_part_a_readmission(build):
    records = hospital().patient("a").stay("a", "2018-01-01", "2018-01-20").stay("a", "2018-01-03", "2018-01-05")
    records.stay("a", "2018-01-20", "2018-01-25")  # a transfer, long after the nested part has ended
    records.patient("b").stay("b", "2018-01-01", "2018-01-20").stay("b", "2018-01-03", "2018-01-05")
    built = build(records, READMISSION)
    assert built.of("a", "event", "days") == {"2018-01-25": ("none", 30)}
    assert built.of("b", "event", "days") == {"2018-01-20": ("none", 30)}
    assert (built.quality["stays"]["stays"], built.quality["stays"]["joined"]) == (2, 3)


@pytest.mark.parametrize("at", ["discharges", "admissions"])
def test_the_flow_does_not_count_a_first_stay_as_a_readmission(build, at):
    records = hospital().patient("once").stay("once", "2018-01-01", "2018-01-20")
    for patient, again in (("soon", "2018-01-25"), ("late", "2018-06-01")):
        records.patient(patient).stay(patient, "2018-01-01", "2018-01-05").stay(patient, again, "2018-06-09")
    quality = build(records, READMISSION.replace('"discharges"', f'"{at}"')).quality
    assert {step["outcome_patients"] for step in quality["flow"]} == {2}
    assert quality["result"]["outcome_patients"] == 1
    assert why_few_outcomes(quality).startswith("The records hold 2 with it, but 1 of them have it only outside")


def test_meds_without_births_names_the_cause(build, tmp_path):
    with pytest.raises(InputError, match="MEDS_BIRTH"):
        build(meds(tmp_path, dict(list(TWO_STAYS.items())[1:])), READMISSION)


def test_an_index_code_gives_no_row_before_the_start_of_the_history(build):
    records = hospital().patient("a").medicine("a", "1985-01-01").medicine("a", "2016-01-01")
    assert list(build(records, f'{PLAIN}[index]\nat = "events"\ncodes = ["310798"]').of("a", "age")) == ["2016-01-01"]


def test_a_label_file_keeps_a_death_later_that_day_and_each_lost_row_is_explained(build, study_from, tmp_path):
    records = hospital().patient("a", died="2018-01-20").patient("b").patient("child", "2010-01-01")
    records.condition("b", "2021-01-01").reading("a", "2018-01-20T08:00:00Z").reading("child", "2018-01-01")
    lines = ["a,2018-01-20 12:00,1", "a,2018-01-21 12:00,1", "b,2021-06-01,0", "b,2022-06-01,0", "child,2018-02-01,0"]
    (tmp_path / "labels.csv").write_text("\n".join(["subject_id,prediction_time,boolean_value", *lines]))
    text = f'{PLAIN}[index]\nat = "table"\nfile = "{tmp_path / "labels.csv"}"'
    built = build(records, text)
    assert built.rows[["patient_id", "label"]].to_numpy().tolist() == [["a", 1], ["b", 0]]
    assert built.quality["warnings"][1] == (
        '3 of 5 rows of the index file fail a rule of the study ("Up to the data\'s end, 2021-12-31": 1; '
        '"At least 18 years old": 1; "Alive on the index date": 1).'
    )
    # As in training, the study's own outcome keeps nobody from being scored.
    (tmp_path / "data").mkdir()
    data, study = r.write_synthea(records, tmp_path / "data"), study_from(text)
    assert list(scoring_rows(data, study, trained_on_labels=built.quality["labels_from_file"]).rows.patient_id) == ["b"]


def test_a_reading_dated_by_its_month_is_unknown_until_that_month_ends(build):
    records = hospital().patient("a").reading("a", "2016-03", 90).visit("a", "2016-03-10").visit("a", "2016-03-31")
    built = build(records, PLAIN + 'index.at = "visits"')
    assert built.of("a", "heart_rate_last") == {"2016-03-10": None, "2016-03-31": 90}


def test_notes_in_the_wrong_column_are_not_staged_and_change_nothing(build, study_from, new_folder):
    records, study, staged = busy_hospital(), PLAIN + "max_set_aside = 0.5", new_folder()
    for id in map(str, range(12)):
        records.reading(id, "2015-01-01", 5, "1234-5", "")
    records.reading("1", "2016-01-01", 7, "1234-5", "ask Jo").reading("1", "2016-01-01", 170, "8302-2", "see Jo")
    records.reading("1", "2016-01-02", 70, r.PULSE, "by Jo").reading("1", "when Jo came", 170, "8302-2")
    records.visit("1", "2016-01-01", "Jo left", "home of Jo").visit("2", "2016-01-01", "5 Jan 2016", "IMP")
    data = r.write_synthea(records, new_folder())
    stage(data, staged, study_from(study))
    for file in staged.iterdir():
        assert "jo" not in (file.read_text() if file.suffix == ".json" else pd.read_parquet(file).to_csv()).lower()
    raw, copy = build(data, study), build(staged, study)
    assert raw.quality == copy.quality and raw.rows.equals(copy.rows) and raw.code_inputs.equals(copy.code_inputs)
    assert not pd.read_parquet(raw.folder / "codes.parquet").unit.str.contains("Jo").any()


def test_a_code_with_its_term_or_mark_is_the_outcome_and_a_death_on_unix_day_zero_is_none(build):
    records, codes = hospital(), ["84114007 |Heart failure|", "84114007|Heart failure|", "I50.9*", "I10|I50.9"]
    for n, code in enumerate(codes):
        records.patient(str(n), died="1970-01-01").visit(str(n), "2016-01-01").condition(str(n), "2017-01-01", code)
    assert list(build(records, PLAIN + 'index.at = "visits"').rows.event) == ["outcome"] * len(codes)


def test_notes_in_a_patients_dates_are_not_staged_and_change_nothing(build, study_from, new_folder):
    records, study, staged = busy_hospital(), PLAIN + "max_set_aside = 1", new_folder()
    note = "ask at ward seven"
    records.patient("b", born=note).patient("d", died=note).patient("f", FOLLOW_UP_END=note).patient("y", born="1950")
    data = r.write_synthea(records, new_folder())
    stage(data, staged, study_from(study))
    assert note not in pd.read_parquet(staged / "people.parquet").to_csv()
    raw, copy = build(data, study), build(staged, study)
    assert sum(raw.set_aside("patients").values()) == 3 and copy.quality == raw.quality and copy.rows.equals(raw.rows)
