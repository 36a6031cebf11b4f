"""Finding a CSV file's separator and header, also below title lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from heartline.common.errors import InputError
from heartline.processing.readers.arrays import decoded
from heartline.processing.readers.columns import Columns

SEPARATORS = ",;\t|"
LONGEST_ROW = 1 << 20
HEAD_LINES = 50


@dataclass(frozen=True)
class FileLayout:
    """How one CSV file is written. `positions` gives the column of each role that is to be read."""

    separator: str
    header: list[str]
    positions: dict[str, int]
    start: int = 0  # the first byte after the header
    lines: int = 0  # up to and with the header
    padded: bool = False  # a space follows each separator
    has_quoting: bool = True

    @property
    def width(self) -> int:
        return len(self.header)


def first_row(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """The cells of the row that these lines start with, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return next(reader, []), reader.line_num
    except csv.Error:
        return [], 1


def find_layout(head: bytes, name: str, columns: Columns | None) -> FileLayout:
    """The layout of a file that starts with these bytes. Without `columns`, all that have a name are wanted."""
    raw = head[:LONGEST_ROW].splitlines(keepends=True)[: HEAD_LINES + 1]
    lines = [decoded(line).removeprefix("\ufeff") for line in raw]
    if not any(line.strip() for line in lines):
        raise InputError(f"{name} is empty. Export it again.")
    if "\0" in lines[0]:
        raise InputError(f"{name} is not text. Save it as UTF-8 CSV.")
    number, separator = _header_naming(columns, lines, name) if columns else _any_header(lines, name)
    header, used = first_row(lines[number:], separator)
    if columns:
        positions = columns.positions(header, name)
        _check_nothing_above([first_row([line], separator)[0] for line in lines[:number]], header, positions, name)
    else:
        positions = _all_positions([cell.strip() for cell in header], name, number + 1)
    end = number + used
    # SQL Server's and PostgreSQL's clients underline the header.
    if end < len(lines) and re.fullmatch(rf"--[-+\s{separator}]*", lines[end]):
        end += 1
    is_unquoted = columns and columns.is_vocabulary and separator == "\t" and '"' not in lines[number]
    start = sum(map(len, raw[:end]))
    padded = f"{separator} " in lines[number]
    return FileLayout(separator, header, positions, start, lines=end, padded=padded, has_quoting=not is_unquoted)


def _header_naming(columns: Columns, lines: list[str], name: str) -> tuple[int, str]:
    """The header's line and separator: the first pair with which the most wanted columns are found."""
    best = (0, 0, ",")
    for number in range(min(len(lines), HEAD_LINES)):
        for separator in SEPARATORS:
            named = len(columns.found_in(first_row(lines[number:], separator)[0]))
            if named > best[0]:
                best = (named, number, separator)
        if best[0] > len(columns.required):
            break
    if not best[0]:
        wanted = ", ".join(columns.renamed.get(role, names[0]) for role, names in columns.required.items())
        advice = columns.advice or (
            "Save it as UTF-8 CSV with a header, or give your names for them in the study under "
            f"[columns.{columns.table}]."
        )
        raise InputError(
            f"{name} has no header: none of its first {HEAD_LINES} lines names the columns {wanted}. {advice}"
        )
    return best[1:]


def _any_header(lines: list[str], name: str) -> tuple[int, str]:
    """The header's line and separator, where the columns are not known beforehand.

    The separator is the one that gives the most lines the same width. The header is the first such line that is mostly
    filled, and is no comment.
    """
    tables = {each: [first_row(lines[n:], each)[0] for n in range(len(lines))] for each in SEPARATORS}
    shapes = Counter((each, len(cells)) for each, rows in tables.items() for cells in rows if len(cells) > 1)
    if not shapes:
        raise InputError(f"{name} is no table of two or more columns. Save it as UTF-8 CSV, or as Parquet.")
    separator, width = max(shapes, key=lambda shape: (shapes[shape], shape[1]))
    filled = [sum(bool(cell.strip()) for cell in cells) if len(cells) == width else 0 for cells in tables[separator]]
    full = [n for n, count in enumerate(filled) if count > max(filled) / 2 or count == max(filled)]
    rows = tables[separator]
    below = [n for n in full if not rows[n][0].lstrip().startswith("#")]
    if not below or below[0] == full[0]:
        return full[0], separator
    # A header may itself start with #, as NumPy writes it. Then it is the last such line, and a row follows it.
    is_row = any(
        re.fullmatch(r"-?[\d.,]+", cell.strip()) or (cell and any(rows[n][place] == cell for n in below[1:]))
        for place, cell in enumerate(rows[below[0]])
    )
    return max(n for n in full if n < below[0]) if is_row else below[0], separator


def _all_positions(header: list[str], name: str, line: int) -> dict[str, int]:
    if 2 * sum(bool(re.fullmatch(r"-?[\d.,]+", cell)) for cell in header) >= len(header):
        raise InputError(f"{name} has no header: line {line} holds numbers. Add a line of column names.")
    # The spaces keep apart a column that is called `origin` from the rows' own, and columns of one name.
    seen, positions = Counter[str](), {}
    for place, cell in enumerate(header):
        seen[cell] += 1
        if cell:
            positions[cell + " " * seen[cell]] = place
    return positions


def _check_nothing_above(rows: list[list[str]], header: list[str], positions: dict[str, int], name: str) -> None:
    """Refuse a file with a record above its header, as after sorting, since that record would be lost."""
    key_positions = [positions[role] for role in ("patient_id", "time", "birth") if role in positions] or [0]
    for line, cells in enumerate(rows, 1):
        if len(cells) == len(header) and all(re.search(r"\d", cells[position]) for position in key_positions):
            raise InputError(f"{name} has a record on line {line}, above its header. Move the header to the top.")
