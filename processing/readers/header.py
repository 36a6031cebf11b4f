"""Finding a delimited file's header, and the wanted columns in it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from heartline.processing.errors import InputError
from heartline.processing.readers.arrays import decoded

SEPARATORS = ",;\t|"
LONGEST_ROW = 1 << 20
HEAD_LINES = 50
MORE_CODES = "code "  # and then a number: the role of each further column of codes
# What stands beside a claim's diagnoses, and a pattern such as DX* is not meant to take in.
_ABOUT_A_CODE = re.compile(r"(poa|desc|description|name|type|system|version|vrsn|date|dt|count|cnt|flag|ind)(cd)?\d*$")
CodeFilter = Callable[[str], bool]


@dataclass(frozen=True)
class Options:
    """All that a reader is told of the study."""

    # The user's names, by table and usual name. CODE may have several, and patterns.
    columns: Mapping[str, Mapping[str, str | list[str]]] = field(default_factory=dict)
    usual_too: bool = False  # a renamed column may still have its usual name
    wanted: CodeFilter | None = None  # for speed alone: a reader may skip the events whose code fails this
    is_question: CodeFilter | None = None  # the codes whose answer in words may matter
    answers: frozenset[str] = frozenset()  # those answers, in lower case. Any other text could be a note.
    has_old_rules: bool = False  # read no more than release 0.2 did, for a model that was trained by it


@dataclass(frozen=True)
class Columns:
    """The columns that we read from one table: for each role, the names that it may have, the usual one first."""

    table: str
    required: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    code_names: Sequence[str] = ()  # the names and patterns of the columns of codes, where there may be several
    usual_too: bool = False
    is_vocabulary: bool = False  # Athena writes these with tabs and no quoting, so their quotes are text

    def renamed_by(self, options: Options) -> "Columns":
        usual = {simple(names[0]): role for role, names in {**self.required, **self.optional}.items()}
        own = {
            k: v for table, names in options.columns.items() if table.lower() == self.table for k, v in names.items()
        }
        for name in own:
            if simple(name) not in usual:
                known = ", ".join(names[0] for names in (*self.required.values(), *self.optional.values()))
                raise InputError(f"The study renames 'columns.{self.table}.{name}', but the columns are: {known}.")
        renamed, code_names = {}, list[str]()
        for name, given in own.items():
            role, names = usual[simple(name)], [given] if isinstance(given, str) else given
            if simple(name) == role == "code" and self.table != "data":
                code_names = names
            elif len(names) != 1:
                raise InputError(f"'columns.{self.table}.{name}' in the study must be one column's name.")
            renamed[role] = " or ".join(names)
        return replace(self, renamed=renamed, code_names=code_names, usual_too=options.usual_too)

    def found_in(self, header: Sequence[str]) -> dict[str, list[int]]:
        cells = [simple(cell) for cell in header]
        found = {}
        for role, names in {**self.required, **self.optional}.items():
            if role == "code" and self.code_names:
                is_there = any(_is_code(cell, each) for cell in header for each in self.code_names)
                names = names if self.usual_too and not is_there else ()
            elif role in self.renamed:
                names = (self.renamed[role], *(names if self.usual_too else ()))
            for name in names:
                if positions := [n for n, cell in enumerate(cells) if cell == simple(name)]:
                    found[role] = positions
                    break
        if "code" not in found and self.code_names:
            taken = {position for positions in found.values() for position in positions}
            places = [
                n
                for n, cell in enumerate(header)
                if n not in taken and any(_is_code(cell, each) for each in self.code_names)
            ]
            found |= {f"{MORE_CODES}{number}" if number else "code": [n] for number, n in enumerate(places)}
        return found

    def positions(self, header: Sequence[str], file: str) -> dict[str, int]:
        found = self.found_in(header)
        # A column that the study names must be there: without it, deaths or follow-up would be missed unseen.
        for role, names in {**self.required, **self.optional}.items():
            if role not in found and (role in self.required or role in self.renamed):
                raise InputError(
                    f"{file} has no column {self.renamed.get(role, names[0])}. If it has another name there, give "
                    f'that in the study: [columns.{self.table}] {names[0]} = "its name".'
                )
        for name in () if self.usual_too else self.code_names:
            if not any(_is_code(cell, name) for cell in header):
                raise InputError(f"{file} has no column {name}, which the study lists in 'columns.{self.table}.CODE'.")
        # `id` may only number the table's rows, and joining on it would give patients each other's records.
        if (
            self.table == "patients"
            and "patient_id" not in self.renamed
            and {"id", "patientid"} <= {*map(simple, header)}
        ):
            raise InputError(
                f"{file} has both Id and PATIENT_ID. Say in the study which one the other tables use: "
                '[columns.patients] Id = "its name".'
            )
        for positions in found.values():
            if len(positions) > 1:
                raise InputError(f"{file} has two columns called {header[positions[0]].strip()}. Remove or rename one.")
        return {role: positions[0] for role, positions in found.items()}


@dataclass(frozen=True)
class FileLayout:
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


def simple(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def matches(name: str, pattern: str) -> bool:
    """Whether a column has a name, in any spelling, or fits a pattern with * or ?.

    >>> matches("Diag 1", "diag_*"), matches("DX10", "dx?")
    (True, False)
    """
    if "*" not in pattern and "?" not in pattern:
        return simple(name) == simple(pattern)
    name, pattern = (re.sub(r"[\s_-]+", "_", each.strip()).casefold() for each in (name, pattern))
    return fnmatchcase(name, pattern)


def _is_code(name: str, pattern: str) -> bool:
    return matches(name, pattern) and (simple(name) == simple(pattern) or not _ABOUT_A_CODE.search(simple(name)))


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
    end += end < len(lines) and bool(re.fullmatch(rf"--[-+\s{separator}]*", lines[end]))
    is_unquoted = columns and columns.is_vocabulary and separator == "\t" and '"' not in lines[number]
    start = sum(map(len, raw[:end]))
    return FileLayout(separator, header, positions, start, end, f"{separator} " in lines[number], not is_unquoted)


def _header_naming(columns: Columns, lines: list[str], name: str) -> tuple[int, str]:
    """The first line that, with some separator, names the most wanted columns."""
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
        raise InputError(
            f"{name} has no header: none of its first {HEAD_LINES} lines names the columns {wanted}. Save it as "
            f"UTF-8 CSV with a header, or give your names for them in the study under [columns.{columns.table}]."
        )
    return best[1:]


def _any_header(lines: list[str], name: str) -> tuple[int, str]:
    """The separator gives the most lines one width. The header is the first such line that is mostly filled."""
    tables = {each: [first_row(lines[n:], each)[0] for n in range(len(lines))] for each in SEPARATORS}
    shapes = Counter((each, len(cells)) for each, rows in tables.items() for cells in rows if len(cells) > 1)
    if not shapes:
        raise InputError(f"{name} is no table of two or more columns. Save it as UTF-8 CSV, or as Parquet.")
    separator, width = max(shapes, key=lambda shape: (shapes[shape], shape[1]))
    filled = [sum(bool(cell.strip()) for cell in cells) if len(cells) == width else 0 for cells in tables[separator]]
    return next(n for n, count in enumerate(filled) if count > max(filled) / 2 or count == max(filled)), separator


def _all_positions(header: list[str], name: str, line: int) -> dict[str, int]:
    if 2 * sum(bool(re.fullmatch(r"-?[\d.,]+", cell)) for cell in header) >= len(header):
        raise InputError(f"{name} has no header: line {line} holds numbers. Add a line of column names.")
    for count in Counter(filter(None, header)).values():
        if count > 1:
            raise InputError(f"{name}, line {line}, has one column name {count} times. Rename the columns.")
    # The space keeps a column that is called `origin` apart from the rows' own.
    return {f"{cell} ": n for n, cell in enumerate(header) if cell}


def _check_nothing_above(rows: list[list[str]], header: list[str], positions: dict[str, int], name: str) -> None:
    telling = [positions[role] for role in ("patient_id", "time", "birth") if role in positions] or [0]
    for line, cells in enumerate(rows, 1):
        if len(cells) == len(header) and all(re.search(r"\d", cells[position]) for position in telling):
            raise InputError(f"{name} has a record on line {line}, above its header. Move the header to the top.")
