"""Formatting numbers for the report. Counts are rounded to the nearest ten, so that none discloses a few patients."""

from typing import Any

from heartline.common.findings import from_entry, in_words
from heartline.common.small_counts import MIN_PATIENTS, blurred

DASH = "\N{EN DASH}"


def number(value: float | None, form: str = ",") -> str:
    return DASH if value is None else format(value, form)


def count(value: float | None) -> str:
    if value is None:
        return DASH
    return f"under {MIN_PATIENTS}" if (shown := blurred(round(value))) is None else f"{shown:,}"


def discreetly(entry: dict[str, Any]) -> str:
    """The message of a finding from a JSON file, with its counts as the report gives them."""
    return in_words(from_entry(entry), count)


def table_1_cell(line: dict[str, Any], group: str, patients: dict[str, Any]) -> str:
    value = line[group]
    if line["kind"] == "quartiles":
        return _median_and_quartiles(value) if value else DASH
    if value is None:
        return f"under {MIN_PATIENTS}" if patients[group] or line["kind"] != "total" else DASH
    return f"{value:,} ({value / patients[group]:.0%})" if line["kind"] == "share" else f"{value:,}"


def _median_and_quartiles(quartiles: list[float]) -> str:
    form = ".3g" if max(map(abs, quartiles)) < 1000 else ",.0f"
    low, median, high = (format(each, form) for each in quartiles)
    return f"{median} ({low} to {high})"
