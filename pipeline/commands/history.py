"""`heartline runs`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from heartline.pipeline.commands.options import AwsOption, JsonOption, StackOption
from heartline.processing.errors import InputError

app = typer.Typer()
runs = typer.Typer(no_args_is_help=True, help="See, compare, stop and retry runs.\n\nExample: heartline runs list")
app.add_typer(runs, name="runs")


class JobStep(StrEnum):
    process = "process"
    train = "train"
    evaluate = "evaluate"
    score = "score"


RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, the end of it, or 'latest'.")]


@runs.command("list")
def list_runs(
    limit: Annotated[int, typer.Option(metavar="N", min=0, help="At most this many; 0 for all.")] = 0,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first.

    Example: heartline runs list --aws --limit 10
    """
    from heartline.pipeline.commands import screens
    from heartline.pipeline.runs.history import open_history, recent_runs

    found = recent_runs(open_history(aws, stack), limit or None)
    if as_json:
        screens.print_json(found)
    elif found:
        screens.print_runs(found)
    else:
        print("There are no runs yet. Start one with 'heartline run'.")


@runs.command()
def show(
    run: RunArgument = "latest",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also copy its results into this folder.")] = None,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's data, steps, metrics and verdict. With --json, its whole study too.

    Example: heartline runs show latest --out results/
    """
    from heartline.pipeline.commands import screens
    from heartline.pipeline.runs.history import find_run, open_history
    from heartline.pipeline.runs.results import publish

    history = open_history(aws, stack)
    record = find_run(history, run)
    if out and not record.evaluated:
        raise InputError(f"Run {record.id} has no whole set of results to copy: its status is {record.status}.")
    if out:
        publish(history.results(record), out)
    (screens.print_json if as_json else screens.print_run)(record)


@runs.command()
def logs(
    run: RunArgument = "latest",
    step: Annotated[JobStep | None, typer.Option(case_sensitive=False, help="Only this step's log.")] = None,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print what a run's jobs have logged.

    Example: heartline runs logs latest --step train
    """
    from heartline.pipeline.commands import screens
    from heartline.pipeline.runs.history import find_run, open_history

    history = open_history(aws, stack)
    record = find_run(history, run)
    names = [step.title()] if step else ["Executor", *(name.title() for name in JobStep)]
    found = {name: lines for name in names if (lines := list(history.logs(record, name)))}
    if as_json:
        screens.print_json(found)
        return
    for name, lines in found.items():
        print(f"== {name} ==", *lines, sep="\n")
    if not found:
        print(f"Run {record.id} has logged nothing{f' in {step.title()}' if step else ''}.")


@runs.command(short_help="Put runs' metrics and settings side by side.")
def compare(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Two or more runs. Default: the latest two.")
    ] = None,
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put runs' metrics side by side, with the data, study keys and versions in which they differ.

    Example: heartline runs compare 3f2a latest
    """
    from heartline.pipeline.commands import screens
    from heartline.pipeline.runs import comparing
    from heartline.pipeline.runs.history import find_run, latest_trainings, open_history

    history = open_history(aws, stack)
    records = [find_run(history, name) for name in names] if names else latest_trainings(history, 2)[::-1]
    if len(records) < 2:
        raise InputError("A comparison needs two runs or more. 'heartline runs list' shows their ids.")
    ids = [record.id for record in records]
    values, notes = comparing.compare(history.results, records), comparing.cautions(records)
    if as_json:
        return screens.print_json({"runs": ids, "values": values, "notes": notes})
    screens.print_comparison(ids, values)
    for note in notes:
        screens.print_labelled("Note: ", note)


@runs.command()
def stop(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, the end of it, or 'latest'.")],
    aws: AwsOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask a run to stop.

    Example: heartline runs stop latest --aws
    """
    from heartline.pipeline.commands import screens
    from heartline.pipeline.runs.history import find_run, open_history

    history = open_history(aws, stack)
    record = find_run(history, run)
    if not record.active:
        raise InputError(f"Run {record.id} has ended already: its status is {record.status}.")
    if record.status == "running":
        history.stop(record)
    if as_json:
        screens.print_json({"id": record.id, "status": "stopping"})
    else:
        print(f"Run {record.id} is stopping.")


@runs.command()
def retry(run: RunArgument = "latest", aws: AwsOption = False, stack: StackOption = None) -> None:
    """Go on with a failed or stopped run, from the step that did not finish.

    Example: heartline runs retry latest --aws
    """
    from heartline.pipeline.commands.following import INTERRUPTED, aws_flags, conclude, follow_here, still_running
    from heartline.pipeline.commands.screens import Progress
    from heartline.pipeline.runs.history import find_run, open_history

    history, flags = open_history(aws, stack), aws_flags(stack) if aws else ""
    record = find_run(history, run)
    if record.active or record.evaluated:
        raise InputError(f"Run {record.id} has no failed step to go on from: its status is {record.status}.")
    if not aws:
        return conclude(follow_here(lambda show: history.retry(record, show)), history, None)
    try:
        with Progress() as progress:
            record = history.retry(record, progress.show)
    except KeyboardInterrupt:
        typer.echo(still_running(record.id, flags), err=True)
        raise typer.Exit(INTERRUPTED) from None
    conclude(record, history, None, flags)


@runs.command()
def prune(
    keep: Annotated[int, typer.Option(metavar="N", min=0, help="Keep the newest N runs.")] = 10,
    older_than: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=36500, help="Also keep every run younger than this.")
    ] = 0,
    as_json: JsonOption = False,
) -> None:
    """Remove old local runs and their checkpoints. Registered models stay.

    Example: heartline runs prune --keep 5
    """
    from heartline.pipeline.commands import screens
    from heartline.pipeline.local.history import LocalHistory

    removed, freed = LocalHistory().prune(keep, older_than)
    if as_json:
        screens.print_json({"removed": removed, "bytes_freed": freed})
    else:
        print(f"Removed {len(removed)} run{'' if len(removed) == 1 else 's'}, and freed {freed / 1e6:.1f} MB.")
