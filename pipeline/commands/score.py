"""`heartline score` and `heartline serve`."""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heartline.pipeline.commands.applied import applied_study
from heartline.pipeline.commands.options import AwsOption, StackOption
from heartline.pipeline.commands.trained import DataEnd, ModelArgument, ReadingStudy
from heartline.processing.errors import InputError

if TYPE_CHECKING:
    from heartline.pipeline.runs.models import Fetched
    from heartline.pipeline.runs.records import ModelVersion
    from heartline.pipeline.runs.scoring_request import ScoringRequest

app = typer.Typer()


@app.command(short_help="Give each eligible patient's risk, with its reasons.")
def score(
    model: Annotated[
        str | None,
        typer.Argument(metavar="MODEL", help="A version, 'approved', or a model.tar.gz, its folder or s3:// address."),
    ] = None,
    data: Annotated[
        str | None, typer.Argument(metavar="DATA", help="A folder of records, an s3:// prefix or a database's URL.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A .csv or .parquet file for the scores.")] = None,
    as_of: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The scoring date. Default: the data's end."),
    ] = None,
    study: ReadingStudy = None,
    data_end: DataEnd = None,
    pipeline: Annotated[
        bool, typer.Option("--pipeline", help="Run the scoring pipeline here. Large drift then fails the run.")
    ] = False,
    aws: Annotated[
        bool, typer.Option("--aws", help="Use the registry on AWS. Records in S3 are scored there, by the pipeline.")
    ] = False,
    stack: StackOption = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="With --aws: start the pipeline and return.")] = False,
) -> None:
    """Give each eligible patient's risk and its top reasons. Files beside it list the others, the drift and the
    records' quality.

    With --pipeline or --aws, MODEL is 'approved' unless you give one. With --aws, DATA is the stack's by default.

    Example: heartline score approved records/ --out scores.csv
    """
    from heartline.pipeline.runs.models import APPROVED, fetch_model, names_a_version
    from heartline.pipeline.runs.scoring_request import ScoringRequest
    from heartline.pipeline.storage.locations import is_s3

    if (aws or pipeline) and not data and not (model and names_a_version(model)):
        model, data = APPROVED, model
    on_sagemaker = aws and (pipeline or not data or is_s3(data))
    misuses = {
        "Name a model and records: heartline score MODEL DATA --out FILE.": not (data or on_sagemaker),
        "Name a file for the scores with --out.": not (out or pipeline or on_sagemaker),
        "--out is a file on this machine. The pipeline keeps scores in S3: add --aws.": str(out).startswith("s3:/"),
        "--stack needs --aws.": stack and not aws,
        "--no-wait needs --aws, and records in S3.": no_wait and not on_sagemaker,
        "--no-wait leaves no scores for --out. Fetch them later: heartline runs show --aws --out DIR": no_wait and out,
    }
    for message, misused in misuses.items():
        if misused:
            raise InputError(message)

    day = as_of.date() if as_of else None
    if out and not (pipeline or on_sagemaker):
        return _score_here(fetch_model(str(model), aws=aws, stack=stack), str(data), out, day, study, data_end)
    form = out.suffix.lower().lstrip(".") if out else "csv"
    request = ScoringRequest(data or "", str(model), study, day, data_end.date() if data_end else None, form)
    _run_pipeline(request, out, on_sagemaker, stack, wait=not no_wait)


@app.command(short_help="Answer requests for risks on this machine, as an endpoint would.")
def serve(
    model: ModelArgument,
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port, on 127.0.0.1.")] = 8080,
    aws: AwsOption = False,
    stack: StackOption = None,
) -> None:
    """Run the model server on loopback, until Ctrl-C. It has no authentication of its own.

    Example: heartline serve approved --port 8080
    """
    import socket

    from heartline.pipeline.runs.models import model_file
    from heartline.training.model import load_model
    from heartline.training.scoring.serve import serve as serve_forever

    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise InputError(f"Port {port} is in use, or not allowed. Choose another --port.") from None
    with model_file(model, aws=aws, stack=stack) as (path, entry):
        _admit(entry)
        load_model(path)  # so that a wrong file is named before we say that we serve
        print(f"Serving on http://127.0.0.1:{port}/invocations. Ctrl-C stops it.", flush=True)
        serve_forever(path, "127.0.0.1", port)


def _admit(entry: "ModelVersion | None") -> None:
    from heartline.pipeline.runs.models import refuse_rejected

    refuse_rejected(entry)
    if entry:
        print(f"Version {entry.version}, {'not yet approved' if entry.status == 'pending' else entry.status}")


def _score_here(
    fetched: "Fetched", data: str, out: Path, as_of: date | None, study: Path | None, data_end: datetime | None
) -> None:
    from heartline.pipeline.api.progress import showing_progress
    from heartline.pipeline.commands.screens import print_labelled
    from heartline.training.scoring.files import score_files, score_to_files

    _, unscored, drift, quality = (out.with_name(name) for name in score_files(out))
    _admit(fetched.registered)
    applied = applied_study(fetched.model, study, data_end)
    with showing_progress():
        found, report = score_to_files(fetched, data, out, applied, as_of)

    print(f"Scored {report['scored']:,} patients as of {found.as_of}: {out}")
    if report["scored"]:
        ages = found.scores["reading_age_days"]
        print(f"  {report['flagged']:,} are flagged, at a risk of {fetched.model.threshold:.2%} or more")
        if ages.notna().any():
            print(f"  Days since their latest reading: {ages.median():.0f} at the median, and {ages.max()} at most")
    print(f"Did not score {report['unscored']:,}: {unscored}")
    for reason, patients in found.unscored["reason"].value_counts().items():
        print(f"  {patients:>7,}  {reason}")
    print(f"Drift and quality: {drift}, {quality}")
    for table, counts in found.quality["tables"].items():
        for reason, rows in counts["set_aside"].items():
            print_labelled("Note: ", f"Rows of {table} set aside: {rows:,} ({reason})")
    for note in found.notes:
        print_labelled("Note: ", note)


def _run_pipeline(request: "ScoringRequest", out: Path | None, aws: bool, stack: str | None, wait: bool) -> None:
    from heartline.pipeline.commands.following import aws_flags, conclude, follow_here, follow_on_aws
    from heartline.pipeline.runs.history import open_history
    from heartline.processing.output.files import check_replaceable
    from heartline.training.scoring.files import score_files

    if out:
        check_replaceable(out.parent, score_files(out), "score")
    if aws:
        from heartline.pipeline.aws.scoring import AwsScoring

        launch = AwsScoring(request, stack)
        follow_on_aws(launch, aws_flags(stack), wait)
        if wait:
            conclude(launch.record, launch.history, out, aws_flags(stack))
    else:
        from heartline.pipeline.local.launcher import run_locally

        conclude(follow_here(lambda show: run_locally(request, show)), open_history(), out)
