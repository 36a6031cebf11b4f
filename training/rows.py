"""The feature tables, as training reads them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from heartline.common.errors import InputError
from heartline.processing.output.code_table import CODES, CodeTable
from heartline.training.code_inputs import CodeInputs, Entries

COLUMNS_AT_A_TIME = 100


@dataclass(frozen=True)
class Rows:
    """Some rows of a feature table, with their inputs from every code."""

    table: pd.DataFrame  # indexed by each row's position in the whole table
    codes: CodeInputs | None = None
    periods: int | None = None  # if set, `label` is for only so many periods of the horizon: see `testing_horizon`
    # If set, the inputs that have been read so far, which a model's hazards and trees then share.
    read: dict[tuple[str, tuple[str, ...] | None], Entries] | None = None

    @classmethod
    def of(cls, rows: "Rows | pd.DataFrame") -> "Rows":
        return rows if isinstance(rows, Rows) else cls(rows.reset_index(drop=True))

    def __len__(self) -> int:
        return len(self.table)

    def take(self, which: np.ndarray | pd.Series) -> Self:
        return replace(self, table=self.table.iloc[np.asarray(which)], read=None)

    def with_codes(self, names: Iterable[str]) -> pd.DataFrame:
        """The table, with a column for each of these inputs from codes."""
        if self.codes is None:
            return self.table
        names = [name for name in dict.fromkeys(names) if name not in self.table]
        values = np.full((len(names), len(self)), np.nan, np.float32)
        for column, entries in zip(values, self.codes.entries(names, self.table.index.to_numpy()), strict=True):
            column[entries.rows] = entries.values
        return pd.concat([self.table, pd.DataFrame(values.T, self.table.index, names, copy=False)], axis=1)


def read_features(folder: Path) -> Rows:
    try:
        table = _read_compactly(folder / "features.parquet").to_pandas(date_as_object=False)
        codes = CodeInputs(CodeTable.read(folder)) if (folder / CODES).exists() else None
    except (FileNotFoundError, pa.ArrowException) as error:
        raise InputError(f"{folder} holds no whole feature table. Make one with 'heartline features'.") from error
    return Rows(table.reset_index(drop=True), codes)


def _read_compactly(file: Path) -> pa.Table:
    """With a byte for each flag, since a study may list thousands of conditions."""
    columns = {}
    with pq.ParquetFile(file) as table:
        names = table.schema_arrow.names
        for first in range(0, len(names), COLUMNS_AT_A_TIME):
            some = table.read(names[first : first + COLUMNS_AT_A_TIME])
            for name, column in zip(some.column_names, some.columns, strict=True):
                is_flag = name.startswith("has_") and column.type == pa.int32()
                is_flag = is_flag and set(pc.min_max(column).as_py().values()) <= {0, 1}
                columns[name] = column.cast(pa.int8()) if is_flag else column
    return pa.table(columns)


def read_quality(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "quality.json").read_text(encoding="utf-8"))


def outcomes(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and censoring weight. Both are NaN where the label is not known."""
    label = rows["label"].to_numpy(float, na_value=np.nan)
    weight = rows["weight"].to_numpy(float, na_value=np.nan) if "weight" in rows else np.ones(len(rows))
    return label, np.where(np.isnan(label), np.nan, weight)


def ages(rows: pd.DataFrame) -> np.ndarray:
    """In years. NaN where the rows have no age, or one that is no number."""
    if "age" not in rows or not pd.api.types.is_numeric_dtype(rows["age"]):
        return np.full(len(rows), np.nan)
    return rows["age"].to_numpy(float, na_value=np.nan)


def days_of(dates: pd.Series) -> np.ndarray:
    return pd.to_datetime(dates, cache=False).to_numpy("datetime64[D]")


def calendar_years(rows: pd.DataFrame) -> np.ndarray:
    """Each index date as a number, such as 2021.5. NaN where a row has none."""
    if "index_date" not in rows:
        return np.full(len(rows), np.nan)
    return 1970 + (days_of(rows["index_date"]) - np.datetime64("1970-01-01")) / np.timedelta64(1, "D") / 365.25
