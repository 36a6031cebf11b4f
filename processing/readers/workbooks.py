"""Reading a table that was saved as an Excel workbook, by converting it to CSV."""

import csv
import io
import re
import zipfile
from typing import Any

from heartline.common.errors import InputError

_MOST_EMPTY_CELLS = 10_000_000


def sheet_as_csv(stream: Any, name: str, chosen: str | None) -> bytes:
    """The `chosen` sheet, or else the workbook's one filled sheet, with a line for each of its rows."""
    sheets = sheets_as_csv(stream, name)
    if chosen:
        return sheets[chosen]
    if len(sheets) > 1:
        raise InputError(f"{name} has {len(sheets)} filled sheets. Save the table alone, as CSV or a workbook.")
    return next(iter(sheets.values()), b"")


def sheets_as_csv(stream: Any, name: str) -> dict[str, bytes]:
    """Each filled sheet, by its name."""
    from python_calamine import CalamineError, CalamineWorkbook

    data = stream.read()
    _check_size(data, name)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError:
        raise InputError(f"{name} is damaged, or is no workbook. Save it as CSV.") from None
    return {sheet.name: _as_csv(sheet.to_python(skip_empty_area=False)) for sheet in sheets if sheet.height}


def _as_csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_written, row) for row in rows)
    return text.getvalue().encode()


def _written(cell: Any) -> Any:
    # Excel keeps 15 digits, so a longer code or id stays in the notation that shows it to be rounded.
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < 1e15 else f"{cell:.14E}"
    return cell


def _check_size(data: bytes, name: str) -> None:
    """The library holds every cell up to the last filled one, so one far-off cell could take gigabytes."""
    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        for part in (part for part in parts.namelist() if re.search(r"worksheets/[^/]+\.xml$", part)):
            cells = re.findall(rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>', parts.read(part))
            letters = max((column for column, _ in cells), key=lambda column: (len(column), column), default=b"")
            width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
            height = max((int(row) for _, row in cells), default=0)
            if width * height - len(cells) > _MOST_EMPTY_CELLS:
                raise InputError(f"{name} reaches to {letters.decode()}{height}, far past its table. Clear that cell.")
