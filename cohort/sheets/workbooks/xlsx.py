"""Excel's .xlsx and .xlsm (ECMA-376)."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from heartline.cohort.sheets.cells import NO_RESULT, trimmed
from heartline.cohort.sheets.workbooks.contents import Area, Cell, Contents, children, worksheet_paths
from heartline.cohort.sheets.workbooks.display import BUILT_IN, EPOCH, EPOCH_1904, displayer


def read(archive: ZipFile) -> Iterator[Contents]:
    book = _XlsxBook(archive)
    paths = worksheet_paths(archive, "xl/_rels/workbook.xml.rels")
    for tab in book.root.iterfind("{*}sheets/{*}sheet"):
        for key, link in tab.items():
            if key.endswith("}id") and link in paths:
                merged: list[Area] = []
                yield Contents(tab.attrib["name"], book.cells(paths[link], merged), merged)


class _XlsxBook:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self.root = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        self._epoch = EPOCH_1904 if self._is_set("workbookPr", "date1904") else EPOCH
        # Libraries that calculate nothing save 0 as each formula's result, and ask Excel to calculate on opening.
        self._placeholder = "0" if self._is_set("calcPr", "fullCalcOnLoad") else ""
        parts = {name.lower(): name for name in archive.namelist()}
        strings, styles = parts.get("xl/sharedstrings.xml"), parts.get("xl/styles.xml")
        items = children(archive, strings) if strings else ()
        self._strings = [_rich_text(item) for item in items if item.tag.endswith("}si")]
        self._styles = self._read_styles(ElementTree.fromstring(archive.read(styles))) if styles else {}

    def _is_set(self, element: str, attribute: str) -> bool:
        return any(each.get(attribute) in ("1", "true") for each in self.root.iterfind(f"{{*}}{element}"))

    def _read_styles(self, styles: Element) -> dict[str, Callable[[float], str]]:
        own = styles.iterfind("{*}numFmts/{*}numFmt")
        codes = BUILT_IN | {int(each.attrib["numFmtId"]): each.get("formatCode", "") for each in own}
        used = (codes.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return {str(number): displayer(code, self._epoch) for number, code in enumerate(used)}

    def cells(self, path: str, merged: list[Area]) -> Iterator[Cell]:
        row, general = -1, displayer("", self._epoch)
        for element in children(self._archive, path, "sheetData"):
            if not element.tag.endswith("}row"):
                for area in element.iterfind("{*}mergeCell"):
                    first, _, last = area.attrib["ref"].partition(":")
                    merged.append((*_place(first), *_place(last or first)))
                continue
            space = element.tag.removesuffix("row")
            value_tag, formula_tag = f"{space}v", f"{space}f"
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = _column(name.rstrip("0123456789")) if (name := cell.get("r")) else column + 1
                if not len(cell):
                    continue
                kind, value = cell.get("t", "n"), cell.findtext(value_tag)
                if kind == "s" and value:
                    yield row, column, self._strings[int(value)]
                elif kind == "inlineStr":
                    yield row, column, "".join(map(_rich_text, cell.iterfind(f"{space}is")))
                elif cell.find(formula_tag) is not None and (
                    value is None or (kind == "n" and value in ("", self._placeholder))
                ):
                    yield row, column, NO_RESULT
                elif value and kind in ("n", "d"):
                    number = float(value) if kind == "n" else self._days(value)
                    yield row, column, self._styles.get(cell.get("s", "0"), general)(number)
                elif value:
                    yield row, column, str(value in ("1", "true")) if kind == "b" else _text(value)

    def _days(self, moment: str) -> float:
        if moment[2:3] == ":":
            moment = f"{self._epoch.date()}T{moment}"
        return (datetime.fromisoformat(moment).replace(tzinfo=None) - self._epoch) / timedelta(days=1)


def _rich_text(item: Element) -> str:
    """Without the phonetic hints that Japanese text carries."""
    space = item.tag.rpartition("}")[0] + "}"
    return _text("".join(run.findtext(f"{space}t", "") for run in [item, *item.findall(f"{space}r")]))


def _text(text: str) -> str:
    if "_x" in text:  # XML cannot hold control characters, so they are spelt _x000D_.
        text = re.sub(r"_x(00[0-9A-Fa-f]{2})_", lambda code: chr(int(code[1], 16)), text)
    return trimmed(text)


@lru_cache(maxsize=16384)
def _column(letters: str) -> int:
    if not re.fullmatch("[A-Z]{1,3}", letters):
        raise ValueError("not a column")
    return sum(26**power * (ord(letter) - ord("A") + 1) for power, letter in enumerate(reversed(letters))) - 1


def _place(name: str) -> tuple[int, int]:
    letters = name.rstrip("0123456789")
    return int(name[len(letters) :]) - 1, _column(letters)
