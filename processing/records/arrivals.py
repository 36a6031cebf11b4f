"""Counting how often records arrive, so that scoring can raise an alarm when a feed breaks.

A feed here is a kind of record, the deaths, the records behind one input, or their values. Training stores each feed's
share of the patients in the model's profile. Scoring counts each feed by the day.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import to_numpy
from heartline.processing.records.absurd_values import IS_PLACEHOLDER
from heartline.processing.records.days import ALL, DEATH, KIND_BITS
from heartline.processing.records.event_types import EventTypes

# The three sorts of feed. Inputs are named as in the model: `systolic`, `has_diabetes` or `loinc/2160-0`.
KIND, RECORDS, VALUES = "kind", "records", "values"
YEAR = 365
DAYS_WATCHED = 20 * YEAR
_FOLLOWED = "followed"
_INPUTS = """SELECT type_id,
        unnest(inputs || [measurement] || list_transform(concepts, lambda concept: 'has_' || concept)) AS name
    FROM types WHERE NOT is_excluded"""
# Some systems write 0 for a result that they have lost.
_HAS_VALUE = "coalesce(value <> 0, false)"
# A row for each record in each feed that it belongs to, with its age in days as `ago`.
_HITS = f"""{KIND_BITS},
    hits AS NOT MATERIALIZED (
        SELECT '{KIND}' AS part, kind AS name, patient, $last - day AS ago FROM days JOIN bits ON kinds & bit <> 0
        UNION ALL SELECT '{KIND}', '{DEATH}', patient, $last - death FROM patients WHERE is_possible(death)
        UNION ALL SELECT unnest(if(has_value, ['{RECORDS}', '{VALUES}'], ['{RECORDS}'])), name, patient, ago
        FROM coded JOIN inputs USING (type_id) WHERE name IS NOT NULL)"""


class Feed(NamedTuple):
    part: str  # KIND, RECORDS or VALUES
    name: str
    site: str | None = None  # None for all the sites together


EVERYTHING = Feed(KIND, ALL)


class Tally(NamedTuple):
    """The counts of one feed."""

    daily: np.ndarray  # the patients with a record on each day, up to the last
    patients: int
    patient_years: int
    patients_last_year: int


@dataclass(frozen=True)
class Arrivals:
    """The watched feeds of an export, up to `last_day`."""

    last_day: date
    feeds: dict[Feed, Tally]
    followed: dict[str | None, np.ndarray]  # by site: the patients who had not died or left, on each day
    # By input: for each day, the number, the sum and the sum of squares of its patients' mean log2 values.
    log_values: dict[str, np.ndarray]
    kinds: dict[str, set[str]]  # by input: the kinds of record that feed it in this export

    def day(self, position: int) -> date:
        return self.last_day - timedelta(DAYS_WATCHED - 1 - position)


def count_last_year(
    shard: Shard, patients: Table, days: Table, events: Table, types: Table, last_day: date
) -> Counter[Feed]:
    """The patients who had each feed in the year up to `last_day`."""
    found = shard.run(
        f"""WITH inputs AS ({_INPUTS}),
        coded AS (
            SELECT patient, type_id, bool_or({_HAS_VALUE}) AS has_value, 0 AS ago FROM events
            WHERE time >= $first::TIMESTAMP GROUP BY patient, type_id),
        {_HITS}
        SELECT part, name, count(DISTINCT patient) FROM hits WHERE ago BETWEEN 0 AND {YEAR - 1} GROUP BY ALL""",
        patients=patients,
        days=shard.view(f"FROM days WHERE day > DATE '{last_day}' - {YEAR}", days=days),
        events=events,
        types=types,
        first=last_day - timedelta(YEAR - 1),
        last=last_day,
    )
    return Counter({Feed(part, name): count for part, name, count in found})


def usual_shares(last_year: Counter[Feed]) -> dict[str, dict[str, float]]:
    """Each feed's share of the patients seen in the last year, by part and name. A feed needs ten patients."""
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    for feed, patients in sorted(last_year.items()):
        if min(patients, last_year[EVERYTHING]) >= MIN_PATIENTS:
            shares[feed.part][feed.name] = float(f"{patients / last_year[EVERYTHING]:.2g}")
    return dict(shares)


def _watched_inputs(shard: Shard, types: Table, watched: Collection[str]) -> Table:
    return shard.make(f"FROM ({_INPUTS}) WHERE name IN $watched::VARCHAR[]", types=types, watched=list(watched))


def count_feeds(
    shard: Shard,
    patients: Table,
    spells: Table,
    days: Table,
    events: Table,
    types: Table,
    *,
    watched: Collection[str],
    last_day: date,
) -> dict[Feed, Tally]:
    """Count each kind of record at each site, and the `watched` inputs over all sites."""
    found = shard.arrow(
        f"""WITH coded AS (SELECT patient, type_id, {_HAS_VALUE} AS has_value, $last - time::DATE AS ago FROM events),
        {_HITS},
        ends AS (
            SELECT patient, max(if(is_given AND last_day < $last, last_day, $last)) AS last_day
            FROM spells GROUP BY ALL),
        seen AS MATERIALIZED (
            SELECT DISTINCT part, name, if(part IN ('{KIND}', '{_FOLLOWED}'), site, NULL) AS site, patient, ago
            FROM (FROM hits UNION ALL
                SELECT '{_FOLLOWED}', '', patient, $last - least(death, last_day)
                FROM patients JOIN ends USING (patient))
                JOIN patients USING (patient)
            WHERE ago BETWEEN 0 AND {DAYS_WATCHED - 1}),
        daily AS (
            SELECT part, name, site, list(ago) AS ago, list(count) AS count
            FROM (SELECT part, name, site, ago, count(*) AS count FROM seen GROUP BY ALL) GROUP BY ALL),
        totals AS (
            SELECT part, name, site, count(DISTINCT patient) AS patients, count(*) AS patient_years,
                count(*) FILTER (year = 0) AS patients_last_year
            FROM (SELECT DISTINCT part, name, site, patient, ago // {YEAR} AS year FROM seen) GROUP BY ALL)
        SELECT daily.*, patients, patient_years, patients_last_year
        FROM daily JOIN totals ON daily.part = totals.part AND daily.name = totals.name
            AND daily.site IS NOT DISTINCT FROM totals.site""",
        patients=patients,
        spells=spells,
        days=days,
        events=events,
        inputs=_watched_inputs(shard, types, watched),
        last=last_day,
    )
    return {
        Feed(part.as_py(), name.as_py(), site.as_py()): Tally(_by_day(ago, count), *(n.as_py() for n in totals))
        for part, name, site, ago, count, *totals in zip(*found.columns, strict=True)
    }


def sum_log_values(
    shard: Shard, events: Table, types: Table, watched: Collection[str], last_day: date
) -> dict[str, np.ndarray]:
    """Daily sums of each watched input's log values, in which a change of unit shows as a shift."""
    found = shard.arrow(
        f"""SELECT name, list(ago), list(count), list(total), list(squares) FROM (
            SELECT name, ago, count(*) AS count, sum(size) AS total, sum(size * size) AS squares FROM (
                SELECT name, patient, $last - time::DATE AS ago, avg(log2(value)) AS size
                FROM events JOIN inputs USING (type_id) WHERE value > 0 AND NOT {IS_PLACEHOLDER} GROUP BY ALL)
            WHERE ago BETWEEN 0 AND {DAYS_WATCHED - 1} GROUP BY ALL)
        GROUP BY ALL""",
        events=events,
        inputs=_watched_inputs(shard, types, watched),
        last=last_day,
    )
    return {
        name.as_py(): np.array([_by_day(ago, each) for each in sums])
        for name, ago, *sums in zip(*found.columns, strict=True)
    }


def _by_day(ago: pa.ListScalar, numbers: pa.ListScalar) -> np.ndarray:
    return np.bincount(to_numpy(ago.values), to_numpy(numbers.values), DAYS_WATCHED)[::-1]


def gather_arrivals(
    tallies: Iterable[dict[Feed, Tally]],
    log_values: Iterable[dict[str, np.ndarray]],
    types: EventTypes,
    last_day: date,
) -> Arrivals:
    """Add up the shards' counts. A site with under ten patients counts only in the total."""
    feeds: dict[Feed, Tally] = {}
    for by_feed in tallies:
        for feed, tally in by_feed.items():
            for key in {feed, feed._replace(site=None)}:
                before = feeds.get(key, (0, 0, 0, 0))
                feeds[key] = Tally(*(sum(pair) for pair in zip(before, tally, strict=True)))  # type: ignore[arg-type]
    followed = {
        feed.site: np.cumsum(leaving.daily[::-1])[::-1]
        for feed, leaving in feeds.items()
        if feed.part == _FOLLOWED and (feed.site is None or leaving.patients >= MIN_PATIENTS)
    }
    sums: dict[str, np.ndarray] = {}
    for by_input in log_values:
        sums |= {name: sums.get(name, 0) + each for name, each in by_input.items()}
    kinds = defaultdict(set)
    for each in types.by_coding.values():
        for name in filter(None, (*each.inputs, each.measurement, *(f"has_{concept}" for concept in each.concepts))):
            kinds[name].add(each.domain)
    kept = {feed: tally for feed, tally in feeds.items() if feed.part != _FOLLOWED and feed.site in followed}
    return Arrivals(last_day, kept, followed, sums, dict(kinds))
