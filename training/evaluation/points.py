"""Evaluating points, such as LACE's, which rank patients and are no probabilities."""

from typing import Any

import pandas as pd

_NEED_RISKS = ("brier", "observed_expected", "calibration_slope", "calibration_intercept")
_UNDEFINED = {"value": None, "standard_deviation": None, "interval": None}


def as_ranks(points: pd.Series) -> pd.Series:
    """Numbers between 0 and 1 in the same order, which the metrics can take in place of risks."""
    return points.rank() / (len(points) + 1)


def without_calibration(evaluation: dict[str, Any]) -> dict[str, Any]:
    """An evaluation of `as_ranks`, without all that took them for risks."""

    def of_ranking(metrics: dict[str, Any]) -> dict[str, Any]:
        return {name: _UNDEFINED if name in _NEED_RISKS else each for name, each in metrics.items()}

    return evaluation | {
        "in_points": True,
        "binary_classification_metrics": of_ranking(evaluation["binary_classification_metrics"]),
        "subgroups": [
            each | {"metrics": each["metrics"] and of_ranking(each["metrics"])} for each in evaluation["subgroups"]
        ],
        "calibration": [],
        "calibration_curve": None,
        "comparator_calibration": {},
        "thresholds": [],
        "curves": {name: lines for name, lines in evaluation["curves"].items() if name != "decision"},
    }
