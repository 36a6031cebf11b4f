"""Finding the broken feeds of an export. A feed is one kind of record over time, such as the lab results of a site.

Each feed that matters to a model is compared with the export's own earlier months, and with the training records as
the model's profile describes them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from heartline.common.small_counts import MIN_PATIENTS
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
from heartline.processing.step import ScoringRows
from heartline.processing.study import Study
from heartline.processing.study.schema import OUTCOME
from heartline.training.model import RiskModel
from heartline.training.scoring.change_points import (
    LOOK_BACK_DAYS,
    STOPPED,
    Shortfall,
    find_rescaling,
    find_shortfall,
)

# The log likelihood ratio that a change must reach. The log of the number of feeds is added: a Bonferroni correction.
LEAST_EVIDENCE = 8
# A feed has vanished if at least so many patients were expected to have it, and under this share of them do.
FEWEST_EXPECTED, VANISHED = 20, 0.05
SURELY_A_UNIT = 8  # values that change by this factor have another unit, since no change in the patients does that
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


class FeedChecks:
    """The checks of one export. `inputs` has the title of each input to watch, by its name."""

    def __init__(
        self, model: RiskModel, study: Study, found: ScoringRows, arrivals: Arrivals, inputs: dict[str, str]
    ) -> None:
        self._arrivals, self._study, self._inputs = arrivals, study, inputs
        self._profile = Profile.stored(model.record.profile) if model.record.profile else Profile()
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
                yield self._shortfall_alarm(feed, shortfall)
            elif alarm := self._vanished(feed):
                broken[kind] = None
                yield alarm
        yield from self._site_alarms(broken)
        yield from self._input_alarms(broken)

    def _kinds_that_matter(self, model: RiskModel) -> list[str]:
        """The kinds of record that feed the model's inputs, outcome or eligibility. No other raises an alarm."""
        study, record = self._study, model.record
        used = {*self._inputs, *(term.code for term in record.vocabulary)}
        kinds = {ALL, DEATH, *(kind for name in used for kind in self._arrivals.kinds.get(name, ()))}
        if study.inputs.all_codes:
            kinds |= self._profile.arrivals.get(KIND, {}).keys() & set(DOMAINS)
        if study.needs_visits:
            kinds.add(VISIT)
        if study.needs_stays or "visit/inpatient" in used:
            kinds.add(ADMISSION)
        if not record.labels_from_file:
            kinds |= {OUTCOME, *self._arrivals.kinds.get(f"has_{OUTCOME}", ())}
        return [kind for kind in (ALL, *DOMAINS, ADMISSION, OUTCOME, DEATH) if kind in kinds]

    def _site_alarms(self, broken: dict[str, Shortfall | None]) -> Iterator[Alarm]:
        """Feeds that are broken at one site, unless that kind of record is about as broken everywhere."""
        for site in sorted(filter(None, self._arrivals.followed)):
            for kind in self._kinds:
                feed = Feed(KIND, kind, site)
                shortfall, general = self._shortfall(feed), broken.get(kind)
                if shortfall and not (general and 2 * shortfall.share >= general.share):
                    yield self._shortfall_alarm(feed, shortfall)
                    if kind == ALL:
                        break

    def _input_alarms(self, broken: dict[str, Shortfall | None]) -> Iterator[Alarm]:
        """Inputs whose records or values are broken, unless their whole kind of record already has an alarm."""
        reported = set[bytes]()
        has_lost_a_table = any(kind in DOMAINS and not shortfall for kind, shortfall in broken.items())
        for name in self._inputs:
            records, kinds = Feed(RECORDS, name), self._arrivals.kinds.get(name)
            # A measurement and its code, or a code and its group, may be the very same records.
            identity = self._daily(records).tobytes() if self._tally(records).patients else name.encode()
            if identity in reported:
                continue
            alarm = self._rescaled(name) or self._absurd_throughout(name)
            is_explained = kinds <= broken.keys() if kinds else has_lost_a_table
            if not is_explained:
                alarm = alarm or self._broken(records) or self._broken(Feed(VALUES, name))
            if alarm:
                reported.add(identity)
                yield alarm

    def _broken(self, feed: Feed) -> Alarm | None:
        shortfall = self._shortfall(feed)
        return self._shortfall_alarm(feed, shortfall) if shortfall else self._vanished(feed)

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
        # A fall in the feed is no fault if fewer patients are followed, or if these other records fall with it.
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
        # If all the records have dwindled since, as when each patient's dates are shifted, no one feed is to blame.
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
        # If most of the patients seen in training's last year had the outcome or died, then little else was recorded
        # in that year, and their share is no guide to another export.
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
            return None  # the model may have learnt from both. If not, the check of the inputs' values tells
        first = arrivals.day(found.start)
        set_aside = f" Absurd ones were set aside ({self._absurd[name]:,})." if name in self._absurd else ""
        return Alarm(
            name,
            first - timedelta(1),
            f"The values of {self._inputs[name]} change on {first}, to about {found.factor:.3g} times the earlier "
            f"ones. Check their unit.{set_aside}",
        )

    def _shortfall_alarm(self, feed: Feed, found: Shortfall) -> Alarm:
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
