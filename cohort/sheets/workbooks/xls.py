"""Excel's old .xls."""

import io
from collections.abc import Iterator

import xlrd

from heartline.cohort.sheets.cells import NO_RESULT, trimmed
from heartline.cohort.sheets.workbooks.contents import Cell, Contents, Locked
from heartline.cohort.sheets.workbooks.display import BUILT_IN, EPOCH, EPOCH_1904, displayer

# How the library xlwt signs a file. It calculates nothing, and saves empty text as each formula's result.
_XLWT = b"\x5c\x00\x70\x00None  "


def read(data: bytes) -> Iterator[Contents]:
    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except Exception as error:  # xlrd meets damage with errors of every kind.
        # An .xlsx with a password is wrapped in the container of an .xls.
        if "encrypted" in str(error) or "EncryptedPackage".encode("utf-16-le") in data:
            raise Locked from None
        raise ValueError("not a workbook") from None
    for tab in book.sheets():
        merged = [(top, left, bottom - 1, right - 1) for top, bottom, left, right in tab.merged_cells]
        yield Contents(tab.name, _cells(book, tab, NO_RESULT if _XLWT in data else ""), merged)


def _cells(book: xlrd.Book, tab: xlrd.sheet.Sheet, empty: str) -> Iterator[Cell]:
    codes = {key: each.format_str or BUILT_IN.get(key, "") for key, each in book.format_map.items()}
    styles = [
        displayer(codes.get(each.format_key, ""), EPOCH_1904 if book.datemode else EPOCH) for each in book.xf_list
    ]
    for row in range(tab.nrows):
        for column, (kind, value) in enumerate(zip(tab.row_types(row), tab.row_values(row), strict=True)):
            if kind == xlrd.XL_CELL_TEXT:
                yield row, column, trimmed(value) if value else empty
            elif kind in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                yield row, column, styles[tab.cell_xf_index(row, column)](float(value))
            elif kind == xlrd.XL_CELL_BOOLEAN:
                yield row, column, str(bool(value))
            elif kind == xlrd.XL_CELL_ERROR:
                yield row, column, xlrd.error_text_from_code.get(value, "#N/A")
