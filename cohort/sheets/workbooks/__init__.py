"""A workbook's tabs as text: what was typed, as far as the file shows it, and a mark where it cannot be known.

Each format has a reader that gives the filled cells alone, with their formats, fonts and merged areas.
"""

import codecs
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from heartline.cohort.sheets.cells import COVERED, NO_ANSWER, NO_RESULT, answer_key
from heartline.cohort.sheets.tabs import MOST_CELLS, Tab
from heartline.cohort.sheets.workbooks import ods, xlsb
from heartline.cohort.sheets.workbooks.contents import Contents, Locked, TooLarge
from heartline.cohort.sheets.workbooks.dates import checked_dates, is_half_converted
from heartline.cohort.sheets.workbooks.display import DateCell
from heartline.common.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MOST_BYTES = 256 * 2**20  # unpacked
_DAMAGE = (BadZipFile, ParseError, zlib.error, struct.error, EOFError, LookupError, ValueError, RuntimeError)


def is_workbook(file: Path) -> bool:
    """By how the file starts, since exports often give text, or one format, the suffix of another."""
    try:
        with file.open("rb") as stream:
            start = stream.read(64)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # a zip archive, or the container of an .xls
        return True
    if file.suffix.lower() not in WORKBOOKS or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b"MIME-Version")):
        raise InputError(f"{file} is a web page or XML, named like a workbook. Open it and save it as .xlsx.")
    return b"\0" in start


def read_workbook(file: Path) -> list[Tab]:
    try:
        return [_tab(contents) for contents in _contents(file)]
    except Locked:
        raise InputError(f"{file} has a password. Save a copy without one.") from None
    except TooLarge:
        raise InputError(
            f"{file} is too large: a workbook may unpack to {MOST_BYTES >> 20} MiB, and hold {MOST_CELLS:,} cells. "
            "Split it, or delete what is not needed."
        ) from None
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or 'it is damaged'}.") from None
    except _DAMAGE:
        raise InputError(f"{file} is damaged or is not a workbook. Open it and save it again.") from None


def _contents(file: Path) -> Iterator[Contents]:
    if file.stat().st_size > MOST_BYTES:
        raise TooLarge
    with file.open("rb") as stream:
        is_archive = stream.read(2) == b"PK"
    if not is_archive:
        from heartline.cohort.sheets.workbooks import xls  # xlrd is slow to import

        yield from xls.read(file.read_bytes())
        return
    with ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise TooLarge
        names = archive.namelist()
        if "content.xml" in names or "xl/workbook.bin" in names:
            yield from (ods if "content.xml" in names else xlsb).read(archive)
            return
        if b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
            raise InputError(f"{file} is in Strict Open XML. Open it and save it as an ordinary Excel workbook.")
    from heartline.cohort.sheets.workbooks import xlsx  # openpyxl is slow to import

    with file.open("rb") as stream:
        yield from xlsx.read(stream)


def _tab(contents: Contents) -> Tab:
    columns: dict[int, dict[int, str]] = defaultdict(dict)
    for row, column, text in contents.cells:
        if text:
            columns[column][row] = text
    numbers, places = sorted(set().union(*columns.values())), sorted(columns)
    if len(numbers) * len(places) > MOST_CELLS:
        raise TooLarge
    _spread_merged(contents, columns, numbers, places)

    unusable, filled = {}, []
    for position, place in enumerate(places):
        cells = list(map(columns[place].get, numbers, repeat("")))
        if DateCell in map(type, cells):
            if is_half_converted(cells):
                unusable[position] = (
                    "has date cells mostly up to the 12th and text for later days, as when a spreadsheet has swapped "
                    "day and month. Import the original again as text"
                )
            cells = checked_dates(cells)
        if NO_RESULT in cells:
            row = numbers[cells.index(NO_RESULT)] + 1
            unusable[position] = (
                f"has a formula with no saved result, in row {row}. Open the workbook and save it again"
            )
        filled.append(cells)
    rows = {row + 1: list(cells) for row, cells in zip(numbers, zip(*filled, strict=True), strict=True) if any(cells)}
    tab = Tab(contents.name.strip(), rows, places, unusable, hidden=contents.hidden)
    tab.hidden_rows = {row + 1 for row in contents.hidden_rows}
    for hidden in contents.hidden_columns:
        tab.hidden_columns.update(range(bisect_left(places, hidden.start), bisect_left(places, hidden.stop)))
    return tab


def _spread_merged(contents: Contents, columns: dict[int, dict[int, str]], rows: list[int], places: list[int]) -> None:
    """A cell merged down is the value of each row. One merged across is seldom the value of each column."""
    cells_left = len(rows) * len(places)
    for top, left, bottom, right in contents.merged:
        if text := columns.get(left, {}).get(top):
            beside = text if answer_key(text) in NO_ANSWER else COVERED
            down = rows[bisect_left(rows, top) : bisect_right(rows, bottom)]
            for place in places[bisect_left(places, left) : bisect_right(places, right)]:
                columns[place].update(dict.fromkeys(down, text if place == left else beside))
                cells_left -= len(down)
            if cells_left < 0:
                raise ValueError("merged cells overlap")
