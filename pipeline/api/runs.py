"""Opening, comparing, exporting, stopping and retrying runs of the pipelines."""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from heartline.pipeline.api.arguments import Location
from heartline.pipeline.api.feature_rows import read_rows
from heartline.pipeline.api.following import aws_flags, follow_here, follow_retry_on_aws, require_verdict
from heartline.pipeline.api.histories import open_history
from heartline.pipeline.api.progress import tell
from heartline.pipeline.api.results import Evaluation, facts_table, shown
from heartline.pipeline.local.history import LocalHistory
from heartline.pipeline.local.launcher import retry_locally
from heartline.pipeline.runs import comparing, mlflow_export
from heartline.pipeline.runs.history import History, find_run, latest_trainings, recent_runs
from heartline.pipeline.runs.models import APPROVED, find_version
from heartline.pipeline.runs.records import ModelVersion, RunRecord
from heartline.pipeline.runs.results import publish
from heartline.processing.errors import HeartlineError, InputError
from heartline.processing.study import Study, migrated
from heartline.training.report.verdict import HEADLINE_METRICS, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run:
    """A run as it stood when it was opened. An AWS run's files are downloaded on first use."""

    def __init__(self, record: RunRecord, history: History, stack: str | None = None) -> None:
        self.record, self._history, self._stack = record, history, stack
        self.flags = aws_flags(stack) if record.where == "aws" else ""  # by which a command finds this run

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}>"

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def status(self) -> str:
        return self.record.status

    @property
    def model_version(self) -> int | None:
        return self.record.model_version

    @property
    def metrics(self) -> dict[str, float | None]:
        """By the names in evaluation.json. Empty if the run ended before Evaluate."""
        return self.record.metrics

    @property
    def study(self) -> Study:
        return migrated(self.record.study)

    @property
    def model(self) -> Path:
        return self._file("model.tar.gz")

    @property
    def report(self) -> Path:
        return self._file("report.html")

    def features(self) -> pd.DataFrame:
        """The feature table that the run built."""
        return read_rows(self._file("features.parquet").parent, self.study)

    def predictions(self) -> pd.DataFrame:
        """Each tested row's label and its risk from a model that never saw its patient."""
        return pd.read_parquet(self._file("predictions.parquet"))

    def scores(self) -> pd.DataFrame:
        """Of a run of the scoring pipeline."""
        if (self.folder / "scores.csv").exists():
            return pd.read_csv(self._file("scores.csv"), dtype={"patient_id": str}, float_precision="round_trip")
        return pd.read_parquet(self._file("scores.parquet"))

    def quality(self) -> dict[str, Any]:
        """The content of quality.json: what became of every record."""
        name = "scores.quality.json" if self.record.kind == "scoring" else "quality.json"
        return json.loads(self._file(name).read_bytes())

    def evaluation(self) -> dict[str, Any]:
        """The content of evaluation.json, with the metrics and the gate's verdict."""
        return json.loads(self._file("evaluation.json").read_bytes())

    def analysis(self) -> dict[str, Any]:
        """The analyses of the feature table, with the leak test."""
        return json.loads(self._file("analysis.json").read_bytes())

    def review(self) -> Evaluation:
        """The verdict, intervals, subgroups and charts of its report."""
        return Evaluation(self.evaluation(), self.quality(), self.predictions(), self.analysis())

    def chart(self, name: str) -> "Figure":
        """One of the report's charts.

        Args:
            name: The chart. A wrong name raises an InputError that lists the right ones.

        >>> type(heartline.open_run().chart("calibration")).__name__
        'Figure'
        """
        return self.review().chart(name)

    def logs(self, step: str) -> str:
        """What a job has logged.

        Args:
            step: The job: "process", "train", "evaluate" or "score".
        """
        return "\n".join(self._history.logs(self.record, step.title()))

    def save(self, out: Location) -> None:
        """Copy the results into a folder.

        Args:
            out: The folder.
        """
        if not self.record.evaluated:
            raise InputError(f"Run {self.id} has no whole set of results to copy: its status is {self.status}.")
        publish(self.folder, Path(out))

    def export(self, mlflow: Location, *, experiment: str | None = None) -> mlflow_export.MlflowRun:
        """Record the study, metrics, report and model in MLflow, and no patient's row.

        A run that is there already is not recorded twice.

        Args:
            mlflow: The tracking URI.
            experiment: By default the question's name.

        >>> heartline.open_run().export("sqlite:///mlflow.db").experiment
        'heart-failure-5y'
        """
        if self.record.kind == "scoring":
            raise InputError(f"Run {self.id} is a scoring run, whose results are patients' rows. Name a training run.")
        if not self.record.evaluated:
            raise InputError(f"Run {self.id} has no whole set of results to export: its status is {self.status}.")
        return mlflow_export.export(self.record, self.folder, fspath(mlflow), experiment)

    def stop(self) -> None:
        """Stop the run if it is still going."""
        if not self.record.active:
            raise InputError(f"Run {self.id} has ended already: its status is {self.status}.")
        if self.status == "running":
            self._history.stop(self.record)

    def retry(self, quiet: bool = False) -> "Run":
        """Go on from the step at which the run failed or was stopped.

        Args:
            quiet: Print no progress and no notes.
        """
        if self.record.active or self.record.evaluated:
            raise InputError(f"Run {self.id} has no failed step to go on from: its status is {self.status}.")
        if self.record.where == "aws":
            record = follow_retry_on_aws(self._history, self.record, self.flags, quiet)
        else:
            record = follow_here(partial(retry_locally, self.record), quiet)
        require_verdict(record, self.flags)
        return Run(record, self._history, self._stack)

    @cached_property
    def folder(self) -> Path:
        """The local folder with its files."""
        return self._history.results(self.record)

    def _file(self, name: str) -> Path:
        if not (self.folder / name).exists():
            raise HeartlineError(f"Run {self.id} has no {name}. Its status is {self.status}.")
        return self.folder / name

    def _repr_html_(self) -> str:
        record, cohort = self.record, self.record.cohort
        estimates = {
            title: estimate({"value": record.metrics[name], "interval": record.intervals.get(name)})
            for title, name in HEADLINE_METRICS
            if name in record.metrics
        }
        return facts_table(
            {"Run": self.id, "Status": self.status, "Model version": self.model_version, "Data": record.data}
            | {"Patients": f"{cohort['patients']:,}" if cohort else None, "Scored": record.scoring.get("scored")}
            | estimates
            | {"Failure": record.failure, "Refused because": record.refusals, "Notes": record.warnings}
        )


def open_run(run_id: str = "latest", *, aws: bool = False, stack: str | None = None) -> Run:
    """A run by its id, or the end of it.

    Args:
        run_id: The id, its end, or "latest".
        aws: Look on AWS, and not on this machine.
        stack: The CloudFormation stack on AWS. By default it is "heartline".

    >>> heartline.open_run().metrics["auc"] > 0.6
    True
    """
    history = open_history(aws, stack)
    return Run(find_run(history, run_id), history, stack)


def run_records(limit: int | None, aws: bool, stack: str | None) -> list[RunRecord]:
    return recent_runs(open_history(aws, stack), limit)


def list_runs(*, limit: int | None = None, aws: bool = False, stack: str | None = None) -> pd.DataFrame:
    """One row for each run, newest first, indexed by id.

    Args:
        limit: The most runs to list.
        aws: Look on AWS, and not on this machine.
        stack: The CloudFormation stack on AWS. By default it is "heartline".

    >>> heartline.list_runs(limit=1)["data"].tolist()
    ['DataFrames']
    """
    facts = ["id", "status", "started", "ended", "data", "model_version", "kind"]
    records = run_records(limit, aws, stack)
    rows = [{name: getattr(record, name) for name in facts} | record.metrics for record in records]
    return pd.DataFrame(rows, columns=None if rows else facts).astype({"model_version": "Int64"}).set_index("id")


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
        is_kept = str(entry.run) in history.run_ids()  # the registry outlasts pruned runs
        return comparing.registered(history, entry, history.run(str(entry.run)) if is_kept else None)
    run = name if isinstance(name, Run) else Run(find_run(history, str(name)), history)

    def predictions() -> pd.DataFrame | None:
        """Each tested row's label and its risk from a model that never saw its patient."""
        try:
            return run.predictions()
        except HeartlineError:  # the history outlasts files that were cleared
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
    tell(notes, quiet)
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
    return shown(
        overlay({each.id: each.evaluation() for each in opened}, comparing.cautions([e.record for e in opened]))
    )


def prune(keep: int, older_than_days: float) -> tuple[list[str], int]:
    """`prune_runs`, which also gives the bytes freed."""
    return LocalHistory().prune(keep, older_than_days)


def prune_runs(keep: int = 10, older_than_days: float = 0) -> list[str]:
    """Remove old local runs and their checkpoints, and give their ids. Registered models stay.

    Args:
        keep: Keep so many of the newest runs.
        older_than_days: Remove only the runs that are older than this.

    >>> heartline.prune_runs(keep=100)
    []
    """
    return prune(keep, older_than_days)[0]
