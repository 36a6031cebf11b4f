"""Parsing a request's rows of inputs from CSV or JSON. Messages give the row and column, and never a value."""

import csv
import io
import json
from dataclasses import dataclass
from typing import Any

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.training.model import RiskModel

MOST_NAMED = 60
WHOLE_ROWS = "'heartline features DATA --model MODEL' writes such rows."


@dataclass(frozen=True)
class Payload:
    rows: list[dict[str, Any]]
    has_header: bool = False


def read_csv(text: str, model: RiskModel, in_batch: bool) -> Payload:
    """The rows of a CSV body.

    Without a header, the number of fields says which columns they are: the model's listed inputs or the whole feature
    table's columns, and then the model's inputs from codes.
    """
    try:
        lines = [line for line in csv.reader(io.StringIO(text, newline=""), strict=True) if line]
    except csv.Error:
        raise InputError("The body is not valid CSV. Check its quotes.") from None
    if not lines:
        raise InputError("The request holds no rows.")
    inputs, table, codes = model.inputs, model.record.columns, model.code_inputs
    layouts = {len(layout): layout for layout in (table + codes, inputs + codes)}
    order = listed(inputs + codes, MOST_NAMED)
    names = [cell.strip().lower() for cell in lines[0]]
    has_header = len({name.lower() for name in inputs + codes}.intersection(names)) >= min(2, len(names))
    if has_header:
        if len(set(names)) < len(names):
            raise InputError("The header names a column twice.")
        spellings = {name.lower(): name for name in table + codes}
        columns = [spellings.get(name, name) for name in names]
        # The rest of a split file arrives without this header, and would be read in the wrong order.
        if in_batch and columns not in layouts.values():
            raise InputError(f"In a batch transform the columns must be, in this order: {order}. {WHOLE_ROWS}")
    elif len(names) in layouts:
        columns = layouts[len(names)]
    else:
        raise InputError(
            f"Row 1 is no header, and has {len(names)} comma-separated fields. Without a header, send "
            f"{len(table + codes)} columns, or these {len(inputs + codes)} in this order: {order}. {WHOLE_ROWS}"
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
