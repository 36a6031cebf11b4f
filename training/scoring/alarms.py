"""Alarms: faults in the records that make a model's risks, or its list of patients, wrong.

Each feed that matters is held against the export's own earlier months, and against the model's profile. A population
that is merely different raises none: `monitoring` measures that, for a note.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from heartline.processing.readers.codings import DOMAINS, VISIT
from heartline.processing.records.arrivals import (
    DAYS_WATCHED,
    EVERYTHING,
    KIND,
    RECORDS,
    VALUES,
    YEAR,
    Arrivals,
    Feed,
    Tally,
)
from heartline.processing.records.days import ADMISSION, ALL
from heartline.processing.records.feeds import DEATH
from heartline.processing.records.profile import Profile
from heartline.processing.small_counts import MIN_PATIENTS
from heartline.processing.step import ScoringRows
from heartline.processing.study import Study
from heartline.processing.study.schema import OUTCOME
from heartline.training.estimators.encoding import numbers
from heartline.training.input_names import Subjects, code_of, summary_of
from heartline.training.model import RiskModel
from heartline.training.monitoring import watched_code_inputs
from heartline.training.rows import Rows
from heartline.training.scoring.change_points import (
    LEAST_FACTOR,
    LOOK_BACK_DAYS,
    STOPPED,
    Shortfall,
    find_rescaling,
    find_shortfall,
)
from heartline.training.scoring.needs import needed_inputs

# The log likelihood ratio that one feed must reach. The log of the number of feeds is added, as Bonferroni would.
LEAST_EVIDENCE = 8
# A feed has vanished if so many patients were expected to have it, and under this share of them do.
FEWEST_EXPECTED, VANISHED = 20, 0.05
SURELY_A_UNIT = 8  # times the usual values, which no mix of patients gives
_LEVELS = ("last", "mean", "min", "max", "first")  # the summaries that are in the test's own unit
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
class Alarm:
    """A fault in the records. `day` is the last on which the feed was sound, if it ever was."""

    feed: str
    day: date | None
    message: str


def watched_inputs(model: RiskModel, study: Study) -> dict[str, str]:
    """The inputs whose feeds matter to a model, each with its title. A measurement comes before its code."""
    needed = {name.removesuffix("_last") for name in needed_inputs(model)}
    subject = Subjects(model.study)
    needed |= {subject(f"{term.code}:count", from_code=True) for term in model.record.vocabulary}
    needed |= {f"has_{name}" for name in (*study.population.require, *study.population.exclude)}
    listed = {name: name for name in study.measurements} | {f"has_{name}": name for name in study.conditions}
    codes = {code_of(name): model.title(name, with_summary=False) for name in watched_code_inputs(model)}
    return {name: title for name, title in listed.items() if name in needed} | codes


def find_alarms(model: RiskModel, study: Study, found: ScoringRows, rows: Rows) -> list[Alarm]:
    """The faults in an export, one for each feed.

    Args:
        model: The model that scores it.
        study: The model's study.
        found: What `scoring_rows` made of the export, watching the model's `watched_inputs`.
        rows: Those rows, with their inputs from codes.
    """
    alarms = list(_other_scales(model, rows))
    if found.arrivals and EVERYTHING in found.arrivals.feeds:
        alarms = [*_FeedChecks(model, study, found, found.arrivals).alarms(), *alarms]
    elif study.table:
        alarms += _emptied_columns(model, rows)
    first: dict[str, Alarm] = {}
    for alarm in alarms:
        first.setdefault(alarm.feed, alarm)
    return list(first.values())


def _other_scales(model: RiskModel, rows: Rows) -> Iterator[Alarm]:
    """Inputs whose values lie several times above or below those in training, and hardly overlap with them."""
    needed = {*needed_inputs(model)} - {"age"}
    names = [each.name for each in model.record.inputs if each.categories is None and each.name in needed]
    names += [name for name in watched_code_inputs(model) if summary_of(name).partition("_")[0] in _LEVELS]
    table = rows.with_codes(name for name in names if model.is_from_code(name))
    for name in (name for name in names if name in model.record.distributions and name in table):
        deciles, values = model.record.distributions[name][0].edges, numbers(table[name])
        values = values[~np.isnan(values)]
        if len(deciles) < 3 or deciles[0] <= 0 or len(values) < FEWEST_EXPECTED:
            continue
        low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
        factor = middle / np.median(deciles)
        if factor <= 0:
            continue
        times = max(factor, 1 / factor)
        is_apart = low > deciles[-1] or high < deciles[0]
        if (times >= LEAST_FACTOR and is_apart) or (times >= SURELY_A_UNIT and not deciles[0] < middle < deciles[-1]):
            feed = code_of(name) if model.is_from_code(name) else name.removesuffix("_last")
            title = model.title(name, with_summary=False).removesuffix("_last")
            yield Alarm(
                feed, None, f"The values of {title} are about {factor:.2g} times those in training. Check their unit."
            )


def _emptied_columns(model: RiskModel, rows: Rows) -> Iterator[Alarm]:
    """A table has no feeds to follow over time, but one of its columns can still go blank."""
    needed = needed_inputs(model)
    for source in model.record.inputs:
        if source.name in needed and (in_training := model.record.distributions.get(source.name)):
            expected = (1 - in_training[0].shares[-1]) * len(rows)
            known = np.count_nonzero(~np.isnan(source.values(rows.table)))
            if expected >= FEWEST_EXPECTED and known <= VANISHED * expected:
                words = f"{known:,} rows have a usable {source.name}, though by training about {expected:,.0f} would."
                yield Alarm(source.name, None, f"{words} Check the column, and how its values are spelt.")


class _FeedChecks:
    def __init__(self, model: RiskModel, study: Study, found: ScoringRows, arrivals: Arrivals) -> None:
        self._arrivals, self._study = arrivals, study
        self._profile = Profile.stored(model.record.profile) if model.record.profile else Profile()
        self._inputs = watched_inputs(model, study)
        self._kinds = self._kinds_that_matter(model)
        self._absurd: dict[str, int] = found.quality["absurd_values"]
        reasons = {reason for table in found.quality["tables"].values() for reason in table["set_aside"]}
        self._has_odd_readings = bool(reasons & {"implausible value", "unknown unit"})
        # A list for a day long past is made from older records than those that the profile describes.
        self._is_past = arrivals.last_day < date.fromisoformat(found.quality["last_day"]) - timedelta(YEAR)
        self._least_evidence = LEAST_EVIDENCE + math.log(len(arrivals.feeds))

    def alarms(self) -> Iterator[Alarm]:
        broken: dict[str, Shortfall | None] = {}  # by kind of record. None if it has vanished altogether
        for kind in self._kinds:
            feed = Feed(KIND, kind)
            if shortfall := self._shortfall(feed):
                broken[kind] = shortfall
                yield self._falls_short(feed, shortfall)
            elif alarm := self._vanished(feed):
                broken[kind] = None
                yield alarm
        yield from self._of_sites(broken)
        yield from self._of_inputs(broken)

    def _kinds_that_matter(self, model: RiskModel) -> list[str]:
        """A table that the model never learnt from may stop when it likes."""
        study, record = self._study, model.record
        used = {*self._inputs, *(term.code for term in record.vocabulary)}
        kinds = {ALL, DEATH, *(kind for name in used for kind in self._arrivals.kinds.get(name, ()))}
        if study.inputs.all_codes:
            kinds |= self._profile.arrivals.get(KIND, {}).keys() & {*DOMAINS}
        if study.needs_visits:
            kinds.add(VISIT)
        if study.needs_stays or "visit/inpatient" in used:
            kinds.add(ADMISSION)
        if not record.labels_from_file:
            kinds |= {OUTCOME, *self._arrivals.kinds.get(f"has_{OUTCOME}", ())}
        return [kind for kind in (ALL, *DOMAINS, ADMISSION, OUTCOME, DEATH) if kind in kinds]

    def _of_sites(self, broken: dict[str, Shortfall | None]) -> Iterator[Alarm]:
        """A site is named only for what is not true of them all."""
        for site in sorted(filter(None, self._arrivals.followed)):
            for kind in self._kinds:
                feed = Feed(KIND, kind, site)
                shortfall, general = self._shortfall(feed), broken.get(kind)
                if shortfall and not (general and 2 * shortfall.share >= general.share):
                    yield self._falls_short(feed, shortfall)
                    if kind == ALL:
                        break

    def _of_inputs(self, broken: dict[str, Shortfall | None]) -> Iterator[Alarm]:
        """An input's records are not named if their whole kind has been."""
        reported = set[bytes]()
        has_lost_a_table = any(kind in DOMAINS and not shortfall for kind, shortfall in broken.items())
        for name in self._inputs:
            records, kinds = Feed(RECORDS, name), self._arrivals.kinds.get(name)
            # A measurement and its code, or a code and its group, may be the very same records.
            identity = self._daily(records).tobytes() if self._tally(records).patients else name.encode()
            if identity in reported:
                continue
            alarm = self._rescaled(name) or self._absurd_throughout(name)
            if not (kinds <= broken.keys() if kinds else has_lost_a_table):
                alarm = alarm or self._broken(records) or self._broken(Feed(VALUES, name))
            if alarm:
                reported.add(identity)
                yield alarm

    def _broken(self, feed: Feed) -> Alarm | None:
        shortfall = self._shortfall(feed)
        return self._falls_short(feed, shortfall) if shortfall else self._vanished(feed)

    def _absurd_throughout(self, name: str) -> Alarm | None:
        absurd = self._absurd.get(name, 0)
        if absurd <= max(MIN_PATIENTS, self._daily(Feed(VALUES, name)).sum()):
            return None
        return Alarm(
            name,
            None,
            f"Most values of {self._inputs[name]} lie absurdly far from those in training, and were set aside "
            f"({absurd:,}). Check their unit.",
        )

    def _shortfall(self, feed: Feed) -> Shortfall | None:
        arrivals = self._arrivals
        if feed not in arrivals.feeds:
            return None
        activity = self._daily(EVERYTHING._replace(site=feed.site))
        if feed.part != KIND:
            others = [activity]
        elif feed.name == ALL:
            others = [self._daily(EVERYTHING)] if feed.site else []
        else:
            others = [np.sum([self._daily(feed._replace(name=each)) for each in DOMAINS if each != feed.name], axis=0)]
        exposures = [arrivals.followed[feed.site], *others]
        found = find_shortfall(arrivals.feeds[feed], activity, exposures, self._least_evidence)
        if not found or self._was_so_in_training(feed, found.start):
            return None
        # One code that became rarer years ago is a change of practice, or follows a cohort's baseline diagnoses.
        if feed.part != KIND and found.share > STOPPED and found.start < DAYS_WATCHED - LOOK_BACK_DAYS:
            return None
        # Where all the records have dwindled since, as when each patient's dates are shifted, one feed shows nothing.
        has_dwindled = activity[-YEAR:].sum() < activity[: found.start][-YEAR:].sum() / 4
        return None if has_dwindled and feed.name != ALL else found

    def _was_so_in_training(self, feed: Feed, start: int) -> bool:
        """Whether the feed had already dwindled to this level for the training records' whole last year."""
        if not self._is_before_the_profiles_year(start):
            return False
        if feed.site:  # the profile knows only which feeds of a site had ended
            return bool({ALL, feed.name}.intersection(self._profile.ended_at_sites.get(feed.site, ())))
        usual = self._profile.arrivals.get(feed.part, {}).get(feed.name, 0)
        return self._tally(feed).patients_last_year >= 0.75 * usual * self._tally(EVERYTHING).patients_last_year

    def _is_before_the_profiles_year(self, start: int) -> bool:
        last = self._profile.last_day
        return last is not None and self._arrivals.day(start) <= last - timedelta(YEAR)

    def _vanished(self, feed: Feed) -> Alarm | None:
        """Whether a feed that training had is all but absent: in the last year, or for rarer ones in every year."""
        usual = self._profile.arrivals.get(feed.part, {}).get(feed.name, 0)
        # Where most of the patients seen had the outcome or died, little else was recorded, and the share says nothing.
        if self._is_past or not usual or (feed.name in (DEATH, OUTCOME) and usual > 0.5):
            return None
        own, everyone = self._tally(feed), self._tally(EVERYTHING)
        # An export of a few months gives each patient less time to have the record.
        days = np.flatnonzero(everyone.daily[-YEAR:])
        covered = min(1, (YEAR - days[0]) / self._profile.days_in_last_year) if len(days) else 0
        expected = usual * covered * everyone.patients_last_year
        is_gone = expected >= FEWEST_EXPECTED and own.patients_last_year <= VANISHED * expected
        if feed.name in (DEATH, OUTCOME) and not own.patients:
            is_gone |= expected >= 3 and usual * covered * everyone.patient_years >= 2 * FEWEST_EXPECTED
        if not is_gone:
            return None
        last = self._arrivals.day(int(np.flatnonzero(own.daily)[-1])) if own.patients else None
        have = "hardly any" if own.patients_last_year else "no"
        return Alarm(
            self._name(feed),
            last,
            f"There are {have} {self._title(feed)} in the year up to {self._arrivals.last_day}, though by the training "
            f"records about {expected:,.0f} patients would have them." + (f" The last is of {last}." if last else ""),
        )

    def _rescaled(self, name: str) -> Alarm | None:
        arrivals = self._arrivals
        if name not in arrivals.log_values:
            return None
        found = find_rescaling(arrivals.log_values[name], arrivals.feeds.get(Feed(RECORDS, name)), self._least_evidence)
        if not found:
            return None
        if self._is_before_the_profiles_year(found.start) and 1 / SURELY_A_UNIT < found.factor < SURELY_A_UNIT:
            return None  # the model may have learnt from both. If it did not, `_other_scales` says so
        first = arrivals.day(found.start)
        set_aside = f" Absurd ones were set aside ({self._absurd[name]:,})." if name in self._absurd else ""
        return Alarm(
            name,
            first - timedelta(1),
            f"The values of {self._inputs[name]} change on {first}, to about {found.factor:.3g} times the earlier "
            f"ones. Check their unit.{set_aside}",
        )

    def _falls_short(self, feed: Feed, found: Shortfall) -> Alarm:
        day, title = self._arrivals.day(found.start - 1), self._title(feed)
        counts = f"{found.seen:,.0f} where about {found.expected:,.0f} were expected"
        if found.end < DAYS_WATCHED:
            words = f"The {title} have a gap after {day} and up to {self._arrivals.day(found.end - 1)}: {counts}."
        else:
            verb = "stop on" if found.share <= STOPPED else "thin out after"
            words = f"The {title} {verb} {day}. From then to {self._arrivals.last_day} there are {counts}."
        if feed.name in self._study.measurements and self._has_odd_readings:
            words += " Some readings were set aside for their value or their unit, so check the unit."
        return Alarm(self._name(feed), day, words)

    def _tally(self, feed: Feed) -> Tally:
        return self._arrivals.feeds.get(feed) or Tally(np.zeros(DAYS_WATCHED), 0, 0, 0)

    def _daily(self, feed: Feed) -> np.ndarray:
        return self._tally(feed).daily

    def _name(self, feed: Feed) -> str:
        return f"{feed.name} at {feed.site}" if feed.site else feed.name

    def _title(self, feed: Feed) -> str:
        if feed.part == KIND:
            title = _KINDS_IN_WORDS[feed.name].format(outcome=self._study.outcome.name)
        else:
            title = f"{'usable values' if feed.part == VALUES else 'records'} of {self._inputs[feed.name]}"
        return f"{title} at the site {feed.site}" if feed.site else title
