"""The first stage: from what was read to typed records, with all that needs a look at every patient."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial, reduce
from operator import add

from heartline.processing.engine.counts import EXAMPLES, Counts, summed
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.shards import Shards
from heartline.processing.readers.codings import Coding
from heartline.processing.readers.extract import Source
from heartline.processing.records import limits
from heartline.processing.records.conventions import Conventions, decide_conventions, find_signs
from heartline.processing.records.coverage import STRAY_GAP_DAYS, Coverage, Days, count_days, find_coverage
from heartline.processing.records.days import record_days
from heartline.processing.records.events import check_events
from heartline.processing.records.follow_up import FollowUp, count_attendance, decide_follow_up, sightings, spells
from heartline.processing.records.loading import Written
from heartline.processing.records.meanings import Meanings, find_meanings
from heartline.processing.records.patients import People, check_patients
from heartline.processing.records.reasons import LISTED_AS, STRAY, leave_out
from heartline.processing.study import Study


@dataclass(frozen=True)
class Checked:
    people: People
    events: Table
    meanings: Table
    days: Table


@dataclass(frozen=True)
class Records:
    """What the later stages work from."""

    patients: Table  # see `People`
    periods: Table
    spells: Table  # see `follow_up.spells`
    events: Table  # patient, time, until, meaning, value, visit, origin
    meanings: Table  # see `Meaning`: an event's domain, code and unit, and what the study makes of it
    days: Table  # see `record_days`
    used: Table
    unreadable: Table


@dataclass(frozen=True)
class Survey:
    """What was learnt from all the patients together."""

    meanings: Meanings
    coverage: Coverage
    follow_up: FollowUp
    counts: Counts  # of reading, to which each shard's own are added for the report


def ingest(
    source: Source,
    loaded: tuple[Shards[Written], list[Coding], Counts],
    study: Study,
    known_units: Mapping[str, str],
    as_of: date | None = None,
) -> tuple[Shards[Records], Survey]:
    """Records after the data's end are left out, or with `as_of`, those after that day."""
    written, codings, read = loaded
    counts = summed([source.counts, read])
    limits.check_needed_tables(source, counts, study)
    meanings = find_meanings(codings, study, known_units)
    for coding in codings:
        counts.add("not in study", coding.source, count=coding.rows * (coding.id not in meanings.by_coding))
    sources = {coding.id: coding.source for coding in codings}
    signs = written.collect(partial(find_signs, sources=sources))
    conventions = decide_conventions(reduce(add, signs), study)

    checked = written.map(partial(_check, meanings=meanings, conventions=conventions, study=study)).kept()
    limits.check_faults(source, summed([counts, checked.counts()]), study)
    coverage = find_coverage(checked.collect(_count_days), study)
    covered = checked.map(partial(_cover, coverage=coverage, study=study, as_of=as_of)).kept()
    limits.check_faults(source, summed([counts, covered.counts()]), study)  # again, now that strays are known

    attendance = covered.collect(lambda shard, held: count_attendance(shard, held[1], held[0].people.periods))
    follow_up = decide_follow_up(reduce(add, attendance), study)
    records = covered.map(partial(_follow, follow_up=follow_up, end=coverage.end))
    return records, Survey(meanings, coverage, follow_up, counts)


def _check(shard: Shard, written: Written, meanings: Meanings, conventions: Conventions, study: Study) -> Checked:
    table = meanings.table(shard)
    people = check_patients(shard, written, table, conventions.day_first)
    events = check_events(shard, written.events, table, people, conventions, study)
    return Checked(people, events, table, record_days(shard, events, table))


def _count_days(shard: Shard, checked: Checked) -> dict[tuple[str, str], Days]:
    return count_days(shard, checked.people.patients, checked.people.periods, checked.days)


def _cover(
    shard: Shard, checked: Checked, coverage: Coverage, study: Study, as_of: date | None
) -> tuple[Checked, Table]:
    """The records within the dates that the data covers, and the patients' `sightings` in them."""
    events, meanings = _without_strays(shard, checked.events, checked.meanings, coverage, study), checked.meanings
    patients = _with_dated_deaths(shard, checked.people.patients, events)
    last, why = (as_of, "after the scoring date") if as_of else (coverage.end, "after the data's end")
    outside = {why: "time > end_of($last)"}
    if coverage.start:
        outside["before the history window"] = "time < $start AND (measurement IS NOT NULL OR concepts = [])"
    events = leave_out(shard, events, meanings, outside, last=last, start=coverage.start)
    days = record_days(shard, events, meanings)
    seen = sightings(shard, patients, days, coverage.end, study)
    return Checked(replace(checked.people, patients=patients), events, meanings, days), seen


def _without_strays(shard: Shard, events: Table, meanings: Table, coverage: Coverage, study: Study) -> Table:
    given = {"events": events, "meanings": meanings, "last": coverage.last_record}
    is_stray = f"time > end_of($last + {STRAY_GAP_DAYS})"
    if study.contact == "reading":  # the last record is then the last reading, which others may well follow
        is_stray += " AND measurement IS NOT NULL"
    rows = f"events JOIN meanings USING (meaning) WHERE ({is_stray})"
    strays = shard.run(
        f"SELECT source, {LISTED_AS}, count(*), min(origin, {EXAMPLES}) FROM {rows} GROUP BY ALL", **given
    )
    for source, name, count, origins in strays:
        shard.counts.add("set aside", source, name, STRAY, count=count, origins=origins)
    return shard.make(f"SELECT events.* FROM {rows} IS NOT true", **given) if strays else events


def _with_dated_deaths(shard: Shard, patients: Table, events: Table) -> Table:
    """A death with no date is taken to follow the last record."""
    return shard.make(
        """SELECT patients.* REPLACE (coalesce(death, if(undated_death, coalesce(last_day, birth), NULL)) AS death)
        FROM patients LEFT JOIN (
            SELECT patient, max(time)::DATE AS last_day FROM events
            WHERE patient IN (SELECT patient FROM patients WHERE undated_death) GROUP BY ALL) USING (patient)""",
        patients=patients,
        events=events,
    )


def _follow(shard: Shard, covered: tuple[Checked, Table], follow_up: FollowUp, end: date) -> Records:
    checked, seen = covered
    people = checked.people
    followed = spells(shard, people.patients, people.periods, seen, follow_up, end)
    known = checked.events, checked.meanings, checked.days
    return Records(people.patients, people.periods, followed, *known, people.used, people.unreadable)
