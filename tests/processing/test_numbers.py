"""A code's values give their numbers, or a finding counts those that do not."""

from datetime import date

import pandas as pd
import pytest

from heartline.processing.engine.shard import open_shard
from heartline.processing.records.profile import Profile
from heartline.processing.records_step import requested_rows
from heartline.processing.step import process, scoring_rows, stage
from tests.processing import records as r

BNP, OTHER = "30934-4", "2345-7"


def laboratory(high="1,250", commas=0, commas_in=OTHER, ill=5):
    """Of 20 patients, the `ill` have a high BNP. Another test gives the table 2,000 decimal points."""
    records = r.ending()
    for number in range(20):
        id = str(number)
        records.followed(id).reading(id, "2015-01-01", high if number < ill else 900, BNP)
        for day in pd.date_range("2014-01-01", periods=100, freq="29D"):
            records.reading(id, str(day.date()), "90.5", OTHER)
        if number < commas:
            records.reading(id, "2014-12-01", "92,5", commas_in)
    return records


def about_values(quality):
    return {each["id"]: (each["level"], each["data"]) for each in quality["findings"] if "values-" in each["id"]}


@pytest.mark.parametrize("commas", [0, 1])
def test_a_slip_in_another_test_changes_no_value(build, commas):
    built = build(laboratory(commas=commas))
    assert built.code_inputs.query(f"code.str.endswith('{BNP}')")["last"].max() == 1250
    assert not about_values(built.quality)
    assert "decimal-comma" not in {each["id"] for each in built.quality["findings"]}


@pytest.mark.parametrize(("commas", "commas_in", "values"), [(20, OTHER, 20), (1, BNP, 21)])
def test_values_that_could_be_either_number_raise_an_alarm(build, commas, commas_in, values):
    quality = build(laboratory(commas=commas, commas_in=commas_in)).quality
    data = {"code": f"loinc/{BNP}", "unclear": 5, "values": values}
    assert about_values(quality) == {f"values-unclear:loinc/{BNP}": ("alarm", data)}
    assert list(quality["tables"]["observations"]["noted"].values()) == [5]


@pytest.mark.parametrize(("high", "mark"), [("1.250", "."), ("1,250", ",")])
def test_a_mark_for_thousands_is_not_read_as_a_decimal_among_hundreds(build, high, mark):
    records = laboratory(high)
    records.observations = [
        row | {"VALUE": f"90{mark}5"} if row["CODE"] == OTHER else row for row in records.observations
    ]
    built = build(records)
    assert set(built.code_inputs.query(f"code.str.endswith('{BNP}')")["last"].dropna()) == {900}
    assert about_values(built.quality)[f"values-unclear:loinc/{BNP}"][1]["unclear"] == 5


@pytest.mark.parametrize(("written", "ill"), [("154.324", 5), ("1.015", 19)])
def test_three_decimals_stand_beside_whole_numbers_of_their_size_and_beside_a_slip(build, written, ill):
    built = build(laboratory(written, ill=ill))
    assert built.code_inputs.query(f"code.str.endswith('{BNP}')")["last"].min() == pytest.approx(float(written))
    assert f"values-unclear:loinc/{BNP}" not in about_values(built.quality)


@pytest.mark.parametrize("high", ["1250 pg/mL", "1250 picograms per millilitre", "haemolysed"])
def test_text_among_a_tests_numbers_is_counted(build, high):
    quality = build(laboratory(high)).quality
    assert about_values(quality) == {"values-in-words": ("caution", {"inputs": {f"loinc/{BNP}": 5}})}


@pytest.mark.parametrize("written", [{"commas": 20}, {"high": "1250 pg/mL"}])
def test_staged_records_give_the_same_findings(build, study_from, new_folder, written):
    records, staged, out = laboratory(**written), new_folder() / "staged", new_folder() / "out"
    stage(r.write_synthea(records, new_folder()), staged, study_from())
    found = about_values(process(staged, out, study_from(), for_training=False))
    assert found and found == about_values(build(records).quality)


@pytest.mark.parametrize(
    ("in_training", "ill", "watched", "expected"),
    [
        ("1250", 10, [f"loinc/{BNP}"], {f"values-turn-to-words:loinc/{BNP}": "alarm"}),
        ("1250", 19, [f"loinc/{BNP}"], {f"values-turn-to-words:loinc/{BNP}": "alarm"}),
        ("1250 pg/mL", 10, [f"loinc/{BNP}"], {"values-in-words": "caution"}),
        ("1250", 10, [], {"values-in-words": "caution"}),
    ],
)
def test_text_is_an_alarm_where_the_model_learnt_from_numbers(
    build, study_from, new_folder, in_training, ill, watched, expected
):
    profile = build(laboratory(in_training, ill=10)).quality["profile"]
    data = r.write_synthea(laboratory("1250 pg/mL", ill=ill), new_folder())
    findings = scoring_rows(
        data, study_from(), None, profile=profile, watched={name: name for name in watched}
    ).findings
    assert {each.id: each.level for each in findings if each.id.startswith("values-")} == expected


def test_a_request_is_told_of_text_where_the_model_learnt_from_numbers(build, study_from, new_folder):
    profile = Profile.stored(build(laboratory("1250")).quality["profile"])
    records = r.Records().followed("a").condition("a", "2014-01-01", r.DIABETES)
    data = r.write_synthea(records.reading("a", "2015-01-01", "1250 pg/mL", BNP), new_folder())
    with open_shard() as shard:
        [finding] = requested_rows(shard, data, study_from(), date(2015, 6, 1), [], profile, False).findings
    assert (finding.id, finding.data) == ("values-in-words", {"inputs": {f"loinc/{BNP}": 1}})
