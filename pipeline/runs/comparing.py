"""Runs side by side, with what can fairly be said of their differences."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartline.pipeline.runs.history import comparison
from heartline.pipeline.runs.records import RunRecord
from heartline.processing.columns import KEYS
from heartline.processing.errors import HeartlineError
from heartline.training.metrics.bootstrap import with_intervals
from heartline.training.metrics.weighted import Picks, Predictions

Results = Callable[[RunRecord], Path]  # gives the folder with a run's files
MIN_PATIENTS_PER_CLASS = 10
_WITH_INTERVALS = ("auc", "baseline_auc", "brier", "observed_expected", "calibration_slope")
# The rows of `comparison` that begin so are there only if the runs differ in them.
_QUESTION = ("study.outcome", "study.horizon", "study.gap_days")
_COHORT = (
    *("data_fingerprint", "sample"),
    *(f"study.{key}" for key in ("index", "population", "min_", "max_reading", "data_end", "history", "infer_follow")),
)


def compare(results_of: Results, runs: list[RunRecord]) -> dict[str, list[Any]]:
    """`comparison`, with each run's intervals, and its difference from the first run on the rows that both tested."""
    values = comparison(runs)
    added = {
        f"intervals.{name}": [_in_words(run.intervals.get(name)) for run in runs]
        for name in _WITH_INTERVALS
        if any(run.intervals.get(name) for run in runs)
    }
    pairs = [{}, *(_paired(results_of, runs[0], other) for other in runs[1:])]
    added |= {f"paired.{name}": [pair.get(name) for pair in pairs] for each in pairs for name in each}
    facts = {name: row for name, row in values.items() if name.startswith(("status", "cohort.", "metrics."))}
    return facts | added | values


def cautions(runs: list[RunRecord]) -> list[str]:
    found = []
    if keys := _differing(runs, _QUESTION):
        found.append(f"The runs ask different questions ({keys}), so their metrics do not say which model is better.")
    sizes = {(run.cohort.get("rows"), run.cohort.get("patients")) for run in runs if run.cohort}
    if (keys := _differing(runs, _COHORT)) or len(sizes) > 1:
        found.append(
            f"The runs' cohorts differ ({keys or 'in their rows'}), which can move a metric more than the model does. "
            "Go by the paired difference, where there is one."
        )
    return found


def _differing(runs: list[RunRecord], kinds: tuple[str, ...]) -> str:
    names = [name.removeprefix("study.").split(".")[0] for name in comparison(runs) if name.startswith(kinds)]
    return ", ".join(dict.fromkeys(names)).replace("data_fingerprint", "the records")


def _in_words(interval: list[float] | None, sign: str = "") -> str | None:
    if not interval:
        return None
    digits = 4 if max(map(abs, interval)) < 0.1 else 3
    return " to ".join(f"{end:{sign}.{digits}f}" for end in interval)


def _paired(results_of: Results, first: RunRecord, other: RunRecord) -> dict[str, Any]:
    if not (first.metrics and other.metrics) or _differing([first, other], _QUESTION):
        return {}
    try:
        tables = [pd.read_parquet(results_of(run) / "predictions.parquet") for run in (first, other)]
    except (OSError, HeartlineError):  # the history outlasts files that were cleared
        return {}
    keys = [key for key in KEYS if all(key in table for table in tables)]
    tables = [table.drop_duplicates(keys, keep=False).astype({"index_date": str}) for table in tables]
    shared = tables[0].merge(tables[1], on=keys, suffixes=("", "_other"))
    # Two hospitals may number their patients alike. Then the labels of "shared" rows disagree.
    either = shared[(shared["label"] == 1) | (shared["label_other"] == 1)]
    shared = shared[shared["label"] == shared["label_other"]]
    patients = shared.groupby("patient_id")["label"].max()
    counts = {"rows": len(shared), "patients": len(patients)}
    if min(patients.sum(), (1 - patients).sum()) < MIN_PATIENTS_PER_CLASS or 2 * shared["label"].sum() < len(either):
        return {"rows": "too few are shared"}
    return counts | _differences(shared, first.study.get("seed", 0))


def _differences(shared: pd.DataFrame, seed: int) -> dict[str, Any]:
    """The other run's metric less the first's. Both are measured on each draw of patients, so chance mostly cancels."""
    patient, patients = pd.factorize(shared["patient_id"], sort=True)
    label, weight = shared["label"].to_numpy(), shared["weight"].to_numpy(float)
    first, other = (
        Predictions(shared[name].to_numpy(float), label, weight, patient) for name in ("risk", "risk_other")
    )

    def measure(picks: Picks) -> dict[str, np.ndarray]:
        brier = other.accuracy(picks)["brier"] - first.accuracy(picks)["brier"]
        return {"auc": other.auc(picks) - first.auc(picks), "brier": brier}

    found: dict[str, Any] = {}
    for name, estimate in with_intervals([measure], len(patients), seed)[0].items():
        found |= {f"{name}_difference": estimate["value"], f"{name}_interval": _in_words(estimate["interval"], "+")}
    return found
