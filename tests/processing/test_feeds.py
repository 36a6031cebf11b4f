"""Where each feed ends, and values that lie absurdly far from the others."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from heartline.processing.features.vocabulary import choose_windows
from heartline.processing.records import absurd_values
from heartline.processing.records.arrivals import DAYS_WATCHED, Tally
from heartline.processing.records.change_points import find_rescalings, find_shortfalls
from heartline.processing.records.feeds import last_whole_day
from heartline.processing.step import scoring_rows
from tests.features.hospital import Hospital
from tests.features.test_coverage import LAST, clinic
from tests.processing import records as r

AGO = np.arange(DAYS_WATCHED)[::-1]


def shortfalls(rates, seed, days=6 * 365, months_earlier=0):
    """In some years of a feed whose patients each have one record, beside steady other records."""
    random = np.random.default_rng(seed)
    daily, others = (random.poisson(each * (days > AGO)).astype(float) for each in (rates, np.full(len(AGO), 50)))
    daily, others = (np.pad(each, (30 * months_earlier, 0))[:DAYS_WATCHED] for each in (daily, others))
    records = int(daily.sum())
    return find_shortfalls(Tally(daily, records, records, 0), others + daily, [others])


def between(first, last, left=0):
    """The share that arrives of a feed which falls from so many days ago until so many."""
    return np.where((first > AGO) & (last <= AGO), left, 1)


def days_ago(found):
    return [DAYS_WATCHED - position for each in found for position in (each.start, each.end)]


SOUND = {
    "steady": np.ones(len(AGO)),
    "closed cohort": np.exp((np.minimum(AGO, 3000) - 3000) / 1500),
    "weekdays up to a holiday": 1.4 * (AGO % 7 > 1) * np.where(AGO < 9, 0.3, 1),
    "dated by the month": 30.0 * (AGO % 30 == 25),
    "a yearly survey": np.where(AGO % 365 == 320, 3000, 1),
    "a month's campaign each year": np.where(abs(AGO % 365 - 320) < 15, 100, 1),
    "seasonal": 1.0 * (AGO % 365 > 150),
    "epidemic": np.where(abs(AGO - 250) < 50, 5, 1),
    "Christmas": np.where(AGO % 365 < 12, 0.25, 1),
}


@pytest.mark.parametrize("shape", SOUND)
def test_the_ways_of_a_sound_feed_are_no_shortfall(shape):
    rates = [daily * SOUND[shape] for daily in (0.1, 0.3, 3, 20, 300)]
    mistakes = sum(bool(shortfalls(each, seed, days=3000)) for each in rates for seed in range(20))
    # These two fall by nature, and here nothing explains that, so a sparse one may be taken for broken by chance.
    assert mistakes <= (1 if shape in ("closed cohort", "seasonal") else 0)


@pytest.mark.parametrize(
    "rates", [2 + 60 * (abs(AGO - 300) < 60), 5 * np.exp(np.minimum(AGO, 3000) / 365 * 0.2), 20 * SOUND["seasonal"]]
)
def test_a_great_epidemic_a_slow_decline_and_a_season_end_with_no_shortfall(rates):
    assert not any(shortfalls(rates, seed) for seed in range(5))


@pytest.mark.parametrize(
    ("first", "last", "left"),
    [(14, 0, 0), (1000, 0, 0.02), (90, 0, 0.5), (200, 88, 0), (1500, 1388, 0), (1500, 900, 0)],
)
def test_a_stop_a_thinning_and_a_gap_are_dated(first, last, left):
    for seed in range(5):
        assert days_ago(shortfalls(20 * between(first, last, left), seed)) == pytest.approx([first, last], abs=5)


@pytest.mark.parametrize(
    "falls",
    [
        [(1500, 1300, 0), (400, 250, 0)],
        [(670, 550, 0), (305, 185, 0)],
        [(1500, 1300, 0), (100, 0, 0)],
        [(500, 0, 0.5), (100, 0, 0)],
        [(500, 0, 0.5), (300, 0, 0.4)],
        [(500, 0, 0.5), (300, 200, 0)],
    ],
)
def test_no_fall_hides_a_later_one(falls):
    for seed in range(5):
        found = shortfalls(40 * np.prod([between(*each) for each in falls], axis=0), seed)
        assert days_ago(found)[::2] == pytest.approx([first for first, _, _ in falls], abs=10)
        assert [each.is_gap for each in found] == [last > 0 for _, last, _ in falls]


def test_later_records_leave_the_day_of_a_fall_where_it_was():
    for seed in range(10):
        found = [shortfalls(3 * between(500, 0, 0.5), seed, months_earlier=months) for months in range(6)]
        starts = [each.start - 30 * months for months, [each] in enumerate(found)]
        assert max(starts) - min(starts) <= 15


@pytest.mark.parametrize("delay", [20, 45, 90])
def test_a_feed_that_is_still_arriving_ends_where_nearly_all_of_it_has(delay):
    arrived = 1 - np.exp(-AGO / delay)
    found = [shortfalls(20 * arrived, seed, days=1500) for seed in range(20)]
    ends = [last_whole_day(only) for [only] in found]
    assert arrived[max(ends)] > 0.85 and min(ends) > DAYS_WATCHED - 6 * delay


def test_a_feed_that_was_still_arriving_when_it_stopped_ends_before_it_thinned_out():
    arrived = 1 - np.exp(-np.maximum(AGO - 300, 0) / 45)
    for seed in range(5):
        assert arrived[last_whole_day(shortfalls(20 * arrived, seed)[0])] > 0.85


def test_a_feed_ends_where_it_stops_though_stragglers_follow():
    [found] = shortfalls(3 * between(1800, 0, 1 / 60), 0, days=3000)
    assert DAYS_WATCHED - last_whole_day(found) == pytest.approx(1800, abs=10)


@pytest.mark.parametrize("baseline_days", [20, 300])
def test_diagnoses_entered_at_a_cohorts_start_do_not_hide_a_later_stop(baseline_days):
    rates = 0.3 * between(1100, 0) + 50 * (3600 - baseline_days <= AGO)
    assert 1100 <= DAYS_WATCHED - last_whole_day(shortfalls(rates, 0, days=3600)[-1]) < 1130


def test_an_old_table_costs_the_others_nothing_and_no_feed_moves_the_scoring_date(build, study_from, new_folder):
    records = clinic(diagnoses_until=date(2020, 12, 31))
    clean = build(records)
    for row in records.observations:
        if row["DATE"] < "2015":
            records.medicine(row["PATIENT"], row["DATE"])
    built = build(folder := r.write_synthea(records, new_folder()))
    assert built.rows.equals(clean.rows) and built.quality["data_end"].startswith("2020-12")
    assert {each["kind"]: each["ends_follow_up"] for each in built.quality["early_ends"]} == {
        "condition": True,
        "medicine": False,
    }
    assert scoring_rows(folder, study_from()).as_of > LAST - timedelta(7)


def test_a_site_that_stops_is_followed_until_then_and_the_others_to_the_end(build):
    stop = date(2018, 6, 30)
    records = clinic(
        span=lambda n: (date(2012, 1, 1), stop if n < 100 else LAST),
        details=lambda n, _: {"SITE": "north" if n < 100 else "south", "FOLLOW_UP_START": "2012-01-01"},
    )
    built = build(records, "horizon_years = 10")
    ends = (pd.to_datetime(built.rows.index_date) + pd.to_timedelta(built.rows.days, "D")).dt.date
    north, south = (ends[built.rows.site == site] for site in ("north", "south"))
    assert stop - timedelta(14) < north.min() == north.max() <= stop and south.min() > LAST - timedelta(14)
    assert "records of the site north stop on 2018-06" in built.quality["warnings"][0]


@pytest.mark.parametrize("north", [200, 480])
def test_a_sites_recent_stop_is_one_finding_and_ends_no_other_sites_follow_up(build, north):
    records = clinic(
        600,
        span=lambda n: (date(2017, 1, 1), date(2021, 3, 31) if n < north else LAST),
        details=lambda n, _: {"SITE": "north" if n < north else "south", "FOLLOW_UP_START": "2017-01-01"},
    )
    quality = build(records).quality
    assert [each["id"][:-3] for each in quality["findings"] if "feed" in each["data"]] == ["feed-stops:all@north:2021"]
    assert quality["data_end"] == quality["last_day"]


@pytest.mark.parametrize("spread", [0.1, 1, 2.5])
def test_no_real_tail_is_absurd(spread):
    for seed in range(40):
        values = np.random.default_rng(seed).lognormal(0, spread, 30 if seed % 2 else 3000)
        assert absurd_values.limits_of(Counter(np.ceil(np.log2(values)).astype(int).tolist())).any_value > values.max()


def test_absurd_values_are_set_aside_and_counted(build):
    records = Hospital().patient("0", born="1900").condition("0", "2010-01-01")
    odd = {"2160-0": [9999] * 20 + [-999, 5e4, 12], "2951-2": [999, 99]}
    for n in range(1, 41):
        records.followed(str(n)).reading(str(n), "2014-01-01", 0.5 + n / 40, "2160-0")
        records.reading(str(n), "2014-01-01", 120 + n, "2951-2")
    for code, values in odd.items():
        for n, value in enumerate(values, 1):
            records.reading(str(n), "2014-02-01", value, code)
    built = build(records)
    assert built.quality["absurd_values"] == {"loinc/2160-0": 22, "loinc/2951-2": 1}
    assert built.code_inputs.query("code == 'loinc/2160-0'")["max"].max() == 12


@pytest.mark.parametrize(("days", "windows"), [(0, ()), (2, (0.5,)), (100, (7, 30)), (3000, (365,))])
def test_windows_suit_the_history(days, windows):
    lengths = (0.1, 1, 4, 30, 180, 540, float("inf"))
    assert choose_windows({length: 100 if days <= length else 20 for length in lengths}) == windows


@pytest.mark.parametrize(("values_each", "changes"), [(1, [(40, 2.0)]), (10, [])])
def test_the_many_values_of_a_few_patients_show_no_change_of_unit(values_each, changes):
    sizes = np.repeat([5.0, 6.0], 40) + np.tile([-0.1, 0.1], 40)
    found = find_rescalings(np.array([np.ones(80), sizes, sizes**2]), repeats=values_each)
    assert [(each.start, round(each.factor, 2)) for each in found] == changes
