"""What the risks mean in use: how often the outcome follows each, and what acting on each would find."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from heartline.processing.disclosure import count, shared_range
from heartline.processing.small_counts import MIN_PATIENTS, is_small
from heartline.training.evaluation.performance import numbered, predictions_of
from heartline.training.metrics.logistic import fit_logistic

CURVE_POINTS = 50
ROUND_RISKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75)
FLAGGED_SHARES = (0.01, 0.8)  # the thresholds worth showing


def calibration_curve(predicted: pd.DataFrame) -> dict[str, list[float]] | None:
    """The observed risk as a natural cubic spline of the predicted log odds, with an interval that counts patients."""
    rows = numbered(predicted)
    model, patient = predictions_of(rows), rows["patient_id"].to_numpy()
    x = logit(model.risk.clip(1e-9, 1 - 1e-9))
    # The knots lie among the outcomes, where there is something to fit.
    knots, ends = np.quantile(x[model.label == 1], [0.1, 0.5, 0.9]), shared_range(x, patient)
    if not ends or np.diff(knots).min() < 1e-6:
        return None

    def basis(at: np.ndarray) -> np.ndarray:
        low, middle = (
            (np.maximum(at - knot, 0) ** 3 - np.maximum(at - knots[2], 0) ** 3) / (knots[2] - knot)
            for knot in knots[:2]
        )
        return np.vstack([np.ones(len(at)), at, low - middle])

    design = basis(x)
    coefficients = fit_logistic(design[1:], model.label, model.weight, start=np.array([0.0, 1.0, 0.0]))
    if np.isnan(coefficients).any():
        return None
    fitted = expit(coefficients @ design)
    scores = np.array([np.bincount(patient, model.weight * (model.label - fitted) * column) for column in design])
    influence = np.linalg.solve((design * model.weight * fitted * (1 - fitted)) @ design.T, scores)
    lowest, highest = expit(np.quantile(x, [0.005, 0.995]).clip(*ends))
    risks = np.linspace(lowest, highest, CURVE_POINTS)
    at = basis(logit(risks))
    line, error = coefficients @ at, 1.96 * np.sqrt(((influence @ influence.T @ at) * at).sum(axis=0))
    curves = {"predicted": risks, "observed": expit(line), "low": expit(line - error), "high": expit(line + error)}
    return {name: values.round(5).tolist() for name, values in curves.items()}


def threshold_table(predicted: pd.DataFrame) -> list[dict[str, Any]]:
    """For some round risks: of 1,000 patients, those flagged, and the outcomes found and missed.

    A threshold is left out if any of these rests on only a few patients, or differs by a few from the line above.
    """
    rows = numbered(predicted)
    model, patient, lines = predictions_of(rows), rows["patient_id"].to_numpy(), []
    is_case, above = model.label == 1, np.ones(len(rows), bool)
    for threshold in ROUND_RISKS:
        flagged = model.risk >= threshold
        _, false, missed, found = 1000 * model.confusion(flagged)() / model.weight.sum()
        if (
            FLAGGED_SHARES[0] <= (false + found) / 1000 <= FLAGGED_SHARES[1]
            and count(patient[flagged & is_case]) >= MIN_PATIENTS
            and not any(is_small(count(patient[part])) for part in (above & ~flagged & is_case, flagged & ~is_case))
        ):
            lines.append({"threshold": threshold, "flagged": false + found, "found": found, "missed": missed})
            above = flagged
    return lines
