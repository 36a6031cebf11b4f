import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from tests.processing import records as r


def test_leaving_at_each_boundary(build_quarters):
    cases = {
        "on the horizon": ("2020-03-31", "", "", 0),
        "a day short": ("2020-03-30", "", "", None),
        "before the index date": ("2015-02-01", "", "", None),
        "ill on the last day": ("2017-01-01", "2017-01-01", "", 1),
        "ill after leaving": ("2017-01-01", "2017-01-02", "", None),
        "died": ("2017-01-01", "", "2017-01-01", 0),
        "still here": ("", "", "", 0),
    }
    records = r.ending()
    for id, (left, ill, died, _) in cases.items():
        records.patient(id, died=died, FOLLOW_UP_END=left).reading(id, "2015-01-01")
        if ill:
            records.condition(id, ill)
    built = build_quarters(records)
    assert {id: built.of(id, "label").get("2015-03-31") for id in cases} == {id: case[3] for id, case in cases.items()}
    assert built.quality["follow_up"]["censored_rows"] == 2


def test_weights_equal_a_worked_example(build_quarters):
    # Of five rows in one split, one is ill first; of the four left one leaves, so the
    # next outcome counts 4/3; of the two left one leaves, so the last counts 8/3.
    records = r.Records()
    cases = {
        "b": ("", "2016-01-01"),
        "c": ("2017-01-01", ""),
        "d": ("", "2018-01-01"),
        "e": ("2019-01-01", ""),
        "f": ("", ""),
    }
    for id, (left, ill) in cases.items():
        records.patient(id, FOLLOW_UP_END=left).reading(id, "2015-01-01")
        if ill:
            records.condition(id, ill)
    rows = build_quarters(records, "data_end = 2021-01-01").rows
    assert set(rows.split) == {"train"}
    assert rows.weight.tolist() == pytest.approx([1, 4 / 3, 8 / 3])


def test_weights_restore_the_risk_when_the_young_leave_more(build_quarters):
    chance, records, truth = random.Random(0), r.Records(), {}
    for number in range(12_000):
        young = number % 2
        ill, left = (
            date(2015, 3, 31) + timedelta(1 + int(chance.expovariate(1 / days)))
            for days in (9000, 1500 if young else 20000)
        )
        truth.setdefault(young, []).append(ill <= date(2020, 3, 31))
        records.patient(
            str(number), "1985-01-01" if young else "1940-01-01", FOLLOW_UP_END=str(min(left, date(2021, 1, 1)))
        )
        records.reading(str(number), "2015-01-01")
        if ill <= min(left, date(2021, 1, 1)):
            records.condition(str(number), str(ill))
    rows = build_quarters(records, "data_end = 2021-01-01").rows
    for young, group in rows.groupby(rows.age < 45):
        assert np.average(group.label, weights=group.weight) == pytest.approx(np.mean(truth[young]), rel=0.07)
    assert rows[rows.age < 45].label.mean() > 1.5 * np.mean(truth[1])


def test_omop_periods_join_where_they_touch_and_not_across_a_gap(build_quarters, new_folder):
    records = r.ending()
    periods = {"bystander": ["2000-01-01 2021-12-31"], "none": []}
    periods |= {
        id: ["2010-01-01 2016-12-31", f"{day} 2021-12-31"]
        for id, day in [("touch", "2017-01-01"), ("gap", "2017-01-02")]
    }
    for id in list(periods)[1:]:
        records.patient(id).reading(id, "2015-01-01")
    tables = r.omop_tables(records)
    tables["observation_period"] = [
        {"person_id": id, "observation_period_start_date": span[:10], "observation_period_end_date": span[11:]}
        for id, spans in periods.items()
        for span in spans
    ]
    assert set(build_quarters(r.write_tables(tables, new_folder())).rows.patient_id) == {"bystander", "touch", "none"}


def test_without_follow_up_negatives_with_no_later_record_are_counted(build_quarters):
    records = r.ending().patient("gone").reading("gone", "2015-01-01")
    built = build_quarters(records.patient("died", died="2016-01-01").reading("died", "2015-01-01"))
    follow_up = built.quality["follow_up"]
    assert (follow_up["given"], follow_up["negative_rows"], follow_up["negatives_without_later_record"]) == (
        False,
        3,
        1,
    )
    assert set(built.rows.weight) == {1}


@pytest.mark.parametrize(
    ("period", "late", "is_derived"), [("M", 0, True), ("Q", 0, True), ("Y", 0, True), ("Y", 6, False)]
)
def test_ends_that_only_round_the_last_record_up_are_not_when_patients_left(build, period, late, is_derived):
    records = r.ending()
    for number in range(60):
        seen = pd.Timestamp(2015, 1, 1) + timedelta(days=17 * number)
        end = (seen.to_period(period) + int(number < late)).end_time
        records.patient(f"p{number}", FOLLOW_UP_END=f"{end:%Y-%m-%d}").reading(f"p{number}", f"{seen:%Y-%m-%d}")
    assert build(records, "data_end = 2021-12-31").quality["follow_up"]["periods_end_on_records"] == is_derived
