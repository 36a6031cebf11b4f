"""Time: removing all that became known after a row's time changes nothing in it, and nor does shifting every time.

tests/features/test_index.py holds each kind of index to the first half of this law.
"""

from datetime import datetime, timedelta

import pandas as pd
import pytest

import heartline
from heartline.processing.columns import OUTCOMES
from tests.features.hospital import busy_hospital, hospital
from tests.laws import cohorts as c
from tests.processing.records import DIABETES, write_synthea

TIMES = ("BIRTHDATE", "DEATHDATE", "START", "STOP", "DATE")
MINUTE, FOUR_YEARS = timedelta(minutes=1), timedelta(days=1461)
CUT = f"{2015 + c.SEED % 5}-06-30"  # a quarter's last day, so that some rows lie right on it
# What the whole cohort would decide is stated, since that may rightly change with its later records.
STATED = {"infer_follow_up": False, "history_years": 30, "inputs": {"windows_days": [30, 365], "min_patients": 2}}
QUARTERLY = STATED | {"index": {"at": "quarters"}}


def until(records, day):
    """The export as it would have been made at the end of that day."""

    def earlier(name, rows):
        if name == "patients":
            return [row | {"DEATHDATE": ""} if row["DEATHDATE"] > day else row for row in rows]
        return [row for row in rows if (row.get("DATE") or row["START"])[:10] <= day]

    return c.changed(records, earlier)


def later(text, by):
    """A date or a time, in the form that it had."""
    return text and format(datetime.fromisoformat(text) + by, "%Y-%m-%dT%H:%M:%SZ" if "T" in text else "%Y-%m-%d")


def shifted(records, by):
    def shift(row):
        return {key: later(value, by) if key in TIMES else value for key, value in row.items()}

    return c.changed(records, lambda _, rows: [shift(row) for row in rows])


def inputs_of(records, write, folder, study, by=timedelta()):
    """The rows of the records shifted `by` some time, with their own times put back."""
    folder.mkdir(exist_ok=True)
    rows = c.inputs_of(write(shifted(records, by), folder), study | {"data_end": later(c.LAST_DAY, by)})
    rows["index_date"] = pd.to_datetime(rows.index_date) - timedelta(by.days)
    if "index_time" in rows:
        rows["index_time"] -= by
    return rows


@pytest.fixture(scope="module")
def records():
    """With a record on each side of the cut's midnight, and a diagnosis and a death on the day after it."""
    records, next_day = c.clinic(60), later(CUT, timedelta(1))
    living = [row for row in records.patients if not row["DEATHDATE"]]
    for row in living[:10]:
        records.reading(row["Id"], f"{CUT}T23:58:00Z", 55).reading(row["Id"], f"{next_day}T00:01:00Z", 120)
        records.condition(row["Id"], next_day, DIABETES)
    records.patient("dies", died=next_day).reading("dies", "2014-01-01T09:00:00Z").reading("dies", f"{CUT}T09:00:00Z")
    return records


@pytest.fixture(scope="module")
def rows(records, tmp_path_factory):
    return inputs_of(records, write_synthea, tmp_path_factory.mktemp("whole"), QUARTERLY)


def calendar_shift(chance):
    """Quarters and birthdays are the calendar's, which repeats itself every four years."""
    return chance.choice([-2, -1, 1]) * FOUR_YEARS + MINUTE


def test_a_shift_changes_no_row_and_no_outcome(records, rows, chance, tmp_path):
    pd.testing.assert_frame_equal(inputs_of(records, write_synthea, tmp_path, QUARTERLY, calendar_shift(chance)), rows)


@c.on_each(c.FORMATS, slow=c.SLOW_FORMATS)
def test_neither_later_records_nor_a_shift_change_a_row(records, rows, path, chance, tmp_path):
    def known_by_the_cut(rows):
        return rows[rows.index_date <= CUT].drop(columns=list(OUTCOMES)).reset_index(drop=True)

    assert (rows.index_date == CUT).sum() > 20
    without = inputs_of(until(records, CUT), path, tmp_path, QUARTERLY, calendar_shift(chance))
    pd.testing.assert_frame_equal(known_by_the_cut(without), known_by_the_cut(rows))


@pytest.fixture(scope="module")
def risks_at_the_cut(of_records, records, tmp_path_factory):
    """From an export that holds nothing later."""
    folder = write_synthea(until(records, CUT), tmp_path_factory.mktemp("export"))
    risks = c.risks_of(of_records.model.score(folder, as_of=CUT, quiet=True))
    assert len(risks) > 20
    return pytest.approx(risks, abs=1e-9)


def test_later_records_change_no_score(of_records, records, risks_at_the_cut, tmp_path):
    scores = of_records.model.score(write_synthea(records, tmp_path), as_of=CUT, quiet=True)
    assert c.risks_of(scores) == risks_at_the_cut


@c.on_each(c.RECORD_REQUESTS)
def test_later_records_change_no_answer(of_records, records, risks_at_the_cut, path):
    assert c.served_risks(of_records.server, path(records, CUT)) == risks_at_the_cut


# Rows that follow an event. The listed measurements are left out, since they are means over calendar quarters.
AFTER_EVENTS = STATED | {
    "horizon_days": 30,
    "outcome": {"event": "admission"},
    "measurements": dict.fromkeys(["heart_rate", "systolic", "diastolic", "bmi", "platelets"], False),
}
INDEXES = {"discharges": {"at": "discharges"}}
SLOW_INDEXES = {"admissions": {"at": "admissions", "after_hours": 24}}


@c.on_each(INDEXES, slow=SLOW_INDEXES)
def test_a_shift_by_any_days_changes_no_row_that_follows_an_event(path, chance, tmp_path):
    records, study = busy_hospital(seed=c.SEED, last="2021-12-01"), AFTER_EVENTS | {"index": path}
    by = timedelta(chance.randrange(1, 1000))
    before, after = (inputs_of(records, write_synthea, tmp_path, study, each) for each in (timedelta(), by))
    # A leap day can move a birthday, which is 1 March for all, by one day against the other dates.
    at_birthday = before.index_date.dt.strftime("%m-%d").between("02-28", "03-01")
    assert len(before) > 20
    pd.testing.assert_frame_equal(after[~at_birthday], before[~at_birthday])


def wards():
    """Stays that start at every hour, midnight too, with a test on arrival and others 12, 24 and 36 hours later."""
    records = hospital()
    for hour in range(24):
        id, start = f"at {hour}", datetime(2020, 3, 1, hour)
        times = [f"{start + timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}" for hours in (0, 12, 24, 36, 100)]
        records.patient(id).stay(id, times[0], times[-1])
        for number, time in enumerate(times[:-1]):
            records.reading(id, time, 60 + number**2, "8302-2")
    return records


AT_24_HOURS = AFTER_EVENTS | {"min_history_days": 0, "index": {"at": "admissions", "after_hours": 24}}


def test_a_minutes_shift_changes_no_row_where_times_fall_on_midnight(tmp_path):
    before, after = (inputs_of(wards(), write_synthea, tmp_path, AT_24_HOURS, by) for by in (timedelta(), MINUTE))
    pd.testing.assert_frame_equal(after, before)
    assert before.index_time.min() == datetime(2020, 3, 2) and set(before["loinc/8302-2:last"]) == {64}


def test_a_row_exists_only_if_its_visit_was_known_by_then_to_be_a_stay(tmp_path):
    records = wards().condition("at 5", "2020-03-01T06:00:00Z", DIABETES)
    for id in ("kept", "admitted"):
        records.patient(id).visit(id, "2020-05-01T10:00:00Z", "2020-05-04T10:00:00Z", "emergency")
    records.stay("admitted", "2020-05-04T10:00:00Z", "2020-05-09T10:00:00Z")
    study = AT_24_HOURS | {"data_end": c.LAST_DAY}
    export = write_synthea(records, tmp_path)
    rows = heartline.features(export, study=study, quiet=True)
    times = dict(zip(rows.patient_id, rows.index_time, strict=True))
    assert "kept" not in times and times["admitted"] == datetime(2020, 5, 5, 10)
    said = {each["id"]: each["data"] for each in rows.attrs["quality"]["findings"]}
    assert said["stays-not-yet-known"]["stays"] == 1 and said["diagnoses-held-back"] == {"diagnoses": 1}
    # A model of release 0.3 keeps the rows that it was trained on.
    rows = heartline.features(export, study=study | {"rules_version": 2}, quiet=True)
    assert set(rows[rows.patient_id.isin(["kept", "admitted"])].index_time) == {datetime(2020, 5, 2, 10)}


@pytest.mark.slow
@c.on_one_table
def test_a_shift_changes_no_risk_from_a_table_with_dates(of_table, chance):
    study = of_table.study | {"table": of_table.study["table"] | {"date": "admitted"}}

    def risks(by):
        rows = heartline.features(of_table.table.assign(admitted=of_table.table.admitted + by), study=study, quiet=True)
        return heartline.fit(rows).predict(rows).tolist()

    assert risks(timedelta(chance.randrange(1, 1000)) + MINUTE) == pytest.approx(risks(timedelta()), abs=1e-9)


@pytest.mark.slow
def test_a_shift_changes_no_risk_from_a_model_of_records(of_records, chance, tmp_path):
    folder = write_synthea(shifted(of_records.records, calendar_shift(chance)), tmp_path)
    rows = heartline.features(folder, study=of_records.study, quiet=True)
    expected = of_records.model.predict(of_records.rows).tolist()
    assert heartline.fit(rows).predict(rows).tolist() == pytest.approx(expected, abs=1e-9)
