"""Following a run of either pipeline to its end, here or on AWS.

What the user can do next after an interruption or a failure is added to the exception as a note.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from heartline.common.errors import HeartlineError
from heartline.pipeline.api.progress import RunProgress
from heartline.pipeline.runs.history import History
from heartline.pipeline.runs.records import RunRecord, Show

if TYPE_CHECKING:
    from heartline.pipeline.aws.execution import Execution
    from heartline.pipeline.aws.history import AwsHistory


def aws_flags(stack: str | None) -> str:
    return f" --aws --stack {stack}" if stack else " --aws"


def follow_here(run: Callable[[Show], RunRecord], quiet: bool) -> RunRecord:
    try:
        with _showing(quiet) as show:
            return run(show)
    except KeyboardInterrupt as interruption:
        interruption.add_note("Stopped. The same command goes on from the last whole step.")
        raise


def follow_on_aws(launch: "Execution", flags: str, wait: bool, quiet: bool) -> RunRecord:
    try:
        with _showing(quiet) as show:
            launch.start(show)
            if wait:
                launch.follow(show)
    except (KeyboardInterrupt, HeartlineError) as error:
        if launch.record.id:
            error.add_note(_still_running(launch.record.id, flags))
        elif isinstance(error, KeyboardInterrupt) and launch.may_have_started:
            error.add_note(f"A run may have started. Look with: heartline runs list{flags}")
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("Stopped before any run was started on AWS.")
        raise
    if not (wait or quiet):
        print(_still_running(launch.record.id, flags))
    return launch.record


def follow_retry_on_aws(history: History, record: RunRecord, flags: str, quiet: bool) -> RunRecord:
    from heartline.pipeline.aws.execution import follow  # boto3 is slow to import

    on_aws = cast("AwsHistory", history)
    try:
        with _showing(quiet) as show:
            return follow(on_aws, on_aws.retry(record), show)
    except KeyboardInterrupt as interruption:
        interruption.add_note(_still_running(record.id, flags))
        raise


def require_verdict(record: RunRecord, flags: str = "") -> None:
    """Raise what kept a run that has ended from reaching the gate's verdict."""
    try:
        record.require_verdict()
    except HeartlineError as error:
        if record.status == "failed" and not record.bad_input:
            error.add_note(f"Logs: heartline runs logs {record.id}{flags}")
        raise


@contextmanager
def _showing(quiet: bool) -> Iterator[Show]:
    if quiet:
        yield lambda _: None
    else:
        with RunProgress() as progress:
            yield progress.show


def _still_running(run_id: str, flags: str) -> str:
    return (
        f"Run {run_id} goes on running on AWS.\n"
        f"  See it:  heartline runs show {run_id}{flags}\n  Stop it: heartline runs stop {run_id}{flags}"
    )
