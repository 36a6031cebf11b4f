"""Feature rows as they arrive in a request. Messages give the row and column, and never a value."""

import csv
import io
import json
import math
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from heartline.processing.errors import InputError
from heartline.processing.readers.names import listed
from heartline.training.estimators.encoding import LARGEST, Input
from heartline.training.model import RiskModel
from heartline.training.scoring.needs import needed_inputs

MISSING = {"", "na", "nan", "null"}
SEXES = ("m", "f")
MAX_AGE = 200
MOST_NAMED = 60
WHOLE_ROWS = "'heartline features DATA --model MODEL' writes such rows."


@dataclass(frozen=True)
class Payload:
    rows: list[dict[str, Any]]
    has_header: bool = False


def read_csv(text: str, model: RiskModel, in_batch: bool) -> Payload:
    """Rows under a header, or without one in the order of the listed inputs or of the whole feature table.

    Either is followed by the model's inputs from codes.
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
    for number, line in enumerate(lines[has_header:], 1):
        if len(line) != len(columns):
            raise InputError(f"Row {number} has {len(line)} fields, not {len(columns)}.")
    return Payload([dict(zip(columns, line, strict=True)) for line in lines[has_header:]], has_header)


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


class InputChecker:
    """Holds rows to a model's inputs: each must be there, with a value that the feature build could have given it."""

    def __init__(self, model: RiskModel) -> None:
        self._model, self._needed = model, set(needed_inputs(model))
        self._limits, self._flags = _limits(model.study), {f"has_{name}" for name in model.study["conditions"]}

    def checked(self, rows: list[dict[str, Any]]) -> pd.DataFrame:
        """An input that the model does not use may be absent, and so may `index_date`, which means now."""
        model, listed_values, from_codes = self._model, [], []
        for number, row in enumerate(rows, 1):
            values: dict[str, Any] = {}
            name = "index_date"
            try:
                values[name] = _day(row.get(name))
                for source in model.record.inputs:
                    name = source.name
                    values[name] = self._listed(row, source)
                numbers = []
                for name in model.code_inputs:
                    # An absent one would pass for a code that the patient never had, and the risk would be wrong.
                    if name not in row:
                        raise ValueError(f"is absent. Send null or empty for no record so far. {WHOLE_ROWS[:-1]}")
                    numbers.append(_number(row[name], (-LARGEST, LARGEST)))
            except ValueError as error:
                raise InputError(f"Row {number}: '{name}' {error}.") from None
            listed_values.append(values)
            from_codes.append(numbers)
        codes = pd.DataFrame(np.array(from_codes).reshape(len(rows), len(model.code_inputs)), columns=model.code_inputs)
        return pd.concat([pd.DataFrame(listed_values, columns=["index_date", *model.inputs]), codes], axis=1)

    def _listed(self, row: dict[str, Any], source: Input) -> Any:
        name = source.name
        if name not in row and name in self._needed:
            raise ValueError("is absent. Send a measurement or category that is not known as null or empty")
        if source.categories is not None:
            return _category(row.get(name), name, source.categories)
        value = _number(row.get(name), self._limits.get(name, (-LARGEST, LARGEST)))
        if math.isnan(value) and name not in self._needed:
            return value
        if name in self._flags and name in self._limits and value not in (0, 1):
            raise ValueError("must be 0 or 1")
        if name == "age" and math.isnan(value):  # no training row lacks it, so the risk would be arbitrary
            raise ValueError("must be given")
        return value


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
