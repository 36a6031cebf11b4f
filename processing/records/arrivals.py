"""Counting how often records arrive, for training and for scoring alike. `feeds.py` finds the breaks in these counts.

A feed is a kind of record, the deaths, the records behind one input, or their values. Each is counted by the day.
Training stores each feed's share of the patients in the model's profile.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import to_numpy
from heartline.processing.records.absurd_values import IS_PLACEHOLDER
from heartline.processing.records.days import ALL, DEATH, KIND_BITS
from heartline.processing.records.event_types import EventType, EventTypes
from heartline.processing.records.naming import shared
from heartline.processing.records.patients import People

# The three sorts of feed. Inputs are named as in the model: `systolic`, `has_diabetes` or `loinc/2160-0`.
KIND, RECORDS, VALUES = "kind", "records", "values"
YEAR = 365
DAYS_WATCHED = 20 * YEAR
_FOLLOWED, _SIZES = "followed", "sizes"  # these are counted like feeds, and only serve the search for breaks
# Training follows at most so many pairs of a site and an input, since each takes time and memory.
_MOST_PAIRS, _FEWEST_BY_SITE = 2000, 20
# SQL for each type of event with the `name` of each input that it feeds.
INPUTS_OF_TYPES = """SELECT type_id,
        unnest(inputs || [measurement] || list_transform(concepts, lambda concept: 'has_' || concept)) AS name
    FROM types WHERE NOT is_excluded"""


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


class Counted(NamedTuple):
    """One shard's numbers for a feed, on only the days that have any, since an export has thousands of feeds."""

    ago: np.ndarray  # those days, counted back from the last
    numbers: np.ndarray  # a row for each thing that was counted, and a column for each of those days
    totals: tuple[int, ...] = ()


class Watched(NamedTuple):
    """The inputs whose feeds are counted, and for how many days back."""

    names: list[str]
    days: int
    by_site: Collection[str] = ()  # those that are also counted at each of the `sites`
    sites: Sequence[str] = ()


@dataclass(frozen=True)
class Arrivals:
    """The watched feeds of an export, up to `last_day`."""

    last_day: date
    watched: Watched
    feeds: dict[Feed, list[Counted]]
    log_sums: dict[Feed, list[Counted]]
    kinds: dict[str, set[str]]  # by input: the kinds of record that feed it in this export

    def day(self, position: int) -> date:
        return self.last_day - timedelta(DAYS_WATCHED - 1 - position)

    @cached_property
    def sites(self) -> list[str]:
        """Those with ten patients. A smaller one counts only in the total."""
        followed = (feed for feed in self.feeds if feed.part == _FOLLOWED)
        return sorted(feed.site for feed in followed if feed.site and self._totals(feed)[0] >= MIN_PATIENTS)

    def tally(self, feed: Feed) -> Tally:
        return Tally(_by_day(self.feeds.get(feed, ()), 1)[0], *self._totals(feed))

    def followed(self, site: str | None) -> np.ndarray:
        """The patients who had not died or left, on each day."""
        return np.cumsum(self.tally(Feed(_FOLLOWED, "", site)).daily[::-1])[::-1]

    def log_values(self, feed: Feed) -> np.ndarray:
        """For each day, the number, the sum and the sum of squares of an input's patients' mean log2 values."""
        return _by_day(self.log_sums.get(feed, ()), 3)

    def patients_with_values(self, feed: Feed) -> int:
        return sum(each.totals[0] for each in self.log_sums.get(feed, ()))

    def patients_last_year(self, site: str | None = None) -> int:
        return self._totals(EVERYTHING._replace(site=site))[-1]

    def usual_shares(self, site: str | None = None) -> dict[str, dict[str, float]]:
        """Each feed's share of the patients seen in the last year, by part and name. A feed needs ten patients."""
        shares: dict[str, dict[str, float]] = defaultdict(dict)
        everyone = self.patients_last_year(site)
        for feed in sorted(feed for feed in self.feeds if feed.site == site and feed.part != _FOLLOWED):
            if min(patients := self._totals(feed)[-1], everyone) >= MIN_PATIENTS:
                shares[feed.part][feed.name] = float(f"{patients / everyone:.2g}")
        return dict(shares)

    def _totals(self, feed: Feed) -> list[int]:
        return [sum(each.totals[place] for each in self.feeds.get(feed, ())) for place in range(3)]


def _by_day(parts: Iterable[Counted], rows: int) -> np.ndarray:
    total = np.zeros((rows, DAYS_WATCHED))
    for part in parts:
        total[:, DAYS_WATCHED - 1 - part.ago] += part.numbers
    return total


def _inputs_of(event_type: EventType) -> list[str]:
    listed = (event_type.measurement, *(f"has_{concept}" for concept in event_type.concepts))
    return [name for name in (*event_type.inputs, *listed) if name]


def common_inputs(types: EventTypes) -> list[str]:
    """The inputs that ten patients have."""
    used = [(types.by_coding[each.id], each.patients) for each in types.codings if each.id in types.by_coding]
    return sorted(shared((name, patients) for event_type, patients in used for name in _inputs_of(event_type)))


def inputs_to_follow_by_site(names: Collection[str], types: EventTypes, sites: int) -> set[str]:
    """As many of these inputs as is affordable: the listed ones, and then those with the most records."""
    rows = Counter[str]()
    for coding in types.codings:
        if coding.id in types.by_coding:
            rows.update(dict.fromkeys(_inputs_of(types.by_coding[coding.id]), coding.rows))
    ranked = sorted(names, key=lambda name: ("/" in name, -rows[name], name))
    return set(ranked[: max(_MOST_PAIRS // sites, _FEWEST_BY_SITE)])


def old_enough(shard: Shard, patients: Table, min_age: int, last_day: date) -> Table:
    """The patients whose feeds are counted, with the day they came `of_age`. Children's records are unlike adults'."""
    return shard.view(
        f"""SELECT *, coalesce((birth + INTERVAL {min_age} YEAR)::DATE, DATE '{date.min}') AS of_age FROM patients
        WHERE of_age <= DATE '{last_day}'""",
        patients=patients,
    )


def count_sites(shard: Shard, patients: Table) -> Counter[str | None]:
    return Counter(dict(shard.run("SELECT site, count(*) FROM patients GROUP BY ALL", patients=patients)))


def _numbered(shard: Shard, types: Table, patients: Table, watched: Watched) -> dict[str, Table]:
    """Each type of event's `inputs` and each patient's site, as places in lists: numbers are quicker to group by."""
    names = [(place, name, name in watched.by_site) for place, name in enumerate(watched.names)]
    inputs = shard.make(
        f"SELECT DISTINCT type_id, input, by_site FROM ({INPUTS_OF_TYPES}) JOIN names USING (name)",
        types=types,
        names=shard.make_from({"input": "INTEGER", "name": "VARCHAR", "by_site": "BOOLEAN"}, names),
    )
    sites = shard.make(
        "SELECT patient, of_age, list_position($sites::VARCHAR[], site) AS place FROM patients",
        patients=patients,
        sites=list(watched.sites),
    )
    return {"inputs": inputs, "sites": sites}


def _tallies(keys: str) -> str:
    """SQL for the days `ago` of the feed with each of these keys, and for three pairs of daily lists and totals.

    They are of its records, its values and their sizes. They are made from `seen`: each feed's distinct patients and
    days `ago`, with whether that day `has_record` and `has_value`, and its `size`.
    """
    # The years in which a patient has the feed are the bits of a number.
    totals = "[count({0}), sum(bit_count({0}))::BIGINT, count(*) FILTER ({0} & 1 = 1)]"
    return f"""SELECT {keys}, ago, records, with_records, valued, with_values, sizes, with_sizes
    FROM (SELECT {keys}, list(ago) AS ago, [list(records)] AS records, [list(valued)] AS valued,
            [list(sizes::DOUBLE), list(coalesce(total, 0)), list(coalesce(squares, 0))] AS sizes
        FROM (SELECT {keys}, ago, sum(has_record::INT)::BIGINT AS records, sum(has_value::INT)::BIGINT AS valued,
                count(size) AS sizes, sum(size) AS total, sum(size * size) AS squares
            FROM seen GROUP BY ALL)
        GROUP BY ALL)
    JOIN (SELECT {keys}, {totals.format("years")} AS with_records, {totals.format("valued")} AS with_values,
            [count(*) FILTER (has_size)] AS with_sizes
        FROM (SELECT {keys}, patient, nullif(bit_or(year * has_record::INT), 0) AS years,
                nullif(bit_or(year * has_value::INT), 0) AS valued, bool_or(size IS NOT NULL) AS has_size
            FROM (SELECT *, 1 << (ago // {YEAR})::INT AS year FROM seen) GROUP BY ALL)
        GROUP BY ALL) USING ({keys})"""


def _counted(ago: pa.ListScalar, daily: pa.ListScalar, totals: pa.ListScalar) -> Counted:
    rows = to_numpy(daily.values.flatten()).reshape(len(daily), -1)
    has_any = rows[0] > 0
    return Counted(to_numpy(ago.values)[has_any], rows[:, has_any], tuple(totals.as_py()))


def count_kinds(
    shard: Shard, people: People, days: Table, last_day: date, periods_are_real: bool
) -> dict[Feed, Counted]:
    """Count each kind of record at each site. If `periods_are_real`, no record is expected after a period's end."""
    found = shard.arrow(
        f"""WITH {KIND_BITS},
        ends AS (SELECT patient, max(coalesce(last_day, $last)) AS last_day FROM periods WHERE $real GROUP BY ALL),
        seen AS NOT MATERIALIZED (
            SELECT name, coalesce(site, '') AS site, patient, ago,
                true AS has_record, false AS has_value, NULL::DOUBLE AS size
            FROM (
                SELECT kind AS name, patient, $last - day AS ago FROM days JOIN bits ON kinds & bit <> 0
                UNION ALL SELECT '{DEATH}', patient, $last - death FROM patients WHERE is_possible(death)
                UNION ALL SELECT '', patient, $last - least(death, last_day, $last)
                FROM patients LEFT JOIN ends USING (patient)) JOIN patients USING (patient)
            WHERE ago BETWEEN 0 AND {DAYS_WATCHED - 1})
        {_tallies("name, site")}""",
        patients=people.patients,
        periods=people.periods,
        days=days,
        last=last_day,
        real=periods_are_real,
    )
    return {
        Feed(KIND if name.as_py() else _FOLLOWED, name.as_py(), site.as_py() or None): _counted(ago, daily, totals)
        for name, site, ago, daily, totals, *_ in zip(*found.columns, strict=True)
    }


def count_inputs(
    shard: Shard, events: Table, types: Table, patients: Table, watched: Watched, last_day: date
) -> dict[Feed, Counted]:
    """Count the records and values of the watched inputs, and sum their log values, in which a new unit is a shift.

    The events come `with_reason`. One that has a reason counts in the sums alone, since a changed unit makes values
    look absurd.
    """
    found = shard.arrow(
        f"""WITH seen AS MATERIALIZED (
            -- Sites are counted from 1, with 0 for all the others.
            SELECT input, if(by_site, coalesce(place, 0), 0) AS site, patient, ago, has_record, has_value,
                if($last - ago::INT >= of_age, size, NULL) AS size
            FROM (SELECT input, by_site, patient, $last - time::DATE AS ago, bool_or(reason IS NULL) AS has_record,
                    -- Some systems write 0 for a result that they have lost.
                    bool_or(reason IS NULL AND coalesce(value <> 0, false)) AS has_value,
                    avg(CASE WHEN value > 0 AND NOT {IS_PLACEHOLDER} THEN log2(value) END) AS size
                FROM events JOIN inputs USING (type_id)
                WHERE time BETWEEN ($last - {watched.days - 1})::TIMESTAMP AND end_of($last) GROUP BY ALL)
            JOIN sites USING (patient))
        {_tallies("input, site")}""",
        events=events,
        last=last_day,
        **_numbered(shard, types, patients, watched),
    )
    sites = [None, *watched.sites]
    return {
        Feed(part, watched.names[input.as_py()], sites[site.as_py()]): _counted(ago, daily, totals)
        for input, site, ago, *tallies in zip(*found.columns, strict=True)
        for part, daily, totals in zip((RECORDS, VALUES, _SIZES), tallies[::2], tallies[1::2], strict=True)
        if totals[0].as_py()
    }


def gather_arrivals(
    counted: Iterable[dict[Feed, Counted]], types: EventTypes, watched: Watched, last_day: date
) -> Arrivals:
    """Put the shards' counts together."""
    kinds = defaultdict(set)
    for each in types.by_coding.values():
        for name in _inputs_of(each):
            kinds[name].add(each.domain)
    feeds = _with_totals(counted)
    log_sums = {feed._replace(part=RECORDS): feeds.pop(feed) for feed in list(feeds) if feed.part == _SIZES}
    return Arrivals(last_day, watched, feeds, log_sums, dict(kinds))


def _with_totals(by_shard: Iterable[dict[Feed, Counted]]) -> dict[Feed, list[Counted]]:
    """Each site's parts also count in the feed of all the sites."""
    feeds = defaultdict(list)
    for by_feed in by_shard:
        for feed, part in by_feed.items():
            for key in {feed, feed._replace(site=None)}:
                feeds[key].append(part)
    return dict(feeds)
