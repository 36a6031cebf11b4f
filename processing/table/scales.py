"""Learning how a column's numbers are written and which it can have, and reading each cell by that alone."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from heartline.common.disclosure import rounded, shared_range
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.cells import THOUSANDS_OR_DECIMAL, distinct, fold, numbers
from heartline.processing.engine.shard import Shard
from heartline.processing.records.absurd_values import PLACEHOLDERS, limits_of
from heartline.processing.table.profile import NumberScale

_WITH_UNIT = (
    r"^(?P<sign>[-<>=≤≥ ]*)(?P<before>[$€£¥]?) ?(?P<number>-?[\d.,' ]*\d) ?"
    r"(?P<after>[%$€£¥]|[A-Za-zµμ°][A-Za-zµμ°/²]*(?:/m2)?)?$"
)
# Surveys and statistics packages also write these for "refused", "not known" and "not asked". Any could be a real
# value, so it must be on several rows, and lie apart.
_CODES = [9, 99, 77, 88, 97, 98, 777, 888, 997, 998, 7777, 8888, 9997, 9998]
_FEWEST_CODED, _FEW_VALUES = 5, 10


@dataclass(frozen=True)
class Reading:
    values: pd.Series  # missing in each cell that the masks below pick out
    other_unit: pd.Series
    placeholder: pd.Series  # one that training had too
    impossible: pd.Series
    new_value: pd.Series  # of a flag


def split_units(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The cells without their unit or currency, and that unit. It is empty where a cell has none."""
    none = cells, pd.Series("", cells.index)
    if not cells.str.contains(r"\d.*[^\d.,]$|[$€£¥]").any():
        return none
    parts = distinct(cells).str.normalize("NFKC").str.extract(_WITH_UNIT).dropna(subset="number").fillna("")
    if parts.empty:
        return none
    bare, unit = parts["sign"] + parts["number"], (parts["before"] + parts["after"]).map(fold)
    return cells.map(bare).fillna(cells).astype("str"), cells.map(unit).fillna("").astype("str")


def usual_unit(bare: pd.Series, units: pd.Series) -> str:
    """The unit that most numbers have, which may be none."""
    return min(units[bare.str.contains(r"\d")].mode(), default="")


def learn_scale(values: pd.Series, bare: pd.Series, unit: str, marks: str, people: pd.Series) -> NumberScale:
    """`values` are the numbers that were read from the `bare` cells, by the decimal `marks`."""
    thousands = "." if marks == "," else ","
    known = values.dropna()
    placeholders = _placeholders(known)
    known = known[~known.isin(placeholders)]
    scale = NumberScale(
        unit=unit if people[known.index].nunique() >= MIN_PATIENTS else "",
        decimal_mark="," if marks == "," else ".",
        groups_thousands=bool(bare.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{thousands}]\d{{3}}.*").any()),
        placeholders=placeholders,
    )
    if not (ends := shared_range(known.to_numpy(), people[known.index].to_numpy())):
        return scale  # too few patients to say what is possible
    may_be_negative = not _negatives_lie_apart(known)
    facts = {"may_be_negative": may_be_negative, "usual": tuple(map(rounded, (ends[0], known.median(), ends[1])))}
    if known.nunique() == 2 and ends[0] < ends[1]:
        facts["values"] = list(ends)
    sizes = known[(known != 0) & ((known > 0) | may_be_negative)].abs()
    if len(sizes) >= MIN_PATIENTS:
        limits = limits_of(Counter(np.ceil(np.log2(sizes)).astype(int).tolist()))
        facts |= {"limit": limits.any_value, "placeholder_limit": limits.placeholder}
    return scale.model_copy(update=facts)


def _placeholders(values: pd.Series) -> list[float]:
    """The codes for a missing value, such as 999 or -1, that lie beyond a gap from all the other values."""
    counts = values.value_counts()
    sizes = counts.index.to_series().abs()
    is_code = sizes.isin(PLACEHOLDERS) | (sizes.isin(_CODES) & (counts >= _FEWEST_CODED))
    # A code among the real values is one of them, and the next is judged against it.
    real, found = counts.index[~is_code], []
    if len(real) < 2:
        return []
    low, high = real.min(), real.max()
    for code in sorted(counts.index[is_code], key=abs):
        is_frequent = counts[code] >= _FEWEST_CODED and abs(code) > _FEW_VALUES
        # A short scale must end well below a 9, and a rare 999 must lie further out than a frequent one.
        gap = (high - low) * (0.5 if is_frequent else 1) if abs(code) <= 99 or not is_frequent else abs(code) / 5
        if code > high + gap or code < min(low, 0) - gap:
            found.append(float(code))
        else:
            low, high = min(low, code), max(high, code)
    rest = values[~values.isin(found)]
    if _negatives_lie_apart(rest):
        found += [float(code) for code in rest[rest < 0].unique() if counts[code] >= _FEWEST_CODED]
    return sorted(found)


def _negatives_lie_apart(values: pd.Series) -> bool:
    """Whether a measurement has no negative values, or only a few that lie far below the rest, as -1 for a weight."""
    below, rest = values[values < 0], values[values >= 0]
    if below.empty:
        return True
    if rest.nunique() <= _FEW_VALUES or below.nunique() > 3:
        return False
    step = np.median(np.diff(np.unique(rest)))
    return bool(rest.min() - below.max() > max(rest.quantile(0.75) - rest.quantile(0.25), 3 * step))


def read_numbers(shard: Shard, cells: pd.Series, scale: NumberScale) -> Reading:
    """Each cell's number, which depends on no other cell."""
    bare, units = split_units(cells)
    other_unit = ~units.isin(["", scale.unit]).to_numpy()
    values = np.where(other_unit, np.nan, numbers(shard, bare, scale.decimal_mark))
    if scale.usual and not scale.groups_thousands and (np.abs(values) >= 1000).any():
        # Training had no mark for thousands, so 1.125 or 1,125 may be another tool's decimal. The range shows which.
        low, _, high = scale.usual
        is_thousands = bare.str.fullmatch(THOUSANDS_OR_DECIMAL) & ~bare.str.contains(scale.decimal_mark, regex=False)
        is_decimal = np.abs(values) > 100 * (abs(high) if scale.decimal_mark == "." else low)
        values = np.where(is_thousands & is_decimal, values / 1000, values)
    placeholder = np.isin(values, scale.placeholders)
    values[placeholder] = np.nan
    new_value = ~np.isnan(values) & ~np.isin(values, scale.values) & bool(scale.values)
    impossible, size = (values < 0) & (not scale.may_be_negative), np.abs(values)
    if scale.limit and scale.placeholder_limit:
        impossible |= (size > scale.limit) | (np.isin(size, PLACEHOLDERS) & (size > scale.placeholder_limit))
    values[new_value | impossible] = np.nan
    found = values, other_unit, placeholder, impossible & ~new_value, new_value
    return Reading(*(pd.Series(each, cells.index) for each in found))
