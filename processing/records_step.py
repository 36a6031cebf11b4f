"""The builder for dated records: from their folder to a feature table, or to the rows to score."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import date
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartline.common.errors import InputError
from heartline.common.findings import Finding, settled
from heartline.common.progress import doing
from heartline.processing import build
from heartline.processing.engine.counts import Counts, summed
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.shards import OneMachine, Shards
from heartline.processing.features import flow, table
from heartline.processing.features.index_file import read_index
from heartline.processing.features.precursors import find_precursors
from heartline.processing.features.records_used import count_records_used
from heartline.processing.features.row_facts import on_absent_codes
from heartline.processing.features.row_sql import on_missing_scores
from heartline.processing.features.vocabulary import USUAL_WINDOWS, CodeChoices, Term, choose_vocabulary, choose_windows
from heartline.processing.jobs import Job, ScoringRows
from heartline.processing.opening import Opened, open_records
from heartline.processing.output import findings as notes
from heartline.processing.output.code_table import CodeTable
from heartline.processing.output.meds import write_events, write_labels
from heartline.processing.output.quality import describe_records, describe_study
from heartline.processing.records.arrivals import KIND
from heartline.processing.records.feed_findings import FeedChecks, changes_learnt
from heartline.processing.records.ingest import Records, ScoringTerms, Survey, ingest, ingest_request
from heartline.processing.records.limits import check_some_stays
from heartline.processing.records.loading import load
from heartline.processing.records.numbers import shares_in_words
from heartline.processing.records.profile import Profile
from heartline.processing.sampling import take_sample
from heartline.processing.sources import Data, open_source
from heartline.processing.staging import stage as stage
from heartline.processing.study import Study

if TYPE_CHECKING:
    import pandas as pd


def write_features(job: Job, draft: Path) -> tuple[dict[str, Any], list[Finding]]:
    study, sample = job.study, job.sample
    trained = Profile.stored(job.profile) if job.profile else None
    with open_records(job.data, study) as opened, ThreadPoolExecutor(1) as beside:
        shard, source = opened.shard, opened.source
        index_file = read_index(shard, study, exact_ids=source.format.name == "fhir")
        if index_file and index_file.has_labels:
            study = study.with_given_labels()
        with _ingested(opened, study, job.engine, trained, job.vocabulary) as (records, survey):
            # Ingest has seen all the patients, so the sample's rows are the same as in the whole table.
            records = take_sample(records, sample, study) if sample else records
            question = build.Question(study, survey.coverage, index_file)
            doing("Making the rows")
            eligible = build.eligible_rows(records, question)
            counts = summed([survey.counts, eligible.counts()])
            check_some_stays(counts, survey.types, study)
            steps = flow.describe_flow(counts, build.EVERYONE, question.flow_steps)
            flow.check_some_rows(steps, survey.coverage.first_day, survey.coverage.end)
            doing("Making the inputs and outcomes")
            codes = CodeChoices(job.vocabulary or [], _windows(study, trained))
            if job.as_meds:
                write_events(shard, eligible, survey, study, draft)
            elif job.vocabulary is None and study.inputs.all_codes:
                codes = _choose_codes(eligible, question, survey)
            inputs = _titles(codes.vocabulary, study)
            # These checks need no table, so they go on while the tables are finished.
            checks = beside.submit(_check_feeds, survey, counts, study, inputs, codes.vocabulary, is_scoring=False)
            finished = eligible.map(partial(build.finish, question=question)).persist()
            rows, of_twins = table.with_twins(shard, finished.gather(lambda state: state.rows))
            rows = table.with_weights(shard, rows)
            if job.as_meds:
                write_labels(shard, rows, draft)
            else:
                _code_table(shard, finished, rows, question, codes.vocabulary, codes.windows_days).write(draft)
                table.write_rows(shard, rows, study, draft / "features.parquet")
        quality = describe_records(source, counts, survey) | {"sample": asdict(sample) if sample else None}
        quality |= {"flow": steps} | table.describe_table(shard, rows)
        of_sql = [*on_missing_scores(table.scored_rows(shard, rows), study), *on_absent_codes(survey.types, study)]
    quality = describe_study(quality, counts, survey, question, codes)
    of_feeds = settled(checks.result(), study.accept)
    profile = trained or _completed(survey.profile, counts, codes, inputs, of_feeds)
    quality["profile"] = profile.model_dump(mode="json")
    of_records = notes.on_records(source, counts, survey, study, quality)
    of_training = notes.on_training(quality, counts, survey, question, codes)
    return quality, [*of_feeds, *of_training, *of_sql, *of_twins, *of_records]


def check_trainable(quality: dict[str, Any], study: Study) -> None:
    flow.check_enough_outcomes(quality, study.days_in_horizon)


def scoring_rows(job: Job) -> ScoringRows:
    study, as_of, vocabulary = job.study, job.as_of, job.vocabulary or []
    _check_day(as_of)
    trained = Profile.stored(job.profile) if job.profile else None
    if job.trained_on_labels:
        study = study.with_given_labels()
    terms = ScoringTerms(as_of, list(job.watched))
    with (
        open_records(job.data, job.study) as opened,
        _ingested(opened, study, job.engine, trained, vocabulary, terms) as (records, survey),
    ):
        shard, source = opened.shard, opened.source
        day = as_of or survey.coverage.end
        question = build.Question(study, survey.coverage, None, day, job.trained_on_labels, is_latest=not as_of)
        doing("Making the inputs")
        rows, codes, unscored, finished = _scored(shard, records, question, vocabulary, trained)
        counts = summed([survey.counts, finished.counts()])
    quality = describe_records(source, counts, survey) | {"sample": None}
    findings = _check_feeds(survey, counts, study, job.watched, vocabulary, is_scoring=True)
    findings += notes.on_records(source, counts, survey, study, quality)
    return ScoringRows(day, rows, codes, unscored, quality, findings, has_feeds=True)


def requested_rows(
    shard: Shard,
    data: Data,
    study: Study,
    as_of: date,
    vocabulary: list[Term],
    trained: Profile | None,
    trained_on_labels: bool,
) -> ScoringRows:
    """As `scoring_rows`, for the few patients of a request. They get no quality report."""
    _check_day(as_of)
    source = open_source(data, study)
    if trained_on_labels:
        study = study.with_given_labels()
    raw, codings, read = load(shard, source)
    loaded = OneMachine(shard, raw), codings, read
    records, survey = ingest_request(source, loaded, study, trained, _known_units(vocabulary), as_of)
    question = build.Question(study, survey.coverage, None, as_of, trained_on_labels)
    rows, codes, unscored, finished = _scored(shard, records, question, vocabulary, trained)
    [used] = finished.collect(lambda shard, it: count_records_used(shard, it.rows, it.events, it.types, vocabulary))
    findings = list(notes.on_a_request(summed([survey.counts, finished.counts()]), trained))
    return ScoringRows(as_of, rows, codes, unscored, {}, findings, records_used=used)


def _check_day(as_of: date | None) -> None:
    if as_of and not 1850 <= as_of.year <= 2260:
        raise InputError(f"{as_of} is no possible scoring date.")


def _scored(
    shard: Shard, records: Shards[Records], question: build.Question, vocabulary: list[Term], trained: Profile | None
) -> tuple["pd.DataFrame", CodeTable, "pd.DataFrame", Shards[build.Finished]]:
    """The rows to score, their inputs from codes, the other patients with their reasons, and the finished shards."""
    study = question.study
    finished = build.eligible_rows(records, question).map(partial(build.finish, question=question)).persist()
    rows = finished.gather(lambda state: state.rows)
    lines = list(_code_table(shard, finished, rows, question, vocabulary, _windows(study, trained)).lines)
    unscored = shard.arrow("FROM unscored ORDER BY patient_id", unscored=finished.gather(lambda state: state.unscored))
    with shard.keeping_order():
        ordered = shard.arrow(table.in_order(shard, rows, study), rows=rows)
    return ordered.to_pandas(), CodeTable(vocabulary, lines), unscored.to_pandas(), finished


def _known_units(vocabulary: list[Term] | None) -> dict[str, str]:
    return {term.code: term.unit for term in vocabulary or [] if term.unit}


def _windows(study: Study, trained: Profile | None) -> Sequence[float]:
    if not study.inputs.chooses_windows:
        return study.inputs.windows_days
    return trained.windows_days if trained else USUAL_WINDOWS


def _choose_codes(eligible: Shards[build.Eligible], question: build.Question, survey: Survey) -> CodeChoices:
    study = question.study
    counted = reduce(add, eligible.collect(partial(build.count_eligible_codes, question=question)))
    vocabulary, past_the_cap = choose_vocabulary(counted.patients, survey.types, study)
    is_chosen_here = study.inputs.chooses_windows and not survey.trained
    windows = choose_windows(counted.history_lengths) if is_chosen_here else _windows(study, survey.trained)
    return CodeChoices(vocabulary, windows, past_the_cap, find_precursors(counted.followed))


def _titles(vocabulary: list[Term], study: Study) -> dict[str, str]:
    """Every input that has a feed, by its name. A measurement comes before its code."""
    listed = {name: name for name in study.measurements} | {f"has_{name}": name for name in study.conditions}
    return listed | {
        each.code: f"{each.description} ({each.code})" if each.description else each.code for each in vocabulary
    }


def _check_feeds(
    survey: Survey, counts: Counts, study: Study, inputs: Mapping[str, str], vocabulary: list[Term], is_scoring: bool
) -> list[Finding]:
    assert survey.arrivals
    codes = [term.code for term in vocabulary]
    return FeedChecks(
        survey.arrivals, survey.feeds, counts, study, inputs, codes, survey.trained, is_scoring
    ).findings()


def _completed(
    profile: Profile, counts: Counts, codes: CodeChoices, inputs: Collection[str], of_feeds: list[Finding]
) -> Profile:
    """Ingest's profile with what the later stages decided: the inputs' units, the windows and the feeds' changes."""
    arrivals = {
        part: {name: share for name, share in shares.items() if part == KIND or name in inputs}
        for part, shares in profile.arrivals.items()
    }
    units = {term.code: term.unit for term in codes.vocabulary}
    decided = {
        "units": units,
        "in_words": {code: share for code, share in shares_in_words(counts).items() if code in units},
        "windows_days": list(codes.windows_days),
        "arrivals": arrivals,
        "changes": changes_learnt(of_feeds),
    }
    return profile.model_copy(update=decided)


def _code_table(
    shard: Shard,
    finished: Shards[build.Finished],
    rows: Table,
    question: build.Question,
    vocabulary: list[Term],
    windows: Sequence[float],
) -> CodeTable:
    """The inputs from every code. `rows` must hold the rows of all the shards."""
    lines = partial(
        build.code_lines,
        question=question,
        vocabulary=vocabulary,
        windows_days=windows,
        first_rows=table.first_rows(shard, rows),
    )
    return CodeTable.of(vocabulary, finished.in_order(lines))


@contextmanager
def _ingested(
    opened: Opened,
    study: Study,
    engine: str,
    trained: Profile | None,
    vocabulary: list[Term] | None,
    scoring: ScoringTerms | None = None,
) -> Iterator[tuple[Shards[Records], Survey]]:
    """Read and ingest the records on one machine or on Spark. Their tables last until the block ends."""
    shard, source, units = opened.shard, opened.source, _known_units(vocabulary)
    doing("Reading and checking the records")
    with ExitStack() as stack:
        if engine == "duckdb":
            yield ingest(source, opened.loaded, study, trained, units, scoring)
        else:
            from heartline.processing.spark.session import open_session

            session = stack.enter_context(open_session())
            from heartline.processing.spark import cluster

            persisted: list[Any] = []
            stack.callback(cluster.release, persisted)
            yield ingest(source, cluster.load(session, shard, source, persisted), study, trained, units, scoring)
