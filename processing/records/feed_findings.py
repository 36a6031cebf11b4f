"""The findings about an export's feeds: which breaks matter to a model, and how grave each is.

A break is an alarm, unless training mends it by ending follow-up there, or the model learns from the records as they
then are. When scoring, each feed is also compared with the training records, as the model's profile describes them.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np

from heartline.common import rules
from heartline.common.findings import Finding, at_level, found, id_of, named_in, with_earlier_ids
from heartline.common.rules import ALARM, CAUTION, NOTE, Level, Rule
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.counts import Counts
from heartline.processing.readers.codings import DOMAINS, VISIT
from heartline.processing.records.arrivals import DAYS_WATCHED, EVERYTHING, KIND, RECORDS, VALUES, YEAR, Arrivals, Feed
from heartline.processing.records.change_points import ONE_THINNING_DAYS, Shortfall, find_rescalings
from heartline.processing.records.days import ADMISSION, ALL, DEATH
from heartline.processing.records.feeds import KINDS, EarlyEnd, Feeds, last_whole_day, shortfalls_of
from heartline.processing.records.profile import Profile
from heartline.processing.records.reasons import ABSURD
from heartline.processing.study import Study
from heartline.processing.study.schema import OUTCOME

# A feed has vanished if at least so many patients were expected to have it, and under this share of them do.
FEWEST_EXPECTED, VANISHED = 20, 0.05
SURELY_A_UNIT = 8  # values that change by this factor have another unit, since no change in the patients does that
_DOUBT_DAYS = 15

_KINDS_IN_WORDS = {
    ALL: "records",
    "condition": "diagnoses (conditions)",
    "reading": "lab results and other readings (observations)",
    "observation": "findings (observations)",
    "medicine": "medicines (medications)",
    "procedure": "procedures",
    VISIT: "visits (encounters)",
    ADMISSION: "admissions",
    OUTCOME: "records of the outcome ({outcome})",
    DEATH: "deaths",
}


@dataclass(frozen=True)
class FeedChecks:
    """The checks of one export."""

    arrivals: Arrivals
    feeds: Feeds
    counts: Counts
    study: Study
    inputs: Mapping[str, str]  # the title of each input to watch, by its name
    vocabulary: Collection[str]
    trained: Profile | None  # of the model that these records are for, if there is one yet
    is_scoring: bool

    def findings(self) -> list[Finding]:
        if EVERYTHING not in self.arrivals.feeds:
            return []
        of_kinds, lost = list[Finding](), set[str]()
        for feed, shortfalls in self.feeds.shortfalls.items():
            of_kinds += self._of_shortfalls(feed, shortfalls)
        for feed in (Feed(KIND, kind) for kind in self._kinds):
            if _has_stopped(self.feeds.shortfalls.get(feed, [])):
                lost.add(feed.name)
            elif not self._is_part_of(lost, f"has_{feed.name}") and (absent := self._absent(feed)):
                lost.add(feed.name)
                of_kinds.append(absent)
        return [*of_kinds, *self._of_inputs(lost)]

    @cached_property
    def _kinds(self) -> list[str]:
        """The kinds of record that feed the model's inputs, outcome or eligibility. No other raises an alarm."""
        study, used = self.study, {*self.inputs, *self.vocabulary}
        kinds = {ALL, DEATH, *(kind for name in used for kind in self.arrivals.kinds.get(name, ()))}
        if study.inputs.all_codes:
            kinds |= self._profile.arrivals.get(KIND, {}).keys() & set(DOMAINS)
        if study.needs_visits:
            kinds.add(VISIT)
        if study.needs_stays or "visit/inpatient" in used:
            kinds.add(ADMISSION)
        if study.outcome.event != "given":
            kinds |= {OUTCOME, *self.arrivals.kinds.get(f"has_{OUTCOME}", ())}
        return [kind for kind in KINDS if kind in kinds]

    @cached_property
    def _profile(self) -> Profile:
        return self.trained or Profile()

    @property
    def _is_past(self) -> bool:
        """A list for a day long past is made from older records than those that the profile describes."""
        return self.arrivals.last_day < self.feeds.data_end - timedelta(YEAR)

    def _is_part_of(self, kinds: set[str], name: str) -> bool:
        own = self.arrivals.kinds.get(name)
        return bool(own and own <= kinds)

    def _of_inputs(self, lost: set[str]) -> Iterator[Finding]:
        """Inputs whose records or values are broken, unless their whole kind of record is `lost`."""
        reported = set[bytes]()
        has_lost_a_table = any(kind in DOMAINS and Feed(KIND, kind) not in self.arrivals.feeds for kind in lost)
        for name in self.inputs:
            tally = self.arrivals.tally(Feed(RECORDS, name))
            # A measurement and its code, or a code and its group, may be the very same records.
            identity = tally.daily.tobytes() if tally.patients else name.encode()
            if identity in reported:
                continue
            findings = list(self._of_units(name))
            # Absurd values are set aside, which leaves a fall in their records that is no second fault.
            is_explained = any(each.level == ALARM and each.data["absurd"] for each in findings)
            is_explained |= self._is_part_of(lost, name) if name in self.arrivals.kinds else has_lost_a_table
            if not is_explained:
                findings += self._of_records_and_values(name)
            if findings:
                reported.add(identity)
                yield from findings

    def _of_records_and_values(self, name: str) -> Iterator[Finding]:
        broken = dict(self.feeds.shortfalls)
        for feed in (Feed(RECORDS, name), Feed(VALUES, name)):
            shortfalls = shortfalls_of(feed, self.arrivals, broken)
            # No row that a model learns from has records from after the end of follow-up.
            last = date.max if self.is_scoring else self.feeds.outcomes_end()
            yield from self._of_shortfalls(feed, [each for each in shortfalls if self.arrivals.day(each.start) <= last])
            if _has_stopped(shortfalls):
                return
            if absent := self._absent(feed):
                yield absent
                return
            broken[feed] = shortfalls

    def _of_shortfalls(self, feed: Feed, shortfalls: list[Shortfall]) -> Iterator[Finding]:
        for shortfall in shortfalls:
            yield (finding := self._of_shortfall(feed, shortfall))
            # One alarm is enough for a fall that deepens, but accepting the first step must not hide the next.
            if finding.level != ALARM or named_in(finding, self.study.accept):
                further = (self._of_shortfall(feed, each) for each in shortfall.deepenings)
                yield from (each if self.is_scoring else at_level(each, NOTE) for each in further)

    def _of_shortfall(self, feed: Feed, shortfall: Shortfall) -> Finding:
        is_gap = shortfall.is_gap
        rule = rules.FEED_GAP if is_gap else rules.FEED_STOPS if shortfall.is_stop else rules.FEED_THINS
        ending = self._end_of_follow_up(feed, shortfall)
        reasons = {reason for _, name, reason in self.counts.under("set aside") if name == feed.name}
        facts = {
            "last_day": self.arrivals.day(shortfall.end - 1),
            "seen": round(shortfall.seen),
            "expected": round(shortfall.expected),
            "odd_readings": bool(reasons & {"implausible value", "unknown unit"}),
            "followed_until": self.feeds.outcomes_end(feed.site) if ending and not self.is_scoring else None,
            "suggest_data_end": bool(ending and not self.is_scoring and not feed.site),
            "hides_outcomes": is_gap and feed.part == KIND and feed.name in self.feeds.of_the_outcome,
            # No model can learn its way around records that fail to say who has died or has had the outcome.
            "can_be_learnt": not ending and feed.name != DEATH,
        }
        finding = self._dated(rule, feed, shortfall.start, **facts, trained_on=False)
        if feed.part == KIND and feed.name not in self._kinds:
            return at_level(finding, NOTE)
        level = _level_in_training(feed, shortfall)
        if named_in(finding, self._profile.changes) or (not is_gap and self._was_so_in_training(feed, shortfall.start)):
            finding = self._dated(rule, feed, shortfall.start, **facts, trained_on=True)
            is_old_news = self.is_scoring and self._is_before_the_profiles_year(shortfall.start)
            return at_level(finding, NOTE if is_old_news else level)
        return finding if self.is_scoring else at_level(finding, level)

    def _end_of_follow_up(self, feed: Feed, shortfall: Shortfall) -> EarlyEnd | None:
        last = last_whole_day(shortfall)
        if last is None or feed.part != KIND:
            return None
        ending = EarlyEnd(feed.site, feed.name, self.arrivals.day(last), shortfall.is_stop, True)
        return ending if ending in self.feeds.early_ends else None

    def _dated(self, rule: Rule, feed: Feed, start: int, **facts: Any) -> Finding:
        """A finding whose id has the month in which the change began, so that accepting it hides no later one."""
        doubt = ONE_THINNING_DAYS // 2 if rule is rules.FEED_THINS else _DOUBT_DAYS  # about the day that it began
        months = [f"{self.arrivals.day(start + days):%Y-%m}" for days in (0, *range(-doubt, doubt + 1, _DOUBT_DAYS))]
        # A gap was a stop until the feed came back.
        earlier_rules = (rule, rules.FEED_STOPS) if rule is rules.FEED_GAP else (rule,)
        earlier_ids = [id_of(each, _subject(feed), month) for each in earlier_rules for month in months]
        finding = found(rule, _subject(feed), months[0], **self._about(feed), day=self.arrivals.day(start - 1), **facts)
        return with_earlier_ids(finding, earlier_ids)

    def _about(self, feed: Feed) -> dict[str, Any]:
        if feed.part == KIND:
            title = _KINDS_IN_WORDS[feed.name].format(outcome=self.study.outcome.name)
        else:
            title = f"{'usable values' if feed.part == VALUES else 'records'} of {self.inputs[feed.name]}"
        return {
            "feed": feed.name,
            "site": feed.site,
            "title": f"{title} of the site {feed.site}" if feed.site else title,
        }

    def _was_so_in_training(self, feed: Feed, start: int) -> bool:
        """Whether the feed had already dwindled to this level for the training records' whole last year."""
        if not self._is_before_the_profiles_year(start):
            return False
        if start > DAYS_WATCHED - YEAR and not self._is_past:  # the last year's share would hide most of the fall
            return False
        if feed.site:  # the profile knows only which feeds of a site had ended
            return bool({ALL, feed.name}.intersection(self._profile.ended_at_sites.get(feed.site, ())))
        own, everyone = self.arrivals.tally(feed), self.arrivals.tally(EVERYTHING)
        return own.patients_last_year >= 0.75 * self._usual_share(feed) * everyone.patients_last_year

    def _is_before_the_profiles_year(self, start: int) -> bool:
        last = self._profile.last_day
        return last is not None and self.arrivals.day(start) <= last - timedelta(YEAR)

    def _usual_share(self, feed: Feed) -> float:
        return self._profile.arrivals.get(feed.part, {}).get(feed.name, 0)

    def _absent(self, feed: Feed) -> Finding | None:
        """Whether a feed that training had is all but absent: in the last year, or for rarer ones in every year."""
        usual, last_day = self._usual_share(feed), self.arrivals.last_day
        # If most of the patients seen in training's last year had the outcome or died, then little else was recorded
        # in that year, and their share is no guide to another export.
        if not self.is_scoring or self._is_past or not usual or (feed.name in (DEATH, OUTCOME) and usual > 0.5):
            return None
        own, everyone = self.arrivals.tally(feed), self.arrivals.tally(EVERYTHING)
        # An export of a few months gives each patient less time to have the record.
        days = np.flatnonzero(everyone.daily[-YEAR:])
        covered = min(1, (YEAR - days[0]) / self._profile.days_in_last_year) if len(days) else 0
        expected = usual * covered * everyone.patients_last_year
        is_gone = expected >= FEWEST_EXPECTED and own.patients_last_year <= VANISHED * expected
        if feed.name in (DEATH, OUTCOME) and not own.patients:
            is_gone |= expected >= 3 and usual * covered * everyone.patient_years >= 2 * FEWEST_EXPECTED
        if not is_gone:
            return None
        day: date | None = self.arrivals.day(int(np.flatnonzero(own.daily)[-1])) if own.patients else None
        numbers = {"seen": own.patients_last_year, "expected": round(expected), "day": day, "last_day": last_day}
        return found(rules.FEED_ABSENT, _subject(feed), **self._about(feed), **numbers)

    def _of_units(self, name: str) -> Iterator[Finding]:
        feed, absurd, has_changed = Feed(RECORDS, name), self.counts[ABSURD, name], False
        changes = find_rescalings(self.arrivals.log_values(name), self.arrivals.tally(feed))
        for change in changes:
            is_surely_a_unit = max(change.factor, 1 / change.factor) >= SURELY_A_UNIT
            facts = {"input": self.inputs[name], "factor": float(f"{change.factor:.3g}"), "absurd": absurd or None}
            # If the model has not learnt from both sorts of values, the check of its inputs' values tells.
            is_old = self._is_before_the_profiles_year(change.start) and not is_surely_a_unit
            # Values that move to and fro follow the patients who are tested, as in an epidemic.
            is_passing = not self.is_scoring and len(changes) > 1 and not is_surely_a_unit
            finding = self._dated(rules.UNIT_CHANGES, feed, change.start, **facts, can_be_learnt=True)
            if is_old or is_passing or named_in(finding, self._profile.changes):
                yield at_level(finding, NOTE)
            else:
                has_changed = True
                yield finding
        usable = self.arrivals.tally(Feed(VALUES, name)).daily.sum()
        if self.trained and not has_changed and absurd > max(MIN_PATIENTS, usable):
            yield found(rules.VALUES_ABSURD, name, feed=name, input=self.inputs[name], absurd=absurd)


def _has_stopped(shortfalls: list[Shortfall]) -> bool:
    return any(each.is_stop for each in shortfalls)


def _subject(feed: Feed) -> str:
    """A feed as ids name it, such as `reading`, `reading@north` or `loinc/2160-0:values`."""
    name = f"{feed.name}:{VALUES}" if feed.part == VALUES else feed.name
    return f"{name}@{feed.site}" if feed.site else name


def _level_in_training(feed: Feed, shortfall: Shortfall) -> Level:
    if feed.part != KIND:
        return NOTE
    if shortfall.is_gap:  # what a gap hides cannot be told from what never happened
        return ALARM
    return NOTE if last_whole_day(shortfall) is None else CAUTION


def changes_learnt(findings: list[Finding]) -> list[str]:
    """The ids of the changes in the training records that are no alarm when a model of them meets them again.

    An alarm that was accepted is not among them, since the model's study holds its id.
    """
    return sorted(
        each.id for each in findings if each.level != ALARM and not each.accepted and each.data.get("can_be_learnt")
    )
