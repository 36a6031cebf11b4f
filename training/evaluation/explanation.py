"""Which inputs a model relies on, and how, from their SHAP values (Lundberg and others, 2020) over many patients."""

from typing import Any

import numpy as np
import pandas as pd

from heartline.common.disclosure import count, quantile_edges, rounded
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.columns import never_recorded
from heartline.training.drift import bin_numbers
from heartline.training.estimators.encoding import Input
from heartline.training.model import RiskModel
from heartline.training.rows import Rows

MAX_ROWS = 3000
MOST_FROM_CODES = 100
DEPENDENCE_INPUTS = 6
NEGLIGIBLE = 0.01  # of the most important input's effect. A dependence plot of less is a flat line


def explain(model: RiskModel, rows: Rows) -> dict[str, Any]:
    """Each input's mean absolute SHAP value, and for the leading ones its mean by value."""
    unrecorded = never_recorded(rows.table)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS])
    shap = model.contributions(rows)
    importance = shap.abs().mean().sort_values(ascending=False, kind="stable")
    importance = importance.drop([name for name in importance.index if model.is_from_code(name)][MOST_FROM_CODES:])
    importance = importance[(importance > 0) | ~importance.index.isin(unrecorded)]
    leading = importance[importance > NEGLIGIBLE * importance.max()].index[:DEPENDENCE_INPUTS]
    table = rows.with_codes(filter(model.is_from_code, leading))
    table = table.assign(**{name: model.as_shown(table, name) for name in leading if model.is_from_code(name)})
    listed = {each.name: each for each in model.record.inputs}
    return {
        "importance": [{"column": n, "title": model.title(n), "value": value} for n, value in importance.items()],
        "dependence": [
            {
                "column": name,
                "title": model.title(name),
                "points": _dependence(listed.get(name) or Input(name=name), table, shap[name].to_numpy()),
            }
            for name in leading
        ],
    }


def _dependence(source: Input, rows: pd.DataFrame, shap: np.ndarray) -> list[dict[str, Any]]:
    """A point's `value` is a category, the median of a bin, or None for missing."""
    values, patients = source.values(rows), pd.factorize(rows["patient_id"])[0]
    if source.categories:
        group = np.nan_to_num(values, nan=-1)
    else:
        group = bin_numbers(values, quantile_edges(values, patients, bins=15))
    points = []
    for number in np.unique(group):
        member = group == number
        if count(patients[member]) >= MIN_PATIENTS:
            points.append({"value": _shown(source, np.median(values[member])), "shap": float(shap[member].mean())})
    return points


def _shown(source: Input, value: float) -> str | float | None:
    if np.isnan(value):
        return None
    return source.categories[int(value)] if source.categories else rounded(value)
