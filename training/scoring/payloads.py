"""Parsing a request's rows of inputs from CSV or JSON. Messages give the row and column, and never a value."""

import csv
import io
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.readers.columns import plain_name

MOST_NAMED = 60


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
