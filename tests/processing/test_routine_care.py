"""Leaving is inferred from routine care alone, and what follow-up does to the outcomes is said."""

from datetime import date, timedelta

import pytest

import heartline
from benchmarks.readmission import study_of
from benchmarks.simulate import World, simulate
from benchmarks.simulate_stays import hospital
from heartline.common.errors import InputError
from tests.features import hospital as small
from tests.processing.records import write_synthea


def built(data, study):
    rows = heartline.features(data, study=study, quiet=True)
    return rows, {each["id"]: each for each in rows.attrs["quality"]["findings"]}


def test_a_patient_who_never_came_back_has_not_left():
    rows, said = built(hospital(300, contacts="aftercare")[0], study_of(365))
    assert (
        rows.weight.max() == 1 and "leaving-inferred" not in said and said["no-routine-care"]["data"]["patients"] > 290
    )


def test_contacts_that_all_stop_soon_are_not_routine_though_no_stay_is_recorded():
    tables, _ = hospital(300)
    del tables["encounters"]
    study = {"horizon_days": 365, "min_history_days": 0, "outcome": {"codes": ["J44.9"]}}
    rows, said = built(tables, study)
    assert rows.weight.max() == 1 and "leaving-implausible" in said


@pytest.mark.slow
def test_both_rates_are_given_where_leaving_moves_the_rate(tmp_path):
    simulate(World(patients=1200, incidence=0.03, leaving=0.2), tmp_path)
    _, said = built(tmp_path / "records", {})
    followed, _ = built(tmp_path / "records", {"infer_follow_up": False})
    rates = said["leaving-moves-rate"]["data"]
    assert (
        rates["assumed"] == pytest.approx(followed.label.mean(), rel=0.15)
        and rates["inferred"] > 1.1 * rates["assumed"]
    )


def test_deaths_after_the_last_contact_are_an_alarm_that_can_be_accepted(tmp_path):
    records = small.hospital()
    for number in range(20):
        died = str(date(2015, 6, 1) + timedelta(number))
        records.patient(str(number), died=died, FOLLOW_UP_END="2015-03-01" if number < 6 else "")
        records.condition(str(number), "2015-01-01", "C50.9")
    study = {"horizon_days": 730, "min_history_days": 0, "data_end": "2020-01-01", "outcome": {"event": "death"}}
    study["index"] = {"at": "events", "codes": ["C50*"]}
    folder = write_synthea(records, tmp_path)
    alarm = built(folder, study)[1]["outcomes-discarded"]
    assert (alarm["level"], alarm["data"]) == ("alarm", {"discarded": 6, "recorded": 20})
    assert built(folder, study | {"accept": [alarm["id"]]})[1][alarm["id"]]["level"] == "caution"


@pytest.mark.parametrize(
    ("undated", "outcome", "level"),
    [(6, {"event": "death"}, "alarm"), (6, {"codes": ["C78*"]}, "caution"), (4, {"event": "death"}, "note")],
)
def test_deaths_with_no_date_are_an_alarm_where_they_are_the_outcome(tmp_path, undated, outcome, level):
    records = small.hospital()
    for number in range(20):
        records.patient(str(number), died="undated" if number < undated else "2016-06-01")
        records.condition(str(number), "2015-01-01", "C50.9")
        records.condition(str(number), "2015-05-01", "C78.0")
    study = {"horizon_days": 730, "min_history_days": 0, "data_end": "2020-01-01", "outcome": outcome}
    study["index"] = {"at": "events", "codes": ["C50*"]}
    finding = built(write_synthea(records, tmp_path), study)[1]["deaths-undated"]
    assert (finding["level"], finding["data"]) == (level, {"undated": undated})


@pytest.mark.parametrize(
    ("written", "alive", "expected"),
    [
        ("1900-01-01", "", {"deaths-in-doubt": "alarm"}),
        ("0000-00-00", "NULL", {"deaths-in-doubt": "alarm"}),
        ("9999-12-31", "", {"deaths-in-doubt": "alarm"}),
        ("2999-01-01", "", {"deaths-in-doubt": "alarm"}),
        ("1900-01-01", "9999-12-31", {"deaths-in-doubt": "alarm"}),
        ("1899-12-30", "1900-01-01", {"deaths-in-doubt": "alarm"}),
        ("1900-01-01", "1900-01-01", {}),
        ("19000101", "1900-01-01 00:00:00", {}),
        ("2199-12-31", "2199-12-31", {}),
        ("unknown", "", {"deaths-set-aside": "alarm"}),
    ],
)
def test_deaths_that_may_be_lost_are_an_alarm_whatever_the_study_allows(tmp_path, written, alive, expected):
    records = small.hospital()
    for number in range(60):
        records.patient(str(number), died=written if number < 6 else "2016-06-01" if number < 20 else alive)
        records.condition(str(number), "2015-01-01", "C50.9")
    study = {"horizon_days": 730, "min_history_days": 0, "data_end": "2020-01-01", "outcome": {"event": "death"}}
    study |= {"index": {"at": "events", "codes": ["C50*"]}, "max_set_aside": 0.5}
    rows, findings = built(write_synthea(records, tmp_path), study)
    assert {name: each["level"] for name, each in findings.items() if name.startswith("deaths-")} == expected
    assert rows.attrs["quality"]["deaths"] == 14


@pytest.mark.parametrize(("died", "level"), [("2000-01-01", "alarm"), ("2014-11-01", None)])
def test_records_long_after_many_deaths_are_an_alarm(tmp_path, died, level):
    records = small.hospital()
    for number in range(60):
        records.patient(str(number), died=died if number < 6 else "2016-06-01" if number < 20 else "")
        records.condition(str(number), "2015-01-01", "C50.9").medicine(str(number), "2015-01-01")
    study = {"horizon_days": 730, "min_history_days": 0, "data_end": "2020-01-01", "outcome": {"event": "death"}}
    study["index"] = {"at": "events", "codes": ["C50*"]}
    finding = built(write_synthea(records, tmp_path), study)[1].get("deaths-disproved")
    assert (finding and (finding["level"], finding["data"]["patients"])) == (level and (level, 6))


@pytest.mark.parametrize("empty", [5, 20, 40])
def test_placeholders_are_in_doubt_even_where_they_outnumber_the_empty_cells(tmp_path, empty):
    records = small.hospital()
    for number in range(60):
        records.patient(str(number), died="" if number < empty else "1900-01-01" if number < 50 else "2016-06-01")
        records.condition(str(number), "2015-01-01", "C50.9")
    study = {"horizon_days": 730, "min_history_days": 0, "data_end": "2020-01-01", "outcome": {"event": "death"}}
    study["index"] = {"at": "events", "codes": ["C50*"]}
    finding = built(write_synthea(records, tmp_path), study)[1]["deaths-in-doubt"]
    assert (finding["level"], finding["data"]) == ("alarm", {"placeholders": 50 - empty})


@pytest.mark.parametrize("outcome", [{"event": "death"}, {"codes": ["C78*"]}])
def test_unreadable_dates_of_death_are_weighed_against_the_deaths_and_not_all_the_patients(tmp_path, outcome):
    records = small.hospital()
    for number in range(100):
        records.patient(str(number), died="unknown" if number < 3 else "2016-06-01" if number < 20 else "")
        records.condition(str(number), "2015-01-01", "C50.9")
    study = {"horizon_days": 730, "data_end": "2020-01-01", "outcome": outcome}
    with pytest.raises(InputError, match=r"3 of 20 deaths .*patients.csv, lines .*'undated' for a death"):
        built(write_synthea(records, tmp_path), study)
