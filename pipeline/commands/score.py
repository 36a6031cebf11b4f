"""The commands that give patients' risks: `heartline score` for a file, and `heartline serve` on request."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heartline.common.errors import InputError
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.commands.following import print_ending, printing_notes
from heartline.pipeline.commands.options import AwsOption, StackOption
from heartline.pipeline.commands.screens import print_findings
from heartline.pipeline.commands.trained import Accept, DataEnd, ModelArgument, ReadingStudy, print_model
from heartline.training.scoring.file_names import score_files

if TYPE_CHECKING:
    from heartline.pipeline.api.lists import Scores

app = typer.Typer()


@app.command(short_help="Give each eligible patient's risk, with its reasons.")
def score(
    model: Annotated[
        str | None,
        typer.Argument(metavar="MODEL", help="A version, approved[:NAME], or a model.tar.gz, its folder or s3:// URI."),
    ] = None,
    data: Annotated[
        str | None, typer.Argument(metavar="DATA", help="A folder of records, an s3:// prefix or a database's URL.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="A .csv or .parquet file for the scores, or a database.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The database's table, which Heartline makes and keeps.")
    ] = None,
    previous: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The list before this one, to mark who is newly flagged.")
    ] = None,
    as_of: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The scoring date. Default: the records' last."),
    ] = None,
    study: ReadingStudy = None,
    data_end: DataEnd = None,
    accept: Accept = None,
    pipeline: Annotated[
        bool, typer.Option("--pipeline", help="Run the scoring pipeline here, and keep the run in the history.")
    ] = False,
    aws: Annotated[
        bool, typer.Option("--aws", help="Use the registry on AWS. Records in S3 are scored there, by the pipeline.")
    ] = False,
    stack: StackOption = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="With --aws: start the pipeline and return.")] = False,
) -> None:
    """Give each eligible patient's risk and its top reasons. Files beside it list the others, the drift and the
    records' quality. If a feed of the records is broken, an alarm names it and the exit status is 1.

    In a database, the list replaces the question's list of the same day. After an alarm it goes to files instead.

    With --pipeline or --aws, MODEL is 'approved' unless you give one. With --aws, DATA is the stack's by default.

    Example: heartline score approved records/ --out scores.csv
    """
    from heartline.pipeline.api.launching import run_scoring
    from heartline.pipeline.runs.models import APPROVED, names_a_version
    from heartline.pipeline.storage.locations import is_s3

    if (aws or pipeline) and not data and not (model and names_a_version(model)):
        model, data = APPROVED, model
    on_sagemaker = aws and (pipeline or not data or is_s3(data))
    if not (data or on_sagemaker):
        raise InputError("Name a model and records: heartline score MODEL DATA --out FILE.")
    if no_wait and not on_sagemaker:
        raise InputError("--no-wait needs --aws, and records in S3.")
    if pipeline or on_sagemaker:
        with printing_notes():
            done = run_scoring(
                data,
                str(model),
                study=study,
                as_of=as_of,
                data_end=data_end,
                accept=accept or (),
                out=out,
                table=table,
                previous=previous,
                format="csv",
                aws=aws,
                stack=stack,
                wait=not no_wait,
            )
        if not no_wait:
            print_ending(done, None if table else out)
        return
    if not out:
        raise InputError("Name a file or a database for the scores with --out.")

    from heartline.pipeline.api.models import load_model

    loaded = load_model(str(model), aws=aws, stack=stack)
    print_model(loaded, study)
    with showing_progress():
        scores = loaded.score(
            data,
            as_of=as_of,
            study=study,
            data_end=data_end,
            accept=accept or (),
            out=out,
            table=table,
            previous=previous,
            quiet=True,
        )
    _summarise(scores, loaded.threshold, table)
    if scores.alarms:
        raise typer.Exit(1)


@app.command(short_help="Answer requests for risks on this machine, as an endpoint would.")
def serve(
    model: ModelArgument,
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port, on 127.0.0.1.")] = 8080,
    keep_answers: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each risk that is issued there, for 'heartline evaluate'.")
    ] = None,
    aws: AwsOption = False,
    stack: StackOption = None,
) -> None:
    """Run the model server on loopback, until Ctrl-C. It has no authentication of its own.

    POST /invocations takes a patient's records, as tables in JSON or as a FHIR bundle, or rows of inputs.

    Example: heartline serve approved --port 8080
    """
    from heartline.pipeline.api.models import load_model

    loaded = load_model(model, aws=aws, stack=stack)
    print_model(loaded)
    loaded.serve(port, keep_answers=keep_answers)


def _summarise(scores: "Scores", threshold: float, table: str | None) -> None:
    out = scores.file
    assert out
    _, unscored, drift, quality = (out.with_name(name) for name in score_files(out))
    report = scores.drift
    what = "rows" if "table_row" in scores else f"patients as of {report['as_of']}"
    print(f"Scored {report['scored']:,} {what}: {scores.written_to or out}")
    if report["scored"]:
        ages = scores.get("reading_age_days")
        span = " in the days that are left" if "days_left" in scores else ""
        print(f"  {report['flagged']:,} are flagged, at a risk of {threshold:.2%} or more{span}")
        if "newly_flagged" in scores:
            print(f"  {scores['newly_flagged'].sum():,} of them are newly flagged")
        if ages is not None and ages.notna().any():
            print(f"  Days since their latest reading: {ages.median():.0f} at the median, and {ages.max()} at most")
    print(f"Did not score {report['unscored']:,}: {unscored}")
    for reason, patients in scores.unscored["reason"].value_counts().items():
        print(f"  {patients:>7,}  {reason}")
    print(f"Drift and quality: {drift}, {quality}")
    print_findings(scores.findings)
    if scores.alarms and table:
        print(f"The table {table} was left as it was. Score again once each alarm is mended or accepted.")
    elif scores.alarms:
        print("The files are written, but do not act on them until each alarm is mended or accepted.")
