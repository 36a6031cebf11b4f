"""The dates that the data covers, and follow-up where none is given."""

import random
from datetime import date, timedelta

import pytest

from tests.features.hospital import Hospital

FIRST, LAST = date(2012, 1, 1), date(2021, 12, 31)


def clinic(patients=300, span=lambda n: (FIRST, LAST), diagnoses_until=date.max, details=lambda n, last_seen: {}):
    """Patients who are seen three times a year, at random, between the two days that `span` gives."""
    chance, records = random.Random(1), Hospital()
    for n in range(patients):
        first, last = span(n)
        length = (last - first).days
        visits = sorted(first + timedelta(chance.randrange(length + 1)) for _ in range(length // 122))
        records.patient(str(n), "1920-01-01", **details(n, visits[-1]))
        for day in visits:
            records.reading(str(n), str(day))
            if day <= diagnoses_until and chance.random() < 0.3:
                records.condition(str(n), str(day), "444814009")
    return records


def end_of(built):
    return date.fromisoformat(built.quality["data_end"])


@pytest.mark.parametrize("patients", [25, 300])
def test_typed_in_future_dates_do_not_move_the_end(build, patients):
    records = clinic(patients)
    clean = build(records)
    built = build(records.reading("1", "2031-03-04").condition("2", "2099-01-01", "444814009"))
    assert end_of(built) == end_of(clean) > LAST - timedelta(30) and built.rows.equals(clean.rows)
    assert built.set_aside("observations")["stray date, long after all the rest"] == 1


def test_diagnoses_that_stop_early_move_the_end_unless_the_study_gives_it(build):
    records = clinic(diagnoses_until=date(2018, 12, 31))
    built = build(records)
    assert date(2018, 12, 20) < end_of(built) <= date(2018, 12, 31)
    assert "The diagnoses (conditions) stop on" in built.quality["warnings"][0]
    assert end_of(build(records, "data_end = 2021-06-30")) == date(2021, 6, 30)


def test_a_table_of_a_few_rows_stops_by_chance(build):
    records = clinic(diagnoses_until=FIRST)
    for n in range(12):
        records.condition(str(n), f"{2012 + n // 2}-0{1 + n % 2 * 6}-01")
    assert end_of(build(records)).year == 2021


def test_older_records_of_the_dead_alone_are_cut_off_but_not_those_of_everyone(build):
    def dying(n, last_seen):
        return {"died": str(last_seen)} if n % 5 == 0 else {}

    def ten_years_each(n):
        shift = timedelta(0 if n % 5 else 20 * n)
        return FIRST - shift, LAST - shift

    assert build(clinic(span=ten_years_each, details=dying)).quality["history_start"].startswith("2012-01")
    everyone = clinic(span=lambda n: (FIRST - timedelta(20 * n), LAST), details=dying)
    assert "before the history window" not in build(everyone).quality["tables"]["observations"]["noted"]


def test_leavers_are_censored_near_when_they_left_and_the_others_are_not(build):
    def span(n):
        return FIRST, LAST - timedelta(700 + 7 * n if n % 2 else 0)

    rows = build(clinic(span=span), "horizon_years = 10").rows.groupby("patient_id").first()
    late = {int(id): (row.index_date + timedelta(row.days) - span(int(id))[1]).days for id, row in rows.iterrows()}
    leavers, others = ([days for n, days in late.items() if n % 2 == kind] for kind in (1, 0))
    assert abs(sum(leavers) / len(leavers)) < 45 and sum(others) / len(others) > -45
    assumed = build(clinic(span=span), "horizon_years = 10\ninfer_follow_up = false").rows
    assert len({row.index_date + timedelta(row.days) for row in assumed.itertuples()}) == 1


def test_shifted_dates_lose_nobody(build):
    def span(n):
        return FIRST + timedelta(100 * n), LAST + timedelta(100 * n)

    built = build(clinic(span=span), "")
    assert built.rows.patient_id.nunique() == 300 and not built.set_aside("observations").keys() - {"repeated row"}
    first = built.rows.groupby("patient_id").first()
    assert (first.event == "none").all()


def test_a_period_that_ends_on_the_last_record_does_not_hide_a_death(build):
    def details(n, last_seen):
        died = str(last_seen + timedelta(200)) if n % 3 == 0 else ""
        return {"died": died, "FOLLOW_UP_START": str(FIRST), "FOLLOW_UP_END": str(last_seen)}

    records = clinic(60, lambda n: (FIRST, LAST - timedelta(900 * (n % 3 == 0))), details=details)
    for study in ("", "infer_follow_up = false"):
        rows = build(records, study).rows
        assert rows[rows.event == "death"].patient_id.nunique() == 20


def test_nothing_of_nafld_is_cut(build, shared):
    quality = build(shared / "data/nafld").quality
    assert quality["result"]["outcome_patients"] >= 270
    assert not any("before the history window" in table["noted"] for table in quality["tables"].values())
