"""Finding values whose unit has changed while its name has not, from some day on or at some site, to set them aside.

Sizes are log2 of the values, so that another unit is a shift, and one down counts as much as one up.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heartline.common import rules
from heartline.common.findings import id_of
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records.arrivals import (
    DAYS_WATCHED,
    INPUTS_OF_TYPES,
    RECENT_DAYS,
    RECORDS,
    YEAR,
    Arrivals,
    Feed,
)
from heartline.processing.records.change_points import (
    LEAST_EVIDENCE,
    LEAST_FACTOR,
    LEAST_STEADY_FACTOR,
    LOOK_BACK_DAYS,
    Rescaling,
    find_rescalings,
    least_shift,
)
from heartline.processing.records.feed_ids import dated_ids, subject
from heartline.processing.records.profile import Level, Profile
from heartline.processing.records.reasons import RESCALED, leave_out
from heartline.processing.study import Study

SURELY_A_UNIT = 8  # values that change by this factor have another unit, since no change in the patients does that
_RECENT = slice(-RECENT_DAYS, None)
_FEWEST_VALUES = 20
_APART = 3  # standard deviations between two sorts of values that hardly overlap
_SAME_TIME_DAYS = 90
_CLEAR_MAJORITY = 2 / 3  # of the values
_SICKER_PATIENTS = 5  # a clinic's own patients may give up to this factor, as a renal one's do for creatinine


class UnitChange(NamedTuple):
    feed: Feed
    ids: list[str]  # see `dated_ids`
    factor: float
    first_day: date | None  # None if all its values differ from the training ones, or from the other sites'
    is_grave: bool  # if not, the model has learnt from both sorts of values, or they follow who is tested
    is_set_aside: bool = False
    other_site: str | None = None  # that it is compared with, where neither can be called the usual one


class Span(NamedTuple):
    """The values of one input that are set aside."""

    name: str
    site: str | None
    first_day: date
    last_day: date


@dataclass
class UnitChanges:
    changes: list[UnitChange] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    levels: dict[Feed, Level] = field(default_factory=dict)  # of the recent values that are kept

    def levels_at(self, site: str | None) -> dict[str, Level]:
        return {feed.name: level for feed, level in self.levels.items() if feed.site == site}


def find_unit_changes(arrivals: Arrivals, trained: Profile | None, study: Study, is_scoring: bool) -> UnitChanges:
    search, found, judged = _Search(arrivals, trained, study, is_scoring), UnitChanges(), dict[int, UnitChanges]()
    names = (feed.name for feed in arrivals.log_sums if not feed.site)
    for name in sorted(names, key=lambda name: (name not in study.measurements, name)):
        # A measurement and its code have the very same values, and are reported once.
        counts, totals, _ = arrivals.log_values(Feed(RECORDS, name))
        identity = hash((counts.tobytes(), round(totals.sum(), 3)))
        if identity not in judged:
            judged[identity] = search.of_input(name)
            found.changes += judged[identity].changes
            found.spans += judged[identity].spans
        found.levels |= {feed._replace(name=name): level for feed, level in judged[identity].levels.items()}
    return found


def without_rescaled(shard: Shard, events: Table, types: Table, patients: Table, spans: Sequence[Span]) -> Table:
    """A view of the events without those whose values lie in one of the spans."""
    columns = {"name": "VARCHAR", "only_site": "VARCHAR", "first_day": "DATE", "last_day": "DATE"}
    rescaled = shard.make(
        f"""SELECT DISTINCT events.origin, type_id
        FROM events JOIN ({INPUTS_OF_TYPES}) USING (type_id) JOIN spans USING (name) JOIN patients USING (patient)
        WHERE value IS NOT NULL AND time::DATE BETWEEN first_day AND last_day
            AND (only_site IS NULL OR only_site = site)""",
        events=events,
        types=types,
        patients=patients,
        spans=shard.make_from(columns, spans),
    )
    marked = shard.view(
        "FROM events LEFT JOIN (SELECT *, true AS is_rescaled FROM rescaled) USING (origin, type_id)",
        events=events,
        rescaled=rescaled,
    )
    kept = leave_out(shard, marked, types, {RESCALED: "is_rescaled"})
    return shard.view("SELECT * EXCLUDE (is_rescaled) FROM kept", kept=kept)


def _level(values: np.ndarray, fewest: int = _FEWEST_VALUES) -> Level | None:
    """Of some days of `Arrivals.log_values`, if they have enough values."""
    count, total, squares = values.sum(axis=1)
    if count < fewest:
        return None
    return Level(
        mean=round(total / count, 2), spread=round(math.sqrt(max(squares / count - (total / count) ** 2, 0)), 2)
    )


def _factor(shift: float) -> float:
    return float(f"{2**shift:.3g}")


def _unlike_any_patients(level: Level) -> float:
    """The least shift that other patients could not explain."""
    return max(math.log2(LEAST_FACTOR), _APART * level.spread)


def _periods(starts: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise([0, *starts, DAYS_WATCHED])]


def _unlike(usual: Level, values: np.ndarray, periods: list[slice]) -> list[slice]:
    """The periods, apart from those that have the usual values and come before a change."""
    levels = [_level(values[:, period], fewest=1) for period in periods[:-1]]
    is_usual = [level and abs(level.mean - usual.mean) < _unlike_any_patients(usual) for level in levels]
    return [period for period, is_kept in zip(periods, [*is_usual, False], strict=True) if not is_kept]


class _Search:
    def __init__(self, arrivals: Arrivals, trained: Profile | None, study: Study, is_scoring: bool) -> None:
        self._arrivals, self._study, self._is_scoring = arrivals, study, is_scoring
        self._profile, self._is_training = trained or Profile(), not (trained or is_scoring)
        self._sites = arrivals.sites

    def of_input(self, name: str) -> UnitChanges:
        found, whole = UnitChanges(), Feed(RECORDS, name)
        at_sites = (whole._replace(site=site) for site in self._sites)
        # The values that are still kept. Setting some aside takes them out of these.
        values = {
            feed: self._arrivals.log_values(feed) for feed in (*at_sites, whole) if feed in self._arrivals.log_sums
        }
        over_time = self._over_time(values, whole)
        for feed, changes in over_time.items():
            self._judge_changes(feed, changes, values, found)
        apart = self._judge_sites(values, found)
        # Sites that are apart have their own finding, even if they keep their values.
        rest = values[whole] - sum(values[feed] for feed in apart)
        level, usual = _level(rest[:, _RECENT]), self._trained_level(whole)
        if level and usual and abs(level.mean - usual.mean) >= _unlike_any_patients(usual):
            periods = _periods([each.start for each in over_time[whole]])
            self._judge_level(whole, level.mean - usual.mean, values, found, _unlike(usual, rest, periods))
        for feed, kept in values.items():
            # Where the latest values are set aside, the model knows those from before them.
            known = kept[:, : len(np.trim_zeros(kept[0], "b"))] if found.spans else kept
            has_ten = self._arrivals.recent_patients_with_values(feed) >= MIN_PATIENTS
            if has_ten and (level := _level(known[:, _RECENT])):
                found.levels[feed] = level
        return found

    def _trained_level(self, feed: Feed) -> Level | None:
        last = self._profile.last_day
        if not last or self._arrivals.last_day < last - timedelta(YEAR):  # the profile describes later values
            return None
        return self._learnt_level(feed)

    def _learnt_level(self, feed: Feed) -> Level | None:
        described = self._profile.sites.get(feed.site) if feed.site else self._profile
        return described.levels.get(feed.name) if described else None

    def _over_time(self, values: Mapping[Feed, np.ndarray], whole: Feed) -> dict[Feed, list[Rescaling]]:
        """The changes of single sites, unless they are only each site's part in a change of all."""

        def changes(feed: Feed, own: np.ndarray) -> list[Rescaling]:
            least_evidence = LEAST_EVIDENCE + (math.log(len(self._sites)) if feed.site else 0)
            return find_rescalings(own, self._arrivals.values_a_year(feed), least_evidence)

        of_all = changes(whole, values[whole])
        of_sites = {feed: found for feed, own in values.items() if feed.site and (found := changes(feed, own))}
        if not of_sites:
            return {whole: of_all}
        rest = values[whole] - sum(values[feed] for feed in of_sites)

        def is_shared(change: Rescaling) -> bool:
            before = _level(rest[:, max(change.start - LOOK_BACK_DAYS, 0) : change.start], MIN_PATIENTS)
            after = _level(rest[:, change.start :], MIN_PATIENTS)
            if before and after and (after.mean - before.mean) / math.log2(change.factor) < 0.5:
                return False
            return any(abs(each.start - change.start) <= _SAME_TIME_DAYS for each in of_all)

        if all(is_shared(change) for found in of_sites.values() for change in found):
            return {whole: of_all}
        return of_sites | {whole: changes(whole, rest)}

    def _judge_changes(
        self, feed: Feed, changes: list[Rescaling], values: dict[Feed, np.ndarray], found: UnitChanges
    ) -> None:
        judged = {each.start: self._judged(feed, each, values[feed], len(changes) > 1) for each in changes}
        starts = [start for start, each in judged.items() if each.is_set_aside]
        periods = _periods(starts)
        found.changes += judged.values()
        if not starts:
            return
        means = [values[feed][1, each].sum() / max(values[feed][0, each].sum(), 1) for each in periods]
        whole = feed._replace(site=None)
        # The values to keep are those like training's, or else like the other sites'. Failing that, training keeps the
        # most, and scoring the first, which a model is likeliest to have seen.
        usual = self._learnt_level(feed) or self._learnt_level(whole) or _level(values[whole] - values[feed])
        most = int(np.argmax([values[feed][0, each].sum() for each in periods])) if self._is_training else 0
        kept = min(means, key=lambda mean: abs(mean - usual.mean)) if usual else means[most]
        for period, mean in zip(periods, means, strict=True):
            if abs(mean - kept) >= math.log2(LEAST_STEADY_FACTOR) / 2:
                self._set_aside(feed, period, values, found)

    def _judged(self, feed: Feed, change: Rescaling, values: np.ndarray, is_one_of_several: bool) -> UnitChange:
        profile, day = self._profile, self._arrivals.day(change.start)
        ids = dated_ids(rules.UNIT_CHANGES, feed, day)
        is_surely_a_unit = max(change.factor, 1 / change.factor) >= SURELY_A_UNIT
        is_old = profile.last_day is not None and day <= profile.last_day - timedelta(YEAR)
        usual, later = self._trained_level(feed), _level(values[:, change.start :][:, _RECENT])
        if usual and later and (later.mean - usual.mean) / math.log2(change.factor) > 0.75:
            is_old = False  # whatever its date, the training records had not made this change
        # Values that move to and fro follow the patients who are tested, as in an epidemic.
        is_passing = not self._is_scoring and is_one_of_several
        is_grave = is_surely_a_unit or not (is_old or is_passing)
        if in_training := [profile.rescalings[each] for each in ids if each in profile.rescalings]:
            is_grave = in_training[0]
        # Without training's level, there is no telling which side of an old change the model knows.
        knows_the_unit = self._is_training or (profile.last_day and (feed.name in profile.levels or not is_old))
        is_set_aside = is_grave and bool(knows_the_unit) and not self._is_to_be_learnt(ids)
        return UnitChange(feed, ids, _factor(math.log2(change.factor)), day, is_grave, is_set_aside)

    def _is_to_be_learnt(self, ids: list[str]) -> bool:
        """Accepting a change in training says that the values are right. In scoring it cannot teach the model them."""
        return self._is_training and not set(ids).isdisjoint(self._study.accept)

    def _judge_sites(self, values: dict[Feed, np.ndarray], found: UnitChanges) -> list[Feed]:
        """Gives the sites that are apart. In training, the usual values are those that most sites' agree with."""
        levels = {feed: level for feed, own in values.items() if feed.site and (level := _level(own[:, _RECENT]))}
        if len(levels) < 2:
            return []
        sizes = {feed: values[feed][0, _RECENT].sum() for feed in levels}

        def agreeing(feed: Feed) -> float:
            reach = _unlike_any_patients(levels[feed])
            return sum(sizes[each] for each in levels if abs(levels[each].mean - levels[feed].mean) < reach)

        typical = max(levels, key=lambda feed: (agreeing(feed), sizes[feed]))
        usual = levels[typical] if self._is_training else self._trained_level(typical._replace(site=None))
        apart = self._sites_apart(levels, usual) if usual else {}
        if self._is_training and sum(sizes[feed] for feed in apart) > (1 - _CLEAR_MAJORITY) * sum(sizes.values()):
            rival = max(apart, key=sizes.__getitem__)
            for feed, other in (dict.fromkeys(apart, typical) | {typical: rival}).items():
                ids, factor = [id_of(rules.UNIT_APART, subject(feed))], _factor(levels[feed].mean - levels[other].mean)
                found.changes.append(UnitChange(feed, ids, factor, None, is_grave=True, other_site=other.site))
        else:
            for feed, shift in apart.items():
                self._judge_level(feed, shift, values, found, _periods([]))
        return list(apart)

    def _sites_apart(self, levels: Mapping[Feed, Level], usual: Level) -> dict[Feed, float]:
        """The shift of each site whose values differ from its own in training, or else from the usual ones."""
        shifts = {feed: level.mean - (self._trained_level(feed) or usual).mean for feed, level in levels.items()}
        common = min(shifts.values(), key=abs)  # what all the sites have in common is no one site's fault

        def is_apart(feed: Feed) -> bool:
            own, shift = self._trained_level(feed), min(abs(shifts[feed]), abs(shifts[feed] - common))
            # The mean of a few patients' values can lie far off by chance.
            chance = (
                math.sqrt(2 * LEAST_EVIDENCE / max(self._arrivals.recent_patients_with_values(feed), 1)) * usual.spread
            )
            return shift >= max(chance, least_shift(own.spread) if own else _unlike_any_patients(usual))

        return {feed: shift for feed, shift in shifts.items() if is_apart(feed)}

    def _judge_level(
        self, feed: Feed, shift: float, values: dict[Feed, np.ndarray], found: UnitChanges, periods: list[slice]
    ) -> None:
        ids = [id_of(rules.UNIT_APART, subject(feed))]
        could_be_true = self._has_other_patients(feed) and abs(shift) < math.log2(_SICKER_PATIENTS)
        is_set_aside = not (could_be_true or self._is_to_be_learnt(ids))
        found.changes.append(UnitChange(feed, ids, _factor(shift), None, True, is_set_aside))
        if is_set_aside:
            for period in periods:
                self._set_aside(feed, period, values, found)

    def _has_other_patients(self, feed: Feed) -> bool:
        """Whether a feed is held against other sites' values, and not against its own earlier ones."""
        if feed.site:
            return not self._trained_level(feed)
        return bool(self._sites and self._profile.sites) and self._profile.sites.keys().isdisjoint(self._sites)

    def _set_aside(self, feed: Feed, period: slice, values: dict[Feed, np.ndarray], found: UnitChanges) -> None:
        first = self._arrivals.day(period.start) if period.start else date.min
        last = self._arrivals.day(period.stop - 1) if period.stop < DAYS_WATCHED else date.max
        found.spans.append(Span(feed.name, feed.site, first, last))
        if feed.site:
            values[feed._replace(site=None)][:, period] -= values[feed][:, period]
        for each in [feed] if feed.site else values:
            values[each][:, period] = 0
