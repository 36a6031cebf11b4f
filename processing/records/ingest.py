"""The ingest stage, which turns the readers' text into checked patients, events, stays and spells of follow-up.

It also takes every decision that needs all the patients, such as the dates that the data covers.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial, reduce
from operator import add
from typing import Any

import pyarrow as pa

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.counts import Counts, summed
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.shards import Shards
from heartline.processing.readers.codings import DOMAINS, VISIT, Coding
from heartline.processing.readers.source import Source
from heartline.processing.records import (
    absurd_values,
    arrivals,
    follow_up,
    holes,
    known_times,
    limits,
    midnights,
    tallies,
)
from heartline.processing.records.arrivals import DAYS_WATCHED, RECENT_DAYS, YEAR, Arrivals, Feed, Watched
from heartline.processing.records.conventions import (
    Conventions,
    decide_conventions,
    find_evidence,
    with_distinct_values,
)
from heartline.processing.records.coverage import (
    DATED_AHEAD,
    Coverage,
    Days,
    count_days,
    find_coverage,
    request_coverage,
)
from heartline.processing.records.covering import Checked, Cover, Covered
from heartline.processing.records.days import record_days
from heartline.processing.records.episodes import episodes
from heartline.processing.records.event_types import EventTypes, find_event_types
from heartline.processing.records.events import check_events
from heartline.processing.records.feeds import Feeds, find_breaks, first_day_of
from heartline.processing.records.follow_up import FollowUp
from heartline.processing.records.loading import RawTables
from heartline.processing.records.lookalikes import LIKE_THE_OUTCOME, like_the_outcome
from heartline.processing.records.patients import check_patients
from heartline.processing.records.profile import Profile, SiteProfile
from heartline.processing.records.unit_changes import find_unit_changes
from heartline.processing.study import Study

NO_KNOWN_CODE = "no known code"  # counted for a request
Who = Callable[[Shard, Table], Table]  # picks the patients whose feeds are counted


@dataclass(frozen=True)
class Records:
    """One shard's finished tables, from which the later stages work."""

    patients: Table  # see `People`
    periods: Table
    spells: Table  # see `follow_up.spells`
    events: Table  # patient, time, known, until, type_id, value, visit, origin
    types: Table  # see `EventType`: an event's domain, code and unit, and what the study makes of it
    stays: Table  # see `make_stays`
    days: Table  # see `record_days`
    used: Table
    unreadable: Table


@dataclass(frozen=True)
class Survey:
    """What ingest decided from all the patients together."""

    types: EventTypes
    coverage: Coverage
    feeds: Feeds
    follow_up: FollowUp
    profile: Profile  # the one that was applied. Later stages add the units and windows
    trained: Profile | None  # the same, if it is a model's
    counts: Counts  # from reading the files. The quality report adds each shard's own
    conventions: Conventions
    arrivals: Arrivals | None = None  # None for a request


@dataclass(frozen=True)
class ScoringTerms:
    as_of: date | None  # None for the data's end
    watched: Collection[str] = ()  # the inputs whose feeds are counted


def ingest(
    source: Source,
    loaded: tuple[Shards[RawTables], list[Coding], Counts],
    study: Study,
    trained: Profile | None = None,
    known_units: Mapping[str, str] | None = None,
    scoring: ScoringTerms | None = None,
) -> tuple[Shards[Records], Survey]:
    """Check the loaded records, leave out those outside the dates covered, and work out stays and follow-up.

    Records after the data's end are left out, or when `scoring` those after the scoring date. With the profile of the
    records that a model was `trained` on, no patient's inputs depend on another patient. A model with no profile
    remembers only its `known_units`.
    """
    limits.check_needed_tables(source, summed([source.counts, loaded[2]]), study)
    checked, types, counts, conventions = _typed(source, loaded, study, trained, known_units)
    so_far = summed([counts, checked.counts()])
    limits.check_faults(source, so_far, study)
    if not scoring:
        limits.check_deaths(source, so_far, study)
    ahead = [each.id for each in types.codings if scoring and each.code in DATED_AHEAD]
    days = checked.collect(partial(_count_days, ignored_codings=ahead))
    as_of = scoring.as_of if scoring else None
    coverage = find_coverage(days, study, trained, scoring=bool(scoring), as_of=as_of)
    last_day = min(as_of or date.max, coverage.end, coverage.last_record)
    profile = trained or _survey(checked, types, coverage, study)
    who = partial(arrivals.old_enough, min_age=study.min_age, last_day=last_day)
    patients = reduce(add, checked.collect(partial(_count_sites, who=who)))
    watched = _watched(types, patients, trained, scoring)
    # This takes in the records after the scoring date, since patients who came later would all seem to have none.
    samples = checked.collect(partial(_sample_patients, who=who, everyone=patients.total(), day=coverage.last_record))
    cover = Cover(coverage, profile, study, bool(scoring), as_of)
    covered = checked.map(cover.days_and_stays).persist()
    so_far = summed([counts, covered.counts()])
    limits.check_faults(source, so_far, study)  # again, now that strays are known
    # When scoring, the profile says how to read periods and contacts, since a few patients may not show that.
    known = profile if scoring else Profile()
    ends_on_records = study.infer_follow_up and (known.periods_end_on_records or _end_on_records(covered, coverage.end))
    counting = partial(_count_feeds, cover=cover, who=who, watched=watched, last_day=last_day)
    counted = covered.collect(partial(counting, periods_are_real=not ends_on_records))
    arrived = arrivals.gather_arrivals(counted, types, watched, last_day)
    units = find_unit_changes(arrived, trained, study, is_scoring=bool(scoring))
    covered = covered.map(partial(cover.events, rescaled=units.spans))
    feeds = find_breaks(arrived, coverage.end, types, study)
    found_holes = holes.find_holes(samples, watched.sites, patients.total(), study, feeds.of_the_outcome)
    feeds = replace(feeds, holes=found_holes, units=units)
    records, followed = _follow(covered, feeds, coverage, study, ends_on_records, known.diagnoses_are_contacts)
    if not (trained or scoring):
        year = [day for day in coverage.days if last_day - timedelta(YEAR) < day]
        found = {
            "stay_classes": sorted(name for (name,) in so_far.under("stay class")),
            "periods_end_on_records": followed.ends_on_records,
            "diagnoses_are_contacts": followed.diagnoses_are_contacts,
            "days_in_last_year": (last_day - year[0]).days + 1 if year else YEAR,
        }
        profile = profile.model_copy(update=found | _about_feeds(arrived, feeds))
    return records, Survey(types, coverage, feeds, followed, profile, trained, counts, conventions, arrived)


def ingest_request(
    source: Source,
    loaded: tuple[Shards[RawTables], list[Coding], Counts],
    study: Study,
    trained: Profile | None,
    known_units: Mapping[str, str],
    as_of: date,
) -> tuple[Shards[Records], Survey]:
    """Ingest for the few patients of a request. They show nothing of a cohort, so the profile takes those decisions."""
    profile = trained or Profile()
    checked, types, counts, conventions = _typed(source, loaded, study, trained, known_units)
    limits.check_request(source, summed([counts, checked.counts()]), study)
    if trained and _has_no_known_code(types, trained):
        counts.add(NO_KNOWN_CODE)
    for code in like_the_outcome(types, study):
        counts.add(LIKE_THE_OUTCOME, code)
    coverage = request_coverage(as_of, study, trained)
    cover = Cover(coverage, profile, study, is_scoring=True, as_of=as_of)
    covered = checked.map(cover.days_and_stays).map(cover.events)
    feeds = Feeds(coverage.end)
    ends_on_records = study.infer_follow_up and profile.periods_end_on_records
    followed = FollowUp(
        is_given=False, ends_on_records=ends_on_records, diagnoses_are_contacts=profile.diagnoses_are_contacts
    )
    seen = covered.map(partial(_with_contacts, feeds=feeds, coverage=coverage, study=study))
    records = seen.map(partial(_with_spells, decided=followed, end=coverage.end))
    return records, Survey(types, coverage, feeds, followed, profile, trained, counts, conventions)


def _has_no_known_code(types: EventTypes, trained: Profile) -> bool:
    """Whether there are records, of which the model can use none. A visit has only its class, which says little."""
    coded = [types.by_coding.get(each.id) for each in types.codings if each.domain != VISIT]
    return bool(coded) and not any(
        each and (each.measurement or each.concepts or not trained.units.keys().isdisjoint(each.inputs))
        for each in coded
    )


def _watched(
    types: EventTypes, patients: Counter[str | None], trained: Profile | None, scoring: ScoringTerms | None
) -> Watched:
    # Training does not know yet which inputs the model will use, so it counts them all. It needs only their last year,
    # with the time before to compare that with: the profile's shares show what had changed earlier.
    names = list(scoring.watched) if scoring else arrivals.common_inputs(types)
    watched = Watched(names, DAYS_WATCHED if scoring else RECENT_DAYS)
    sites = sorted(site for site, count in patients.items() if site and count >= MIN_PATIENTS)
    if len(patients) < 2 or not sites:
        return watched
    if trained and trained.sites:  # of other inputs, it is not known what the model has already seen at each site
        by_site = {name for site in trained.sites.values() for name in site.arrivals.get(arrivals.RECORDS, ())}
    else:
        by_site = arrivals.inputs_to_follow_by_site(names, types, len(sites))
    return watched._replace(by_site=by_site, sites=sites)


def _about_feeds(arrived: Arrivals, feeds: Feeds) -> dict[str, Any]:
    """The parts of the profile against which later exports are held."""

    def at(site: str | None) -> dict[str, Any]:
        patients = arrived.patients_last_year(site)
        return {
            "patients_last_year": patients - patients % 10,
            "arrivals": arrived.usual_shares(site),
            "levels": feeds.units.levels_at(site),
        }

    sites = [site for site in arrived.watched.sites if arrived.patients_last_year(site) >= MIN_PATIENTS]
    kinds = [kind for kind in DOMAINS if arrived.tally(Feed(arrivals.KIND, kind)).patients >= MIN_PATIENTS]
    return at(None) | {
        "last_day": arrived.last_day,
        "sites": {site: SiteProfile(**at(site)) for site in sites},
        "feed_starts": {kind: arrived.day(first_day_of(kind, arrived)).replace(day=1) for kind in kinds},
        "rescalings": {each.ids[0]: each.is_set_aside for each in feeds.units.changes},
        "ended_at_sites": feeds.ended_at_sites,
    }


def _typed(
    source: Source,
    loaded: tuple[Shards[RawTables], list[Coding], Counts],
    study: Study,
    trained: Profile | None,
    known_units: Mapping[str, str] | None,
) -> tuple[Shards[Checked], EventTypes, Counts, Conventions]:
    """The usable patients and events, the events' types, the counts of reading, and how cells were read."""
    raw, codings, read = loaded
    counts = summed([source.counts, read])
    types = find_event_types(codings, study, trained, known_units, [name for (name,) in counts.under("heading")])
    for coding in codings:
        if coding.id not in types.by_coding:
            counts.add("not in study", coding.source, count=coding.rows)
    listed = raw.map(with_distinct_values)
    evidence = reduce(add, listed.collect(find_evidence))
    conventions = decide_conventions(evidence, {coding.id: coding.source for coding in codings}, study)
    checked = listed.map(partial(_check, types=types, conventions=conventions, study=study)).persist()
    return checked, types, counts, conventions


def _check(
    shard: Shard, state: tuple[RawTables, Table], types: EventTypes, conventions: Conventions, study: Study
) -> Checked:
    (raw, values), table = state, types.table(shard)
    people = check_patients(shard, raw, table, conventions.day_first)
    events = check_events(shard, raw.events, values, table, people, conventions, study)
    return Checked(people, events, table, record_days(shard, events, table))


def _survey(checked: Shards[Checked], types: EventTypes, coverage: Coverage, study: Study) -> Profile:
    """The parts of the profile that the checked records decide."""

    def query(shard: Shard, state: Checked) -> tuple[Counter[Any], ...]:
        return (
            absurd_values.count_sizes(shard, state.events),
            known_times.count_recording_days(shard, state.events),
            midnights.count_midnights(shard, state.events, state.types),
        )

    sizes, recording_days, at_midnight = zip(*checked.collect(query), strict=True)
    return Profile(
        timed_columns=[] if study.has_old_rules else midnights.find_timed_columns(sum(at_midnight, Counter())),
        headings=types.headings,
        ingredients=types.ingredients,
        value_limits={} if study.has_old_rules else absurd_values.find_limits(sizes, types),
        migration_days=known_times.find_migrations(sum(recording_days, Counter())),
        history_start=coverage.start,
        history_days=(coverage.end - coverage.start).days if coverage.start else None,
    )


def _count_days(shard: Shard, state: Checked, ignored_codings: list[int]) -> dict[tuple[str, str], Days]:
    days = state.days
    if ignored_codings:
        ignored = shard.make_from({"coding": "UBIGINT"}, [(each,) for each in ignored_codings])
        real = shard.view("FROM types ANTI JOIN ignored USING (coding)", types=state.types, ignored=ignored)
        days = record_days(shard, state.events, real)
    return count_days(shard, state.people.patients, state.people.periods, days)


def _count_sites(shard: Shard, state: Checked, who: Who) -> Counter[str | None]:
    return arrivals.count_sites(shard, who(shard, state.people.patients))


def _sample_patients(shard: Shard, state: Checked, who: Who, everyone: int, day: date) -> pa.Table:
    return holes.sample_patients(shard, who(shard, state.people.patients), state.events, state.types, everyone, day)


def _count_feeds(
    shard: Shard, state: Covered, cover: Cover, who: Who, watched: Watched, last_day: date, periods_are_real: bool
) -> tallies.Tallies:
    people = replace(state.people, patients=who(shard, state.people.patients))
    events = cover.events_in_time(shard, state)
    kinds = tallies.count_kinds(shard, people, state.days, last_day, periods_are_real)
    return kinds | tallies.count_inputs(shard, events, state.types, people.patients, watched, last_day)


def _end_on_records(covered: Shards[Covered], end: date) -> bool:
    def query(shard: Shard, state: Covered) -> follow_up.PeriodEnds:
        return follow_up.count_period_ends(shard, state.people.patients, state.people.periods, state.days, end)

    return follow_up.periods_end_on_records(sum(covered.collect(query), Counter()))


def _follow(
    covered: Shards[Covered], feeds: Feeds, coverage: Coverage, study: Study, ends_on_records: bool, few_contacts: bool
) -> tuple[Shards[Records], FollowUp]:
    """The records with each patient's spells of follow-up, and the decisions behind those."""
    seen = covered.map(partial(_with_contacts, feeds=feeds, coverage=coverage, study=study))
    attendance = seen.collect(lambda shard, state: follow_up.count_attendance(shard, state[2], state[0].people.periods))
    decided = follow_up.decide_follow_up(reduce(add, attendance), study, ends_on_records, few_contacts)
    return seen.map(partial(_with_spells, decided=decided, end=coverage.end)), decided


def _with_contacts(
    shard: Shard, state: Covered, feeds: Feeds, coverage: Coverage, study: Study
) -> tuple[Covered, Table, Table]:
    ends = feeds.of_patients(shard, state.people.patients)
    unwell = episodes(shard, state.events, state.types, state.stays)
    return state, ends, follow_up.contacts(shard, state.people.patients, state.days, unwell, ends, coverage, study)


def _with_spells(shard: Shard, state: tuple[Covered, Table, Table], decided: FollowUp, end: date) -> Records:
    covered, ends, contacts = state
    people = covered.people
    return Records(
        patients=people.patients,
        periods=people.periods,
        spells=follow_up.spells(shard, people.patients, people.periods, contacts, ends, decided, end),
        events=covered.events,
        types=covered.types,
        stays=covered.stays,
        days=covered.days,
        used=people.used,
        unreadable=people.unreadable,
    )
