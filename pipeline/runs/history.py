"""Runs and registered models, behind one interface for this machine and for AWS."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Protocol

from heartline.common.errors import InputError
from heartline.pipeline.runs.records import ModelStatus, ModelVersion, RunRecord
from heartline.pipeline.storage.addresses import refuse_address


class History(Protocol):
    def run_ids(self) -> Iterator[str]:
        """Newest first."""

    def run(self, run_id: str) -> RunRecord:
        """A run that `run_ids` has named, as it stands now."""

    def logs(self, run: RunRecord, step: str) -> Iterator[str]: ...

    def results(self, run: RunRecord) -> Path:
        """A local folder with the files that the run has made so far."""

    def stop(self, run: RunRecord) -> None: ...

    def models(self) -> list[ModelVersion]:
        """Newest first."""

    def model_file(self, entry: ModelVersion) -> AbstractContextManager[Path]:
        """The version's file on this machine, once it has been found to be unchanged."""

    def evaluation_file(self, entry: ModelVersion, name: str) -> bytes | None:
        """The version's evaluation.json or predictions.parquet. None once it is gone."""

    def decide(self, version: int, status: ModelStatus, note: str | None) -> ModelVersion: ...


def recent_runs(history: History, limit: int | None) -> list[RunRecord]:
    return [history.run(run_id) for run_id in islice(history.run_ids(), limit)]


def find_run(history: History, name: str) -> RunRecord:
    """The run with this id, or whose id ends so, or the `latest`."""
    refuse_address(name, "run")
    matches = []
    for run_id in history.run_ids():
        if name in (run_id, "latest"):
            return history.run(run_id)
        if name and run_id.endswith(name):
            matches.append(run_id)
    if len(matches) == 1:
        return history.run(matches[0])
    if name == "latest":
        raise InputError("There are no runs yet. Start one with 'heartline run'.")
    problem = f"{len(matches)} runs end in {name}" if matches else f"There is no run {name}"
    raise InputError(f"{problem}. 'heartline runs list' shows their ids.")


def latest_trainings(history: History, count: int) -> list[RunRecord]:
    runs = map(history.run, history.run_ids())
    return list(islice((run for run in runs if run.kind == "training"), count))
