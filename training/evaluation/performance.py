"""A model's performance on labelled rows: overall, by subgroup, and beside the study's comparators."""

from typing import Any

import numpy as np
import pandas as pd

from heartline.processing.columns import COMPARATOR
from heartline.processing.disclosure import quantile_edges
from heartline.training.metrics.bootstrap import Estimates, Measure, widened_if_few, with_intervals
from heartline.training.metrics.weighted import Picks, Predictions, Strata, Totals, rates, ratio
from heartline.training.rows import head_count

CONTENDERS = {"model": "risk", "baseline": "baseline_risk", "logistic": "logistic_risk", "xgboost": "xgboost_risk"}
# Where predictions have this column, patients are ranked only against others with the same value in it. Under
# validation by site, a site with many outcomes gets a model of those with few, and so the lowest risks. Ranking across
# sites would then be backwards, however well each site's own patients are ranked.
STRATUM = "stratum"
CURVE_POINTS = 101
OUTCOMES_PER_BIN = 5


def numbered(predicted: pd.DataFrame) -> pd.DataFrame:
    """With a number in place of each id, which is how the bootstrap's draws know a patient."""
    return predicted.assign(patient_id=pd.factorize(predicted["patient_id"], sort=True)[0])


def predictions_of(rows: pd.DataFrame, column: str = "risk") -> Predictions:
    """`rows` are `numbered`, or a part of such rows."""
    values = (rows[name].to_numpy(float) for name in (column, "label", "weight"))
    risk, label, weight = values
    return Predictions(risk, label, weight, rows["patient_id"].to_numpy())


def strata_of(rows: pd.DataFrame, column: str = "risk") -> Strata:
    parts = [part for _, part in rows.groupby(STRATUM) if part["label"].nunique() == 2] if STRATUM in rows else []
    return Strata([predictions_of(part, column) for part in parts or [rows]])


def estimates(measures: list[Measure], rows: pd.DataFrame, seed: int) -> list[Estimates]:
    return with_intervals(measures, int(rows["patient_id"].max()) + 1, seed)


def with_fair_shares(metrics: Estimates, rows: pd.DataFrame) -> Estimates:
    sides = (("recall", 1), ("specificity", 0))
    return metrics | {name: widened_if_few(metrics[name], rows[rows["label"] == label]) for name, label in sides}


def overall_metrics(predicted: pd.DataFrame, seed: int) -> Estimates:
    """The metrics of a table of predictions, each with its interval."""
    rows = numbered(predicted)
    model, strata = predictions_of(rows), strata_of(rows)
    rivals = {
        name: strata_of(rows, column) for name, column in CONTENDERS.items() if column in rows and name != "model"
    }
    confusion = model.confusion(rows["flagged"].to_numpy())

    def measure(picks: Picks) -> dict[str, np.ndarray]:
        ranking, aucs = strata.ranking(picks), {name: rival.auc(picks) for name, rival in rivals.items()}
        return {
            **ranking,
            **{f"{name}_auc": auc for name, auc in aucs.items()},
            **{f"auc_over_{name}": ranking["auc"] - auc for name, auc in aucs.items()},
            **model.accuracy(picks),
            **_calibration(model, strata, picks),
            **rates(confusion(picks)),
        }

    return with_fair_shares(estimates([measure], rows, seed)[0], rows)


def _calibration(model: Predictions, strata: Strata, picks: Picks) -> dict[str, np.ndarray]:
    """The slope says how far apart the risks lie, so like the ranking it is measured within strata."""
    within = strata.mean(lambda group: group.calibration(picks), picks)
    if len(strata.groups) == 1:
        return within
    return model.calibration(picks) | {"calibration_slope": within["calibration_slope"]}


def auc(predicted: pd.DataFrame, seed: int) -> dict[str, Any]:
    rows = numbered(predicted)
    return estimates([strata_of(rows).ranking], rows, seed)[0]["auc"]


def comparators(predicted: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    """Each of the study's scores beside the model, on the rows that have that score."""
    rows, columns = numbered(predicted), [name for name in predicted if name.startswith(COMPARATOR)]

    def measure_of(column: str) -> Measure:
        scored = rows[rows[column].notna()]
        theirs, ours = strata_of(scored, column), strata_of(scored)

        def measure(picks: Picks) -> dict[str, np.ndarray]:
            auc, model_auc = theirs.auc(picks), ours.auc(picks)
            return {"auc": auc, "model_auc": model_auc, "model_lead": model_auc - auc}

        return measure

    found = estimates([*map(measure_of, columns)], rows, seed) if columns else []
    return [
        {"name": column.removeprefix(COMPARATOR), "rows": int(rows[column].count()), **metrics}
        for column, metrics in zip(columns, found, strict=True)
    ]


def confusion_matrix(predicted: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Weighted rows by label, then by flag."""
    cells = predictions_of(numbered(predicted)).confusion(predicted["flagged"].to_numpy())().reshape(2, 2)
    return {str(actual): {str(flag): round(cells[actual, flag]) for flag in (0, 1)} for actual in (0, 1)}


def curves(predicted: pd.DataFrame) -> dict[str, Any]:
    """Curves read off at fixed points, so that none has a point for each row."""
    rows = numbered(predicted)
    prevalence = np.average(rows["label"], weights=rows["weight"])
    grid = np.linspace(0, 1, CURVE_POINTS)
    # Nobody would act at a threshold far above the risks that occur.
    highest = min(0.99, max(3 * prevalence, np.quantile(rows["risk"], 0.99)))
    thresholds = np.linspace(0, float(f"{highest:.2g}"), CURVE_POINTS)
    roc, precision_recall = {"false_positive_rate": grid}, {"recall": grid[1:]}
    decision = {"threshold": thresholds, "everyone": prevalence - (1 - prevalence) * thresholds / (1 - thresholds)}
    for name, column in CONTENDERS.items():
        if column not in rows:
            continue
        found = [group.curve[1:] for group in strata_of(rows, column).groups]
        sensitivities = [
            np.interp(grid, np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]) for true, false in found
        ]
        precisions = [(true / (true + false))[np.searchsorted(true / true[-1], grid[1:])] for true, false in found]
        outcomes = [true[-1] for true, _ in found]
        roc[name] = np.average(sensitivities, axis=0, weights=outcomes)
        precision_recall[name] = np.average(precisions, axis=0, weights=outcomes)
        decision[name] = predictions_of(rows, column).net_benefit(thresholds)
    lines = {"roc": roc, "precision_recall": precision_recall, "decision": decision}
    return {curve: {name: line.round(6).tolist() for name, line in lines[curve].items()} for curve in lines}


def calibration_bins(predicted: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    """Predicted against observed risk in up to ten groups of about equal size."""
    rows = numbered(predicted)
    model, patient = predictions_of(rows), rows["patient_id"].to_numpy()
    bins = int(np.clip(head_count(rows)["positive_patients"] // OUTCOMES_PER_BIN, 2, 10))
    edges = quantile_edges(model.risk, patient, bins)
    group = np.searchsorted(edges, model.risk, side="right")
    size, positive, expected = (
        Totals(model.weight * values, group, len(edges) + 1, patient) for values in (1, model.label, model.risk)
    )

    def measure(picks: Picks) -> dict[str, np.ndarray]:
        return {str(number): rate for number, rate in enumerate(ratio(positive(picks), size(picks)))}

    observed = estimates([measure], rows, seed)[0].values()
    return [{"predicted": mean, "observed": rate} for mean, rate in zip(expected() / size(), observed, strict=True)]
