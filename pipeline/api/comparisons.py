"""Comparing runs and registered models: their metrics in one table, and their curves in one figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from heartline.common.errors import HeartlineError, InputError
from heartline.pipeline.api.display import displayable
from heartline.pipeline.api.histories import open_history
from heartline.pipeline.api.progress import print_notes
from heartline.pipeline.api.runs import Run, open_run
from heartline.pipeline.runs import comparing
from heartline.pipeline.runs.history import History, find_run, latest_trainings
from heartline.pipeline.runs.models import APPROVED, find_version
from heartline.pipeline.runs.records import ModelVersion

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def side_by_side(
    runs: Sequence[Run | str | int], aws: bool = False, stack: str | None = None
) -> tuple[list[str], dict[str, list[Any]], list[str]]:
    """The runs' ids, their values by name, and cautions. With no runs named, the latest two are taken."""
    history = open_history(aws, stack)
    named = runs or [Run(record, history, stack) for record in reversed(latest_trainings(history, 2))]
    sides = [_side(history, each) for each in named]
    if len(sides) < 2:
        raise InputError("A comparison needs two runs or more. 'heartline runs list' shows their ids.")
    records = [side.record for side in sides]
    return [record.id for record in records], comparing.compare(sides), comparing.cautions(records)


def _side(history: History, name: Run | str | int) -> comparing.Compared:
    if not isinstance(name, Run) and (entry := _version_named(history, name)):
        is_kept = str(entry.run) in history.run_ids()  # its run may have been pruned
        return comparing.registered(history, entry, history.run(str(entry.run)) if is_kept else None)
    run = name if isinstance(name, Run) else Run(find_run(history, str(name)), history)

    def predictions() -> pd.DataFrame | None:
        try:
            return run.predictions()
        except HeartlineError:  # its files may have been cleared
            return None

    return comparing.Compared(run.record, predictions)


def _version_named(history: History, name: str | int) -> ModelVersion | None:
    """Digits may also end a run's id. They mean a version if there is one of that number."""
    if isinstance(name, int) or name.partition(":")[0] == APPROVED:
        return find_version(history.models(), str(name))
    if name.isdecimal():
        return next((entry for entry in history.models() if str(entry.version) == name), None)
    return None


def compare_runs(
    *runs: Run | str | int, aws: bool = False, stack: str | None = None, quiet: bool = False
) -> pd.DataFrame:
    """A column for each run: cohort, metrics, intervals, the paired difference from the first, and differing settings.

    A model's version or "approved:NAME" stands for its run. With no runs named, the latest two are compared. If their
    questions or cohorts differ, that is printed, and kept in `attrs["notes"]`.

    Args:
        *runs: Runs or their ids, models' versions, or "approved:NAME".
        aws: Look on AWS, and not on this machine.
        stack: The CloudFormation stack on AWS. By default it is "heartline".
        quiet: Print no progress and no notes.

    >>> heartline.compare_runs("latest", "latest").loc["paired.auc_difference"].iloc[1]
    0.0
    """
    ids, values, notes = side_by_side(runs, aws, stack)
    table = pd.DataFrame.from_dict(values, orient="index", columns=ids)
    table.attrs["notes"] = notes
    print_notes(notes, quiet)
    return table


def overlay_runs(*runs: Run | str) -> "Figure":
    """The runs' ROC curves and calibration, one over the other.

    Args:
        *runs: Runs or their ids.

    >>> len(heartline.overlay_runs("latest").axes)
    2
    """
    from heartline.pipeline.runs.overlay import overlay  # Matplotlib is slow to import

    opened = [open_run(each) if isinstance(each, str) else each for each in runs]
    cautions = comparing.cautions([run.record for run in opened])
    return displayable(overlay({run.id: run.evaluation() for run in opened}, cautions))
