"""Comparing runs or registered models: their metrics, the settings in which they differ, and cautions."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from heartline.common.errors import InputError
from heartline.pipeline.container import ChangedModelError
from heartline.pipeline.runs.history import History
from heartline.pipeline.runs.models import open_version
from heartline.pipeline.runs.paired_difference import PairedDifference, interval_in_words, paired_difference
from heartline.pipeline.runs.records import ModelVersion, RunRecord
from heartline.processing.study import migrated

_WITH_INTERVALS = ("auc", "baseline_auc", "brier", "observed_expected", "calibration_slope")
# The settings that define a run's question, and those that define its cohort, by the start of their names.
_QUESTION = ("study.outcome", "study.horizon", "study.gap_days", "study.table.positive")
_COHORT = (
    "data_fingerprint",
    "sample",
    "study.index",
    "study.population",
    "study.min_",
    "study.max_reading",
    "study.data_end",
    "study.history",
    "study.infer_follow",
)


@dataclass(frozen=True)
class Compared:
    """One side of a comparison."""

    record: RunRecord
    predictions: Callable[[], pd.DataFrame | None]  # read only if needed. None once the file is gone


def registered(history: History, entry: ModelVersion, run: RunRecord | None = None) -> Compared:
    """A version as one side of a comparison. If its `run` was pruned, a record is made from the registry."""

    def predictions() -> pd.DataFrame | None:
        content = history.evaluation_file(entry, "predictions.parquet")
        return pd.read_parquet(io.BytesIO(content)) if content else None

    if run:
        return Compared(run, predictions)
    run = RunRecord(
        id=entry.run or f"version {entry.version}",
        where="aws" if entry.image else "local",
        status="succeeded",
        started=entry.created,
        data="no longer known",
        data_fingerprint=entry.data_fingerprint,
        model_version=entry.version,
    )
    with suppress(InputError, ChangedModelError):  # a version whose file is lost can still be replaced
        run.study = open_version(history, entry).study
    if evaluation := history.evaluation_file(entry, "evaluation.json"):
        run.note_evaluation(json.loads(evaluation))
    return Compared(run, predictions)


def compare(sides: list[Compared]) -> dict[str, list[Any]]:
    """The table of `runs compare`: cohorts, metrics, intervals, paired differences from the first run, and settings."""
    runs = [side.record for side in sides]
    values = _facts_and_settings(runs)
    added = {
        f"intervals.{name}": [interval_in_words(run.intervals.get(name)) for run in runs]
        for name in _WITH_INTERVALS
        if any(run.intervals.get(name) for run in runs)
    }
    pairs = [{}, *(_paired_rows(sides[0], other) for other in sides[1:])]
    added |= {f"paired.{name}": [pair.get(name) for pair in pairs] for each in pairs for name in each}
    facts = {name: row for name, row in values.items() if name.startswith(("status", "cohort.", "metrics."))}
    return {"model_version": [run.model_version for run in runs]} | facts | added | values


def cautions(runs: list[RunRecord]) -> list[str]:
    found = []
    if keys := other_questions(runs):
        found.append(f"The runs ask different questions ({keys}), so their metrics do not say which model is better.")
    sizes = {(run.cohort.get("rows"), run.cohort.get("patients")) for run in runs if run.cohort}
    if (keys := _differing(runs, _COHORT)) or len(sizes) > 1:
        found.append(
            f"The runs' cohorts differ ({keys or 'in their rows'}), which can move a metric more than the model does. "
            "Go by the paired difference, where there is one."
        )
    return found


def other_questions(runs: list[RunRecord]) -> str:
    """The study keys by which the runs ask different questions, in words. Empty if they ask the same."""
    return _differing([run for run in runs if run.study], _QUESTION)


def _differing(runs: list[RunRecord], kinds: tuple[str, ...]) -> str:
    names = [name.removeprefix("study.").split(".")[0] for name in _facts_and_settings(runs) if name.startswith(kinds)]
    return ", ".join(dict.fromkeys(names)).replace("data_fingerprint", "the records")


def _paired_rows(first: Compared, other: Compared) -> dict[str, Any]:
    if not (first.record.metrics and other.record.metrics) or other_questions([first.record, other.record]):
        return {}
    if not (pair := paired(first, other)):
        return {"rows": "too few are shared"}
    found: dict[str, Any] = {"rows": pair.rows, "patients": pair.patients}
    for name, difference in {"auc": pair.auc, "brier": pair.brier}.items():
        found |= {
            f"{name}_difference": difference.value,
            f"{name}_interval": interval_in_words(difference.interval, "+"),
        }
    return found


def paired(first: Compared, other: Compared) -> PairedDifference | None:
    """The other's metrics less the first's. None if either's predictions are gone, or they share too few rows."""
    before, after = first.predictions(), other.predictions()
    if before is None or after is None:
        return None
    return paired_difference(before, after, first.record.study.get("seed", 0))


def _facts_and_settings(runs: list[RunRecord]) -> dict[str, list[Any]]:
    """Each run's status, cohort and metrics, then every setting in which they differ. One value for each run."""
    facts = [flattened(run.model_dump(mode="json", include={"status", "cohort", "metrics", "scoring"})) for run in runs]
    kinds = {"data", "data_fingerprint", "engine", "sample", "study", "versions"}
    settings = [flattened(run.model_dump(mode="json", include=kinds) | {"study": _migrated_study(run)}) for run in runs]
    differences = {name: row for name, row in _side_by_side(settings).items() if any(item != row[0] for item in row)}
    return _side_by_side(facts) | differences


def _migrated_study(run: RunRecord) -> dict[str, Any]:
    """A study from an earlier release lacks the newer keys, which must not show as differences."""
    try:
        return migrated(run.study).model_dump(mode="json")
    except InputError:  # a scoring run, or one started in the console, has no whole study
        return run.study


def _side_by_side(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [other.get(name) for other in columns] for column in columns for name in column}


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one, with keys such as "training.folds"."""
    found: dict[str, Any] = {}
    for name, value in tree.items():
        found |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return found
