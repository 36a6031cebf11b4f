"""Formatting numbers for the report. Counts are rounded to the nearest ten, so that none discloses a few patients."""

import re
from typing import Any

from heartline.common.small_counts import MIN_PATIENTS, blurred

DASH = "\N{EN DASH}"
# A number that stands alone: not part of a code, a date or a decimal, and not a span of time.
_COUNT = re.compile(r"(?<![\w.,/*-])[1-9](?![\w/*%-]|[.,]\d| (year|day)s?\b)")


def number(value: float | None, form: str = ",") -> str:
    return DASH if value is None else format(value, form)


def count(value: float | None) -> str:
    if value is None:
        return DASH
    return f"under {MIN_PATIENTS}" if (shown := blurred(round(value))) is None else f"{shown:,}"


def without_small_counts(sentence: str) -> str:
    """The sentence with "under 10" for each count from 1 to 9. Other steps give their warnings as finished text."""
    return _COUNT.sub(f"under {MIN_PATIENTS}", sentence)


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
