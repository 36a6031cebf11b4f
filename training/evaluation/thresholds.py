"""What flagging at each threshold would find: the ROC, precision-recall and decision curves, and a table."""

from typing import Any

import numpy as np
import pandas as pd

from heartline.common.disclosure import count
from heartline.common.small_counts import MIN_PATIENTS, is_small
from heartline.processing.columns import BESIDE
from heartline.training.evaluation.performance import (
    across_folds,
    drawn_in_curves,
    holds_risks,
    numbered,
    predictions_of,
    strata_of,
)

CURVE_POINTS = 101
ROUND_RISKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75)
LEAST_FLAGGED, MOST_FLAGGED = 10, 800  # of 1,000 patients, for a threshold to be worth showing


def curves(predicted: pd.DataFrame) -> dict[str, Any]:
    """Each predictor's curves. They are read off at fixed points, so that no point stands for a single patient."""
    rows = numbered(predicted)
    prevalence = np.average(rows["label"], weights=rows["weight"])
    grid = np.linspace(0, 1, CURVE_POINTS)
    # Nobody would act at a threshold far above the risks that occur.
    highest = min(0.99, max(3 * prevalence, np.quantile(rows["risk"], 0.99)))
    thresholds = np.linspace(0, float(f"{highest:.2g}"), CURVE_POINTS)
    roc, precision_recall = {"false_positive_rate": grid}, {"recall": grid[1:]}
    decision = {"threshold": thresholds, "everyone": prevalence - (1 - prevalence) * thresholds / (1 - thresholds)}
    drawn = drawn_in_curves(rows)
    # The rows that have a comparator may be harder to rank than the rest, so the model is drawn on those rows too.
    beside = {BESIDE + name: name for name, column in drawn.items() if rows[column].isna().any()}
    rows = rows.assign(**{name: rows["risk"].where(rows[theirs].notna()) for name, theirs in beside.items()})
    for name, column in (drawn | {name: name for name in beside}).items():
        scored = rows[rows[column].notna()]
        found = [group.curve[1:] for group in strata_of(scored, column).groups]
        sensitivities = [
            np.interp(grid, np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]) for true, false in found
        ]
        roc[name] = np.average(sensitivities, axis=0, weights=[true[-1] for true, _ in found])
        found = [group.curve[1:] for group in across_folds(scored, column).groups]
        precisions = [(true / (true + false))[np.searchsorted(true / true[-1], grid[1:])] for true, false in found]
        precision_recall[name] = np.average(precisions, axis=0, weights=[true[-1] for true, _ in found])
        if holds_risks(rows, beside.get(name, column)):  # a row without the comparator is not flagged by it
            decision[name] = predictions_of(rows.fillna({column: -1}), column).net_benefit(thresholds)
    lines = {"roc": roc, "precision_recall": precision_recall, "decision": decision}
    return {curve: {name: line.round(6).tolist() for name, line in lines[curve].items()} for curve in lines}


def threshold_table(predicted: pd.DataFrame) -> list[dict[str, Any]]:
    """For some round risks: of 1,000 patients, those flagged, and the outcomes found and missed.

    A threshold is left out if any of these rests on only a few patients, or differs by a few from the line above.
    """
    rows = numbered(predicted)
    model, patient, lines = predictions_of(rows), rows["patient_id"].to_numpy(), []
    is_case, flagged_before = model.label == 1, np.ones(len(rows), bool)
    for threshold in ROUND_RISKS:
        flagged = model.risk >= threshold
        _, false, missed, found = 1000 * model.confusion(flagged)() / model.weight.sum()
        newly_missed, false_flags = flagged_before & ~flagged & is_case, flagged & ~is_case
        if (
            LEAST_FLAGGED <= false + found <= MOST_FLAGGED
            and count(patient[flagged & is_case]) >= MIN_PATIENTS
            and not any(is_small(count(patient[part])) for part in (newly_missed, false_flags))
        ):
            lines.append({"threshold": threshold, "flagged": false + found, "found": found, "missed": missed})
            flagged_before = flagged
    return lines
