"""Reading a user's table as text, and converting its cells to numbers, dates and categories."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard
from heartline.processing.notation import AFFIX, NULLS
from heartline.processing.readers.columns import plain_name
from heartline.processing.readers.files import File
from heartline.processing.readers.tables import open_parquet, read_blocks
from heartline.processing.records.conventions import has_day_first_dates
from heartline.processing.study import Study

STAGED = "heartline-table.parquet"
_FILE, _LINE = "heartline:file", "heartline:line"
FLAGS = dict.fromkeys(["true", "yes", "y"], 1.0) | dict.fromkeys(["false", "no", "n"], 0.0)
_PLAIN_NUMBER = r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_LARGEST = 1e30  # a model works in single precision


@dataclass(frozen=True)
class TextTable:
    cells: pd.DataFrame  # trimmed text
    places: pd.DataFrame  # each row's `file` and `line`
    staged: dict[str, str] = field(default_factory=dict)  # if it was staged: each column's role, dropped ones too

    @classmethod
    def read(cls, files: list[File]) -> Self:
        """The parts of one table, in their order."""
        if [file.name for file in files] == [STAGED]:
            with open_parquet(files[0]) as staged:
                cells, roles = staged.read().to_pandas(), json.loads(staged.schema_arrow.metadata[b"roles"])
            places = pd.DataFrame({"file": cells.pop(_FILE), "line": cells.pop(_LINE)})
            return cls(cells, places, roles)
        parts, places = [], []
        for file in files:
            for block in read_blocks([file], None):
                names = [name.strip() for name in block.column_names[1:]]
                if len(set(names)) < len(names):
                    raise InputError(f"{file.name} has two columns of one name. Rename one.")
                parts.append(block.drop_columns("origin").rename_columns(names).to_pandas())
                places.append(pd.DataFrame({"file": file.name, "line": block["origin"].to_numpy()}))
                if set(names) != set(parts[0].columns):
                    raise InputError(f"{file.name} has other columns than {files[0].name}. Keep one table in a folder.")
        if not sum(map(len, parts)):
            raise InputError(f"{files[0].name} has a header and no rows. Export it again.")
        return cls(_trimmed(pd.concat(parts, ignore_index=True)), pd.concat(places, ignore_index=True))

    @classmethod
    def of_objects(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Rows as a request has them, with the first one's columns. A list is a cell with several codes."""

        def written(cell: Any) -> str:
            if isinstance(cell, list):
                return ";".join(map(str, cell))
            return "" if cell is None else str(cell)

        cells = pd.DataFrame({name.strip(): [written(row.get(name)) for row in rows] for name in rows[0]}, dtype="str")
        return cls(_trimmed(cells), pd.DataFrame({"file": "the request", "line": cells.index + 1}))

    def stage(self, roles: dict[str, str], withheld: list[str], folder: Path) -> None:
        """Write the table without the `withheld` columns, of which only the names and roles are kept."""
        kept = self.cells.drop(columns=withheld, errors="ignore")
        table = pa.Table.from_pandas(kept.assign(**{_FILE: self.places["file"], _LINE: self.places["line"]}))
        parquet.write_table(table.replace_schema_metadata({"roles": json.dumps(roles)}), folder / STAGED)

    @property
    def header(self) -> list[str]:
        return list(self.staged or self.cells)

    def __len__(self) -> int:
        return len(self.places)

    def find(self, name: str | None) -> str | None:
        """The column of this name, or else the only one that differs just in letter case, spaces or punctuation."""
        if name is None or name in self.cells:
            return name
        alike = [column for column in self.cells if plain_name(column) == plain_name(name)]
        return alike[0] if len(alike) == 1 else None

    def given(self, name: str) -> pd.Series:
        """A column's cells, with each spelling of an empty one as missing."""
        cells = self.cells[name]
        return cells.mask(cells.str.upper().isin(NULLS))

    def where(self, is_meant: pd.Series) -> str:
        """The place of the first of some rows, for a message."""
        file, line = self.places.loc[is_meant.idxmax()]
        return f"{file}, line {line}"

    def repeats_header(self) -> pd.Series:
        """The rows that are the header again, as where files were joined end to end."""
        repeats = pd.Series(True, self.cells.index)
        for name in self.cells.columns[:3]:
            repeats &= self.cells[name] == name
        return repeats


def _trimmed(cells: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: cells[name].str.strip(" \t\r\n\xa0\u200b\ufeff") for name in cells}, cells.index)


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
