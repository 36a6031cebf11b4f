"""How often records arrive, for training and for scoring alike. `tallies.py` counts them, and `feeds.py` finds breaks.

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

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.days import ALL
from heartline.processing.records.event_types import EventType, EventTypes
from heartline.processing.records.naming import shared

# The three sorts of feed. Inputs are named as in the model: `systolic`, `has_diabetes` or `loinc/2160-0`.
KIND, RECORDS, VALUES = "kind", "records", "values"
YEAR = 365
DAYS_WATCHED = 20 * YEAR
RECENT_DAYS = 3 * YEAR  # the last year, and the two before it that show what is usual
FOLLOWED, SIZES = "followed", "sizes"  # these are counted like feeds, and only serve the search for breaks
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
    """Some patients' numbers for a feed, on only the days that have any, since an export has thousands of feeds."""

    ago: np.ndarray  # those days, counted back from the last
    numbers: np.ndarray  # a row for each thing that was counted, and a column for each of those days
    totals: tuple[int, int, int]  # patients, their years, and those of the last year, or for sizes of `RECENT_DAYS`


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
        followed = (feed for feed in self.feeds if feed.part == FOLLOWED)
        return sorted(feed.site for feed in followed if feed.site and self._totals(feed)[0] >= MIN_PATIENTS)

    def tally(self, feed: Feed) -> Tally:
        return Tally(_by_day(self.feeds.get(feed, ()), 1)[0], *self._totals(feed))

    def followed(self, site: str | None) -> np.ndarray:
        """The patients who had not died or left, on each day."""
        return np.cumsum(self.tally(Feed(FOLLOWED, "", site)).daily[::-1])[::-1]

    def log_values(self, feed: Feed) -> np.ndarray:
        """For each day, the number, the sum and the sum of squares of an input's patients' mean log2 values."""
        return _by_day(self.log_sums.get(feed, ()), 3)

    def recent_patients_with_values(self, feed: Feed) -> int:
        return sum(each.totals[2] for each in self.log_sums.get(feed, ()))

    def values_a_year(self, feed: Feed) -> float:
        """The days with a value that a patient has in a year with any."""
        parts = self.log_sums.get(feed, ())
        return sum(each.numbers[0].sum() for each in parts) / max(sum(each.totals[1] for each in parts), 1)

    def patients_last_year(self, site: str | None = None) -> int:
        return self._totals(EVERYTHING._replace(site=site))[-1]

    def usual_shares(self, site: str | None = None) -> dict[str, dict[str, float]]:
        """Each feed's share of the patients seen in the last year, by part and name. A feed needs ten patients."""
        shares: dict[str, dict[str, float]] = defaultdict(dict)
        everyone = self.patients_last_year(site)
        for feed in sorted(feed for feed in self.feeds if feed.site == site and feed.part != FOLLOWED):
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


def gather_arrivals(
    by_shard: Iterable[dict[Feed, list[Counted]]], types: EventTypes, watched: Watched, last_day: date
) -> Arrivals:
    """Put the shards' counts together. Each site's also count in the feed of all the sites."""
    kinds, feeds = defaultdict(set), defaultdict[Feed, list[Counted]](list)
    for each in types.by_coding.values():
        for name in _inputs_of(each):
            kinds[name].add(each.domain)
    for by_feed in by_shard:
        for feed, parts in by_feed.items():
            for key in {feed, feed._replace(site=None)}:
                feeds[key] += parts
    log_sums = {feed._replace(part=RECORDS): feeds.pop(feed) for feed in list(feeds) if feed.part == SIZES}
    return Arrivals(last_day, watched, dict(feeds), log_sums, dict(kinds))
