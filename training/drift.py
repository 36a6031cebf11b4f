"""How far a distribution has moved since training, by the population stability index (Yurdakul and Naranjo, 2020)."""

from typing import Any, Self

import numpy as np
import pandas as pd

from heartline.common.disclosure import count, quantile_edges
from heartline.common.small_counts import MIN_PATIENTS
from heartline.training.estimators.encoding import ModelPart

LEVELS = ((0.25, "large"), (0.1, "moderate"), (0.0, "none"))
TIMES_RARER = 4  # an input that has become so many times rarer has drifted, whatever its index


class Distribution(ModelPart):
    """The share of rows in each bin. The last bin holds missing values and unknown categories."""

    edges: list[float]
    shares: list[float]

    @classmethod
    def fit(cls, values: np.ndarray, patients: np.ndarray, categories: list[str] | None = None) -> Self:
        edges = quantile_edges(values, patients, bins=10) if categories is None else [*range(1, len(categories))]
        return cls(edges=edges, shares=_shares(values, edges).round(4).tolist())

    def compare(self, values: np.ndarray, patients: int) -> dict[str, Any]:
        before, after = np.array(self.shares), _shares(values, self.edges)
        index = stability_index(before, after)
        # The index hardly moves when a rare flag or test vanishes, so the shares that have one are compared too.
        present = [(1 - before[-1], 1 - after[-1])]
        if len(before) == 3:  # a flag, whose bins are 0, 1 and missing
            present.append((before[1], after[1]))
        is_lost = any(old * patients >= MIN_PATIENTS and new * TIMES_RARER < old for old, new in present)
        return {
            "psi": index,
            "level": "large" if is_lost else next(level for limit, level in LEVELS if index >= limit),
            "missing_in_training": round(self.shares[-1], 2),
            "missing_here": round(float(after[-1]), 2),
        }


def stability_index(before: np.ndarray, after: np.ndarray) -> float:
    """The population stability index. An empty bin counts as one row in a thousand, which keeps it finite."""
    before, after = np.maximum(before, 0.001), np.maximum(after, 0.001)
    return float((after - before) @ np.log(after / before))


def drift_from(references: list[Distribution], values: np.ndarray, patients: pd.Series | np.ndarray) -> dict[str, Any]:
    """The comparison with whichever reference is nearest."""
    size = count(np.asarray(patients))
    return min((each.compare(values, size) for each in references), key=severity)


def severity(entry: dict[str, Any]) -> tuple[bool, float]:
    return entry["level"] == "large", entry["psi"]


def bin_numbers(values: np.ndarray, edges: list[float]) -> np.ndarray:
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, side="right"))


def _shares(values: np.ndarray, edges: list[float]) -> np.ndarray:
    return np.bincount(bin_numbers(values, edges), minlength=len(edges) + 2) / len(values)
