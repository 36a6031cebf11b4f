"""Putting a user's text into a message or a spreadsheet."""

import json
import re
from collections.abc import Iterable

# A signed number, such as a negative id, is no formula and stays as it is.
_FORMULA = re.compile(r"(?![+-][\d.]+(?:e[+-]?\d+)?\Z)\s*[=+\-@]|[\t\r]")


def inert(text: str) -> str:
    """The text, with an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def listed(names: Iterable[object], most: int = 6, separator: str = ", ") -> str:
    """Names for a message, cut short after `most` of them."""
    texts = list(map(str, names))
    shown = separator.join(texts[:most])
    return f"{shown} and {len(texts) - most:,} more" if len(texts) > most else shown


def quoted(value: str | list[str]) -> str:
    """Text, or a list of texts, as a study would have it."""
    return json.dumps(value, ensure_ascii=False)
