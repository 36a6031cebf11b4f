"""The study's rules, each at its boundary."""

import copy
from datetime import date

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heartline.common.errors import InputError
from heartline.processing.columns import input_columns
from heartline.processing.features.flow import check_enough_outcomes
from tests.processing.records import BMI, DIABETES, FAILURE, HYPERTENSION, PULSE, Records, ending, population


def test_label_at_each_boundary(build_quarters):
    outcomes = {
        "before": ("2015-03-30", {}),
        "on the index date": ("2015-03-31", {}),
        "the day after": ("2015-04-01", {"2015-03-31": 1}),
        "on the horizon": ("2020-03-31", {"2015-03-31": 1}),
        "after the horizon": ("2020-04-01", {"2015-03-31": 0}),
    }
    records = ending()
    for id, (start, _) in outcomes.items():
        records.patient(id).reading(id, "2015-02-01").condition(id, start).condition(id, "2021-01-01", "84114007")
    built = build_quarters(records)
    assert {id: built.of(id, "label") for id in outcomes} == {id: rows for id, (_, rows) in outcomes.items()}


def test_death(build_quarters):
    records = ending()
    for id, died in {"on": "2015-03-31", "after": "2015-04-01", "ill": "2016-01-01"}.items():
        records.patient(id, died=died).reading(id, "2015-02-01")
    built = build_quarters(records.condition("ill", "2016-01-01"))
    assert [built.of(id, "label") for id in ("on", "after", "ill")] == [{}, {"2015-03-31": 0}, {"2015-03-31": 1}]


def test_birthdays(build_quarters):
    records = ending()
    for born in ("1997-03-31", "1997-04-01", "1996-02-29"):
        records.patient(born, born).reading(born, "2015-01-01").reading(born, "2015-04-01")
    built = build_quarters(records)
    assert built.of("1997-03-31", "age") == {"2015-03-31": 18, "2015-06-30": 18}
    assert built.of("1997-04-01", "age") == {"2015-06-30": 18}
    assert built.of("1996-02-29", "age") == {"2015-03-31": 19, "2015-06-30": 19}


@pytest.mark.parametrize(("end", "rows"), [("2020-03-31", {"2015-03-31": 1}), ("2020-03-30", {})])
def test_a_horizon_past_the_end_leaves_out_even_a_known_outcome(build_quarters, end, rows):
    records = ending(end).patient("a").reading("a", "2015-01-01").condition("a", "2016-01-01")
    assert build_quarters(records).of("a", "label") == rows


def test_history_starts_on_28_february_when_the_data_ends_on_the_29th(build_quarters):
    records = ending("2020-02-29").patient("a").reading("a", "2010-02-27", 50).reading("a", "2010-02-28", 60)
    built = build_quarters(records.reading("a", "2009-01-01", 30, BMI))
    assert built.of("a", "heart_rate", "bmi_last") == {"2010-03-31": (60, None)}
    assert built.quality["tables"]["observations"]["noted"] == {"before the history window": 2}


def test_no_time_zone_moves_a_day(build_quarters):
    records = ending().patient("a").reading("a", "2015-03-31T23:30:00-08:00", 60)
    built = build_quarters(records.reading("a", "2015-04-01T00:30+0530", 80))
    assert built.of("a", "heart_rate") == {"2015-03-31": 60, "2015-06-30": 80}


def test_equal_readings_count_once(build_quarters):
    records = ending().patient("a")
    for when, value in [("08:00:00Z", 60), ("08:00:00Z", "60.0"), ("09:00:00Z", 60), ("08:00:00Z", 90)]:
        records.reading("a", f"2015-01-01T{when}", value)
    built = build_quarters(records)
    assert built.of("a", "heart_rate") == {"2015-03-31": 70}
    assert built.set_aside("observations") == {"repeated row": 1}


def test_carried_means_and_flags(build_quarters):
    records = ending().patient("a").reading("a", "2014-12-31", 20, BMI).reading("a", "2014-10-01", 21, BMI)
    records.reading("a", "2015-01-01").reading("a", "2016-05-05", 30, BMI)
    records.condition("a", "2015-03-31", HYPERTENSION).condition("a", "2015-04-01", DIABETES)
    assert build_quarters(records).of("a", "bmi", "bmi_last", "has_hypertension", "has_diabetes") == {
        "2014-12-31": (20.5, 20.5, 0, 0),
        "2015-03-31": (None, 20.5, 1, 0),
        "2016-06-30": (30, 30, 1, 1),
    }


@pytest.mark.parametrize(
    ("patients", "late", "is_fault"), [(200, "2021-06-30", 1), (200, "2021-06-29", 0), (30, "2099-01-01", 1)]
)
def test_a_late_reading_does_not_move_the_end_and_is_a_fault_after_180_days(build, patients, late, is_fault):
    records = Records().condition("0", "2016-01-01").reading("0", late)
    for id in map(str, range(patients)):
        records.patient(id).reading(id, f"{2015 + int(id) % 5}-01-01").reading(id, "2020-12-31")
    built = build(records)
    assert built.quality["data_end"] == "2020-12-31"
    assert sum(built.set_aside("observations").values()) == is_fault


def test_an_unusable_reading_does_not_move_the_end(build):
    built = build(ending("2021-06-01").reading("bystander", "2021-09-01", 999), "max_set_aside = 1")
    assert built.quality["data_end"] == "2021-06-01"


def test_new_patients_move_nobody_between_splits(build_quarters):
    def splits(size, study=""):
        return (
            build_quarters(population(size), "data_end = 2021-12-01\n" + study)
            .rows.groupby("patient_id")
            .split.agg(set)
        )

    few, many = splits(50), splits(400)
    assert few.equals(many[few.index])
    assert 0.18 < (many == {"test"}).mean() == 1 - (many == {"train"}).mean() < 0.32
    assert not splits(50, "seed = 1").equals(few)


def test_gap_and_history(build_quarters):
    records = ending()
    for id, start in {"in the gap": "2015-04-30", "after it": "2015-05-01"}.items():
        records.patient(id).reading(id, "2014-03-31").reading(id, "2015-01-01").condition(id, start)
    records.patient("new").reading("new", "2014-04-01").reading("new", "2015-01-01")
    assert build_quarters(records).quality["early_outcomes"] == {"days": 30, "positive_rows": 1, "share": 0.25}
    built = build_quarters(records, "gap_days = 30\nmin_history_days = 365")
    assert [built.of(id, "label") for id in ("in the gap", "after it", "new")] == [{}, {"2015-03-31": 1}, {}]


def test_no_rows_names_the_rule(build):
    with pytest.raises(InputError, match="At least 90 years old"):
        build(ending(), "min_age = 90")


def test_a_horizon_longer_than_the_data_is_not_trained_on(build_quarters):
    assert len(build_quarters(ending(), "horizon_years = 7").rows) == 1
    with pytest.raises(InputError, match=r"longest horizon that it allows is 2,832 days \(7.8 years\)"):
        check_enough_outcomes(build_quarters(ending(), "horizon_years = 9").quality, 9 * 365.25)


days = st.dates(date(2012, 1, 1), date(2021, 12, 31)).map(str)
ids = st.sampled_from([str(1000 + number) for number in range(6)])


@settings(max_examples=6)
@given(
    cut=st.sampled_from(["2012-12-31", "2014-06-30", "2016-03-31"]),
    readings=st.lists(st.tuples(ids, days, st.integers(20, 150), st.sampled_from([PULSE, BMI])), max_size=30),
    conditions=st.lists(st.tuples(ids, days, st.sampled_from([FAILURE, HYPERTENSION, DIABETES])), max_size=10),
    deaths=st.dictionaries(ids, days),
)
def test_later_records_change_no_earlier_input(build_quarters, cut, readings, conditions, deaths):
    original = population(6)
    changed = copy.deepcopy(original)
    changed.observations = [row for row in changed.observations if row["DATE"][:10] <= cut]
    changed.conditions = [row for row in changed.conditions if row["START"] <= cut]
    changed.condition("1000", "2000-01-01", "444814009")
    for id, day, value, code in (each for each in readings if each[1] > cut):
        changed.reading(id, day, value, code)
    for id, day, code in (each for each in conditions if each[1] > cut):
        changed.condition(id, day, code)
    for patient in changed.patients:
        if (patient["DEATHDATE"] or "9999") > cut:
            patient["DEATHDATE"] = deaths[patient["Id"]] if deaths.get(patient["Id"], "") > cut else ""

    def inputs(records):
        rows = build_quarters(records, "data_end = 2021-12-31\nmax_set_aside = 1").rows
        return rows[rows.index_date.astype(str) <= cut][["patient_id", "index_date", *input_columns(rows)]]

    before = inputs(original)
    assert len(before)
    pd.testing.assert_frame_equal(inputs(changed).reset_index(drop=True), before.reset_index(drop=True))
