"""Whether there were enough outcomes to develop a model, by the criteria of Riley and others (Stat Med, 2019)."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, xlogy

from heartline.training.metrics.logistic import log_loss
from heartline.training.model import RiskModel
from heartline.training.rows import outcomes

SHRINKAGE = 0.9
OPTIMISM = 0.05  # in Nagelkerke's R²
MARGIN = 0.05  # of the overall risk's interval


def patients_needed(parameters: int, prevalence: float, r_squared: float) -> list[int]:
    """For each criterion: little overfitting, little optimism, and a precise overall risk. R² is Cox and Snell's."""

    def to_shrink_by(factor: float) -> int:
        return math.ceil(parameters / ((factor - 1) * math.log(1 - r_squared / factor)))

    highest = -math.expm1(-2 * _entropy(prevalence))
    precise = math.ceil((1.96 / MARGIN) ** 2 * prevalence * (1 - prevalence))
    return [to_shrink_by(SHRINKAGE), to_shrink_by(r_squared / (r_squared + OPTIMISM * highest)), precise]


def sample_size(model: RiskModel, predicted: pd.DataFrame) -> dict[str, Any]:
    """The outcomes that the criteria ask for, given the R² on unseen patients. None if the model explains nothing."""
    label, weight = outcomes(predicted)
    prevalence = float(np.average(label, weights=weight))
    loss = log_loss(logit(predicted["risk"].to_numpy().clip(1e-12, 1 - 1e-12)), label, weight)
    r_squared = -math.expm1(-2 * max(_entropy(prevalence) - loss, 0))

    def needed(parameters: int) -> dict[str, Any]:
        sizes = patients_needed(parameters, prevalence, r_squared) if r_squared > 0 else None
        return {"parameters": parameters, "outcomes_needed": sizes and math.ceil(max(sizes) * prevalence)}

    had, counts = model.record.trained_on["positive_patients"], model.record.parameters
    return {
        "outcomes": had,
        "r_squared": r_squared,
        "kept": needed(counts["effective"]),
        "offered": needed(counts["offered"]),
    }


def _entropy(share: float) -> float:
    return float(-xlogy(share, share) - xlogy(1 - share, 1 - share))
