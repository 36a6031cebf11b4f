"""OpenDocument's .ods. A cell holds its value and the text that it shows, and styles give its format."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from heartline.cohort.sheets.cells import NO_RESULT, trimmed
from heartline.cohort.sheets.tabs import MOST_CELLS
from heartline.cohort.sheets.workbooks.contents import Area, Cell, Contents, Locked, TooLarge, streamed
from heartline.cohort.sheets.workbooks.display import EPOCH, displayer

_OFFICE, _TABLE, _TEXT, _STYLE, _NUMBER = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "table", "text", "style", "datastyle")
)
_FORMATS = ("number-style", "percentage-style", "currency-style", "date-style", "time-style")
_PARTS = {"year": "y", "month": "m", "day": "d", "fraction": "?/?", "scientific-number": "0E+0"}
_MOST_COLUMNS = 16384


def read(archive: ZipFile) -> Iterator[Contents]:
    names = archive.namelist()
    if "META-INF/manifest.xml" in names and b"encryption-data" in archive.read("META-INF/manifest.xml"):
        raise Locked
    book = _OdsBook()
    for path in [name for name in ("styles.xml", "content.xml") if name in names]:
        for element in streamed(archive, path, *_FORMATS, "style", "table-column", "table-row", "table"):
            if element.tag == f"{_TABLE}table-row":
                book.add_row(element)
            elif element.tag == f"{_TABLE}table-column":
                book.add_column(element)
            elif element.tag == f"{_TABLE}table":
                yield book.end_tab(element.get(f"{_TABLE}name", ""))
            else:
                book.add_style(element)


class _OdsBook:
    def __init__(self) -> None:
        self._codes: dict[str, str] = {}  # by the name of a format, or of a cell style that has it
        self._room = MOST_CELLS
        self._start_tab()

    def _start_tab(self) -> None:
        self._cells: list[Cell] = []
        self._merged: list[Area] = []
        self._column_styles: list[str] = []
        self._row = 0

    def end_tab(self, name: str) -> Contents:
        contents = Contents(name, self._cells, self._merged)
        self._start_tab()
        return contents

    def add_style(self, style: Element) -> None:
        if style.tag == f"{_STYLE}style":
            code = self._codes.get(style.get(f"{_STYLE}data-style-name") or style.get(f"{_STYLE}parent-style-name", ""))
        elif (positive := style.find(f"{_STYLE}map")) is not None:
            code = self._codes.get(positive.get(f"{_STYLE}apply-style-name", ""))
        else:
            code = "".join(map(_code, style)) + "%" * style.tag.endswith("percentage-style")
        self._codes[style.get(f"{_STYLE}name", "")] = code or ""

    def add_column(self, column: Element) -> None:
        times = min(_count(column, "columns-repeated"), _MOST_COLUMNS - len(self._column_styles))
        self._column_styles += [column.get(f"{_TABLE}default-cell-style-name", "")] * times

    def add_row(self, row: Element) -> None:
        down, column = _count(row, "rows-repeated"), 0
        for cell in row:
            across = _count(cell, "columns-repeated")
            if text := self._text(cell, row, column):
                # A few bytes can repeat a cell a billion times.
                self._room -= down * across
                if self._room < 0:
                    raise TooLarge
                self._cells += [(self._row + y, column + x, text) for y in range(down) for x in range(across)]
                height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
                if height * width > 1:
                    self._merged.append((self._row, column, self._row + height - 1, column + width - 1))
            column += across
        self._row += down

    def _text(self, cell: Element, row: Element, column: int) -> str:
        kind = cell.get(f"{_OFFICE}value-type")
        shown = trimmed("\n".join(_words(paragraph) for paragraph in cell.findall(f"{_TEXT}p")))
        if kind is None and not len(cell):
            return NO_RESULT if f"{_TABLE}formula" in cell.attrib else ""
        if kind == "boolean":
            return str(cell.get(f"{_OFFICE}boolean-value") == "true")
        # An error can be saved as the number 0.
        if kind not in ("float", "percentage", "currency", "date") or re.match(r"#[A-Z]|Err:", shown):
            return shown or trimmed(cell.get(f"{_OFFICE}string-value") or cell.get(f"{_OFFICE}time-value", ""))
        style = cell.get(f"{_TABLE}style-name") or row.get(f"{_TABLE}default-cell-style-name")
        code = self._codes.get(style or "".join(self._column_styles[column : column + 1]), "")
        if not (value := cell.get(f"{_OFFICE}date-value" if kind == "date" else f"{_OFFICE}value")):
            return shown or NO_RESULT
        if kind == "date":
            days = (datetime.fromisoformat(value).replace(tzinfo=None) - EPOCH) / timedelta(days=1)
            return displayer(code if re.match('("[^"]*")*[ymd]', code) else "ymd", EPOCH)(days)
        if not code and re.fullmatch(r"\d+(\.\d+)?", shown) and float(shown) == float(value):
            return displayer(re.sub(r"\d", "0", shown), EPOCH)(float(value))
        return displayer(code or "0%" * (kind == "percentage"), EPOCH)(float(value))


def _count(element: Element, what: str) -> int:
    return max(1, int(element.get(f"{_TABLE}number-{what}", "1")))


def _code(part: Element) -> str:
    """A part of a format, as Excel writes it."""
    name = part.tag.removeprefix(_NUMBER)
    if name == "text":
        return '"{}"'.format((part.text or "").replace('"', ""))
    if name != "number":
        return _PARTS.get(name, "")
    digits = ["0"] * min(int(part.get(f"{_NUMBER}min-integer-digits", "1")), 30) or ["#"]
    for text in part.findall(f"{_NUMBER}embedded-text"):
        if 0 < (position := int(text.attrib[f"{_NUMBER}position"])) <= len(digits):
            digits[-position] = f'"{text.text or ""}"{digits[-position]}'
    decimals = int(part.get(f"{_NUMBER}min-decimal-places") or part.get(f"{_NUMBER}decimal-places", "0"))
    return "".join(digits) + "." + "0" * min(decimals, 30)


def _words(element: Element) -> str:
    if element.tag == f"{_TEXT}s":
        return " " * min(int(element.get(f"{_TEXT}c", "1")), 100)
    own = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(element.tag) or element.text or ""
    return own + "".join(_words(child) + (child.tail or "") for child in element)
