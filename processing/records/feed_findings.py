"""The findings about an export's feeds: which breaks matter to a model, and how grave each is.

A break is an alarm, unless training mends it by ending follow-up there, or the model learns from the records as they
then are. When scoring, each feed is also compared with the training records, as the model's profile describes them.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from heartline.common import rules
from heartline.common.findings import Finding, at_level, found, id_of, named_in, with_earlier_ids
from heartline.common.rules import ALARM, CAUTION, NOTE, Level, Rule
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.counts import Counts
from heartline.processing.readers.codings import DOMAINS, VISIT
from heartline.processing.records.arrivals import DAYS_WATCHED, EVERYTHING, KIND, RECORDS, VALUES, YEAR, Arrivals, Feed
from heartline.processing.records.change_points import ONE_THINNING_DAYS, Shortfall
from heartline.processing.records.days import ADMISSION, ALL, DEATH
from heartline.processing.records.feed_ids import dated_ids, subject
from heartline.processing.records.feeds import KINDS, EarlyEnd, Feeds, last_whole_day, late_start, shortfalls_of
from heartline.processing.records.holes import Hole
from heartline.processing.records.profile import Profile
from heartline.processing.records.reasons import ABSURD, RESCALED, set_aside_for
from heartline.processing.records.shares import FEWEST_EXPECTED as FEWEST_EXPECTED
from heartline.processing.records.shares import VANISHED as VANISHED
from heartline.processing.records.shares import Shares
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

_NEARLY_AS_MUCH = 0.75
_LONGEST_CLOSURE_DAYS = 28  # a shorter gap in all the records at once is taken for a holiday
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
        findings, lost = list[Finding](), set[Feed]()
        for feed, shortfalls in self.feeds.shortfalls.items():
            findings += self._of_shortfalls(feed, shortfalls)
            lost.update([feed] if _has_stopped(shortfalls) else [])
        for hole in self.feeds.holes:
            findings.append(self._of_hole(hole))
            lost.update([hole.feed] if hole.feed.site else [])
        for feed in (Feed(KIND, kind, site) for site in (None, *self._sites) for kind in self._kinds):
            if not self._is_lost(feed, lost) and (absent := self._absent(feed)):
                lost.add(feed)
                findings.append(absent)
        for kind in (kind for kind in self._kinds if kind in DOMAINS):
            findings += [*self._of_scarcity(kind, lost), *self._of_a_late_start(kind)]
        findings += [*self._of_inputs(lost), *self._of_rescaled_values()]
        return [*findings, *self._of_unmatched_ids(findings)]

    @property
    def _sites(self) -> Collection[str]:
        return self.arrivals.watched.sites

    @cached_property
    def _shares(self) -> Shares:
        return Shares(self.arrivals, self._profile)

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

    def _is_lost(self, feed: Feed, lost: set[Feed]) -> bool:
        """Whether a feed is among those that are `lost`, or is a part of them."""
        wholes = {Feed(KIND, ALL, feed.site)} if feed.site and feed.name != DEATH else set()
        if not lost.isdisjoint({feed, feed._replace(site=None), *wholes}):
            return True
        kinds = self.arrivals.kinds.get(f"has_{feed.name}" if feed.part == KIND else feed.name, ())
        return bool(kinds) and all(lost & {Feed(KIND, kind), Feed(KIND, kind, feed.site)} for kind in kinds)

    def _of_inputs(self, lost: set[Feed]) -> Iterator[Finding]:
        """Inputs whose records or values are broken, unless their whole kind of record is `lost`."""
        reported = set[bytes]()
        has_lost_a_table = any(
            feed.name in DOMAINS and not feed.site and feed not in self.arrivals.feeds for feed in lost
        )
        for name in self.inputs:
            whole = Feed(RECORDS, name)
            tally = self.arrivals.tally(whole)
            # A measurement and its code, or a code and its group, may be the very same records.
            identity = tally.daily.tobytes() if tally.patients else name.encode()
            findings = list(self._of_units(name))
            # Absurd values are set aside, which leaves a fall in their records that is no second fault.
            is_explained = any(each.level == ALARM and each.data["absurd"] for each in findings)
            is_explained |= self._is_lost(whole, lost) if name in self.arrivals.kinds else has_lost_a_table
            if not is_explained and identity not in reported:
                findings += self._of_records_and_values(name, lost)
            if findings:
                reported.add(identity)
                yield from findings

    def _of_records_and_values(self, name: str, lost: set[Feed]) -> Iterator[Finding]:
        broken = dict(self.feeds.shortfalls)
        sites = self._sites if name in self.arrivals.watched.by_site else ()
        sites = [site for site in sites if not self._is_lost(Feed(RECORDS, name, site), lost)]
        # No row that a model learns from has records from after the end of follow-up.
        last = date.max if self.is_scoring else self.feeds.outcomes_end()
        for whole in (Feed(RECORDS, name), Feed(VALUES, name)):
            # A fall at one site also shows in the total, so the sites come first.
            for feed in (whole._replace(site=site) for site in (*sites, None)):
                shortfalls = shortfalls_of(feed, self.arrivals, broken)
                in_time = [each for each in shortfalls if self.arrivals.day(each.start) <= last]
                yield from self._of_shortfalls(feed, in_time)
                broken |= {feed: shortfalls} if shortfalls else {}
            for feed in (whole._replace(site=site) for site in (None, *sites)):
                has_stopped = _has_stopped(broken.get(feed, []))
                if absent := not has_stopped and self._absent(feed):
                    yield absent
                if has_stopped or absent:
                    if not feed.site:
                        return
                    sites.remove(feed.site)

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
        if is_gap and feed.name == ALL and shortfall.end - shortfall.start < _LONGEST_CLOSURE_DAYS:
            return at_level(finding, CAUTION if shortfall.end > DAYS_WATCHED - YEAR else NOTE)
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
        own, *earlier = dated_ids(rule, feed, self.arrivals.day(start))
        finding = found(rule, own.partition(":")[2], **self._about(feed), day=self.arrivals.day(start - 1), **facts)
        return with_earlier_ids(finding, earlier)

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
        if feed.site and feed.part == KIND:
            return bool({ALL, feed.name}.intersection(self._profile.ended_at_sites.get(feed.site, ())))
        if feed.site and self._profile.patients_last_year is None:  # an earlier release did not look
            return True
        expected = self._shares.usual(feed) * self.arrivals.patients_last_year(feed.site)
        return self.arrivals.tally(feed).patients_last_year >= _NEARLY_AS_MUCH * expected

    def _is_before_the_profiles_year(self, start: int) -> bool:
        last = self._profile.last_day
        return last is not None and self.arrivals.day(start) <= last - timedelta(YEAR)

    def _absent(self, feed: Feed) -> Finding | None:
        if not self.is_scoring or self._is_past or not (facts := self._shares.absence(feed)):
            return None
        return found(rules.FEED_ABSENT, subject(feed), **self._about(feed), **facts, last_day=self.arrivals.last_day)

    def _of_scarcity(self, kind: str, lost: set[Feed]) -> Iterator[Finding]:
        """Too few patients with a kind of record, where no other finding says who or since when."""
        if not self.is_scoring or self._is_past:
            return
        recent = (feed for feed, falls in self.feeds.shortfalls.items() if falls[-1].end > DAYS_WATCHED - YEAR)
        broken = {*lost, *recent, *(hole.feed for hole in self.feeds.holes)}
        broken_sites = {feed.site for feed in broken if feed.name in (kind, ALL)}
        if None in broken_sites:
            return
        feeds = (Feed(KIND, kind, site) for site in (None, *self._sites) if site not in broken_sites)
        scarce = {feed: facts for feed in feeds if (facts := self._shares.scarcity(feed))}
        whole = Feed(KIND, kind)
        # One site's fault also lowers the share of all.
        if whole in scarce and not broken_sites and (len(scarce) == 1 or 2 * (len(scarce) - 1) > len(self._sites)):
            scarce = {whole: scarce[whole]}
        else:
            scarce.pop(whole, None)
        for feed, facts in scarce.items():
            yield found(rules.FEED_SCARCE, subject(feed), **self._about(feed), **facts, day=None)

    def _of_hole(self, hole: Hole) -> Finding:
        feed = hole.feed
        # A stretch's id has its start, to the nearest twentieth, so that accepting it hides no other.
        places = [[]] if feed.site else [[f"{5 * (round(20 * hole.start) + step)}%"] for step in (0, -1, 1)]
        hides_outcomes = feed.name in (OUTCOME, *self.feeds.of_the_outcome) and self.study.outcome.event != "given"
        # A model can learn that a site has no lab results, but not that it has no outcomes.
        can_be_learnt = bool(feed.site) and not hides_outcomes and feed.name != DEATH
        order = {"ids": "their ids", "patients": "the table of patients"}.get(hole.order or "")
        finding = found(
            rules.FEED_MISSING,
            subject(feed),
            *places[0],
            **self._about(feed),
            **{name: getattr(hole, name) for name in ("patients", "seen", "expected")},
            order=hole.order and (order or f"the {_KINDS_IN_WORDS[hole.order]}"),
            start=round(hole.start, 2),
            end=round(hole.end, 2),
            hides_outcomes=hides_outcomes,
            can_be_learnt=can_be_learnt,
        )
        finding = with_earlier_ids(finding, (id_of(rules.FEED_MISSING, subject(feed), *each) for each in places[1:]))
        if feed.name not in self._kinds or named_in(finding, self._profile.changes):
            return at_level(finding, NOTE)
        return at_level(finding, CAUTION) if feed.site and not hides_outcomes and not self.is_scoring else finding

    def _of_a_late_start(self, kind: str) -> Iterator[Finding]:
        if not (before := late_start(kind, self.arrivals)):
            return
        counts = {"seen": round(before.seen), "expected": round(before.expected)}
        hides_outcomes = kind in self.feeds.of_the_outcome
        finding = self._dated(rules.FEED_STARTS, Feed(KIND, kind), before.end, **counts, hides_outcomes=hides_outcomes)
        first_day, usual = self.arrivals.day(before.end), self._profile.feed_starts.get(kind)
        if not self.is_scoring:
            yield at_level(finding, CAUTION if hides_outcomes else NOTE)
        elif usual and self._profile.last_day and (first_day - usual).days > ONE_THINNING_DAYS:
            is_shorter = self.arrivals.last_day - first_day < _NEARLY_AS_MUCH * (self._profile.last_day - usual)
            yield finding if is_shorter else at_level(finding, NOTE)
        else:
            yield at_level(finding, NOTE)

    def _of_units(self, name: str) -> Iterator[Finding]:
        absurd = self.counts[ABSURD, name]
        changes = [each for each in self.feeds.units.changes if each.feed.name == name]
        has_changed = any(each.is_grave and (each.first_day or each.feed.site) for each in changes)
        usable = self.arrivals.tally(Feed(VALUES, name)).daily.sum()
        if self.trained and not has_changed and absurd > max(MIN_PATIENTS, usable):
            yield found(rules.VALUES_ABSURD, name, feed=name, input=self.inputs[name], absurd=absurd)
            changes = [each for each in changes if each.first_day]
        for change in changes:
            site, (own, *earlier) = change.feed.site, change.ids
            rule, _, about = own.partition(":")
            finding = found(
                rules.RULES[rule],
                about,
                **self._about(change.feed),
                input=f"{self.inputs[name]} at the site {site}" if site else self.inputs[name],
                factor=change.factor,
                day=change.first_day and change.first_day - timedelta(1),
                absurd=absurd or None,
                set_aside=change.is_set_aside,
                is_kept=not change.is_set_aside,
                compared_with=f"those at the site {change.other_site}" if change.other_site else "the usual ones",
            )
            finding = with_earlier_ids(finding, earlier)
            yield finding if change.is_grave else at_level(finding, NOTE)

    def _of_rescaled_values(self) -> Iterator[Finding]:
        names = dict.fromkeys(span.name for span in self.feeds.units.spans)
        values = sum(set_aside_for(self.counts, RESCALED).values())
        if values and (titles := [self.inputs[name] for name in names if name in self.inputs]):
            yield found(rules.VALUES_RESCALED, inputs=titles, values=values, can_keep=not self.trained)

    def _of_unmatched_ids(self, findings: list[Finding]) -> Iterator[Finding]:
        """A mistyped id names no rule, or names none of its rule's findings while an alarm still stands."""
        accept = self.study.accept
        standing = {each.rule for each in findings if each.level == ALARM and not named_in(each, accept)}
        unused = (each for each in accept if not any(named_in(finding, [each]) for finding in findings))
        if ids := [
            each for each in unused if each.partition(":")[0] in standing or each.partition(":")[0] not in rules.RULES
        ]:
            yield found(rules.ACCEPT_UNMATCHED, ids=ids)


def _has_stopped(shortfalls: list[Shortfall]) -> bool:
    return any(each.is_stop for each in shortfalls)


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
