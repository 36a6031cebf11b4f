"""Built-in rules that take several columns in order, or a setting beside them.

Each argument is one column, as `{column: {sheet: cell or cells}}`, or a setting.
"""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from heartline.cohort import values
from heartline.cohort.mapping import mappings
from heartline.cohort.mapping.context import context
from heartline.cohort.mapping.mappings import Argument
from heartline.cohort.mapping.template import Rule
from heartline.cohort.sheets.tabs import find
from heartline.cohort.values import MappingError
from heartline.processing.errors import InputError

Lookups = dict[str, dict[str, Any]]


class Column(NamedTuple):
    argument: str


def constant(value: Any) -> Any:
    return value


def lookup(column: Argument, table: dict[str, Any]) -> Any:
    if (text := mappings._text(column)) is None:
        return None
    alike = [text] if text in table else [key for key in table if key.casefold() == text.casefold()]
    if len(alike) == 1:
        return table[alike[0]]
    if mappings._answer(text) is None:
        return None
    raise MappingError(f"must be one of: {', '.join(table)}" if len(table) < 9 else "is not in its lookup table")


def coded(*arguments: Any) -> dict[str, str] | None:
    """A code, perhaps its label, and their system."""
    *columns, system = arguments
    code, label = mappings._answer(mappings._text(columns[0])), mappings._text(columns[-1])
    if code is None:
        return None
    if re.fullmatch(r"(?i)rxnorm|snomed([_-]?ct)?|sct", system):
        if not re.fullmatch(r"[0-9]+(\.0)?", code):
            raise MappingError(f"is no {system} code: write its digits alone")
        code = code.removesuffix(".0")  # as a program that took it for a number saves it
    return {"id": f"{system}:{code}", "label": label or code}


def joined(*parts: Argument | str) -> str | None:
    texts = [part if isinstance(part, str) else mappings._text(part) for part in parts]
    cells = [text for text, part in zip(texts, parts, strict=True) if not isinstance(part, str)]
    if any(cells) and not all(cells):
        raise MappingError("has a blank among the cells to join")
    return ("-" if len(cells) == len(parts) else "").join(map(str, texts)) if all(cells) else None


def scaled(column: Argument, factor: Decimal) -> int | float | None:
    if (text := mappings._answer(mappings._text(column))) is None:
        return None
    number = values.parse_number(text) * factor
    return int(number) if number == int(number) else float(number)


def days_between(start: Argument, end: Argument) -> int | None:
    return values.days_between(*dates) if (dates := _whole_dates(start, end)) else None


def years_between(start: Argument, end: Argument) -> int | None:
    return values.months_between(*dates) // 12 if (dates := _whole_dates(start, end)) else None


def _whole_dates(start: Argument, end: Argument) -> tuple[values.Parts, values.Parts] | None:
    first, last = mappings.iso_date(start), mappings.iso_date(end)
    if last and not first:
        mappings.warn("has no date to count from, so the field is left out")
    if not first or not last:
        context.nothing_lost = not last
        return None
    if min(len(first), len(last)) < len("2020-04-25"):
        raise MappingError("needs whole dates")
    return values.parse_date(first, None), values.parse_date(last, None)


class Form(NamedTuple):
    function: Callable[..., Any]
    pattern: str  # of its arguments: c for a column, and s for a setting
    example: str


FORMS = {
    form.function.__name__: form
    for form in [
        Form(constant, "s", "'primary'"),
        Form(lookup, "cs", "Sheet.column, 'table'"),
        Form(coded, "cc?s", "Sheet.code, Sheet.label, 'ICD10'"),
        Form(joined, "s*c[cs]*", "Sheet.id, '-', Sheet.number"),
        Form(scaled, "cs", "Sheet.column, 0.01"),
        Form(days_between, "cc", "Sheet.start, Sheet.end"),
        Form(years_between, "cc", "Sheet.start, Sheet.end"),
    ]
}


def read_arguments(form: Form, rule: Rule, lookups: Lookups) -> list[Any]:
    """Columns and settings. A setting is in single quotes, which the last argument can do without."""
    name, arguments = form.function.__name__, list[Any]()
    for place, text in enumerate(rule.arguments, 1):
        if re.fullmatch("'.*'", text):
            arguments.append(text[1:-1])
        elif place == len(rule.arguments) and form.pattern.endswith("s"):
            is_json = form.function is constant and re.fullmatch(r"true|false|-?(0|[1-9]\d{0,14})(\.\d+)?", text)
            arguments.append(json.loads(text) if is_json else text)
        else:
            arguments.append(Column(text))
    wrong = InputError(f"{rule.place}: the call should look like {{{name}({form.example})}}.")
    if not re.fullmatch(form.pattern, "".join("c" if isinstance(each, Column) else "s" for each in arguments)):
        raise wrong
    if form.function is lookup:
        if not (table := find(arguments[-1], lookups)):
            raise InputError(f"{rule.place}: {arguments[-1]} is not among the manifest's 'lookups'.")
        arguments[-1] = lookups[table]
    elif form.function is scaled:
        try:
            arguments[-1] = values.parse_number(arguments[-1])
        except MappingError:
            raise wrong from None
    elif form.function is coded and not re.fullmatch(r"[\w-]+|\w+:\S+", arguments[-1]):
        raise wrong  # The system is missing, and a column stands in its place.
    return arguments
