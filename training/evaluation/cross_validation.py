"""Predictions for labelled rows, each from a model that never saw its patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from heartline.processing.columns import COMPARATOR, KEYS
from heartline.processing.study import Study
from heartline.training.estimators.trees import in_parallel
from heartline.training.evaluation.censoring import censoring_weights
from heartline.training.evaluation.performance import overall_metrics
from heartline.training.model import RiskModel
from heartline.training.rows import Rows
from heartline.training.schemes import FOLDS, Fold, folds_of
from heartline.training.testing_horizon import ended
from heartline.training.train import fit_for_risks


def predict(model: RiskModel, rows: Rows, study: Study) -> pd.DataFrame:
    """The keys and labels of the rows that have one, beside the risks from the model and from its rivals."""
    rows, record = rows.take(rows.table["label"].notna()), model.record
    table = model.table(rows)
    margin = record.predictor.outcome.margin(table) + model.from_trees(table)
    ours, baseline, linear = (
        each.shortened(rows.periods) if rows.periods else each
        for each in (record.predictor, record.age_and_sex, record.linear)
    )
    kept = [name for name in table if name in (*KEYS, "days", "event") or name.startswith(COMPARATOR)]
    return ended(rows, study)[kept].assign(
        label=table["label"].astype(int),
        risk=ours.risk_at(margin, table),
        flagged=(record.predictor.risk_at(margin, table) >= model.threshold).astype(int),
        baseline_risk=baseline.risk(table),
        logistic_risk=linear.risk(table),
    )


def with_weights(predicted: pd.DataFrame, rows: Rows, study: Study) -> pd.DataFrame:
    """`rows` are all that were tested, those without a label too."""
    return predicted.assign(weight=pd.Series(censoring_weights(rows, study), rows.table.index))


def out_of_fold(rows: Rows, study: Study, folds: int = FOLDS, at_once: int | None = None) -> pd.DataFrame:
    """Repeat all of training, the search and the threshold included, for each fold of the study's scheme."""

    def attempt(number: int, fold: Fold) -> pd.DataFrame:
        return predict(fit_for_risks(fold.learn, study), rows.take(fold.test), study).assign(fold=number)

    found = list(folds_of(rows, study, folds))
    predicted = pd.concat(in_parallel(attempt, range(len(found)), found, at_once=at_once)).sort_index()
    return with_weights(predicted, rows.take(np.any([fold.test for fold in found], axis=0)), study)


@dataclass(frozen=True)
class CrossValidation:
    predictions: pd.DataFrame  # as in predictions.parquet, with the index of the rows given
    metrics: dict[str, dict[str, Any]]  # as in evaluation.json


def cross_validate(rows: Rows | pd.DataFrame, study: Study, folds: int = FOLDS) -> CrossValidation:
    """Cross-validate on a feature table, whatever its `split`."""
    with threadpool_limits(1):
        predicted = out_of_fold(Rows.of(rows), study, folds)
        metrics = overall_metrics(predicted, study.seed)
    return CrossValidation(
        predicted if isinstance(rows, Rows) else predicted.set_axis(rows.index[predicted.index]), metrics
    )
