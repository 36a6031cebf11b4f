"""What is kept of a run and of a registered model. `--json` prints these records."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, computed_field

from heartline.common.errors import HeartlineError, InputError
from heartline.common.findings import Finding, as_json, findings_in
from heartline.training.report.cautions import all_findings
from heartline.training.report.verdict import baseline_of

FORMAT_VERSION = 1
_MAX_NOTE = 1024  # SageMaker's limit, kept locally too
_METRICS = "binary_classification_metrics"
_SCORING_FACTS = ("as_of", "scored", "flagged", "unscored", "drift_measured", "model_digest", "model_name")

RunStatus = Literal["running", "stopping", "succeeded", "refused", "drifted", "failed", "stopped", "interrupted"]
ModelStatus = Literal["pending", "approved", "rejected"]


def now() -> datetime:
    return datetime.now(UTC)


def checked_note(note: str | None) -> str | None:
    if note and (len(note) > _MAX_NOTE or not note.isprintable()):
        raise InputError(f"A note is one line of at most {_MAX_NOTE:,} characters.")
    return note


def headline_metrics(evaluation: dict[str, Any]) -> dict[str, float | None]:
    return {name: metric["value"] for name, metric in evaluation.get(_METRICS, {}).items() if "value" in metric}


class VersionedRecord(BaseModel):
    format_version: int = FORMAT_VERSION

    @classmethod
    def parse(cls, text: bytes, source: object) -> Self:
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{source} has format version {fields['format_version']}, and this Heartline reads up to "
                    f"{FORMAT_VERSION}. Upgrade Heartline."
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise HeartlineError(f"{source} is damaged. Restore it, or remove its folder.") from None


class StepRecord(BaseModel):
    name: str
    status: Literal["running", "succeeded", "failed", "stopped"] = "running"
    started: datetime
    ended: datetime | None = None
    reused: bool = False
    job_seconds: float | None = None  # of a local job's own process, without the transfers around it

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds(self) -> float | None:
        return round((self.ended - self.started).total_seconds(), 2) if self.ended else None


class RunRecord(VersionedRecord):
    id: str
    kind: Literal["training", "scoring"] = "training"
    where: Literal["local", "docker", "aws"]
    status: RunStatus = "running"
    started: datetime
    ended: datetime | None = None
    data: str
    data_fingerprint: str | None = None
    engine: str = "duckdb"
    sample: dict[str, Any] | None = None
    study: dict[str, Any] = {}
    study_uri: str | None = None  # on AWS: where it is stored, for the stack's TrainingStudyUri
    versions: dict[str, str] = {}
    steps: list[StepRecord] = []
    cohort: dict[str, Any] = {}
    scoring: dict[str, Any] = {}
    tested: dict[str, Any] = {}  # evaluation.json's `evaluated`: the part of the cohort that the metrics are of
    evaluated_on: str | None = None
    baseline: str = "age and sex alone"  # what the model had to beat, in words
    metrics: dict[str, float | None] = {}
    intervals: dict[str, list[float] | None] = {}
    comparators: list[dict[str, Any]] = []  # as in evaluation.json
    against_approved: dict[str, Any] | None = None  # likewise
    findings: list[dict[str, Any]] = []  # as in evaluation.json, or in a scoring run's drift report
    warnings: list[str] = []
    refusals: list[str] = []
    failure: str | None = None
    bad_input: bool = False
    model_version: int | None = None  # the one registered, or the one that scored
    results: str | None = None

    @property
    def active(self) -> bool:
        return self.status in ("running", "stopping")

    @property
    def evaluated(self) -> bool:
        """Whether the run got as far as its verdict, and so has all its results."""
        return self.status in ("succeeded", "refused", "drifted")

    def note_verdict(self, passed: bool) -> None:
        if passed:
            self.status = "succeeded"
        else:
            self.status = "drifted" if self.kind == "scoring" else "refused"

    def note_step(self, step: StepRecord) -> None:
        self.steps = [*(other for other in self.steps if other.name != step.name), step]

    def note_results(self, read: Callable[[str, str], dict[str, Any] | None]) -> None:
        """Take in the figures of the steps that are done. `read(step, file name)` gives a result's JSON."""
        done = {step.name for step in self.steps if step.status == "succeeded"}
        if "Score" in done and (drift := read("Score", "scores.drift.json")):
            self.model_version, self.refusals = drift["model_version"], drift["alarms"]
            self._note_findings(findings_in(drift))
            self.scoring = {key: drift.get(key) for key in _SCORING_FACTS}
        if "Process" not in done or not (quality := read("Process", "quality.json")):
            return
        self.cohort = quality["result"]
        self._note_findings(findings_in(quality))
        if "Evaluate" not in done or not (evaluation := read("Evaluate", "evaluation.json")):
            return
        self.note_evaluation(evaluation)
        self.data_fingerprint = self.data_fingerprint or evaluation.get("data_fingerprint")
        self._note_findings(all_findings(evaluation, quality, read("Evaluate", "analysis.json")))

    def _note_findings(self, findings: list[Finding]) -> None:
        written = as_json(findings)
        self.findings, self.warnings = written["findings"], written["warnings"]

    def note_evaluation(self, evaluation: dict[str, Any]) -> None:
        self.metrics, self.refusals = headline_metrics(evaluation), evaluation["gate"]["refusals"]
        self.evaluated_on, self.baseline = evaluation.get("scope"), baseline_of(evaluation)
        self.intervals = {name: metric.get("interval") for name, metric in evaluation[_METRICS].items()}
        self.tested, self.comparators = evaluation.get("evaluated", {}), evaluation.get("comparators", [])
        self.against_approved = evaluation.get("against_approved")

    def note_failure(self, error: HeartlineError) -> None:
        self.status, self.failure, self.bad_input = "failed", str(error), isinstance(error, InputError)

    def end_running_steps(self) -> None:
        for step in self.steps:
            if step.status == "running":
                step.status = "failed" if self.status == "failed" else "stopped"
                step.ended = self.ended

    def require_verdict(self) -> None:
        """Raise what kept a run that has ended from reaching the gate's verdict."""
        if not self.evaluated:
            message = self.failure or f"Run {self.id} was {self.status}."
            raise InputError(message) if self.bad_input else HeartlineError(message)


Show = Callable[[RunRecord], None]  # a callback, called at each change to a run


class ModelVersion(VersionedRecord):
    version: int
    name: str | None = None  # of its question. None only if it was registered without one, and its file is lost
    status: ModelStatus = "pending"
    created: datetime
    run: str | None = None
    data_fingerprint: str | None = None
    metrics: dict[str, float | None] = {}
    model: str
    sha256: str | None = None  # of that file, as it was when it was registered here or approved on AWS
    image: str | None = None  # on AWS
    note: str | None = None
    decided: datetime | None = None
