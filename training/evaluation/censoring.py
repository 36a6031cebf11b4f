"""Weights by which the rows with a label also stand for those whose patient left before it was known.

A row's weight is one over its chance of staying that long. That chance comes from a model of leaving on the same inputs
as the outcome's, so the metrics hold even if, say, the sick stay and the healthy move away.
"""

import numpy as np

from heartline.processing.study import Study
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.fitting import listed_inputs, rough_hazard
from heartline.training.estimators.linear import code_inputs_of
from heartline.training.rows import Rows, days_of, outcomes
from heartline.training.testing_horizon import ended, tested_days

PERIODS = 10
FEWEST_LEAVERS = 20  # for a model of leaving. With fewer, the table's own weights by age serve
LARGEST_WEIGHT = 50  # so that no single row decides a metric


def censoring_weights(rows: Rows, study: Study) -> np.ndarray:
    """A weight for each row, NaN where it has no label."""
    (label, weight), days = outcomes(rows.table), days_of(rows.table["index_date"])
    if "event" not in rows.table or np.isnan(label).all():
        return weight
    # Later rows have no label since the data ends inside their horizon, which is not leaving.
    testable = days <= days[~np.isnan(label)].max()
    rows = rows.take(testable)
    exposure = Exposure.of(ended(rows, study), "left", tested_days(rows, study), PERIODS)
    if exposure.patients_with_event < FEWEST_LEAVERS:
        return weight
    inputs = listed_inputs(rows.table.assign(weight=1.0), study).inputs
    leaving = rough_hazard(rows, exposure, inputs, study.seed)
    margin = leaving.margin(rows.with_codes(code_inputs_of([effect.covariate for effect in leaving.effects])))
    hazard = (exposure.time * leaving.by_period(margin, exposure.year)).sum(axis=1)
    weight = np.full(len(label), np.nan)
    weight[testable] = np.exp(np.minimum(hazard, np.log(LARGEST_WEIGHT)))
    return np.where(np.isnan(label), np.nan, weight)
