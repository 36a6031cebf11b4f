"""Excel's .xlsx and .xlsm, read with openpyxl.

Its public worksheets lay a tab out up to the farthest cell, and give a formula or its result but not both. So we take
the rows from the parser that those worksheets use themselves.
"""

import warnings
from collections import defaultdict
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.rich_text import TextBlock
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from heartline.cohort.sheets.cells import NO_RESULT
from heartline.cohort.sheets.workbooks.contents import Contents
from heartline.cohort.sheets.workbooks.display import BUILT_IN, CellStyle


class _RowParser(WorkSheetParser):
    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            # A formula can give empty text, but not an empty number.
            is_saved = element.find(VALUE_TAG) is not None and (cell["value"] is not None or cell["data_type"] != "n")
            cell["formula"] = is_saved
        return cell


def read(stream: IO[bytes]) -> list[Contents]:
    with warnings.catch_warnings(action="ignore"):  # about the parts that openpyxl could not save again
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False, rich_text=True)
            return [_contents(book, tab) for tab in book.worksheets]
        except MemoryError:
            raise
        except Exception:  # openpyxl meets damage with errors of every kind.
            raise ValueError("not a workbook") from None


def _contents(book: Any, tab: Any) -> Contents:
    contents = Contents(tab.title, hidden=tab.sheet_state != "visible")
    styles: dict[int, CellStyle] = {}
    results: dict[int, dict[int, Any]] = defaultdict(dict)  # the formulas' numbers, by column and row
    with tab._get_source() as source:
        parser = _RowParser(source, tab._shared_strings, data_only=True, rich_text=True)
        for cell in (cell for _, cells in parser.parse() for cell in cells):
            row, column, value = cell["row"] - 1, cell["column"] - 1, cell["value"]
            if cell.get("formula") is False:
                contents.cells.append((row, column, NO_RESULT))
            elif value is not None:
                if (number := cell["style_id"] or 0) not in styles:
                    sample = ReadOnlyCell(tab, row, column, None, style_id=number)
                    # The formats that Excel knows by number are the same as for our other readers.
                    key = sample.style_array.numFmtId
                    code = BUILT_IN.get(key, "") if key < BUILTIN_FORMATS_MAX_SIZE else sample.number_format
                    styles[number] = CellStyle(code, book.epoch, bool(sample.font.strike))
                contents.cells.append((row, column, _text(value, cell["data_type"], styles[number])))
                if "formula" in cell and cell["data_type"] == "n":
                    results[column][row] = value
    # Libraries that calculate nothing save 0 as every formula's result, and ask Excel to calculate on opening.
    if book.calculation and book.calculation.fullCalcOnLoad:
        for column, numbers in results.items():
            if not any(numbers.values()):
                contents.cells += [(row, column, NO_RESULT) for row in numbers]
    for area in parser.merged_cells.mergeCell if parser.merged_cells else ():
        contents.merged.append((area.min_row - 1, area.min_col - 1, area.max_row - 1, area.max_col - 1))
    contents.hidden_rows = {int(number) - 1 for number, row in parser.row_dimensions.items() if _is_hidden(row)}
    for columns in filter(_is_hidden, parser.column_dimensions.values()):
        contents.hidden_columns.append(range(int(columns["min"]) - 1, int(columns["max"])))
    return contents


def _is_hidden(attributes: dict[str, str]) -> bool:
    return attributes.get("hidden") in ("1", "true") or attributes.get("ht", attributes.get("width")) == "0"


def _text(value: Any, kind: str, style: CellStyle) -> str:
    if kind in ("n", "d"):
        return style.number(float(value if kind == "n" else to_excel(value, style.epoch)))
    if not isinstance(value, list | tuple):
        return style.text(unescape(value) if "_x" in str(value) else str(value))
    struck = (bool(part.font.strike) if isinstance(part, TextBlock) else style.struck for part in value)
    return style.runs(list(zip(map(unescape, map(str, value)), struck, strict=True)))
