"""Feature rows as they arrive in a request. Messages give the row and column, and never a value."""

import csv
import io
import json
import math
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd

from heartline.processing.errors import InputError
from heartline.training.estimators.encoding import LARGEST
from heartline.training.model import RiskModel

MISSING = {"", "na", "nan", "null"}
SEXES = ("m", "f")
MAX_AGE = 200


@dataclass(frozen=True)
class Payload:
    rows: list[dict[str, Any]]
    has_header: bool = False


def read_csv(text: str, model: RiskModel, in_batch: bool) -> Payload:
    """Rows under a header, or without one in the order of the listed inputs or of the whole feature table.

    Either may be followed by the model's inputs from codes.
    """
    try:
        lines = [line for line in csv.reader(io.StringIO(text, newline=""), strict=True) if line]
    except csv.Error:
        raise InputError("The body is not valid CSV. Check its quotes.") from None
    if not lines:
        raise InputError("The request holds no rows.")
    inputs, table, codes = model.inputs, model.record.columns, model.code_inputs
    layouts = {len(layout): layout for layout in (table + codes, table, inputs + codes, inputs)}
    names = [cell.strip().lower() for cell in lines[0]]
    has_header = sum(name.lower() in names for name in inputs) > 1
    if has_header:
        if len(set(names)) < len(names):
            raise InputError("The header names a column twice.")
        spellings = {name.lower(): name for name in table + codes}
        columns = [spellings.get(name, name) for name in names]
        # The rest of a split file arrives without this header, and would be read in the wrong order.
        if in_batch and columns not in layouts.values():
            raise InputError(f"In a batch transform the columns must be, in this order: {', '.join(inputs + codes)}.")
    elif len(names) in layouts:
        columns = layouts[len(names)]
    else:
        raise InputError(
            f"Row 1 is no header, and has {len(names)} comma-separated fields. Without a header, send the feature "
            f"table's {len(table)} columns, or these {len(inputs + codes)} in this order: {', '.join(inputs + codes)}."
        )
    for number, line in enumerate(lines[has_header:], 1):
        if len(line) != len(columns):
            raise InputError(f"Row {number} has {len(line)} fields, not {len(columns)}.")
    return Payload([dict(zip(columns, line, strict=True)) for line in lines[has_header:]], has_header)


def read_json(text: str, lines: bool) -> Payload:
    """An object on each line; or one object, a list of them, or such a list under `instances`."""
    try:
        body = [json.loads(line) for line in text.split("\n") if line.strip()] if lines else json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"The body is not valid JSON{' Lines' if lines else ''}.") from None
    rows = body.get("instances", [body]) if isinstance(body, dict) else body
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('Send each row as an object, such as {"instances": [{"age": 70, "sex": "F", ...}]}.')
    if not rows:
        raise InputError("The request holds no rows.")
    return Payload(rows)


def checked_inputs(rows: list[dict[str, Any]], model: RiskModel) -> pd.DataFrame:
    """The model's inputs, each present and of a value that the feature build could have given it.

    Inputs from codes may be absent, which means no record so far, and so may `index_date`, which means now.
    """
    record = model.record
    limits, flags = _limits(record.study), {f"has_{name}" for name in record.study["conditions"]}
    columns: dict[str, list[Any]] = {name: [] for name in model.inputs}
    for number, row in enumerate(rows, 1):
        for source in record.inputs:
            name = source.name
            try:
                if name not in row:
                    raise ValueError("is absent. Send a measurement or category that is not known as null or empty")
                if source.categories is None:
                    value: Any = _number(row[name], limits.get(name, (-LARGEST, LARGEST)))
                else:
                    value = _category(row[name], name, source.categories)
                if name in flags and name in limits and value not in (0, 1):
                    raise ValueError("must be 0 or 1")
                if name == "age" and math.isnan(value):  # no training row lacks it, so the risk would be arbitrary
                    raise ValueError("must be given")
            except ValueError as error:
                raise InputError(f"Row {number}: '{name}' {error}.") from None
            columns[name].append(value)
        for name in (*model.code_inputs, "index_date"):
            try:
                value = _day(row.get(name)) if name == "index_date" else _number(row.get(name), (-LARGEST, LARGEST))
            except ValueError as error:
                raise InputError(f"Row {number}: '{name}' {error}.") from None
            columns.setdefault(name, []).append(value)
    return pd.DataFrame(columns)


def _day(cell: Any) -> date | None:
    if cell is None or str(cell).strip().lower() in MISSING:
        return None
    try:
        return date.fromisoformat(cell.strip()[:10])
    except (AttributeError, ValueError):
        raise ValueError("must be a date, such as 2021-12-31") from None


def _limits(study: dict[str, Any]) -> dict[str, tuple[float, float]]:
    if study["steps"]:  # a custom step may have given any column another scale
        return {}
    limits = {f"has_{name}": (0.0, 1.0) for name in study["conditions"]} | {"age": (study["min_age"], MAX_AGE)}
    for name, measurement in study["measurements"].items():
        limits[name] = limits[f"{name}_last"] = tuple(measurement["plausible"])
    return limits


def _number(cell: Any, limits: tuple[float, float]) -> float:
    word = cell.strip().lower() if isinstance(cell, str) else cell
    if word is None or (isinstance(word, str) and word in MISSING):
        return math.nan
    try:
        value = float(word == "true" if word in ("true", "false") else word)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("must be a number") from None
    low, high = limits
    slack = 1e-9 * (high - low)  # a mean of readings on the limit can round past it
    if value < low - slack or value > high + slack:
        raise ValueError(f"must lie between {low:g} and {high:g}")
    return value


def _category(cell: Any, name: str, known: list[str]) -> str | None:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if not isinstance(cell, str):
        if not known:  # never seen in training, so no value of it matters
            return None
        raise ValueError("must be text")
    if cell in known:
        return cell
    word = cell.strip().lower()
    if name == "sex" and word not in MISSING and word not in SEXES:
        raise ValueError("must be M, F or missing")
    return next((each for each in known if each.lower() == word), None)
