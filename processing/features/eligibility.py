"""The inclusion and exclusion criteria. A row for training passes the same rules as a patient who is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.index import horizon_end
from heartline.processing.features.row_sql import HAS_VALUES, IN_POPULATION, IS_WANTED
from heartline.processing.records.coverage import Coverage
from heartline.processing.records.ingest import Records
from heartline.processing.study import Study


@dataclass(frozen=True)
class Criterion:
    holds: str  # SQL, over the facts that `judge` gathers
    kept: str  # describes those who pass, for the flow diagram
    otherwise: str  # why a patient is not scored


def rules(
    study: Study, coverage: Coverage, scoring: bool, has_labels: bool, is_latest: bool = False
) -> list[Criterion]:
    """The study's criteria, in the order in which they are applied.

    `is_latest` means scoring on the records' last day. A death or outcome that is dated even later then also excludes.
    """
    found = [*_about_the_patient(study, scoring, has_labels), *_about_the_records(study)]
    if study.population.where:
        found += [Criterion(f"{IN_POPULATION} IS NOT NULL", *HAS_VALUES), Criterion(IN_POPULATION, *IS_WANTED)]
    if is_latest:
        found.append(Criterion("NOT is_possible(death)", "", "has died"))
        if study.outcome.event == "diagnosis" and not has_labels:
            found.append(Criterion("first_outcome IS NULL", "", "already has the outcome"))
    if scoring:
        still_open = Criterion(
            f"{horizon_end(study)} > today", "", f"has had no index date in the last {study.horizon}"
        )
        return [Criterion("birth <= today", "", "is not yet born"), *found, still_open]
    found = [*_about_the_dates(study, coverage), *found]
    if has_labels:
        return found
    # These two rules use the future, but only to leave out rows from which nothing can be learnt.
    if study.gap_days:
        gap = f"coalesce(next_outcome - index_date > {study.gap_days}, true)"
        found.append(Criterion(gap, f"Without the outcome in the next {study.gap_days} days", ""))
    has_future = "followed_to > index_date OR next_outcome <= followed_to"
    return [*found, Criterion(has_future, "Followed after the index date", "")]


def _about_the_dates(study: Study, coverage: Coverage) -> Iterator[Criterion]:
    """Exclude rows outside the dates covered, which an index code or file can give. They would lack inputs."""
    if coverage.start and study.index.kind.can_precede_history:
        yield Criterion(f"index_date >= '{coverage.start}'", f"From the history's start, {coverage.start}, on", "")
    if study.index.file and study.data_end:
        yield Criterion(f"index_date <= '{coverage.end}'", f"Up to the data's end, {coverage.end}", "")


def _about_the_patient(study: Study, scoring: bool, has_labels: bool) -> list[Criterion]:
    age, oldest = "age_on(index_date, birth)", study.population.max_age
    found = [Criterion(f"{age} >= {study.min_age}", f"At least {study.min_age} years old", f"under {study.min_age}")]
    if oldest is not None:
        found.append(Criterion(f"{age} <= {oldest}", f"At most {oldest} years old", f"over {oldest}"))
    # A death has no time of day. A row at some hour of that day still counts as alive if a label file gave it, or if
    # the patient was in hospital then.
    is_timed = has_labels or (study.index.kind.is_timed and not scoring)
    alive = "end_of(death) > cutoff" if is_timed else "death > today"
    found.append(Criterion(f"coalesce({alive}, true)", "Alive on the index date", "has died"))
    if study.outcome.event == "diagnosis" and not has_labels:
        found.append(
            Criterion("coalesce(first_outcome > cutoff, true)", "Without the outcome so far", "already has the outcome")
        )
    if scoring:
        found.append(Criterion("coalesce(next_outcome > today, true)", "", "already has the outcome"))
    # On the index date it is not yet known whether such a record will be confirmed, so the row goes in either case.
    if days := study.outcome.confirm_within_days:
        waiting = "a record of the outcome that may yet be confirmed"
        found.append(
            Criterion(f"coalesce(index_date - last_coded >= {days}, true)", f"Without {waiting}", f"has {waiting}")
        )
    for name in study.population.require:
        found.append(Criterion(f"'{name}' IN conditions", f"With {name}", f"does not have {name}"))
    for name in study.population.exclude:
        found.append(Criterion(f"'{name}' NOT IN conditions", f"Without {name}", f"has {name}"))
    return found


def _about_the_records(study: Study) -> list[Criterion]:
    years, days = study.max_reading_age_years, study.min_history_days
    span = "1 year" if years == 1 else f"{years} years"
    is_measured = study.contact == "reading"
    what, exempt = ("reading", "false") if is_measured else ("record", "is_given")
    found = [
        Criterion(
            f"{exempt} OR last_seen IS NOT NULL",
            f"With a {what} so far",
            f"has no usable {what} up to the scoring date",
        ),
        Criterion("is_followed", "Under follow-up on the index date", "is not under follow-up"),
        Criterion(
            f"{exempt} OR last_seen >= today - to_years({years})",
            f"With a {what} in the last {span}" if is_measured else f"In a given period, or seen in the last {span}",
            f"has had no {what} for {span}",
        ),
    ]
    if days:
        history = f"{days} days of history"
        found.append(Criterion(f"index_date - entry >= {days}", f"With at least {history}", f"has less than {history}"))
    return found


def judge(
    shard: Shard,
    rows: Table,
    records: Records,
    onsets: Table,
    outcome_times: Table,
    *,
    rules: list[Criterion],
    study: Study,
    as_of: date | None,
) -> Table:
    """The rows with the facts that the rules test, and `rules_passed`: how many they pass before the first failure."""
    rows = shard.view("SELECT *, coalesce($as_of::DATE, index_date) AS today FROM rows", rows=rows)
    seen = (
        "SELECT *, last_reading AS last_seen FROM rows"
        if study.contact == "reading"
        else """SELECT rows.*, day AS last_seen FROM rows ASOF LEFT JOIN (
            SELECT patient, day FROM days
            UNION ALL SELECT patient, until::DATE FROM events WHERE until IS NOT NULL) seen
            ON rows.patient = seen.patient AND today >= day"""
    )
    failing = " ".join(f"WHEN ({rule.holds}) IS NOT true THEN {n}" for n, rule in enumerate(rules))
    return shard.make(
        f"""WITH seen AS ({seen}),
        timeline AS (
            SELECT patient, cutoff, min(known) FILTER (counts) AS first_outcome,
                (min(known) FILTER (counts AND known > cutoff))::DATE AS next_outcome,
                (max(known) FILTER (known <= cutoff))::DATE AS last_coded
            FROM rows JOIN outcome_times USING (patient) GROUP BY ALL),
        started AS (
            SELECT patient, cutoff, list(name) AS conditions FROM rows JOIN onsets USING (patient)
            WHERE known <= cutoff AND cutoff < ended AND list_contains($population::VARCHAR[], name) GROUP BY ALL),
        facts AS (
            SELECT seen.*, birth, death, first_outcome, next_outcome, last_coded,
                coalesce(conditions, []) AS conditions, spells.patient IS NOT NULL AS is_followed,
                coalesce(is_given, true) AS is_given, entry, spells.last_seen AS final_record, outcomes_end,
                least(last_day, outcomes_end) AS last_followed,
                -- A diagnosis in the last days of follow-up has had no time to be confirmed, unless death ended them.
                last_followed - if(death <= last_followed, 0, $confirm) AS followed_to
            FROM seen JOIN patients USING (patient)
                LEFT JOIN timeline USING (patient, cutoff) LEFT JOIN started USING (patient, cutoff)
                LEFT JOIN (
                    SELECT spells.*, cutoff FROM rows JOIN spells USING (patient)
                    WHERE (today < first_day OR (is_given AND today > last_day)) IS NOT true) spells
                    USING (patient, cutoff))
        SELECT *, CASE {failing} ELSE {len(rules)} END AS rules_passed FROM facts""",
        rows=rows,
        onsets=onsets,
        outcome_times=outcome_times,
        patients=records.patients,
        spells=records.spells,
        events=records.events,
        days=records.days,
        population=[*study.population.require, *study.population.exclude],
        confirm=study.outcome.confirm_within_days or 0,
        as_of=as_of,
    )
