"""Following a run of either pipeline on the screen, here or on AWS, and saying how it ended."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from heartline.pipeline.commands.screens import Progress, print_summary
from heartline.pipeline.runs.history import History
from heartline.pipeline.runs.records import RunRecord, Show
from heartline.pipeline.runs.results import publish, publish_scores
from heartline.processing.errors import HeartlineError

if TYPE_CHECKING:
    from heartline.pipeline.aws.execution import Execution

INTERRUPTED = 130


def aws_flags(stack: str | None) -> str:
    return " --aws" + (f" --stack {stack}" if stack else "")


def follow_here(run: Callable[[Show], RunRecord]) -> RunRecord:
    try:
        with Progress() as progress:
            return run(progress.show)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from the last whole step.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


def still_running(run_id: str, flags: str) -> str:
    return (
        f"Run {run_id} goes on running on AWS.\n"
        f"  See it:  heartline runs show {run_id}{flags}\n  Stop it: heartline runs stop {run_id}{flags}"
    )


def follow_on_aws(launch: "Execution", flags: str, wait: bool) -> None:
    try:
        with Progress() as progress:
            launch.start(progress.show)
            if wait:
                launch.follow(progress.show)
    except KeyboardInterrupt:
        unsure = f"A run may have started. Look with: heartline runs list{flags}"
        before_start = unsure if launch.may_have_started else "Stopped before any run was started on AWS."
        print(still_running(launch.record.id, flags) if launch.record.id else before_start, file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    except HeartlineError:
        if launch.record.id:
            print(still_running(launch.record.id, flags))
        raise
    if not wait:
        print(still_running(launch.record.id, flags))


def conclude(record: RunRecord, history: History, out: Path | None, flags: str = "") -> None:
    """Print the verdict, and copy the results to `out`: a folder, or for a scoring run the file of scores."""
    if record.status == "failed" and not record.bad_input:
        print(f"Logs: heartline runs logs {record.id}{flags}", flush=True)
    record.require_verdict()
    print_summary(record)
    is_training = record.kind == "training"
    if out:
        (publish if is_training else publish_scores)(history.results(record), out)
    print(f"\nResults: {out or record.results}")
    if record.where == "aws" and not out:
        print(f"Fetch:   heartline runs show {record.id}{flags} --out DIR")
    elif is_training:
        print(f"Report:  {Path(out or str(record.results)) / 'report.html'}")
    if is_training and record.model_version:
        print(f"Approve: heartline models approve {record.model_version}{flags}")
    if record.status != "succeeded":
        raise typer.Exit(1)
