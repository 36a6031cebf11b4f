"""Finding the breaks in an export's feeds. Training and scoring share this, so the same counts give the same breaks.

A feed has ended early if it stops while other records go on, or if it thins out in its last months, as claims do while
they are still arriving. Follow-up is censored where the feeds that carry the outcome end. No record is dropped.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import CONDITION, DOMAINS, VISIT
from heartline.processing.records.arrivals import DAYS_WATCHED, EVERYTHING, KIND, RECORDS, YEAR, Arrivals, Feed
from heartline.processing.records.change_points import (
    IN_A_GAP,
    LEAST_EVIDENCE,
    LOOK_BACK_DAYS,
    STOPPED,
    Shortfall,
    find_shortfalls,
)
from heartline.processing.records.coverage import CONTACTS
from heartline.processing.records.days import ADMISSION, ALL, DEATH
from heartline.processing.records.event_types import EventTypes
from heartline.processing.records.holes import Hole
from heartline.processing.records.unit_changes import UnitChanges
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

KINDS = (ALL, *DOMAINS, ADMISSION, OUTCOME, DEATH)  # a kind comes after those that it is a part of
LONGEST_DELAY_DAYS = 540  # the longest that records take to arrive. A longer decline is a real one
_BACKDATED, _FEWEST_BEFORE_A_START = 0.005, 100


class EarlyEnd(NamedTuple):
    site: str | None  # None for all the sites together
    kind: str
    day: date  # the last on which it is complete
    has_stopped: bool  # False if it has only thinned out
    ends_follow_up: bool


@dataclass(frozen=True)
class Feeds:
    """The breaks in each kind of record, and where they end follow-up."""

    data_end: date
    early_ends: list[EarlyEnd] = field(default_factory=list)
    shortfalls: dict[Feed, list[Shortfall]] = field(default_factory=dict)
    of_the_outcome: Collection[str] = ()  # the kinds of record that carry it
    holes: list[Hole] = field(default_factory=list)
    units: UnitChanges = field(default_factory=UnitChanges)

    @property
    def ended_at_sites(self) -> dict[str, list[str]]:
        """The kinds of record that have stopped or thinned out for good, by site."""
        ended: dict[str, list[str]] = {}
        for feed, shortfalls in self.shortfalls.items():
            if feed.site and not all(each.is_gap for each in shortfalls):
                ended.setdefault(feed.site, []).append(feed.name)
        return ended

    def outcomes_end(self, site: str | None = None) -> date:
        """The last day on which an outcome would have been recorded."""
        ends = (each.day for each in self.early_ends if each.ends_follow_up and each.site in (None, site))
        return min(ends, default=self.data_end)

    def records_end(self, site: str | None = None) -> date:
        """The last day on which a patient who came would have left some record."""
        whole = (each for each in self.early_ends if each.kind == ALL)
        ends = (each.day for each in whole if (each.site == site if each.site else each.ends_follow_up))
        return min(ends, default=self.data_end)

    def of_patients(self, shard: Shard, patients: Table) -> Table:
        """`patient`, `outcomes_end` and `records_end`."""
        sites = {each.site for each in self.early_ends} - {None}
        return shard.make(
            """SELECT patient, coalesce(outcomes_end, $outcomes) AS outcomes_end,
                coalesce(records_end, $records) AS records_end
            FROM patients LEFT JOIN sites USING (site)""",
            patients=patients,
            sites=shard.make_from(
                {"site": "VARCHAR", "outcomes_end": "DATE", "records_end": "DATE"},
                [(site, self.outcomes_end(site), self.records_end(site)) for site in sites],
            ),
            outcomes=self.outcomes_end(),
            records=self.records_end(),
        )


def find_breaks(arrivals: Arrivals, data_end: date, types: EventTypes, study: Study) -> Feeds:
    """The shortfalls of each kind of record: first those of single sites, and then what is left over all sites."""
    shortfalls: dict[Feed, list[Shortfall]] = {}
    for site in (*arrivals.sites, None):
        for feed in (Feed(KIND, kind, site) for kind in KINDS):
            if found := shortfalls_of(feed, arrivals, shortfalls):
                shortfalls[feed] = found
    of_the_outcome = _outcome_feeds(types, study)
    return Feeds(data_end, list(_early_ends(shortfalls, arrivals, of_the_outcome, study)), shortfalls, of_the_outcome)


def shortfalls_of(feed: Feed, arrivals: Arrivals, broken: Mapping[Feed, list[Shortfall]]) -> list[Shortfall]:
    """A feed's own shortfalls: those that fewer patients, other records or a `broken` feed do not explain."""
    if feed not in arrivals.feeds:
        return []
    activity, others = arrivals.tally(EVERYTHING._replace(site=feed.site)).daily, []
    if feed.part != KIND:
        others.append(activity)
    elif feed.name != ALL:
        domains = (feed._replace(name=each) for each in DOMAINS if each != feed.name)
        others.append(np.sum([arrivals.tally(each).daily for each in domains], axis=0))
    if feed.site:
        others.append(arrivals.tally(feed._replace(site=None)).daily - arrivals.tally(feed).daily)
        if not others[-1].any():  # no other site has such records, so this is the whole feed
            return []
    shares = (_share_left(each, arrivals, broken) for each in _related(feed, arrivals))
    wholes = [share for share in shares if share is not None]
    found = find_shortfalls(
        arrivals.tally(feed),
        activity,
        [arrivals.followed(feed.site), *others, *wholes],
        since=0 if feed.part == KIND else DAYS_WATCHED - arrivals.watched.days,
        # Single codes come and go with practice, so only their recent gaps and thinnings count.
        gaps_since=0 if feed.part == KIND else DAYS_WATCHED - YEAR,
        # A Bonferroni correction, for testing every site.
        least_evidence=LEAST_EVIDENCE + (math.log(len(arrivals.sites)) if feed.site else 0),
    )

    def counts(each: Shortfall) -> bool:
        if feed.part != KIND and each.share > STOPPED and each.start < DAYS_WATCHED - LOOK_BACK_DAYS:
            return False
        if feed.part != KIND and feed.site and each.share > IN_A_GAP:  # one clinician's habits can do that much
            return False
        if each.is_gap:  # over many years, a lockdown or a few frequent attenders can cause a shallow gap
            return each.share <= STOPPED or each.end >= DAYS_WATCHED - YEAR
        # Where each patient's dates are shifted, all the records dwindle for years, and no one feed is to blame.
        year_before = activity[: each.start][-YEAR:].sum()
        if feed.name == ALL:
            return each.is_stop or year_before >= activity.reshape(-1, YEAR).sum(axis=1).max() / 3
        return activity[-YEAR:].sum() >= year_before / 4

    return list(filter(counts, found))


def first_day_of(kind: str, arrivals: Arrivals) -> int:
    """The position of the day from which a kind of record arrives. A few older ones may have been backdated."""
    so_far = np.cumsum(arrivals.tally(Feed(KIND, kind)).daily)
    return int(np.argmax(so_far > _BACKDATED * so_far[-1]))


def late_start(kind: str, arrivals: Arrivals) -> Shortfall | None:
    """The time before a kind of record starts, if patients had other contacts then, as after losing its older part."""
    own, start = arrivals.tally(Feed(KIND, kind)).daily, first_day_of(kind, arrivals)
    contacts = np.sum([arrivals.tally(Feed(KIND, each)).daily for each in CONTACTS if each != kind], axis=0)
    before, after = slice(max(start - LOOK_BACK_DAYS, 0), start), slice(start, start + LOOK_BACK_DAYS)
    if not contacts[after].any() or contacts[before].sum() < YEAR * contacts[after].mean() / 2:
        return None
    seen, expected = own[before].sum(), contacts[before].sum() * own[after].sum() / contacts[after].sum()
    is_clear = expected >= _FEWEST_BEFORE_A_START and seen <= IN_A_GAP * expected
    return Shortfall(before.start, start, float(seen), float(expected)) if is_clear else None


def _related(feed: Feed, arrivals: Arrivals) -> list[Feed]:
    """The feeds whose breaks would show in this one: those that it is a part of, and itself at single sites."""
    name = f"has_{OUTCOME}" if feed == Feed(KIND, OUTCOME, feed.site) else feed.name
    kinds = [ALL, *([VISIT] if name == ADMISSION else sorted(arrivals.kinds.get(name, ())))]
    wholes = [Feed(KIND, kind, feed.site) for kind in kinds if feed.name != DEATH]
    return [*wholes, feed if feed.part == KIND else feed._replace(part=RECORDS)]


def _share_left(feed: Feed, arrivals: Arrivals, broken: Mapping[Feed, list[Shortfall]]) -> np.ndarray | None:
    """The share of a feed's usual records that its breaks leave on each day, or None if it has none.

    Its breaks at single sites count too, each by that site's part of the feed.
    """
    parts = [each for each in broken if broken[each] and feed in (each, each._replace(site=None))]
    if not parts:
        return None
    whole, shares = arrivals.tally(feed).daily, np.ones(DAYS_WATCHED)
    for part in parts:
        daily, done = arrivals.tally(part).daily, 0
        for shortfall in broken[part]:
            start, end = max(shortfall.start, done), shortfall.end if shortfall.is_gap else DAYS_WATCHED
            if start < end:
                before = slice(max(shortfall.start - YEAR // 2, 0), shortfall.start)
                usual, usual_of_whole = (max(each[before].mean(), 1e-9) for each in (daily, whole))
                shares[start:end] *= 1 - (usual - daily[start:end]) / usual_of_whole
                done = end
    return shares


def _early_ends(
    shortfalls: dict[Feed, list[Shortfall]], arrivals: Arrivals, of_the_outcome: set[str], study: Study
) -> Iterator[EarlyEnd]:
    kinds = [{"admission": ADMISSION, "death": DEATH}.get(event, OUTCOME) for event in study.outcome.events]
    for feed, found in shortfalls.items():
        outcome_kind = feed.name if feed.name in kinds else kinds[0]
        own, outcomes = (arrivals.tally(each).daily for each in (feed, feed._replace(name=outcome_kind)))
        # A study's `data_end` says that the feeds are complete until then, but a single site may still end earlier.
        can_end_follow_up = feed.name in of_the_outcome and (feed.site is not None or study.data_end is None)
        for shortfall in found:
            if (last := last_whole_day(shortfall)) is not None:
                ends_follow_up = can_end_follow_up and not _outcomes_go_on(own, outcomes, last)
                yield EarlyEnd(feed.site, feed.name, arrivals.day(last), shortfall.is_stop, ends_follow_up)


def last_whole_day(shortfall: Shortfall) -> int | None:
    """The position of the last day on which a feed is complete, if this shortfall ends it.

    A feed that thins out ends twice as far back as where it does. If its records' delays are exponential, 96% of that
    day's have arrived.
    """
    length = shortfall.end - shortfall.start
    if shortfall.is_stop:
        return shortfall.start - 1
    if shortfall.is_gap or length > LONGEST_DELAY_DAYS:
        return None
    return max(shortfall.end - 1 - min(2 * length, LONGEST_DELAY_DAYS), 0)


def _outcome_feeds(types: EventTypes, study: Study) -> set[str]:
    """The kinds of record that carry the outcome."""
    rows = Counter[str]()
    for coding in types.codings:
        if coding.id in types.by_coding and OUTCOME in types.by_coding[coding.id].concepts:
            rows[coding.domain] += coding.rows
    # A table with under a quarter of the outcome's records must not cut short everyone's follow-up.
    coded = {domain for domain, count in rows.items() if 4 * count >= rows.total()}
    by_event = {"death": {DEATH}, "admission": {VISIT, ADMISSION, *coded}}
    return {ALL}.union(*(by_event.get(event, {OUTCOME, *(coded or [CONDITION])}) for event in study.outcome.events))


def _outcomes_go_on(feed: np.ndarray, outcomes: np.ndarray, end: int) -> bool:
    """Whether more outcomes follow a feed's end than its own fall explains, as when a register supplies them."""
    recent = slice(max(0, end - LOOK_BACK_DAYS), end + 1)
    expected = feed[end + 1 :].sum() * outcomes[recent].sum() / max(feed[recent].sum(), 1)
    return bool(outcomes[end + 1 :].sum() > 1.5 * expected + 3 * np.sqrt(expected) + 2)
