"""Numbers as a page shows them. Every count goes through `count`, so that none is small and no two differ by little."""

import re
from typing import Any

from heartline.processing.small_counts import MIN_PATIENTS, blurred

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
    """For the warnings of other steps, which come as text."""
    return _COUNT.sub(f"under {MIN_PATIENTS}", sentence)


def table_1_cell(line: dict[str, Any], group: str, patients: dict[str, Any]) -> str:
    value = line[group]
    if line["kind"] == "quartiles":
        return "{1:.3g} ({0:.3g} to {2:.3g})".format(*value) if value and max(map(abs, value)) < 1000 else _large(value)
    if value is None:
        return f"under {MIN_PATIENTS}" if patients[group] or line["kind"] != "total" else DASH
    return f"{value:,} ({value / patients[group]:.0%})" if line["kind"] == "share" else f"{value:,}"


def _large(quartiles: list[float] | None) -> str:
    return "{1:,.0f} ({0:,.0f} to {2:,.0f})".format(*quartiles) if quartiles else DASH
