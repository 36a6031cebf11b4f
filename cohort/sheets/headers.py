"""Which rows of a tab are its header, and what they call its columns."""

from collections import Counter
from collections.abc import Collection
from itertools import islice, zip_longest
from statistics import median_low
from typing import NamedTuple

from heartline.cohort.sheets.cells import COVERED
from heartline.cohort.sheets.tabs import HEADER_WITHIN, Tab, name_key
from heartline.common.errors import InputError


class Header(NamedTuple):
    names: list[str]  # blank where a column has none
    rows: list[int]
    titles: list[int]  # the rows above it, and repeats of it
    aliases: dict[str, int]  # other names for the columns under a header of two rows, with their positions


def find_header(tab: Tab, key: str, wanted: Collection[str]) -> Header | None:
    """The header has the column `key`. `wanted` are the name keys of the columns that the template reads."""
    rows, key = tab.rows, name_key(key)
    named = [number for number in islice(rows, HEADER_WITHIN) if key in map(name_key, rows[number])]
    named = [number for number in named if not _is_comment(rows[number])] or named
    if not named:
        return None
    # A title can name the identifier too, but is narrower than the table.
    usual = max(2, median_low(map(width, islice(rows.values(), 1000))))
    first = next((n for n in named if width(rows[n]) >= usual), max(named, key=lambda n: width(rows[n])))
    position = list(map(name_key, rows[first])).index(key)
    keys = {number: row[position] for number, row in rows.items() if number > first and position < len(row)}
    spellings = {cell for cell in set(keys.values()) if name_key(cell) == key}
    again = [number for number, cell in keys.items() if cell in spellings]
    while first + 1 in again:  # a header of several rows, the last of which names the columns
        first = again.pop(0)

    def names(number: int) -> dict[str, int]:
        return {name_key(cell): column for column, cell in enumerate(rows[number]) if cell and cell is not COVERED}

    # Rows under an earlier header would pass for titles, and those under a later one be read by the wrong names.
    others = [n for n in named if n < first and n + 1 not in named and len(names(n).keys() & names(first)) > 1]
    own = [names(n) for n in (first, first - 1) if n == first or n in named]
    if others := others + [number for number in again if names(number) not in own]:
        both = " and ".join(map(str, sorted([first, others[0]])))
        raise InputError(f"The sheet {tab.name} has different headers in rows {both}. Keep one table to a sheet.")

    titles = [number for number in islice(rows, HEADER_WITHIN + 10) if number < first] + again
    # The row below could also be someone with no identifier. It joins the header only if a rule names a cell of it.
    if keys.get(first + 1) == "":
        columns, aliases = _two_rows(rows[first], rows[first + 1], wanted, fill=True)
        if any(name_key(name) in wanted and name_key(name) not in names(first) for name in [*columns, *aliases]):
            return Header(columns, [first, first + 1], titles, aliases)
    above = rows.get(first - 1, [""])
    if _is_comment(above):
        above = []
    columns, aliases = _two_rows(above[: len(rows[first])], rows[first], wanted, fill=first - 1 in named)
    return Header(columns, [first], titles, aliases)


def likely_header(tab: Tab) -> int | None:
    """Where no column is known yet: the first row as wide as the table, if each of its cells has a letter."""
    top = {number: row for number, row in islice(tab.rows.items(), HEADER_WITHIN) if not _is_comment(row)}
    usual = min(max(2, median_low(map(width, top.values()))), max(map(width, top.values()))) if top else 0
    number = next((number for number, row in top.items() if width(row) >= usual), None)
    return number if number and all(any(map(str.isalpha, cell)) for cell in top[number] if cell) else None


def width(row: list[str]) -> int:
    return len(row) - row.count("") - row.count(COVERED)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and row[0] != "#"


def _two_rows(
    upper: list[str], lower: list[str], wanted: Collection[str], *, fill: bool
) -> tuple[list[str], dict[str, int]]:
    """A cell of the upper row heads a group of columns. `fill` says that the row is surely no title."""
    names, longer, group = [], [], ""
    for above, name in zip_longest(upper, lower, fillvalue=""):
        above, name = ("" if cell is COVERED else cell[:] for cell in (above, name))
        group = above or group
        names.append(name or (above if fill or name_key(above) in wanted else ""))
        longer.append(f"{group} {name}" if group and name and name != group else "")
    times, longer_times = Counter(names), Counter(longer)
    aliases = {name: position for position, name in enumerate(longer) if name and longer_times[name] == 1}
    columns = [long if times[name] > 1 and long in aliases else name for name, long in zip(names, longer, strict=True)]
    return columns, aliases
