"""Correlation and multicollinearity between a table's columns."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.analysis.table import LabelledTable

HIGH_VIF = 5
MAX_VIF = 1000  # stands for infinity: the other columns determine this one


def correlations(table: LabelledTable) -> dict[str, Any]:
    """Pearson's and Spearman's coefficients between numbers, and Cramér's V between categories, label included."""
    label = {table.label_name: table.label}
    numbers = _varying_numbers(table).assign(**label)
    categories = {name: pd.factorize(table.columns[name])[0] for name in table.named("category")}
    categories = {name: codes for name, codes in categories.items() if table.distinct[name] > 1} | label
    association = np.eye(len(categories))
    for (i, one), (j, other) in combinations(enumerate(categories.values()), 2):
        association[i, j] = association[j, i] = cramers_v(one, other)
    return {
        "pearson": _matrix(numbers.corr(min_periods=MIN_PATIENTS)),
        "spearman": _matrix(numbers.rank().corr(min_periods=MIN_PATIENTS)),
        "cramers_v": _matrix(pd.DataFrame(association, columns=list(categories))),
    }


def cramers_v(one: np.ndarray, other: np.ndarray) -> float:
    """For two columns of category numbers, in which -1 is missing."""
    known = (one >= 0) & (other >= 0)
    width = other.max() + 1
    cells = np.bincount(one[known] * width + other[known], minlength=(one.max() + 1) * width).reshape(-1, width)
    cells = cells[cells.any(axis=1)][:, cells.any(axis=0)]
    if min(cells.shape) < 2:
        return np.nan
    phi_squared = (cells**2 / np.outer(cells.sum(axis=1), cells.sum(axis=0))).sum() - 1
    return float(np.sqrt(max(phi_squared, 0) / (min(cells.shape) - 1)))


def multicollinearity(table: LabelledTable) -> dict[str, Any] | None:
    """Variance inflation, principal components and a lasso, on standardised numbers with the mean for missing ones."""
    numbers = _varying_numbers(table)
    if numbers.shape[1] < 2 or not table.can_be_fitted:
        return None
    filled = numbers.fillna(numbers.mean())
    standard = ((filled - filled.mean()) / filled.std(ddof=0)).to_numpy()
    correlation = standard.T @ standard / len(standard)
    inflation = np.diag(np.linalg.inv(correlation + 1e-9 * np.eye(len(correlation)))).clip(1, MAX_VIF)
    variance = np.linalg.eigvalsh(correlation)[::-1].clip(0)
    lasso = _lasso(table, standard)
    return {
        "columns": [
            {"column": name, "vif": round(float(vif), 2), "lasso": round(float(coefficient), 4) + 0.0}
            for name, vif, coefficient in zip(numbers.columns, inflation, lasso, strict=True)
        ],
        "explained_variance": (variance / variance.sum()).round(4).tolist(),
    }


def _lasso(table: LabelledTable, standard: np.ndarray) -> np.ndarray:
    target = (table.label - table.label.mean()) / table.label.std()
    lasso = LassoCV(alphas=np.geomspace(0.5, 0.001, 20), cv=PredefinedSplit(table.fold), max_iter=5000, tol=1e-3)
    return lasso.fit(standard, target, sample_weight=table.weight).coef_


def _varying_numbers(table: LabelledTable) -> pd.DataFrame:
    return table.columns[[n for n in table.named("number") if table.distinct[n] > 1 and table.columns[n].std() > 0]]


def _matrix(frame: pd.DataFrame) -> dict[str, Any]:
    values = [[None if np.isnan(value) else round(value, 3) for value in row] for row in frame.to_numpy().tolist()]
    return {"columns": list(frame.columns), "values": values}
