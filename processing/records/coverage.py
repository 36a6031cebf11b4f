"""Finding the dates that the records really cover: the data's end, and the start of the usable history.

The latest date in an export is often a typing slip, and its oldest records may have been kept only for patients who
died. Taking either at face value would bias the labels.
"""

import calendar
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import DOMAINS, PROCEDURE, READING, VISIT
from heartline.processing.records.days import ALL, DEATH, KIND_BITS, MEASUREMENT
from heartline.processing.records.profile import Profile
from heartline.processing.study import Study

STRAY_GAP_DAYS = 180
CONTACTS = (VISIT, READING, PROCEDURE)  # other records, above all a diagnosis's onset, are often backdated
# Synthea computes these scores for each year of a life, and dates the last ones after the day of its export.
DATED_AHEAD = ("QALY", "DALY", "QOLS")
_YEAR = timedelta(365)
_EARLIEST = date(1850, 1, 1)
_LAGGING_DAYS = 31  # readings that end this long before the other records have stopped
Days = Counter[date]


@dataclass(frozen=True)
class Coverage:
    start: date | None  # of the history, if older records are cut off
    end: date  # of all the records together. `feeds.py` finds the kinds and sites that end earlier
    first_day: date  # no index date comes before it
    last_record: date  # the last day with a record, apart from stray dates
    days: list[date]  # with records, between the start and the end


def years_later(day: date, years: int) -> date:
    """The same day in another year. 29 February becomes the 28th."""
    year = day.year + years
    return date(year, day.month, min(day.day, calendar.monthrange(year, day.month)[1]))


def count_days(shard: Shard, patients: Table, periods: Table, days: Table) -> dict[tuple[str, str], Days]:
    """For each kind of record and each day: the patients who have one, their first one or their last one then."""
    found = shard.run(
        f"""WITH {KIND_BITS},
        deaths AS (SELECT patient, death, '{DEATH}' AS kind FROM patients WHERE is_possible(death)),
        spans AS MATERIALIZED (
            SELECT patient, kind, min(first_day) AS first_day, max(last_day) AS last_day
            FROM (SELECT patient, kinds, min(day) AS first_day, max(day) AS last_day FROM days GROUP BY ALL)
                JOIN bits ON kinds & bit <> 0 GROUP BY ALL
            UNION ALL SELECT patient, kind, death, death FROM deaths),
        seen AS (
            SELECT 'any' AS what, kind, day, count
            FROM (SELECT day, kinds, count(*) AS count FROM days GROUP BY ALL) JOIN bits ON kinds & bit <> 0
            UNION ALL SELECT 'any', kind, death, 1 FROM deaths
            UNION ALL SELECT 'last', kind, last_day, 1 FROM spans
            UNION ALL SELECT if(patient IN (SELECT patient FROM deaths), 'first, dead', 'first, living'), kind,
                first_day, 1 FROM spans
            UNION ALL SELECT 'last', 'period', last_day, 1 FROM periods WHERE is_possible(last_day))
        SELECT what, kind, list(day), list(count)
        FROM (SELECT what, kind, day, sum(count)::BIGINT AS count FROM seen GROUP BY ALL) GROUP BY ALL""",
        days=days,
        patients=patients,
        periods=periods,
    )
    return {(what, kind): Days(dict(zip(dates, counts, strict=True))) for what, kind, dates, counts in found}


def find_coverage(
    by_shard: Iterable[dict[tuple[str, str], Days]],
    study: Study,
    trained: Profile | None,
    *,
    scoring: bool,
    as_of: date | None,
) -> Coverage:
    """The dates covered, from each shard's `count_days`. No history is longer than in the `trained` profile."""
    days: dict[tuple[str, str], Days] = defaultdict(Days)
    for counts in by_shard:
        for key, counted in counts.items():
            days[key].update(counted)
    main = MEASUREMENT if study.contact == "reading" else ALL
    seen = days["any", main]
    if not seen:
        raise InputError(
            f"No usable reading has a code of the study's measurements ({', '.join(study.measurements)}). Check their "
            "codes."
            if main == MEASUREMENT
            else "The data has patients, but no usable record of theirs."
        )
    last = _last_real_day(seen, days["last", main])
    if main == ALL:
        last = _with_quiet_end(last, seen, days["last", "period"] + days["any", DEATH])
    elif scoring:  # readings that stop do not move the scoring date
        last_of_all = _last_real_day(days["any", ALL], days["last", ALL])
        last = last_of_all if (last_of_all - last).days > _LAGGING_DAYS else last
    end = study.data_end or last
    last = max([last, *(day for day in seen if day <= end)])  # no record within the study's own dates is a stray
    if study.history_years:
        start: date | None = years_later(end, -study.history_years)
    else:
        starts = (_history_start(days["first, living", each], days["first, dead", each]) for each in DOMAINS)
        start = max((day for day in starts if day and day < end), default=None)
    if trained:
        # Old records that only the dead have would flatter an evaluation, but do no harm when scoring.
        found = [trained.history_start_for(as_of or end), None if scoring else start]
        start = max(filter(None, found), default=None)
    inside = sorted(day for day in seen if (start or day) <= day <= min(end, last))
    if not inside and not scoring:
        span = f"in the {study.history_years} years " if study.history_years else ""
        raise InputError(
            f"The study leaves no rows: no {study.contact} lies {span}up to its data_end, {end}. "
            f"The {study.contact}s run from {min(seen)} to {last}."
        )
    # Where few patients have a contact, as in claims, diagnoses are the record of care and their dates count.
    with_contact = sum(days["last", kind].total() for kind in CONTACTS)
    has_contacts = main != ALL or 2 * with_contact >= days["last", ALL].total()
    contacts = [day for kind in CONTACTS for day in days["any", kind] if has_contacts]
    return Coverage(start, end, start or min(contacts or seen), last, inside)


def request_coverage(as_of: date, study: Study, trained: Profile | None) -> Coverage:
    """The dates that a request's records are taken to cover: all up to now, and no longer a history than training's."""
    now = max(as_of, date.today())
    if trained:
        start = trained.history_start_for(as_of)
    else:
        start = years_later(as_of, -study.history_years) if study.history_years else None
    return Coverage(start, now, start or _EARLIEST, now, [as_of])


def _between(days: Days, after: date, until: date) -> int:
    return sum(count for day, count in days.items() if after < day <= until)


def _last_real_day(seen: Days, last_seen: Days) -> date:
    """The last day before a gap that is too long for chance, and after which only a few patients have records."""
    everyone = later = last_seen.total()
    few = max(5, everyone / 100)
    for n, (day, following) in enumerate(pairwise(sorted(seen))):
        later -= last_seen.get(day, 0)
        if later > few:
            continue
        gap = (following - day).days
        # A gap counts if it lasts a week, and if the last year's rate would have put eight records in it.
        if gap < 7 or _between(seen, day - _YEAR, day) * gap < 8 * _YEAR.days:
            continue
        # At a true end, many patients are seen for the last time. Where dates are shifted, they thin out one by one.
        ending = _between(last_seen, day - _YEAR, day)
        if ending >= (20 if gap > STRAY_GAP_DAYS else 100) * later:
            return day
        # A small cohort shows its end less clearly, so the silence must be long, and far longer than any before it.
        is_long = gap > max(STRAY_GAP_DAYS, 2 * _longest_recent_gap(seen, day)) and n >= 4
        if is_long and ending >= max(4 * later + 4, everyone / 4):
            return day
    return max(seen)


def _longest_recent_gap(seen: Days, until: date) -> int:
    recent = sorted(day for day in seen if day <= until)[-30:]
    return max(((second - first).days for first, second in pairwise(recent)), default=0)


def _with_quiet_end(last: date, seen: Days, endings: Days) -> date:
    """Move the end to a later death or period's end, if the gap to it is no longer than recent gaps in records."""
    reach = last + timedelta(_longest_recent_gap(seen, last))
    return max([last, *(day for day in endings if day <= reach)])


def _history_start(living: Days, dead: Days) -> date | None:
    """The day before which only patients who later died have records, or None if there is no such day.

    `living` and `dead` count the patients by the day of their first record. The day is a change point in the share who
    died, found by a binomial likelihood-ratio test.
    """
    best, start = 14.0, None  # the log of a likelihood ratio of a million, which chance does not reach
    totals, earliest = (living.total(), dead.total()), min(dead, default=date.max)
    living_before = dead_before = 0
    for day in sorted({*living, *dead}):
        if living[day] and (day - earliest) > _YEAR and living_before <= 0.02 * (living_before + dead_before):
            later = totals[0] - living_before, totals[1] - dead_before
            gain = _log_likelihood(living_before, dead_before) + _log_likelihood(*later) - _log_likelihood(*totals)
            if gain > best:
                best, start = gain, day
        living_before, dead_before = living_before + living[day], dead_before + dead[day]
    return start


def _log_likelihood(*sizes: int) -> float:
    return sum(size * math.log(size / sum(sizes)) for size in sizes if size)
