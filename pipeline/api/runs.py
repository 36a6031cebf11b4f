"""`Run`, the handle on one run of a pipeline, and finding, listing and pruning runs."""

import json
from functools import cached_property, partial
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from heartline.common.errors import HeartlineError, InputError
from heartline.pipeline.api.arguments import Location
from heartline.pipeline.api.display import facts_table
from heartline.pipeline.api.evaluations import Evaluation
from heartline.pipeline.api.feature_rows import read_rows
from heartline.pipeline.api.following import aws_flags, follow_here, follow_retry_on_aws, require_verdict
from heartline.pipeline.api.histories import open_history
from heartline.pipeline.local.history import LocalHistory
from heartline.pipeline.local.launcher import retry_locally
from heartline.pipeline.runs import mlflow_export
from heartline.pipeline.runs.history import History, find_run, recent_runs
from heartline.pipeline.runs.records import RunRecord
from heartline.pipeline.runs.results import publish
from heartline.processing.study import Study, migrated
from heartline.training.report.verdict import HEADLINE_METRICS, estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run:
    """A run of the training or the scoring pipeline, as it stood when it was opened.

    `run`, `run_scoring` and `open_run` give one. An AWS run's files are downloaded on first use.

    Attributes:
        record: All that the history keeps of it, as `heartline runs show --json` prints it.
        flags: The flags that a command needs to find this run, such as " --aws". Empty for a local run.

    >>> run = heartline.open_run()
    >>> run.status, run.model_version, run.report.name
    ('succeeded', 1, 'report.html')
    """

    def __init__(self, record: RunRecord, history: History, stack: str | None = None) -> None:
        self.record, self._history, self._stack = record, history, stack
        self.flags = aws_flags(stack) if record.where == "aws" else ""

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}>"

    @property
    def id(self) -> str:
        """Its id. A local one is the start time in UTC and four more characters."""
        return self.record.id

    @property
    def status(self) -> str:
        """Such as "running", "succeeded", "refused" by the gate, "drifted" after an alarm, or "failed"."""
        return self.record.status

    @property
    def model_version(self) -> int | None:
        """The version that it registered, or that it scored with. None if there is none."""
        return self.record.model_version

    @property
    def metrics(self) -> dict[str, float | None]:
        """The metrics' values, by their names in evaluation.json. Empty if the run ended before Evaluate."""
        return self.record.metrics

    @property
    def study(self) -> Study:
        """The study that it was given."""
        return migrated(self.record.study)

    @property
    def model(self) -> Path:
        """The path of its model.tar.gz, which `load_model` opens."""
        return self._file("model.tar.gz")

    @property
    def report(self) -> Path:
        """The path of its report.html."""
        return self._file("report.html")

    def features(self) -> pd.DataFrame:
        """The feature table that the run built.

        >>> list(heartline.open_run().features().columns[:4])
        ['patient_id', 'index_date', 'split', 'label']
        """
        return read_rows(self._file("features.parquet").parent, self.study)

    def predictions(self) -> pd.DataFrame:
        """Each tested row's label and its risk from a model that never saw its patient.

        >>> mean_risk = heartline.open_run().predictions().groupby("label")["risk"].mean()
        >>> bool(mean_risk[1] > mean_risk[0])
        True
        """
        return pd.read_parquet(self._file("predictions.parquet"))

    def scores(self) -> pd.DataFrame:
        """Each scored patient's risk and reasons, from a run of the scoring pipeline.

        >>> scores = heartline.run_scoring(records, model=1, quiet=True).scores()
        >>> bool(scores["risk"].between(0, 1).all())
        True
        """
        if (self.folder / "scores.csv").exists():
            return pd.read_csv(self._file("scores.csv"), dtype={"patient_id": str}, float_precision="round_trip")
        return pd.read_parquet(self._file("scores.parquet"))

    def quality(self) -> dict[str, Any]:
        """The content of quality.json: what became of every record.

        >>> run = heartline.open_run()
        >>> run.quality()["result"]["rows"] == len(run.features())
        True
        """
        name = "scores.quality.json" if self.record.kind == "scoring" else "quality.json"
        return json.loads(self._file(name).read_bytes())

    def evaluation(self) -> dict[str, Any]:
        """The content of evaluation.json, with the metrics and the gate's verdict.

        >>> heartline.open_run().evaluation()["gate"]["refusals"]
        []
        """
        return json.loads(self._file("evaluation.json").read_bytes())

    def analysis(self) -> dict[str, Any]:
        """The content of analysis.json: the analyses of the feature table, with the leak test.

        >>> [each for each in heartline.open_run().analysis()["warnings"] if each["kind"] == "leakage"]
        []
        """
        return json.loads(self._file("analysis.json").read_bytes())

    def review(self) -> Evaluation:
        """The verdict, intervals, subgroups and charts of its report.

        >>> heartline.open_run().review().headline
        'the model passes the gate, and beats age and sex alone'
        """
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

        >>> heartline.open_run().logs("train").splitlines()[-1]
        'Finished train.'
        """
        return "\n".join(self._history.logs(self.record, step.title()))

    def save(self, out: Location) -> None:
        """Copy the results into a folder.

        Args:
            out: The folder. Results that an earlier run left there are replaced.

        >>> heartline.open_run().save("results")
        >>> heartline.load_model("results").version
        1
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
        """Ask the run to stop. An InputError says so if it has ended already.

        >>> heartline.open_run(aws=True).stop()
        """
        if not self.record.active:
            raise InputError(f"Run {self.id} has ended already: its status is {self.status}.")
        if self.status == "running":
            self._history.stop(self.record)

    def retry(self, quiet: bool = False) -> "Run":
        """Go on from the step at which the run failed or was stopped, and give the run once it has ended.

        Args:
            quiet: Print no progress and no notes.

        >>> failed = heartline.open_run(aws=True)
        >>> failed.status, failed.retry(quiet=True).status
        ('failed', 'succeeded')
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


def prune(keep: int, older_than_days: float) -> tuple[list[str], int]:
    """Remove old local runs, and give their ids and the bytes freed."""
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
