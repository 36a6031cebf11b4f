"""The order of the stages that turn checked records into rows with their inputs and outcomes.

Each stage works on one shard of patients, so the same code runs on one machine and on Spark.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa

from heartline.processing.custom import readings as reading_steps
from heartline.processing.custom.steps import run_step
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.shards import Shards
from heartline.processing.features import eligibility, flow, follow_up_effects, precursors, row_sql
from heartline.processing.features.code_inputs import code_inputs
from heartline.processing.features.comparators import with_scores
from heartline.processing.features.index import count_not_yet_known, describe_index, index_rows
from heartline.processing.features.index_file import IndexFile
from heartline.processing.features.listed_inputs import (
    in_time_for,
    last_readings,
    listed_inputs,
    listed_readings,
    onsets,
    unpacked,
)
from heartline.processing.features.outcomes import (
    count_deaths,
    count_outcome_quality,
    ever_has_outcome,
    outcome_times,
    outcomes,
)
from heartline.processing.features.row_facts import RowFacts
from heartline.processing.features.table import join_stages, splits, with_subgroups
from heartline.processing.features.vocabulary import (
    Term,
    count_codes,
    count_history_lengths,
    first_records,
    input_events,
)
from heartline.processing.records.coverage import Coverage
from heartline.processing.records.ingest import Records
from heartline.processing.study import Study
from heartline.processing.study.sections import Step

EVERYONE = "Patients in the data"


@dataclass(frozen=True)
class Question:
    """What is asked of the records: rows to train on, or with `as_of` the rows to score on that day."""

    study: Study
    coverage: Coverage
    index_file: IndexFile | None = None
    as_of: date | None = None
    trained_on_labels: bool = False  # the model that scores learnt from a label file, not from the study's outcome
    is_latest: bool = False  # `as_of` is the records' last day, because the user gave none

    @property
    def keys(self) -> list[str]:
        """The columns that identify a row."""
        if self.study.index.kind.is_timed or (self.index_file and self.index_file.has_times):
            return ["patient_id", "index_date", "index_time"]
        return ["patient_id", "index_date"]

    @property
    def has_labels(self) -> bool:
        return self.trained_on_labels or bool(self.index_file and self.index_file.has_labels)

    @property
    def rules(self) -> list[eligibility.Criterion]:
        return eligibility.rules(self.study, self.coverage, bool(self.as_of), self.has_labels, self.is_latest)

    @property
    def flow_steps(self) -> list[str]:
        """The names of the steps in the flow diagram, at each of which patients and rows are counted."""
        own = [_kept_by(step) for step in self.study.steps if step.on == "quarters"]
        return [describe_index(self.study, self.coverage), *own, *(rule.kept for rule in self.rules)]


@dataclass(frozen=True)
class Indexed:
    """The records with a row for each index date, before any rule of eligibility is applied."""

    records: Records
    rows: Table  # see `index_rows`
    onsets: Table
    outcome_times: Table
    cases: Table | None  # the patients who ever have the outcome, for the flow diagram. None when scoring


@dataclass(frozen=True)
class Eligible:
    """The rows that pass every rule of the study, and their listed inputs."""

    records: Records
    facts: Table  # see `eligibility.judge`: the rows that pass every rule
    inputs: Table
    outcome_times: Table
    unscored: Table  # patient_id, reason: empty in training


@dataclass(frozen=True)
class Finished:
    """The rows of the feature table, and the events from which their code inputs are still to be made."""

    rows: Table  # see `join_stages`
    unscored: Table
    events: Table
    stays: Table
    types: Table


@dataclass(frozen=True)
class CodeCounts:
    """The counts from which the vocabulary, the windows and the leaky codes are found. They add up across shards."""

    patients: Counter[str]
    history_lengths: Counter[float]
    followed: precursors.Followed

    def __add__(self, other: "CodeCounts") -> "CodeCounts":
        return CodeCounts(
            self.patients + other.patients, self.history_lengths + other.history_lengths, self.followed + other.followed
        )


def eligible_rows(records: Shards[Records], question: Question) -> Shards[Eligible]:
    """Make the rows and their listed inputs, run the study's own steps, and keep the rows that pass its rules."""
    study, days = question.study, question.coverage.days
    if steps := [step for step in study.steps if step.on == "readings"]:
        readings = records.map(reading_steps.number_readings)
        for step in steps:
            readings = run_step(readings, step, study, days).map(partial(reading_steps.count_dropped, step=step))
        read = readings.map(reading_steps.apply_changes)
    else:
        read = records.map(lambda shard, state: (state, listed_readings(shard, state.events, state.types), list[str]()))
    indexed = read.map(partial(_index, question=question))
    for step in (step for step in study.steps if step.on == "quarters"):
        indexed = run_step(indexed, step, study, days).map(partial(_after_step, step=step, keys=question.keys))
    return indexed.map(partial(_judge, question=question)).persist()


def _kept_by(step: Step) -> str:
    return f"Kept by the step '{step.name}'"


def _index(shard: Shard, state: tuple[Records, Table, list[str]], question: Question) -> tuple[Indexed, Table]:
    (records, readings, added), study = state, question.study
    for source, count in shard.run(
        """SELECT source, count(*) FROM used GROUP BY source
        UNION ALL SELECT source, count
        FROM (SELECT type_id, count(*) AS count FROM events GROUP BY type_id) JOIN types USING (type_id)""",
        **vars(records),
    ):
        shard.counts.add("used", source, count=count)
    rows = index_rows(shard, records, study, question.coverage, question.index_file, question.as_of)
    readings = in_time_for(shard, rows, readings)
    rows = last_readings(shard, rows, readings)
    started, times = onsets(shard, records.events, records.types), outcome_times(shard, records, study)
    count_deaths(shard, records)
    cases = None
    if not question.as_of:
        if question.has_labels:
            cases = shard.make("SELECT patient FROM rows WHERE given_label", rows=rows)
        else:
            cases = ever_has_outcome(shard, records, times, study)
        flow.count_left(shard, EVERYONE, records.patients, cases)
        flow.count_left(shard, question.flow_steps[0], rows, cases)
        count_outcome_quality(shard, records, study)
        if "index_time" in question.keys:
            count_not_yet_known(shard, records, rows, study)
    inputs = listed_inputs(
        shard,
        rows,
        records.patients,
        readings,
        started,
        keys=question.keys,
        names=[*study.measurements, *added],
        study=study,
    )
    if study.has_row_sql or any(step.on == "quarters" for step in study.steps):
        inputs = shard.make(f"SELECT {', '.join(unpacked(shard.columns(inputs), study))} FROM inputs", inputs=inputs)
    return Indexed(records, rows, started, times, cases), inputs


def _after_step(shard: Shard, state: tuple[Indexed, Table], step: Step, keys: list[str]) -> tuple[Indexed, Table]:
    indexed, inputs = state
    if indexed.cases:
        flow.count_left(shard, _kept_by(step), _rows_in(shard, indexed.rows, inputs, keys), indexed.cases)
    return state


def _rows_in(shard: Shard, rows: Table, inputs: Table, keys: list[str]) -> Table:
    """The rows that the study's own steps have not dropped from `inputs`."""
    return shard.view(
        f"""SELECT * EXCLUDE (index_time) FROM (SELECT *, cutoff AS index_time FROM rows)
        SEMI JOIN inputs USING ({", ".join(keys)})""",
        rows=rows,
        inputs=inputs,
    )


def _row_facts(shard: Shard, records: Records, rows: Table, inputs: Table, question: Question) -> RowFacts:
    events = input_events(shard, records.events, records.stays, question.coverage.start)
    return RowFacts(records, rows, inputs, events, question.study)


def _with_population(shard: Shard, facts: RowFacts, keys: list[str]) -> Table:
    """The rows, with whether each passes `where`. One that a step has dropped does, so that the step gets the blame."""
    kept = shard.view(f"SELECT {', '.join(keys)}, true AS is_kept FROM inputs", inputs=facts.inputs)
    return shard.make(
        f"""SELECT rows.* EXCLUDE (index_time), is_kept IS NULL OR {row_sql.IN_POPULATION} AS {row_sql.IN_POPULATION}
        FROM (SELECT *, cutoff AS index_time FROM rows) rows LEFT JOIN found USING ({", ".join(keys)})""",
        rows=facts.rows,
        found=facts.with_values(shard, kept, row_sql.population(facts.study)),
    )


def _judge(shard: Shard, state: tuple[Indexed, Table], question: Question) -> Eligible:
    """Keep the rows that pass every rule. When scoring, also give each other patient the first rule that they fail."""
    (indexed, inputs), rules = state, question.rules
    records, rows = indexed.records, indexed.rows
    if question.as_of:
        rows = shard.make("FROM rows QUALIFY cutoff = max(cutoff) OVER (PARTITION BY patient)", rows=rows)
    if question.study.population.where:
        rows = _with_population(shard, _row_facts(shard, records, rows, inputs, question), question.keys)
    judged = eligibility.judge(
        shard,
        rows,
        records,
        indexed.onsets,
        indexed.outcome_times,
        rules=rules,
        study=question.study,
        as_of=question.as_of,
    )
    after_steps = _rows_in(shard, judged, inputs, question.keys) if question.study.steps else judged
    if indexed.cases:
        flow.count_passing(shard, [rule.kept for rule in rules], after_steps, indexed.cases)
    if not (question.as_of or question.has_labels):
        # The last rule leaves out the rows whose follow-up had ended, and those are the ones to account for.
        candidates = shard.view(f"FROM judged WHERE rules_passed >= {len(rules) - 1}", judged=after_steps)
        follow_up_effects.count_discarded_outcomes(shard, candidates, records.spells, question.study)
        if question.study.infer_follow_up:
            follow_up_effects.count_endings(shard, candidates, question.study)
    facts = shard.make(f"FROM judged WHERE rules_passed = {len(rules)}", judged=after_steps)
    unscored = shard.make(
        f"""FROM (SELECT patients.patient_id, coalesce($reasons[coalesce(rules_passed + 1, {len(rules)})],
                'left out by a step of the study') AS reason
            FROM (FROM patients ANTI JOIN facts USING (patient)) patients LEFT JOIN judged USING (patient)
            UNION ALL SELECT patient_id, 'set aside: ' || fault FROM unreadable) WHERE $scoring""",
        patients=records.patients,
        unreadable=records.unreadable,
        judged=judged,
        facts=facts,
        reasons=[rule.otherwise for rule in rules],
        scoring=bool(question.as_of),
    )
    return Eligible(records, facts, inputs, indexed.outcome_times, unscored)


def count_eligible_codes(shard: Shard, eligible: Eligible, question: Question) -> CodeCounts:
    """Count the codes that a shard's eligible patients have."""
    records, can_recur = eligible.records, question.study.outcome.event == "admission"
    events = input_events(shard, records.events, records.stays, question.coverage.start)
    firsts = first_records(shard, eligible.facts, events, records.types)
    followed = precursors.count_followed(shard, firsts, eligible.outcome_times, can_recur)
    return CodeCounts(count_codes(shard, firsts), count_history_lengths(shard, firsts), followed)


def finish(shard: Shard, eligible: Eligible, question: Question) -> Finished:
    """Add the subgroups and, for training, the comparators, outcomes and splits."""
    study, records, facts = question.study, eligible.records, eligible.facts
    inputs = with_subgroups(shard, eligible.inputs, records.patients)
    if question.as_of:
        rows = shard.make(
            """SELECT inputs.*, quarter_end(facts.last_reading) AS quarter_end, facts.last_reading,
                facts.patient AS _patient, facts.cutoff AS _cutoff
            FROM inputs JOIN facts USING (patient_id, index_date)""",
            inputs=inputs,
            facts=facts,
        )
    else:
        known = _row_facts(shard, records, facts, eligible.inputs, question)
        inputs = known.with_values(shard, inputs, [*row_sql.subgroups(study), *row_sql.comparators(study)])
        rows = join_stages(
            shard,
            question.keys,
            facts,
            with_scores(shard, inputs, known),
            outcomes(shard, facts, study),
            splits(shard, records.patients, records.events, study.seed),
        )
    return Finished(rows, eligible.unscored, records.events, records.stays, records.types)


def code_lines(
    shard: Shard,
    finished: Finished,
    question: Question,
    vocabulary: list[Term],
    windows_days: Sequence[float],
    first_rows: pa.Table,
) -> Iterator[pa.Table]:
    """A shard's lines of `code_inputs.parquet`."""
    return code_inputs(
        shard,
        finished.rows,
        input_events(shard, finished.events, finished.stays, question.coverage.start),
        finished.types,
        first_rows=first_rows,
        vocabulary=vocabulary,
        windows_days=windows_days,
    )
