"""The entry points of processing: from a folder of records to a feature table, or to the rows to score."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from datetime import date
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartline.common.errors import InputError
from heartline.common.files import whole_files
from heartline.common.progress import doing
from heartline.processing import build
from heartline.processing.engine.counts import Counts, summed
from heartline.processing.engine.shard import Shard, Table, open_shard
from heartline.processing.engine.shards import OneMachine, Shards
from heartline.processing.features import flow, table
from heartline.processing.features.index_file import read_index
from heartline.processing.features.precursors import find_precursors
from heartline.processing.features.vocabulary import USUAL_WINDOWS, Term, choose_vocabulary, choose_windows
from heartline.processing.output.code_table import CodeTable
from heartline.processing.output.meds import write_events, write_labels
from heartline.processing.output.notes import set_aside_warnings
from heartline.processing.output.quality import describe_records, describe_study
from heartline.processing.readers.source import Source
from heartline.processing.records.arrivals import KIND, Arrivals
from heartline.processing.records.ingest import Records, ScoringTerms, Survey, ingest, ingest_request
from heartline.processing.records.limits import check_some_stays
from heartline.processing.records.loading import load
from heartline.processing.records.profile import Profile
from heartline.processing.sampling import Sample, take_sample
from heartline.processing.sources import open_source
from heartline.processing.study import Study

if TYPE_CHECKING:
    import pandas as pd


def process(
    data: Path | str,
    out: Path,
    study: Study,
    *,
    sample: Sample | None = None,
    engine: str | None = None,
    vocabulary: list[Term] | None = None,
    profile: dict[str, Any] | None = None,
    as_meds: bool = False,
    for_training: bool = True,
) -> dict[str, Any]:
    """Write the feature tables, or with `as_meds` a MEDS dataset, and `quality.json`. Gives the latter's content.

    Without an `engine`, Spark is used only if the study has a PySpark step. With Spark, `data` may be a URI. The
    `vocabulary` and the `profile` are a trained model's: without them, they are made from these records.
    """
    if study.table:
        from heartline.processing.table.step import process_table  # pandas is slow to import

        check_engine(engine, study)
        return process_table(
            data, out, study, sample=sample, vocabulary=vocabulary, profile=profile, for_training=for_training
        )
    source, trained = open_source(data, study), Profile.stored(profile) if profile else None
    with open_shard() as shard, whole_files(out) as draft:
        index_file = read_index(shard, study, exact_ids=source.format.name == "fhir")
        if index_file and index_file.has_labels:
            study = study.with_given_labels()
        with _ingested(shard, source, study, check_engine(engine, study), trained, vocabulary) as (records, survey):
            # Ingest has seen all the patients, so the sample's rows are the same as in the whole table.
            records = take_sample(records, sample, study) if sample else records
            question = build.Question(study, survey.coverage, index_file)
            doing("Making the rows")
            eligible = build.eligible_rows(records, question)
            counts = summed([survey.counts, eligible.counts()])
            check_some_stays(counts, survey.types, study)
            steps = flow.describe_flow(counts, build.EVERYONE, question.flow_steps)
            flow.check_some_rows(steps, survey.coverage.first_day, survey.coverage.end)
            past_cap, windows, precursors = 0, _windows(study, trained), list[str]()
            doing("Making the inputs and outcomes")
            if as_meds:
                write_events(shard, eligible, survey, study, draft)
            elif vocabulary is None and study.inputs.all_codes:
                found = reduce(add, eligible.collect(partial(build.count_eligible_codes, question=question)))
                vocabulary, past_cap = choose_vocabulary(found.patients, survey.types, study)
                precursors = find_precursors(found.followed)
                if study.inputs.chooses_windows and not trained:
                    windows = choose_windows(found.history_lengths)
            vocabulary = vocabulary or []
            finished = eligible.map(partial(build.finish, question=question)).persist()
            rows = table.with_weights(shard, finished.gather(lambda state: state.rows))
            if as_meds:
                write_labels(shard, rows, draft)
            else:
                _code_table(shard, finished, rows, question, vocabulary, windows).write(draft)
                table.write_rows(shard, rows, study, draft / "features.parquet")
        quality = describe_records(source, counts, survey, study) | {"sample": asdict(sample) if sample else None}
        quality = describe_study(
            quality | {"flow": steps} | table.describe_table(shard, rows), counts, survey, question, precursors
        )
        quality["code_inputs"] = {"codes": len(vocabulary), "past_the_cap": past_cap}
        quality["profile"] = (trained or _completed(survey.profile, vocabulary, windows, study)).model_dump(mode="json")
        if for_training:
            flow.check_enough_outcomes(quality, study.days_in_horizon)
        (draft / "quality.json").write_text(json.dumps(quality, indent=2) + "\n", encoding="utf-8")
    return quality


@dataclass(frozen=True)
class ScoringRows:
    """The inputs of the patients who can be scored on `as_of`, and the reason why each of the others cannot."""

    as_of: date
    rows: "pd.DataFrame"
    codes: CodeTable
    unscored: "pd.DataFrame"
    quality: dict[str, Any]
    arrivals: Arrivals | None = None  # of an export that has dates


def scoring_rows(
    data: Path,
    study: Study,
    as_of: date | None = None,
    vocabulary: list[Term] | None = None,
    profile: dict[str, Any] | None = None,
    trained_on_labels: bool = False,
    watched: Collection[str] = (),
) -> ScoringRows:
    """Each patient's inputs on `as_of`, by default the data's end, or the reason why they have none.

    With a model's `vocabulary` and `profile`, a patient's inputs on a given day depend on no other patient's records.
    The arrivals of each kind of record are counted, and those of the `watched` inputs.
    """
    if study.table:
        from heartline.processing.table.step import score_table  # pandas is slow to import

        return ScoringRows(*score_table(data, study, as_of, vocabulary, profile))
    _check_day(as_of)
    source, trained = open_source(data, study), Profile.stored(profile) if profile else None
    if trained_on_labels:
        study = study.with_given_labels()
    engine, vocabulary = check_engine(None, study), vocabulary or []
    with (
        open_shard() as shard,
        _ingested(shard, source, study, engine, trained, vocabulary, ScoringTerms(as_of, watched)) as (records, survey),
    ):
        day = as_of or survey.coverage.end
        question = build.Question(study, survey.coverage, None, day, trained_on_labels, is_latest=not as_of)
        doing("Making the inputs")
        rows, codes, unscored, counts = _scored(shard, records, question, vocabulary, trained)
    quality = describe_records(source, summed([survey.counts, counts]), survey, study) | {"sample": None}
    return ScoringRows(day, rows, codes, unscored, quality, survey.arrivals)


def requested_rows(
    shard: Shard,
    data: Path,
    study: Study,
    as_of: date,
    vocabulary: list[Term],
    trained: Profile | None,
    trained_on_labels: bool,
) -> ScoringRows:
    """As `scoring_rows`, for the few patients of a request. Its `quality` holds only the `warnings`."""
    _check_day(as_of)
    source = open_source(data, study)
    if trained_on_labels:
        study = study.with_given_labels()
    raw, codings, read = load(shard, source)
    loaded = OneMachine(shard, raw), codings, read
    records, survey = ingest_request(source, loaded, study, trained, _known_units(vocabulary), as_of)
    question = build.Question(study, survey.coverage, None, as_of, trained_on_labels)
    rows, codes, unscored, counts = _scored(shard, records, question, vocabulary, trained)
    return ScoringRows(as_of, rows, codes, unscored, {"warnings": set_aside_warnings(summed([survey.counts, counts]))})


def _check_day(as_of: date | None) -> None:
    if as_of and not 1850 <= as_of.year <= 2260:
        raise InputError(f"{as_of} is no possible scoring date.")


def _scored(
    shard: Shard, records: Shards[Records], question: build.Question, vocabulary: list[Term], trained: Profile | None
) -> tuple["pd.DataFrame", CodeTable, "pd.DataFrame", Counts]:
    """The rows to score, their inputs from codes, the other patients with their reasons, and the stages' counts."""
    study = question.study
    finished = build.eligible_rows(records, question).map(partial(build.finish, question=question)).persist()
    rows = finished.gather(lambda state: state.rows)
    lines = list(_code_table(shard, finished, rows, question, vocabulary, _windows(study, trained)).lines)
    unscored = shard.arrow("FROM unscored ORDER BY patient_id", unscored=finished.gather(lambda state: state.unscored))
    with shard.keeping_order():
        ordered = shard.arrow(table.in_order(shard, rows, study), rows=rows)
    return ordered.to_pandas(), CodeTable(vocabulary, lines), unscored.to_pandas(), finished.counts()


def _known_units(vocabulary: list[Term] | None) -> dict[str, str]:
    return {term.code: term.unit for term in vocabulary or [] if term.unit}


def _windows(study: Study, trained: Profile | None) -> Sequence[float]:
    if not study.inputs.chooses_windows:
        return study.inputs.windows_days
    return trained.windows_days if trained else USUAL_WINDOWS


def _completed(profile: Profile, vocabulary: list[Term], windows: Sequence[float], study: Study) -> Profile:
    """Ingest's profile with what the later stages decided: the inputs' units and the windows."""
    units = {term.code: term.unit for term in vocabulary}
    inputs = {*units, *study.measurements, *(f"has_{name}" for name in study.conditions)}
    arrivals = {
        part: {name: share for name, share in shares.items() if part == KIND or name in inputs}
        for part, shares in profile.arrivals.items()
    }
    return profile.model_copy(update={"units": units, "windows_days": list(windows), "arrivals": arrivals})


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


def check_engine(engine: str | None, study: Study) -> str:
    """The engine to use, if it can run the study's steps."""
    if engine not in (None, "duckdb", "spark"):
        raise InputError(f"There is no engine {engine}. Choose duckdb or spark.")
    if study.table and engine == "spark":
        raise InputError("One table is read on one machine. Leave out --engine spark.")
    spark_steps = [step.name for step in study.steps if step.pyspark]
    if spark_steps and engine == "duckdb":
        raise InputError(f"The step '{spark_steps[0]}' is a PySpark function. Add --engine spark.")
    return engine or ("spark" if spark_steps else "duckdb")


@contextmanager
def _ingested(
    shard: Shard,
    source: Source,
    study: Study,
    engine: str,
    trained: Profile | None,
    vocabulary: list[Term] | None,
    scoring: ScoringTerms | None = None,
) -> Iterator[tuple[Shards[Records], Survey]]:
    """Read and ingest the records on one machine or on Spark. Their tables last until the block ends."""
    units = _known_units(vocabulary)
    doing("Reading and checking the records")
    with ExitStack() as stack:
        if engine == "duckdb":
            raw, codings, counts = load(shard, source)
            yield ingest(source, (OneMachine(shard, raw), codings, counts), study, trained, units, scoring)
        else:
            from heartline.processing.spark.session import open_session

            session = stack.enter_context(open_session())
            from heartline.processing.spark import cluster

            persisted: list[Any] = []
            stack.callback(cluster.release, persisted)
            yield ingest(source, cluster.load(session, shard, source, persisted), study, trained, units, scoring)
