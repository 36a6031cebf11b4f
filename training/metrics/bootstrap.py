"""95% intervals by drawing patients, since one patient's rows are not independent."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from heartline.training.metrics.weighted import Picks

DRAWS = 1000
DRAWS_AT_A_TIME = 50
MIN_DEFINED = 0.9  # an interval from fewer of the draws would leave out just the extreme ones
FEW = 5  # patients on one side of a share
Measure = Callable[[Picks], dict[str, np.ndarray]]
Estimates = dict[str, dict[str, Any]]


def with_intervals(measures: list[Measure], patients: int, seed: int) -> list[Estimates]:
    """Each measure's metrics, with their percentile intervals. Undefined is None.

    All metrics share the draws, so differences between them are paired.
    """
    batches = [[measure(picks) for measure in measures] for picks in _draws(patients, seed)]
    return [
        {name: _estimate(float(value), np.concatenate([part[name] for part in parts])) for name, value in exact.items()}
        for exact, *parts in zip((measure(None) for measure in measures), *batches, strict=True)
    ]


def _draws(patients: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    for _ in range(DRAWS // DRAWS_AT_A_TIME):
        picked = random.integers(patients, size=(DRAWS_AT_A_TIME, patients))
        yield np.column_stack([np.bincount(each, minlength=patients) for each in picked]).astype(float)


def _estimate(value: float, drawn: np.ndarray) -> dict[str, Any]:
    drawn = drawn[np.isfinite(drawn)]
    # Draws that all agree, as for a sensitivity of 10 in 10, show a lack of data and not certainty.
    known = np.isfinite(value) and len(drawn) >= MIN_DEFINED * DRAWS and np.ptp(drawn) > 1e-12
    return {
        "value": value if np.isfinite(value) else None,
        "standard_deviation": float(drawn.std(ddof=1)) if known else None,
        "interval": np.quantile(drawn, [0.025, 0.975]).tolist() if known else None,
    }


def widened_if_few(share: dict[str, Any], rows: pd.DataFrame) -> dict[str, Any]:
    """A share of `rows`, whose interval also covers Wilson's if few patients lie on one side.

    Draws hold only the misses that happened to occur, so 19 found in 20 would otherwise look nearly certain.
    """
    if share["value"] is None:
        return share
    weights = rows.groupby("patient_id")["weight"].sum()
    value, patients = share["value"], weights.sum() ** 2 / (weights**2).sum()  # Kish's effective number
    if patients * min(value, 1 - value) >= FEW:
        return share
    z2_per_patient = 1.96**2 / patients
    half_width = np.sqrt(z2_per_patient * value * (1 - value) + z2_per_patient**2 / 4)
    ends = [
        value,
        *((value + z2_per_patient / 2 + np.array([-half_width, half_width])) / (1 + z2_per_patient)).clip(0, 1),
        *(share["interval"] or ()),
    ]
    return share | {"interval": [float(min(ends)), float(max(ends))]}
