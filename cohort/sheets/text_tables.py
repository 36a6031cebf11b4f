"""Reading CSV, TSV and cBioPortal's .txt files as tabs."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from heartline.cohort.files import read_text
from heartline.cohort.sheets.cells import trimmed
from heartline.cohort.sheets.tabs import HEADER_WITHIN, Tab, name_key
from heartline.common.errors import InputError

_ADVICE = "Save it as 'CSV UTF-8', or set 'encoding' in the manifest."


def read_table(file: Path, encoding: str | None = None, keys: Collection[str] = ()) -> Tab:
    """`keys` are name keys, one of which the header should have. They settle which separator the file uses."""
    text = read_text(file, _encoding(file, encoding), _ADVICE)
    if not text.strip():
        raise InputError(f"{file} is empty. Export it again, or remove it.")
    if "\0" in text:
        raise InputError(f"{file} is not plain text. {_ADVICE}")

    def fit(separator: str) -> tuple[bool, int]:
        top = csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=separator, skipinitialspace=True)
        return max(
            (any(name_key(cell) in keys for cell in row), sum(map(bool, row))) for row in islice(top, HEADER_WITHIN)
        )

    tab = Tab(file.stem, {}, separator=max(",;\t|", key=fit))
    reader = csv.reader(_lines(text, tab.separator), delimiter=tab.separator, skipinitialspace=True, strict=True)
    number = line = 0
    trim = trimmed if "\xa0" in text else str.strip
    try:
        for number, row in enumerate(reader, 1):
            if reader.line_num > line + 1:
                tab.long_cells += [(at, cell, line + 1, reader.line_num) for at, cell in enumerate(row) if "\n" in cell]
            line = reader.line_num
            if any(row := list(map(trim, row))):
                tab.rows[number] = row
    except csv.Error as error:
        raise InputError(f"{file}, row {number + 1}: {error}. Look for a quotation mark with no partner.") from None
    return tab


def _encoding(file: Path, stated: str | None) -> str:
    with file.open("rb") as stream:
        start = stream.read(3)
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    return "utf-8-sig" if start == codecs.BOM_UTF8 else stated or "utf-8"


def _lines(text: str, separator: str) -> Iterator[str]:
    """cBioPortal's comments are free text, in which a quotation mark opens nothing."""
    comments = re.match(r"(?:#.*\n)*" if separator == "\t" else "", text)
    end = comments.end() if comments else 0
    yield from io.StringIO(text[:end].replace('"', ""))
    yield from io.StringIO(text[end:])


def is_utf8(file: Path) -> bool:
    """Text in another encoding is as good as never valid UTF-8, unless it is ASCII and so the same."""
    try:
        return "\0" not in file.read_text("utf-8")
    except UnicodeError:
        return False
