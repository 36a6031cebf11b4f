"""Keeping users' text as text in a file that a spreadsheet will open."""

import re

# A signed number, such as a negative id, is no formula and stays as it is.
_FORMULA = re.compile(r"(?![+-][\d.]+(?:e[+-]?\d+)?\Z)\s*[=+\-@]|[\t\r]")


def inert(text: str) -> str:
    """The text, with an apostrophe in front if a spreadsheet would run it."""
    return f"'{text}" if _FORMULA.match(text) else text
