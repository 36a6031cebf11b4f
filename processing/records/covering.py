"""Keeping the events that lie within the dates that the data covers, and whose values are not absurd."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.records import absurd_values, known_times, midnights
from heartline.processing.records.coverage import STRAY_GAP_DAYS, Coverage, years_later
from heartline.processing.records.days import record_days
from heartline.processing.records.patients import People
from heartline.processing.records.profile import Profile
from heartline.processing.records.reasons import ABSURD, STRAY, count_marked, count_placeholders, unmarked, with_reason
from heartline.processing.records.stays import make_stays
from heartline.processing.records.unit_changes import Span, without_rescaled
from heartline.processing.study import Study
from heartline.processing.study.sections import OUTCOME

FUTURE_YEARS = 20  # a register of deaths can be years newer than the records


@dataclass(frozen=True)
class Checked:
    """The patients and events that passed their checks."""

    people: People
    events: Table
    types: Table
    days: Table


@dataclass(frozen=True)
class Covered(Checked):
    """The days and stays within the dates covered. The events are cut last, since that copies the largest table."""

    stays: Table
    limits: Table  # the types of event, with the columns that `Cover.reasons` reads


@dataclass(frozen=True)
class Cover:
    """The stages that leave out records after the data's end, or after `as_of` if that is given."""

    coverage: Coverage
    profile: Profile
    study: Study
    is_scoring: bool
    as_of: date | None

    @property
    def last_day(self) -> date:
        return self.as_of or self.coverage.end

    @property
    def last_real_day(self) -> str:
        return f"(DATE '{self.coverage.last_record}' + {STRAY_GAP_DAYS})"

    @property
    def reasons(self) -> dict[str, str]:
        """Each reason to do without an event, with its condition in SQL."""
        late = "after the scoring date" if self.as_of else "after the data's end"
        reasons = {
            STRAY: f"time > end_of({self.last_real_day}) AND can_be_stray",
            late: f"time > end_of(DATE '{self.last_day}') AND can_be_late",
        }
        if self.coverage.start:
            reasons["before the history window"] = f"time < DATE '{self.coverage.start}'::TIMESTAMP AND can_be_old"
        return reasons | {ABSURD: absurd_values.IS_ABSURD}

    def days_and_stays(self, shard: Shard, checked: Checked) -> Covered:
        """Count the events that are left out, and make the days and stays from the others."""
        limits = self._limits(shard, checked.types)
        marked = with_reason(shard, checked.events, limits, self.reasons)
        count_marked(shard, marked, checked.types, list(self.reasons))
        kept = self._kept(shard, marked, checked.types)
        stays = make_stays(shard, kept, checked.types, self.study.stays.join_days, self.last_day)
        is_real = f"day <= {self.last_real_day}" + (" OR NOT has_reading" if self.study.contact == "reading" else "")
        real_days = shard.view(f"FROM days WHERE {is_real}", days=checked.days)
        patients = _with_dated_deaths(shard, self._without_future_deaths(shard, checked.people), real_days)
        people = replace(checked.people, patients=patients)
        # Within these dates the table of days is still right, since even an absurd value shows a contact. Only the days
        # outside them are worked out again.
        first = f"DATE '{self.coverage.start or date.min}'::TIMESTAMP"
        is_whole = f"BETWEEN {first} AND end_of(least(DATE '{self.last_day}', {self.last_real_day}))"
        outside = shard.view(f"FROM marked WHERE time NOT {is_whole}", marked=marked)
        days = shard.make(
            f"FROM days WHERE day::TIMESTAMP {is_whole} UNION ALL FROM others",
            days=checked.days,
            others=record_days(shard, self._kept(shard, outside, checked.types), checked.types),
        )
        return Covered(people, checked.events, checked.types, days, stays, limits)

    def events_in_time(self, shard: Shard, covered: Covered) -> Table:
        """A view of the events within the dates covered, with whether each `is_absurd`."""
        return shard.view(
            f"""SELECT *, reason IS NOT NULL AS is_absurd FROM marked
            WHERE reason IS NULL OR reason = {list(self.reasons).index(ABSURD)}""",
            marked=with_reason(shard, covered.events, covered.limits, self.reasons),
        )

    def events(self, shard: Shard, covered: Covered, rescaled: Sequence[Span] = ()) -> Covered:
        """Cut the events, with those whose unit has changed, and add each one's `known`."""
        types, marked = covered.types, with_reason(shard, covered.events, covered.limits, self.reasons)
        kept = self._kept(shard, marked, types)
        if rescaled:
            kept = without_rescaled(shard, kept, types, covered.people.patients, rescaled)
        known = known_times.with_known_times(shard, kept, types, covered.stays, self.profile.migration_days)
        return replace(covered, events=known)

    def _without_future_deaths(self, shard: Shard, people: People) -> Table:
        """A view of the patients, in which a date of death such as 2099-12-31 means alive.

        Such a date is decades past both today and the records, which de-identification can move into the future.
        """
        latest = max(self.coverage.end, self.coverage.last_record, date.today())
        is_future = f"death > DATE '{years_later(latest, FUTURE_YEARS)}'"
        for source, year, count in shard.run(
            f"""SELECT source, year(death)::VARCHAR, count(*) FROM patients
            JOIN (SELECT patient, min(source) AS source FROM used GROUP BY ALL) USING (patient)
            WHERE {is_future} GROUP BY ALL""",
            patients=people.patients,
            used=people.used,
        ):
            count_placeholders(shard.counts, source, year, count)
        patients = shard.view(
            f"SELECT * REPLACE (if({is_future}, NULL, death) AS death) FROM patients", patients=people.patients
        )
        [(alive,)] = shard.run("SELECT count(*) FROM rows WHERE death IS NULL AND NOT undated_death", rows=patients)
        shard.counts.add("alive", count=alive)
        return patients

    def _limits(self, shard: Shard, types: Table) -> Table:
        # However late it is dated, a record of the outcome keeps its patient off today's list.
        keeps_outcomes = self.is_scoring and not self.as_of and self.study.outcome.event == "diagnosis"
        # Where only readings are contacts, the last record is the last reading, which others may well follow.
        return shard.make(
            f"""SELECT *, NOT ($keeps_outcomes AND '{OUTCOME}' IN concepts) AS can_be_late,
                can_be_late AND (measurement IS NOT NULL OR NOT $only_readings) AS can_be_stray,
                measurement IS NOT NULL OR concepts = [] AS can_be_old
            FROM types""",
            types=absurd_values.with_limits(shard, types, self.profile.value_limits),
            keeps_outcomes=keeps_outcomes,
            only_readings=self.study.contact == "reading",
        )

    def _kept(self, shard: Shard, marked: Table, types: Table) -> Table:
        return midnights.with_true_midnights(shard, unmarked(shard, marked), types, self.profile.timed_columns)


def _with_dated_deaths(shard: Shard, patients: Table, days: Table) -> Table:
    """A death with no date is taken to follow the last record."""
    return shard.make(
        """SELECT patients.* REPLACE (coalesce(death, if(undated_death, coalesce(last_day, birth), NULL)) AS death)
        FROM patients LEFT JOIN (SELECT patient, max(day) AS last_day FROM days GROUP BY ALL) USING (patient)""",
        patients=patients,
        days=days,
    )
