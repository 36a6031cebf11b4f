"""How many outcomes the model and each rival find, when each flags as many patients as the model does."""

from typing import Any

import numpy as np
import pandas as pd

from heartline.processing.columns import COMPARATOR
from heartline.training.evaluation.performance import STRATUM, is_measurable

BASELINE = "baseline_risk"


def at_same_flags(predicted: pd.DataFrame) -> list[dict[str, Any]]:
    """A line for the baseline and each comparator, per 1,000 of the rows that have its score."""
    lines = []
    for column in [*(name for name in predicted if name.startswith(COMPARATOR)), BASELINE]:
        rows = predicted[predicted[column].notna()]
        if is_measurable(rows):
            weight, flagged = rows["weight"], rows["flagged"].astype(bool)
            strata = [part for _, part in rows.groupby(STRATUM)] if STRATUM in rows else [rows]
            sums = {
                "flagged": weight[flagged].sum(),
                "outcomes": (weight * rows["label"]).sum(),
                "model_found": (weight * rows["label"])[flagged].sum(),
                "found": sum(_found(part, column) for part in strata),
            }
            lines.append(
                {"name": None if column == BASELINE else column.removeprefix(COMPARATOR)}
                | {"share_of_rows": len(rows) / len(predicted)}
                | {name: float(1000 * value / weight.sum()) for name, value in sums.items()}
            )
    return lines


def _found(rows: pd.DataFrame, column: str) -> float:
    """The outcomes among the highest scores. Where the last places go by lot among a tie, it is the expected number."""
    weight = rows["weight"].astype(float)
    by_score = pd.DataFrame({"rows": weight, "outcomes": weight * rows["label"].astype(float)}).groupby(rows[column])
    so_far = by_score.sum()[::-1].cumsum()
    places = weight[rows["flagged"].astype(bool)].sum()
    return float(np.interp(places, np.r_[0, so_far["rows"]], np.r_[0, so_far["outcomes"]]))
