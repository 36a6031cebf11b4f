"""Converting a column of text, as people and their tools spell it, to numbers, dates and categories."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from heartline.processing.engine.shard import Shard
from heartline.processing.notation import AFFIX
from heartline.processing.records.conventions import has_day_first_dates
from heartline.processing.study import Study

FLAGS = dict.fromkeys(["true", "yes", "y"], 1.0) | dict.fromkeys(["false", "no", "n"], 0.0)
_PLAIN_NUMBER = r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_LARGEST = 1e30  # a model works in single precision


def distinct(cells: pd.Series) -> pd.Series:
    """A column's distinct values, indexed by themselves, so that `cells.map` can spread results back to the rows."""
    values = cells.dropna().unique()
    return pd.Series(values, values, dtype="str")


def fold(value: str) -> str:
    """One spelling for values that differ only in letter case or spaces, or as 1 and 1.0 do.

    >>> fold("Home  Care"), fold("2.0"), fold("2,5")
    ('home care', '2', '2.5')
    """
    words = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", re.sub(r"^(-?\d+)[.,]0+$", r"\1", words))


def respelt(cells: pd.Series, spelling: Callable[[str], str | None]) -> pd.Series:
    """The cells in another spelling, which is worked out once for each value."""
    places, values = pd.factorize(cells)
    spelt = pd.array([*map(spelling, values), None], dtype="str")  # an empty cell's place is -1
    return pd.Series(spelt[places], cells.index)


def folded(cells: pd.Series) -> pd.Series:
    return respelt(cells, fold)


def decimal_marks(shard: Shard, columns: Sequence[pd.Series]) -> str:
    """Which of the point and the comma these columns use as a decimal mark. Empty if no cell has a comma."""
    if not any(cells.str.contains(",", regex=False).any() for cells in columns):
        return ""
    bare = pa.table({"cell": pa.array(pd.concat([_without_affix(distinct(cells)) for cells in columns]), pa.string())})
    marks = shard.run("SELECT DISTINCT decimal_mark(without_limit(cell)) FROM cells", cells=bare)
    return "".join(sorted(mark or "" for (mark,) in marks))


def numbers(shard: Shard, cells: pd.Series, marks: str) -> pd.Series:
    """Each cell's number, with yes as 1, no as 0 and >60 as 60. NaN where it has none.

    `marks` are the `decimal_marks`, by which 1,234 and 1.234 are read.
    """
    plain = pa.array(cells.where(cells.str.fullmatch(_PLAIN_NUMBER) & ("," not in marks)))
    found = pd.Series(plain.cast(pa.float64()).to_numpy(zero_copy_only=False), cells.index)
    others = cells[cells.notna() & found.isna()]
    if len(others):
        values = distinct(others) if found.notna().any() else _without_affix(distinct(others))
        found[others.index] = others.map(_spelt_numbers(shard, values.str.normalize("NFKC"), marks))
    return found.where(np.abs(found) < _LARGEST)


def _spelt_numbers(shard: Shard, values: pd.Series, marks: str) -> pd.Series:
    found = values.str.lower().map(FLAGS).astype(float)
    has_digits = values.str.match(r"[^A-Za-z]*\d")
    if has_digits.any():
        texts = pa.table({"cell": pa.array(values[has_digits], pa.string())})
        found[has_digits] = shard.column(f"SELECT number(without_limit(cell), '{marks}') FROM rows", texts).to_numpy()
    return found


def _without_affix(values: pd.Series) -> pd.Series:
    """Drop a unit or currency if all the values share it, so that stages 3a and 3b, or kg and lb, stay apart."""
    with_digits = values[values.str.contains(r"\d")]
    affixes = with_digits.str.replace(r"[-\d., ]", "", regex=True).unique()
    if len(affixes) != 1 or not affixes[0]:
        return values
    return values.map(lambda value: re.sub(AFFIX, r"\1\2", value)).astype("str")


def dates(shard: Shard, cells: pd.Series, study: Study) -> pd.Series:
    """Each cell's day, or NaT."""
    values = distinct(cells)
    texts = pa.table({"text": pa.array(values, pa.string())})
    day_first = has_day_first_dates(shard, shard.make("FROM texts", texts=texts), "text", f"column {cells.name}", study)
    day = f"moment(text, {day_first})::DATE"
    days = shard.column(
        f"SELECT if(is_possible(day) AND NOT is_day_zero(day), day, NULL) FROM (SELECT {day} AS day FROM rows)", texts
    )
    return pd.to_datetime(cells.map(days.to_pandas().set_axis(values.index).astype(object)))
