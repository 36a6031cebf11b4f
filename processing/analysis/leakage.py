"""Columns that give the label away."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr, expit, logit
from sklearn.metrics import roc_auc_score, roc_curve

from heartline.processing.analysis.patients import FEW, PatientCounter
from heartline.processing.analysis.table import FOLDS, LabelledTable
from heartline.processing.disclosure import count
from heartline.processing.small_counts import MIN_PATIENTS

MAX_AUC = 0.975
MAX_CHANCE = 1e-4  # for each column, after allowing for how many values it has
# Low-risk groups, such as the young, honestly lack the rare class. So chance allows them odds this many times lower.
HONEST_ODDS = 4
NEAR_COPY = 0.75  # sensitivity plus specificity, less 1
SEPARATION = 4.5  # between two clusters, in their own deviations. The two halves of a bell curve are under 3 apart
STRAYS = 0.05  # the share of a leak's rows that may be of the other class, beside a single row
MANY_VALUES = 20
NEIGHBOURS = 2  # on each side of a number
SUSPECTS = 10  # values examined in each column, the likeliest first


def leakage(table: LabelledTable, counter: PatientCounter) -> list[dict[str, Any]]:
    """Each column's AUROC alone, and in `leak` what is wrong with it, if anything."""
    chance = _chance_of_class(table)
    enough = min(counter.count(table.label == side, "") for side in (0, 1)) >= FEW
    results = []
    for name, kind in table.kinds.items():
        auc = _auc_alone(table, name) if enough and kind in ("number", "category") else None
        if auc is not None and auc > MAX_AUC:
            leak = f"alone it all but decides the label (AUROC {auc:.3f})"
        else:
            leak = next(_one_class_values(table, name, counter, chance), "")
        if not leak and auc is not None and auc >= (1 + NEAR_COPY) / 2 - 0.02:
            leak = _near_copy(table, name, counter)
        results.append({"column": name, "auc": auc, "leak": leak or None})
    return results


def _auc_alone(table: LabelledTable, name: str) -> float:
    """The better of ranking by the column itself, and by each value's rate of positives in the other folds."""
    column, ranked = table.columns[name], 0.5
    if table.kinds[name] == "number":
        rank = column.rank(pct=True).fillna(-1)
        ranked = roc_auc_score(table.label, rank, sample_weight=table.weight)
        column = np.ceil(rank * MANY_VALUES) if table.distinct[name] > MANY_VALUES else column
    value = pd.factorize(column, use_na_sentinel=False)[0]
    cell, shape = value * FOLDS + table.fold, (value.max() + 1, FOLDS)
    total, positive = (
        np.bincount(cell, weight, minlength=shape[0] * FOLDS).reshape(shape)
        for weight in (table.weight, table.weight * table.label)
    )
    prior = np.average(table.label, weights=table.weight)
    rate = (positive.sum(1, keepdims=True) - positive + prior) / (total.sum(1, keepdims=True) - total + 1)
    # Fold by fold: a fold with many positives leaves the others a low rate, which would rank the pooled rows wrongly.
    folds = [held for held in (table.fold == n for n in range(FOLDS)) if len(set(table.label[held])) == 2]
    aucs = [roc_auc_score(table.label[held], rate.flat[cell[held]], sample_weight=table.weight[held]) for held in folds]
    return float(max(ranked, 1 - ranked, np.mean(aucs or [0.5])))


def _near_copy(table: LabelledTable, name: str, counter: PatientCounter) -> str:
    """Whether the column is the label with some mistakes, and perhaps with noise added."""
    column, is_rare = table.columns[name], table.label == int(table.label.mean() <= 0.5)
    if table.kinds[name] == "category":
        column = pd.Series(is_rare).groupby(column).transform("mean") > is_rare.mean()
    known = column.notna().to_numpy()
    values, is_rare = column.to_numpy(float)[known], is_rare[known]
    if min(counter.count(known & (table.label == side), name) for side in (0, 1)) < 2 * MIN_PATIENTS:
        return ""
    values = values if roc_auc_score(is_rare, values) > 0.5 else -values
    false, true, cuts = roc_curve(is_rare, values)
    if (true - false)[best := np.argmax(true - false)] < NEAR_COPY:
        return ""
    above = values >= cuts[best]
    low, high = (np.quantile(values[side], [0.16, 0.5, 0.84]) for side in (~above, above))
    # A good honest test is as accurate, but its values run on through the cut, where both classes mix.
    is_two_valued = high[1] - low[1] >= SEPARATION * max(np.ptp(low), np.ptp(high)) / 2
    if is_two_valued or is_rare[above].mean() >= 1 - STRAYS / 2:
        right = f"right for {true[best]:.0%} of one class and {1 - false[best]:.0%} of the other"
        return f"it is nearly a copy of the label, {right}"
    return ""


def _strays(table: LabelledTable, rows: np.ndarray | pd.Series, side: np.ndarray | pd.Series | int) -> np.ndarray:
    """How many of some rows may be of the other class, if they are still to count as confined to one."""
    share = table.label.mean()
    is_rare = side == int(share <= 0.5)
    # Most rows are of the common class anyway, so there it takes a near absence of the rare one.
    return 1 + rows * np.where(is_rare, STRAYS, STRAYS / 5 * min(share, 1 - share))


def _chance_of_class(table: LabelledTable) -> np.ndarray:
    """For each class, a generous chance that one patient's rows with an honest value all fall in it."""
    rare = int(table.label.mean() <= 0.5)
    in_rare = table.label == rare
    chance = np.empty(2)
    chance[rare] = max(in_rare.mean(), count(table.patients[in_rare]) / count(table.patients))
    chance[1 - rare] = 1 - expit(logit(in_rare.mean()) - np.log(HONEST_ODDS))
    return chance


def _one_class_values(table: LabelledTable, name: str, counter: PatientCounter, chance: np.ndarray) -> Iterator[str]:
    """Describe each value, and the presence or absence of any, that is all but confined to one class beyond chance."""
    limit = MAX_CHANCE / (table.distinct[name] + 2)
    for what, rows in _suspects(table, name, counter, _suspect_values(table, name, chance, limit)):
        if not (size := rows.sum()):
            continue
        side = int(table.label[rows].mean() > 0.5)
        strays = rows & (table.label != side)
        if strays.sum() > _strays(table, size, side):
            continue
        patients, others = int(counter.count(rows & ~strays, name)), min(strays.sum(), count(table.patients[strays]))
        if patients >= FEW * (1 + bool(others)) and bdtr(others, patients + others, 1 - chance[side]) < limit:
            most = "nearly all" if others else "all"
            yield f"{most} rows where {what} are {'positive' if side else 'negative'}, far beyond chance"


def _suspects(
    table: LabelledTable, name: str, counter: PatientCounter, values: list[Any]
) -> Iterator[tuple[str, np.ndarray]]:
    """The sets of rows that a column picks out, each with the words for it."""
    column = table.columns[name]
    filled = column.notna().to_numpy()
    yield "it is filled in", filled
    yield "it is empty", ~filled
    for value in values:
        rows = (column == value).to_numpy(bool, na_value=False)
        nameable = table.kinds[name] in ("number", "category") and (
            counter.count(rows, name) >= MIN_PATIENTS or set(column[filled]) <= {0, 1}
        )
        shown = f"{value:g}" if isinstance(value, float) else f"'{value}'"
        yield f"it is {shown}" if nameable else "it has one particular value", rows
    # A join's gaps are often filled with 0 or "none", which then stands for empty.
    if table.distinct[name] > 2:
        others = (column != column.mode()[0]).to_numpy(bool, na_value=False) & filled
        if 2 * others.sum() < filled.sum():
            yield "it differs from its usual value", others


def _suspect_values(table: LabelledTable, name: str, chance: np.ndarray, limit: float) -> list[Any]:
    """The values all but confined to one class that would be beyond chance if each row were another patient."""
    values = pd.Series(table.label).groupby(table.columns[name]).agg(["size", "mean"])
    side = (values["mean"] > 0.5).astype(int)
    pure = (values["mean"] - side).abs() * values["size"] <= _strays(table, values["size"], side) + 1e-9
    if table.distinct[name] > MANY_VALUES:
        if not table.group:  # a reading carried forward, or an id, repeats on this many rows of one patient
            pure &= values["size"] > MANY_VALUES
        if table.kinds[name] == "number":  # the far end of an honest trend is pure too, but so are its neighbours
            for beside in (values.shift(1), values.shift(-1)):
                pure &= ~(
                    ((beside["mean"] - values["mean"]).abs() <= STRAYS * table.label.std() ** 2)
                    & (beside["size"] * 5 >= values["size"])
                )
            # Where each value has few rows, as the oldest ages have, one neighbour says little, so several are pooled.
            sums = pd.DataFrame({"rows": values["size"], "positive": values["size"] * values["mean"]})
            near = sums.rolling(2 * NEIGHBOURS + 1, center=True, min_periods=1).sum() - sums
            gap = (near["positive"] / near["rows"] - values["mean"]).abs()
            pure &= ~((gap < (values["mean"] - table.label.mean()).abs() / 2) & (near["rows"] >= values["size"]))
    elif table.kinds[name] == "number" and table.distinct[name] > 2:
        # A count has few steps, so its far end is pure while the step before only leans that way.
        halfway = (values["mean"] - table.label.mean()).abs() / 2
        for beside in (values.shift(1), values.shift(-1)):
            gap = (beside["mean"] - values["mean"]).abs()
            pure &= ~((gap > 0) & (gap < halfway) & (beside["size"] >= values["size"]))
    log_chance = (values["size"] * (1 - (values["mean"] - side).abs()))[pure] * np.log(chance[side[pure].to_numpy()])
    return log_chance[log_chance < np.log(limit)].nsmallest(SUSPECTS).index.tolist()
