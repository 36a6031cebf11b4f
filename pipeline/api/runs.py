"""Launching, opening and comparing runs of the pipelines."""

import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from heartline.pipeline.api.arguments import Data, Day, Location, StudyKeys, as_day, located
from heartline.pipeline.api.results import Evaluation, facts_table, shown
from heartline.pipeline.api.tables import Engine, SampleMethod, load_study, read_table, tell
from heartline.pipeline.commands.screens import Progress
from heartline.pipeline.local.history import LocalHistory
from heartline.pipeline.local.launcher import run_locally
from heartline.pipeline.runs import comparing
from heartline.pipeline.runs.history import History, find_run, open_history, recent_runs
from heartline.pipeline.runs.models import APPROVED
from heartline.pipeline.runs.records import RunRecord, Show
from heartline.pipeline.runs.results import check_out, publish
from heartline.pipeline.runs.scoring_request import ScoringRequest
from heartline.pipeline.runs.training_request import Request
from heartline.pipeline.runs.variant import Variant, definition_json
from heartline.processing.errors import HeartlineError, InputError
from heartline.processing.study import Study, migrated

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from heartline.pipeline.aws.execution import Execution


class Run:
    """A run as it stood when it was opened. An AWS run's files are downloaded on first use."""

    def __init__(self, record: RunRecord, history: History) -> None:
        self.record, self._history = record, history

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
        return read_table(self._file("features.parquet").parent, self.study)

    def predictions(self) -> pd.DataFrame:
        return pd.read_parquet(self._file("predictions.parquet"))

    def scores(self) -> pd.DataFrame:
        """Of a run of the scoring pipeline."""
        if (self._results / "scores.csv").exists():
            return pd.read_csv(self._file("scores.csv"), dtype={"patient_id": str}, float_precision="round_trip")
        return pd.read_parquet(self._file("scores.parquet"))

    def quality(self) -> dict[str, Any]:
        return json.loads(self._file("scores." * (self.record.kind == "scoring") + "quality.json").read_bytes())

    def evaluation(self) -> dict[str, Any]:
        return json.loads(self._file("evaluation.json").read_bytes())

    def analysis(self) -> dict[str, Any]:
        return json.loads(self._file("analysis.json").read_bytes())

    def review(self) -> Evaluation:
        """The verdict, intervals, subgroups and charts of its report."""
        return Evaluation(self.evaluation(), self.quality(), self.predictions(), self.analysis())

    def chart(self, name: str) -> "Figure":
        """One of the report's charts.

        >>> type(heartline.open_run().chart("calibration")).__name__
        'Figure'
        """
        return self.review().chart(name)

    def logs(self, step: str) -> str:
        """What the job "process", "train", "evaluate" or "score" has logged."""
        return "\n".join(self._history.logs(self.record, step.title()))

    def save(self, out: Location) -> None:
        """Copy the results into a folder."""
        self.record.require_verdict()
        publish(self._results, Path(out))

    def stop(self) -> None:
        if not self.record.active:
            raise InputError(f"Run {self.id} has ended already: its status is {self.status}.")
        self._history.stop(self.record)

    def retry(self, quiet: bool = False) -> "Run":
        """Go on from the step at which the run failed or was stopped."""
        if self.record.active or self.record.evaluated:
            raise InputError(f"Run {self.id} has no failed step to go on from: its status is {self.status}.")
        return _followed(lambda show: self._history.retry(self.record, show), self._history, quiet)

    @cached_property
    def _results(self) -> Path:
        return self._history.results(self.record)

    def _file(self, name: str) -> Path:
        if not (self._results / name).exists():
            raise HeartlineError(f"Run {self.id} has no {name}. Its status is {self.status}.")
        return self._results / name

    def _repr_html_(self) -> str:
        from heartline.training.report.verdict import HEADLINE_METRICS, estimate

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


@dataclass(frozen=True)
class _FromDataFrames(Request):
    """The history should not name the temporary folder that the tables were written to."""

    def new_record(self, run_id: str, where: Literal["local", "docker", "aws"]) -> RunRecord:
        return super().new_record(run_id, where).model_copy(update={"data": "DataFrames"})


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

    An `image` runs the jobs in Docker, unless `aws`. `on_aws` takes the command's other options, such as `stack`.

    >>> heartline.run(records, quiet=True).status
    'succeeded'
    """
    if (on_aws or not wait) and not aws:
        raise InputError(f"`{next(iter(on_aws), 'wait=False')}` is no option of a local run. Did you mean aws=True?")
    if out and not wait:
        raise InputError("wait=False leaves no results for `out`. Open the run later, and call its `save`.")
    if out:
        check_out(Path(out))
    with located(data) as location:
        kind = _FromDataFrames if isinstance(data, Mapping) else Request
        request = kind.of(location, load_study(study), sample, sample_by, engine)
        if aws:
            from heartline.pipeline.aws.launcher import AwsRun, Target

            done = _on_aws(AwsRun(request, Target(image=image, **on_aws)), wait, quiet)
        else:
            done = _followed(lambda show: run_locally(request, show, image), open_history(), quiet)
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
    quiet: bool = False,
    aws: bool = False,
    stack: str | None = None,
    wait: bool = True,
) -> Run:
    """Run the scoring pipeline with a registered model. On large drift its status is "drifted"."""
    if isinstance(study, Mapping):
        raise InputError("The scoring pipeline takes its study as a file. For a dict, use a model's `score`.")
    with located(data) as location:
        own = Path(study) if study else None
        request = ScoringRequest(location, str(model), own, as_day(as_of), as_day(data_end), "parquet")
        if not aws:
            return _followed(lambda show: run_locally(request, show), open_history(aws, stack), quiet)
        from heartline.pipeline.aws.scoring import AwsScoring

        return _on_aws(AwsScoring(request, stack), wait, quiet)


def _followed(work: Callable[[Show], RunRecord], history: History, quiet: bool, to_the_end: bool = True) -> Run:
    with nullcontext() if quiet else Progress() as progress:
        record = work(progress.show if progress else lambda _: None)
    if to_the_end:
        record.require_verdict()
    return Run(record, history)


def _on_aws(launch: "Execution", wait: bool, quiet: bool) -> Run:
    def work(show: Show) -> RunRecord:
        launch.start(show)
        if wait:
            launch.follow(show)
        return launch.record

    return _followed(work, launch.history, quiet, to_the_end=wait)


def open_run(run_id: str = "latest", *, aws: bool = False, stack: str | None = None) -> Run:
    """A run by its id, or the end of it.

    >>> heartline.open_run().metrics["auc"] > 0.6
    True
    """
    history = open_history(aws, stack)
    return Run(find_run(history, run_id), history)


def list_runs(*, limit: int | None = None, aws: bool = False, stack: str | None = None) -> pd.DataFrame:
    """One row for each run, newest first, indexed by id.

    >>> heartline.list_runs(limit=1)["data"].tolist()
    ['DataFrames']
    """
    facts = ["id", "status", "started", "ended", "data", "model_version", "kind"]
    records = recent_runs(open_history(aws, stack), limit)
    rows = [{name: getattr(record, name) for name in facts} | record.metrics for record in records]
    return pd.DataFrame(rows, columns=None if rows else facts).astype({"model_version": "Int64"}).set_index("id")


def _opened(runs: tuple[Run | str, ...]) -> list[Run]:
    return [open_run(each) if isinstance(each, str) else each for each in runs]


def compare_runs(*runs: Run | str, quiet: bool = False) -> pd.DataFrame:
    """A column for each run: cohort, metrics, intervals, the paired difference from the first, and differing settings.

    If their questions or cohorts differ, that is printed, and kept in `attrs["notes"]`. Ids name local runs.

    >>> heartline.compare_runs("latest", "latest").loc["paired.auc_difference"].iloc[1]
    0.0
    """
    opened = _opened(runs)
    records, owners = [each.record for each in opened], {each.id: each for each in opened}
    values = comparing.compare(lambda record: owners[record.id]._results, records)
    table = pd.DataFrame.from_dict(values, orient="index", columns=[record.id for record in records])
    table.attrs["notes"] = comparing.cautions(records)
    tell(table.attrs["notes"], quiet)
    return table


def overlay_runs(*runs: Run | str) -> "Figure":
    """The runs' ROC curves and calibration, one over the other.

    >>> len(heartline.overlay_runs("latest").axes)
    2
    """
    from heartline.pipeline.runs.overlay import overlay

    opened = _opened(runs)
    return shown(
        overlay({each.id: each.evaluation() for each in opened}, comparing.cautions([e.record for e in opened]))
    )


def prune_runs(keep: int = 10, older_than_days: float = 0) -> list[str]:
    """Remove old local runs and their checkpoints, and give their ids. Registered models stay.

    >>> heartline.prune_runs(keep=100)
    []
    """
    return LocalHistory().prune(keep, older_than_days)[0]


def definition(
    *, engine: Engine = None, sampled: bool = False, spot: bool = False, scoring: bool = False
) -> dict[str, Any]:
    """A SageMaker pipeline's definition, as `heartline definition` prints it. It needs no credentials."""
    return json.loads(definition_json(Variant(spark=engine == "spark", sampled=sampled, spot=spot, scoring=scoring)))
