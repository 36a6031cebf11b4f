"""Parsing a request's rows from CSV or JSON. Messages give the row and column, and never a value."""

import csv
import io
import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.readers.arrays import texts
from heartline.processing.readers.columns import plain_name

MOST_NAMED = 60
MOST_COLUMNS, MOST_CELLS = 300, 5_000_000  # in a table. Rows that each have keys of their own would fill the memory


@dataclass(frozen=True)
class Payload:
    rows: list[dict[str, Any]]
    has_header: bool = False


class CsvReader:
    """Reads the CSV bodies that are sent to one model."""

    def __init__(self, orders: list[list[str]], names: list[str], advice: str) -> None:
        """A body without a header has its columns in one of the `orders`, of which the last is the inputs alone.

        A header may also have the other `names`. The `advice` says where to get such rows.
        """
        self._orders, self._inputs = {len(order): order for order in reversed(orders)}, orders[-1]
        known = {*names, *(name for order in orders for name in order)}
        self._spelt_alike = Counter(map(plain_name, known))
        self._spellings = {plain_name(name): name for name in known if self._spelt_alike[plain_name(name)] == 1}
        self._in_order = f"in this order: {listed(self._inputs, MOST_NAMED)}. {advice}".strip()

    def read(self, text: str, in_batch: bool) -> Payload:
        try:
            lines = [line for line in csv.reader(io.StringIO(text, newline=""), strict=True) if line]
        except csv.Error:
            raise InputError("The body is not valid CSV. Check its quotes.") from None
        if not lines:
            raise InputError("The request holds no rows.")
        first = [plain_name(cell) for cell in lines[0]]
        # A header may lack some inputs, or have many other columns. A row may have a value that is also a name.
        has_header = 2 * len(self._spelt_alike.keys() & first) > min(len(first), len(self._inputs))
        columns = order = self._orders.get(len(first), [])
        if has_header:
            columns = [self._spellings.get(plain_name(cell), cell.strip()) for cell in lines[0]]
            if len(set(columns)) < len(columns):
                raise InputError("The header names a column twice.")
            # The rest of a split file arrives without this header, and would be read in the wrong order.
            if in_batch and first != [plain_name(name) for name in order]:
                raise InputError(f"In a batch transform the columns must be, {self._in_order}")
        elif not order:
            raise InputError(
                f"Row 1 is no header, and has {len(first)} comma-separated fields. Without a header, send all "
                f"{max(self._orders)} columns, or these {len(self._inputs)} {self._in_order}"
            )
        rows = lines[1:] if has_header else lines
        for number, line in enumerate(rows, 1):
            if len(line) != len(columns):
                raise InputError(f"Row {number} has {len(line)} fields, not {len(columns)}.")
        return Payload([dict(zip(columns, line, strict=True)) for line in rows], has_header)


def parse_json(text: str, lines: bool) -> Any:
    """With `lines`, a list of what each line holds."""
    try:
        return [json.loads(line) for line in text.split("\n") if line.strip()] if lines else json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"The body is not valid JSON{' Lines' if lines else ''}.") from None


def json_rows(body: Any) -> Payload:
    """One object, a list of them, or such a list under `instances`."""
    rows = body.get("instances", [body]) if isinstance(body, dict) else body
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('Send each row as an object, such as {"instances": [{"age": 70, "sex": "F", ...}]}.')
    if not rows:
        raise InputError("The request holds no rows.")
    return Payload(rows)


def write_table(name: str, rows: Any, folder: Path, often_null: tuple[str, str] | None = None) -> None:
    """Write a request's rows as text. `often_null` is a key to put back, and the pattern of its misspellings."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"Send {name} as a list of rows, each an object with the table's columns as its keys.")
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if len(keys) > MOST_COLUMNS or len(keys) * len(rows) > MOST_CELLS:
        raise InputError(f"The rows of {name} have too many different keys. Send only the columns that are read.")
    if often_null:
        usual, alike = often_null
        if not any(re.search(alike, key, re.IGNORECASE) for key in keys):
            keys.append(usual)

    def cell(value: Any, number: int) -> str | None:
        if isinstance(value, list | dict):
            raise InputError(f"Row {number} of {name} has a list or an object where text or a number belongs.")
        return None if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)

    columns = [texts([cell(row.get(key), number) for number, row in enumerate(rows, 1)]) for key in keys]
    parquet.write_table(pa.table(columns, texts(keys).to_pylist()), folder / f"{name}.parquet", compression="none")
