"""Converting a column of text, as people and their tools spell it, to ids, categories, numbers and dates."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard
from heartline.processing.notation import AFFIX, NO, YES
from heartline.processing.records.conventions import has_day_first_dates
from heartline.processing.study import Study
from heartline.processing.text_table import TextTable

FLAGS = dict.fromkeys(["true", "yes", "y"], 1.0) | dict.fromkeys(["false", "no", "n"], 0.0)
_PLAIN_NUMBER = r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"
THOUSANDS_OR_DECIMAL = r"-?[1-9]\d{0,2}[.,]\d{3}"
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


def plain_ids(ids: pd.Series) -> pd.Series:
    """Ids as text that is equal for one patient, whichever tool wrote it. SQL Server writes UUIDs in capitals.

    >>> plain_ids(pd.Series([12.0, "Ab", "0A1B2C3D-0000-4000-8000-00000000000F"])).tolist()
    ['12', 'Ab', '0a1b2c3d-0000-4000-8000-00000000000f']
    """
    ids = ids.astype("str").str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    return ids.mask(ids.str.fullmatch(r"\w{8}(-\w{4}){3}-\w{12}"), ids.str.lower())


def flags(cells: pd.Series) -> pd.Series:
    """1 for each word for yes, 0 for each word for no, and otherwise NaN."""
    return folded(cells).map(dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)).astype(float)


def are_bands(values: pd.Series) -> bool:
    """A few results at a limit are numbers, but <7, >7 and >8 alone are categories."""
    return bool(values.str.match("[<>≤≥]").mean() > 0.5)


def decimal_marks(shard: Shard, columns: Collection[pd.Series]) -> str:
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


def marks_by_column(shard: Shard, columns: Mapping[str, pd.Series]) -> dict[str, str]:
    """The `decimal_marks` of all a table's columns of numbers. Where they disagree, each has its own."""
    marks = decimal_marks(shard, columns.values())
    return {name: decimal_marks(shard, [cells]) if marks == ",." else marks for name, cells in columns.items()}


def unambiguous_numbers(
    shard: Shard, table: TextTable, columns: Mapping[str, pd.Series], marks: Mapping[str, str] | None = None
) -> dict[str, pd.Series]:
    """The `numbers` of all a table's columns of numbers, which show each other's decimal mark."""
    marks, found = marks or marks_by_column(shard, columns), {}
    for name, cells in columns.items():
        found[name] = numbers(shard, cells, marks[name])
        is_unclear = found[name].isna() & cells.str.fullmatch(THOUSANDS_OR_DECIMAL)
        if is_unclear.any():
            raise InputError(
                f"Cannot tell whether the mark in the column {cells.name} is decimal or groups thousands, first in "
                f"{table.where(is_unclear)}. Write the numbers without a mark for thousands, and with a decimal point."
            )
    return found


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


def moments(shard: Shard, cells: pd.Series, study: Study, label: str, takes_partial: bool = False) -> pd.Series:
    """Each cell's date and time, or NaT. With `takes_partial`, a month or a year gives its first day.

    The study gives only the order of dates. Messages call the cells `label`.
    """
    places, values = pd.factorize(cells)
    texts = pa.table({"text": pa.array([*values, None], pa.string())})  # an empty cell's place is -1
    day_first = has_day_first_dates(shard, shard.make("FROM texts", texts=texts), "text", label, study)
    is_usable = f"is_possible(time::DATE) AND NOT is_day_zero(time::DATE) AND ({takes_partial} OR precision = 'day')"
    found = shard.column(
        f"""SELECT if({is_usable}, time, NULL)
        FROM (SELECT moment(text, {day_first}) AS time, date_precision(text) AS precision FROM rows)""",
        texts,
    )
    return pd.Series(found.to_numpy()[places], cells.index)
