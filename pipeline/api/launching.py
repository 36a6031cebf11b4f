"""Starting the training pipeline and the scoring pipeline, and printing their definitions."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from heartline.common.errors import InputError
from heartline.pipeline.api.arguments import (
    Data,
    Day,
    Engine,
    Ids,
    Location,
    SampleMethod,
    StudyKeys,
    as_day,
    as_ids,
    as_sample,
    load_study,
    located,
)
from heartline.pipeline.api.following import aws_flags, follow_here, follow_on_aws, require_verdict
from heartline.pipeline.api.options import check_options
from heartline.pipeline.api.progress import print_notes
from heartline.pipeline.api.runs import Run
from heartline.pipeline.local.history import LocalHistory
from heartline.pipeline.local.launcher import run_locally
from heartline.pipeline.runs.history import History
from heartline.pipeline.runs.models import APPROVED, find_version, open_version, refuse_rejected
from heartline.pipeline.runs.records import RunRecord
from heartline.pipeline.runs.results import check_out, check_scores_out, publish_scores
from heartline.pipeline.runs.scoring_request import ScoringRequest
from heartline.pipeline.runs.training_request import FROM_DATAFRAMES, TrainingRequest
from heartline.pipeline.runs.variant import Variant, definition_json
from heartline.pipeline.storage.addresses import refuse_address
from heartline.pipeline.storage.locations import is_database
from heartline.processing.step import check_engine
from heartline.processing.study import Study, stored_study

_NO_RESULTS_YET = "--no-wait leaves no results for --out. Fetch them when the run has ended."


@dataclass(frozen=True)
class _FromDataFrames(TrainingRequest):
    """A request whose record says "DataFrames", and not the temporary folder that the tables were written to."""

    def new_record(self, run_id: str, where: Literal["local", "docker", "aws"]) -> RunRecord:
        return super().new_record(run_id, where).model_copy(update={"data": FROM_DATAFRAMES})


def run(
    data: Data = None,
    *,
    study: StudyKeys | Study = None,
    out: Location | None = None,
    sample: int | None = None,
    sample_by: SampleMethod = "random",
    engine: Engine = None,
    quiet: bool = False,
    image: str | None = None,
    aws: bool = False,
    wait: bool = True,
    **on_aws: Any,
) -> Run:
    """Run the pipeline, as `heartline run` does. A refusal by the gate is a status, not an error.

    Args:
        data: A folder of records, an s3:// prefix, a database's URL or a dict of DataFrames by table name. With
            `[table]`, one file or DataFrame. None is the bundled sample.
        study: A TOML file, or a dict of its keys. None is the default study.
        out: A folder for a copy of the results.
        sample: Take only so many patients.
        sample_by: How to choose them: "random", "first" or "stratified".
        engine: "duckdb" or "spark". By default Spark is used only for a PySpark step.
        quiet: Print no progress and no notes.
        image: Run the jobs in this Docker image, here or on AWS.
        aws: Run on SageMaker.
        wait: On AWS, wait for the run to end.
        **on_aws: The command's other options for AWS, such as `stack`.

    >>> heartline.run(records, quiet=True).status
    'succeeded'
    """
    settings, chosen = load_study(study), as_sample(sample, sample_by)
    checked_engine = check_engine(engine, settings)
    on_spark = checked_engine == "spark"
    has_spark_options = on_aws.get("instances") or on_aws.get("spark_image")
    check_options({f"--{name.replace('_', '-')} needs --aws.": value and not aws for name, value in on_aws.items()})
    check_options(
        {
            "--no-wait needs --aws.": not (wait or aws),
            "Spark's image runs on AWS only. Leave Docker out to run Spark here.": image and on_spark and not aws,
            "--instances and --spark-image need --engine spark.": has_spark_options and not on_spark,
            _NO_RESULTS_YET: out and not wait,
        }
    )
    with located(data) as location:
        kind = TrainingRequest if isinstance(data, str | PathLike | None) else _FromDataFrames
        request = kind(settings, location, chosen, checked_engine)
        if out:
            check_out(Path(out))
        if aws:
            from heartline.pipeline.aws.launcher import AwsChoices, AwsRun  # boto3 is slow to import

            launch, stack = AwsRun(request, AwsChoices(image=image, **on_aws)), on_aws.get("stack")
            done = Run(follow_on_aws(launch, aws_flags(stack), wait, quiet), launch.history, stack)
        else:
            done = Run(follow_here(partial(run_locally, request, settings, image=image), quiet), LocalHistory())
    if wait:
        require_verdict(done.record, done.flags)
    if out:
        done.save(out)
    return done


def run_scoring(
    data: Data,
    model: int | str = APPROVED,
    *,
    study: Location | None = None,
    as_of: Day = None,
    data_end: Day = None,
    accept: Ids = (),
    out: Location | None = None,
    table: str | None = None,
    previous: Location | None = None,
    format: Literal["csv", "parquet"] = "parquet",
    quiet: bool = False,
    aws: bool = False,
    stack: str | None = None,
    wait: bool = True,
) -> Run:
    """Run the scoring pipeline with a registered model. After an alarm its status is "drifted".

    Args:
        data: The records to score, as for `run`. On AWS, None is the stack's.
        model: A version, "approved" or "approved:NAME".
        study: A TOML file that says how to read these records.
        as_of: The scoring date. By default it is the records' last real day.
        data_end: The last day that the records cover. By default it is found from them.
        accept: The ids of alarms that you have looked into. Each becomes a caution.
        out: A file for the scores, whose ending then decides their `format`. Or a database's URL.
        table: The database's table, as for a model's `score`.
        previous: An earlier list's file, for `newly_flagged` in `out`.
        format: "csv" or "parquet".
        quiet: Print no progress and no notes.
        aws: Run on SageMaker.
        stack: The CloudFormation stack on AWS. By default it is "heartline".
        wait: On AWS, wait for the run to end.

    >>> run = heartline.run_scoring(records, model=1, out="scores.csv", quiet=True)
    >>> run.status, run.model_version
    ('succeeded', 1)
    """
    from heartline.pipeline.api.lists import Destination, read_list  # with XGBoost, which `run` need not wait for

    if isinstance(study, Mapping):
        raise InputError("The scoring pipeline takes its study as a file. For a dict, use a model's `score`.")
    check_options(
        {
            "--stack needs --aws.": stack and not aws,
            "--no-wait needs --aws.": not (wait or aws),
            _NO_RESULTS_YET: out and not wait,
            "Name the database's table with --table.": is_database(str(out)) and not table,
            "--table and --previous need --out.": (table or previous) and not out,
        }
    )
    refuse_address(study, "study file")
    is_copied = not (table or previous)  # or else the run's list is read back, and Parquet keeps its values exactly
    if out and is_copied:
        check_scores_out(Path(out))
        format = "csv" if Path(out).suffix.lower() == ".csv" else "parquet"
    with located("" if aws and data is None else data) as location:
        request = ScoringRequest(
            data=location,
            model=str(model),
            study=Path(study) if study else None,
            as_of=as_day(as_of),
            data_end=as_day(data_end),
            accept=as_ids(accept),
            format=format if is_copied else "parquet",
        )
        if aws:
            from heartline.pipeline.aws.scoring import AwsScoring  # boto3 is slow to import

            launch = AwsScoring(request, stack)
            destination = (
                None if is_copied else Destination(out, table, previous, _models_study(launch.history, launch.request))
            )
            done = Run(follow_on_aws(launch, aws_flags(stack), wait, quiet), launch.history, stack)
        else:
            applied = _models_study(LocalHistory(), request)
            destination = None if is_copied else Destination(out, table, previous, applied)
            done = Run(follow_here(partial(run_locally, request, applied), quiet), LocalHistory())
    if wait:
        require_verdict(done.record, done.flags)
    if destination:
        issued = destination.issue(read_list(done.folder))
        held_back = f"An alarm was raised, so the table was left as it was. The list is in {issued.file}."
        print_notes(
            [f"The list is in {issued.written_to}." if issued.written_to else held_back] if table else [], quiet
        )
    elif out:
        publish_scores(done.folder, Path(out))
    return done


def _models_study(history: History, request: ScoringRequest) -> Study:
    """The study to score with. A missing or rejected model is refused here, so that it leaves no run in the history."""
    entry = find_version(history.models(), request.model)
    model = open_version(history, entry)
    refuse_rejected(history, model, entry.version)
    return stored_study(model.study, request.study, request.data_end)


def definition(
    *,
    engine: Engine = None,
    sampled: bool = False,
    spot: bool = False,
    scoring: bool = False,
    function: str | None = None,
) -> dict[str, Any]:
    """A SageMaker pipeline's definition. It needs no credentials.

    Args:
        engine: "duckdb" or "spark".
        sampled: Take a sample of the patients, and register no model.
        spot: Train on Spot instances.
        scoring: Give the scoring pipeline, and not the one that trains.
        function: The stack's ChooseFunctionArn. The scoring pipeline needs it. With it, the training pipeline looks
            up the approved model itself, as a schedule needs.

    >>> [step["Name"] for step in heartline.definition()["Steps"]]
    ['Process', 'Train', 'Evaluate', 'Gate']
    """
    variant = Variant(spark=engine == "spark", sampled=sampled, spot=spot, scoring=scoring)
    only_for_training = "--engine, --sampled and --spot are for the training pipeline. Leave them out with --scoring."
    check_options({only_for_training: scoring and variant != Variant(scoring=True)})
    if function:
        variant = variant.model_copy(update={"choose_function": function})
    return json.loads(definition_json(variant))
