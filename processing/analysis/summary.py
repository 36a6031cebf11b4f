"""Descriptive statistics of a table: class balance, column summaries, histograms and label bias."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from heartline.common.disclosure import count, rounded, shared_range
from heartline.common.small_counts import MIN_PATIENTS, is_small
from heartline.processing.analysis.patients import MOST_ROWS, PatientCounter
from heartline.processing.analysis.table import LabelledTable

Bins = list[tuple[str, np.ndarray]]

PERCENTILES = (5, 25, 50, 75, 95)
OUTLIER_FENCE = 3  # interquartile ranges beyond the quartiles
FEWEST_OF_ONE_CLASS = 100  # patients that a bin needs if all are of one class
MAX_BINS = 8
OTHER = "all others"
DEMOGRAPHIC = {"sex", "gender", "race", "ethnicity"}


def class_balance(table: LabelledTable) -> dict[str, Any]:
    positive = table.label == 1
    return {
        "positive_rows": int(positive.sum()),
        "negative_rows": int((~positive).sum()),
        "positive_patients": count(table.patients[positive]) if table.group else None,
        "positive_share": float(np.average(positive, weights=table.weight)),
    }


def column_summaries(table: LabelledTable) -> list[dict[str, Any]]:
    return [
        {
            "column": name,
            "kind": kind,
            "distinct": table.distinct[name],
            "missing": int(table.columns[name].isna().sum()),
            **(_number_summary(table.columns[name].to_numpy(), table.patients) if kind == "number" else {}),
        }
        for name, kind in table.kinds.items()
    ]


def _number_summary(values: np.ndarray, patients: np.ndarray) -> dict[str, Any]:
    ends = shared_range(values, patients)
    if ends is None:
        return {}
    values = values[~np.isnan(values)]
    points = dict(zip(PERCENTILES, np.percentile(values, PERCENTILES), strict=True))
    reach = OUTLIER_FENCE * (points[75] - points[25])
    # If a few extreme rows decide the mean or standard deviation, these would reveal their values.
    trim = min(MOST_ROWS / len(values), 0.05)
    winsorised = values.clip(*ends).clip(*np.quantile(values, [trim, 1 - trim]))
    safe = values.std() <= 2 * winsorised.std() or set(np.unique(values)) <= {0, 1}
    return {
        "mean": rounded(values.mean()) if safe else None,
        "standard_deviation": rounded(values.std(ddof=1)) if safe else None,
        "percentiles": {str(p): rounded(x) if ends[0] <= x <= ends[1] else None for p, x in points.items()},
        "outliers": int(((values < points[25] - reach) | (values > points[75] + reach)).sum()) if reach else None,
    }


def binned_columns(table: LabelledTable, counter: PatientCounter) -> dict[str, Bins]:
    """Each number's and category's bins, merged until none holds only a few patients of a class.

    Merging, unlike blanking, leaves nothing to work out by subtraction. Columns left with one bin are withheld.
    """
    binned = {name: _number_bins(table, name) for name in table.named("number")}
    binned |= {name: _category_bins(table, name, counter) for name in table.named("category")}
    return {name: binned[name] for name in table.kinds if len(binned.get(name, ())) > 1}


def histograms(table: LabelledTable, binned: dict[str, Bins]) -> list[dict[str, Any]]:
    """The share of each class in each bin, among the rows where the column is filled in."""
    results = []
    for name, bins in binned.items():
        sizes = np.array([np.bincount(table.label[rows], table.weight[rows], minlength=2) for _, rows in bins])
        shares = np.divide(sizes, sizes.sum(axis=0), out=np.zeros(sizes.shape), where=sizes > 0).round(3)
        negative, positive = shares.T.tolist()
        results.append({"column": name, "bins": [text for text, _ in bins], "negative": negative, "positive": positive})
    return results


def label_bias(table: LabelledTable, binned: dict[str, Bins]) -> list[dict[str, Any]]:
    """SageMaker Clarify's class imbalance and difference in label proportions: each group against all others."""
    results = []
    for name, bins in binned.items():
        if table.kinds[name] != "category" and name.lower() not in DEMOGRAPHIC:
            continue
        known = table.columns[name].notna().to_numpy()
        for text, rows in bins:
            inside, outside = table.weight * rows, table.weight * (known & ~rows)
            rate = np.average(table.label, weights=inside)
            results.append(
                {
                    "column": name,
                    "group": text,
                    "positive_share": rounded(rate),
                    "class_imbalance": round(float((outside.sum() - inside.sum()) / (outside + inside).sum()), 3),
                    "label_difference": rounded(np.average(table.label, weights=outside) - rate),
                }
            )
    return results


def _too_few(table: LabelledTable, rows: np.ndarray) -> bool:
    """Whether these rows could identify someone: a class has under ten patients, or a small group has one class."""
    sizes = [count(table.patients[rows & (table.label == side)]) for side in (0, 1)]
    return any(map(is_small, sizes)) or (min(sizes) == 0 < max(sizes) < FEWEST_OF_ONE_CLASS)


def _round_edges(values: np.ndarray) -> np.ndarray:
    """Evenly spaced round numbers across the bulk of the values, or the values themselves if they are few."""
    if len(distinct := np.unique(values)) <= MAX_BINS:
        return distinct[1:]
    low, high = np.percentile(values, [2, 98])
    if low == high:
        return distinct[distinct >= low][:2]
    least = (high - low) / (MAX_BINS - 1)
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[np.argmax(steps >= least * 0.8)]
    return np.array([float(f"{n * step:.12g}") for n in range(int(low // step) + 1, int(high // step) + 1)])


def _number_bins(table: LabelledTable, name: str) -> Bins:
    values = table.columns[name].to_numpy()
    edges = [-np.inf]
    for edge in _round_edges(values[~np.isnan(values)]):
        sides = (values >= edges[-1]) & (values < edge), values >= edge
        if all(rows.any() and not _too_few(table, rows) for rows in sides):
            edges.append(edge)
    bins = []
    for low, high in pairwise([*edges, np.inf]):
        rows = (values >= low) & (values < high)
        if len(distinct := pd.unique(values[rows])) == 1:
            text = f"{distinct[0]:g}"
        else:
            text = f"< {high:g}" if low == -np.inf else f"≥ {low:g}" if high == np.inf else f"{low:g} to <{high:g}"
        bins.append((text, rows))
    return bins


def _category_bins(table: LabelledTable, name: str, counter: PatientCounter) -> Bins:
    column = table.columns[name]
    bins: Bins = []
    rest = column.notna().to_numpy()
    for value in column.value_counts().sort_index().sort_values(ascending=False, kind="stable").index[:MAX_BINS]:
        rows = (column == value).to_numpy(bool, na_value=False)
        if counter.count(rows, name) >= MIN_PATIENTS and not _too_few(table, rows):
            bins.append((value, rows))
            rest = rest & ~rows
    while bins and _too_few(table, rest):
        rest = rest | bins.pop()[1]
    return [*bins, (OTHER, rest)] if rest.any() else bins
