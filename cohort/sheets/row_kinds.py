"""Finding the rows under a header that are no individual's, such as labels, banners, totals and notes.

It also finds rows that stray quotation marks have joined into one cell.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from heartline.cohort.sheets.cells import COVERED, NO_ANSWER, Spoilt, answer_key
from heartline.cohort.sheets.headers import width
from heartline.cohort.sheets.tabs import Tab
from heartline.common.errors import InputError

LABELS = "it looks like a second row of column labels"
BANNER = "it looks like a banner or a note"
SUMMARY = "it looks like a total, an average or an example"
NO_IDENTIFIER = "it has no identifier"
_SUMMARY = re.compile(
    r"(?i)\b(?:(?:sub)?totals?|mean|median|average|sum|count|example|e\.g|minimum|maximum)\b(?![-_]\d)|^n ?= ?\d"
)
_SHORT_SUMMARY = re.compile(r"(?i)(?:min|max|avg|sd|std|stdev|n|all|overall|range)\W?")
_LABEL = re.compile(r"(?i)(?<![a-z])(?:id|identifier|number|no|code|name|string|text|integer|required|unique)(?![a-z])")


def not_individuals(rows: dict[int, list[str]], position: int, columns: int) -> Iterator[tuple[int, str]]:
    """Row numbers with the reason. `position` is the identifier's, among so many named `columns`.

    A row is suspect only if its identifier reads like words where the sheet's other identifiers do not.
    """
    across = {number for number, row in rows.items() if row[position] is COVERED and width(row) == 1}
    yield from ((number, BANNER) for number in sorted(across))
    rows = {number: row for number, row in rows.items() if number not in across} if across else rows
    names = Counter(row[position] for row in rows.values() if row[position])
    wordy = {name for name in names if _is_wordy(name) and not isinstance(name, Spoilt)}
    merged = {row[position] for row in rows.values() if position + 1 < len(row) and row[position + 1] is COVERED}
    if len(names) < 2 or not (wordy or merged):
        return
    with_data = {row[position] for row in rows.values() if row[position] and width(row) > 1} or set(names)
    shapes = Counter(map(_shape, with_data))
    usual_shapes = {_shape(name) for name in with_data - wordy}
    sharing: dict[Callable[[str], bool], int] = {
        trait: sum(map(trait, with_data)) for trait in (_has_space, _lacks_digit, _has_label_word, _is_summary)
    }

    def stands_out(name: str, *traits: Callable[[str], bool]) -> bool:
        """Whether the name has a trait that at most half of the other identifiers have."""
        own = 1 if name in with_data else 0
        others = len(with_data) - own
        return others > 0 and any(trait(name) and 2 * (sharing[trait] - own) <= others for trait in traits)

    leading = True
    for place, (number, row) in enumerate(rows.items()):
        name, reason = row[position], None
        if (name in wordy or name in merged) and _shape(name) not in usual_shapes:
            is_odd = stands_out(name, _has_space, _lacks_digit)
            if stands_out(name, _is_summary) or (is_odd and _SHORT_SUMMARY.fullmatch(name)):
                reason = SUMMARY
            elif answer_key(name) in NO_ANSWER and shapes[_shape(name)] < 3:
                reason = NO_IDENTIFIER
            elif width(row) == 1 and name not in with_data and columns > 1:
                reason = BANNER if is_odd or name in merged or name.endswith(":") else None
            elif columns == 1:
                reason = BANNER if stands_out(name, _has_space) else None
            elif leading and place < 4 and (is_odd or stands_out(name, _has_label_word)) and names[name] == 1:
                reason = LABELS if _are_labels(number, rows) else None
        leading &= bool(reason) or not name
        if reason:
            yield number, reason


def check_quotes(tab: Tab, file: str, position: int, columns: int) -> None:
    """Two stray quotation marks make one cell of all between them, and the row is then as long as any other."""
    if not tab.long_cells:
        return
    shapes = {_loose_shape(row[position]) for row in tab.rows.values() if position < len(row)}
    for at, cell, first_line, last_line in tab.long_cells:
        first, *middle, last = (line.split(tab.separator) for line in cell.split("\n"))
        # Each end of the cell would complete a row, and what it swallowed has an identifier where one belongs.
        names = [line[position] for line in middle if len(line) == columns]
        if len(last) == at + 1 and (names or len(first) == columns - at):
            names.append(last[position] if position <= at else "".join(first[position - at :][:1]))
            if any(name.strip() and _loose_shape(name.strip()) in shapes for name in names):
                raise InputError(
                    f"{file}, rows {first_line} to {last_line}: two quotation marks join these rows into one cell. "
                    "Remove the marks or, if it truly is one cell, save the file as a workbook."
                )


def _are_labels(number: int, rows: dict[int, list[str]]) -> bool:
    """Labels have letters, and are not among their columns' values."""
    cells = {position: cell for position, cell in enumerate(rows[number]) if cell and cell is not COVERED}
    if not all(any(map(str.isalpha, cell)) and not re.search(r"^\d.*\d{4}", cell) for cell in cells.values()):
        return False
    others = [row for other, row in rows.items() if other > number + 3] or [rows[n] for n in rows if n != number]
    return not any(row[position] == cell for position, cell in cells.items() for row in others)


def _is_wordy(name: str) -> bool:
    return _has_space(name) or _has_label_word(name) or _is_summary(name) or (_lacks_digit(name) and name != "")


def _has_space(name: str) -> bool:
    return " " in name


def _lacks_digit(name: str) -> bool:
    return re.search(r"\d", name) is None and (
        len(name) > 2 or answer_key(name) in NO_ANSWER or name.lower() in ("sd", "n")
    )


def _has_label_word(name: str) -> bool:
    return _LABEL.search(name) is not None


def _is_summary(name: str) -> bool:
    return _SUMMARY.search(name) is not None


def _shape(name: str) -> str:
    """P-017 and p-5 have one shape, and Site 2 another."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]", "a", name.replace(" ", "")))


def _loose_shape(name: str) -> str:
    return re.sub(r"\w*\d\w*", "9", name) if re.search(r"\d", name) else _shape(name)
