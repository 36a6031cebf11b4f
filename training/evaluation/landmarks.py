"""Judging a list from its own day, which is a landmark (van Houwelingen, 2007), on patients who were still at risk.

Its patients have different parts of the horizon ahead of them. That alone ranks them, though it says nothing of them.
So they are compared only with those who have as much left, and the baseline is told how much that is.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from heartline.processing.study import Study
from heartline.training.estimators.exposure import LARGEST_LOG
from heartline.training.estimators.fitting import MIN_PATIENTS_PER_CLASS, outcome_exposure
from heartline.training.estimators.hazards import Hazard
from heartline.training.estimators.level import at_level

# The cumulative hazard by each share of the horizon, up to a factor.
Shape = Callable[[np.ndarray], np.ndarray]
BAND_WIDTH = 0.1  # of a stratum, in the log of the hazard that is left


def constant_hazard(shares: np.ndarray) -> np.ndarray:
    return shares


def shape_in(table: pd.DataFrame, study: Study) -> Shape:
    """The shape of the outcome's hazard in a feature table, fitted as a model's levels are."""
    exposure = outcome_exposure(table, study, for_levels=True)
    levels = at_level(Hazard(levels=[0]), exposure, np.zeros(len(table))).levels
    ends, totals = exposure.lengths.cumsum() / len(levels), np.exp(levels).cumsum()
    return lambda shares: np.interp(shares, np.r_[0, ends], np.r_[0, totals])


def scaled(risks: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The risks with their cumulative hazards multiplied by these factors."""
    return np.where(factors == 1, risks, 1 - (1 - risks) ** factors)


def with_hazard_left(predicted: pd.DataFrame, hazard_left: np.ndarray) -> np.ndarray:
    """The baseline's risks in proportion to each row's hazard that is left, and right on average."""
    risks, label, weight = (predicted[name].to_numpy(float) for name in ("baseline_risk", "label", "weight"))

    def excess(shift: float) -> float:
        return (scaled(risks, hazard_left * np.exp(shift)) - label) @ weight

    return scaled(risks, hazard_left * np.exp(brentq(excess, -LARGEST_LOG, LARGEST_LOG)))


def strata_by(hazard_left: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Narrow bands of the hazard that is left. Neighbours are joined until each has enough outcomes to be measured."""
    band = np.unique(np.floor(-np.log(hazard_left) / BAND_WIDTH), return_inverse=True)[1]
    strata, full, outcomes = [], 0, 0
    for count in np.bincount(band, label):
        strata.append(full)
        outcomes += count
        if outcomes >= MIN_PATIENTS_PER_CLASS:
            full, outcomes = full + 1, 0
    return np.minimum(strata, max(full - 1, 0))[band]
