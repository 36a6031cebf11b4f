"""The workbooks that we write: all the sheets in one, and the queries for a site."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import xlsxwriter
from xlsxwriter.exceptions import XlsxWriterException

from heartline.cohort.problems import REQUIRED, Problem
from heartline.cohort.results import QUERIES
from heartline.cohort.sheets.cells import Spoilt
from heartline.cohort.sheets.sheet import Sheet
from heartline.processing.errors import InputError

_COLUMNS = {"Sheet": 18, "Row": 10, "Column": 24, "Individual": 14, "Level": 9, "Problem": 60, "What to do": 50}
_COLUMNS |= {"Answer": 30}
_MOST_QUERIES = 100_000
# For messages that carry no advice of their own, by how they start.
_ADVICE = {
    REQUIRED: "Fill in the cell",
    "is needed": "Give the value, or confirm that it is not known",
    "is required": "Give the value",
    "cannot be given": "Clear the cell, or correct the one that rules it out",
    "is before": "Check both dates",
    "is after": "Check both dates",
    "breaks": "Correct the cell, or the others that the rule names",
    "must": "Correct the cell",
    "is not": "Correct the cell",
    "says that": "Give the value if it is known",
    "the row is the same": "Delete the row if it was entered twice",
    "a row is in no packet": "Correct the row, or confirm that it can be left out",
}


def sheets_workbook(sheets: list[Sheet], file: Path) -> bytes:
    tabs = []
    for sheet in sheets:
        end = len(sheet.columns) - sheet.linked
        tabs.append(
            (sheet.name, dict.fromkeys(sheet.columns[:end], 16), [list(map(_kept, row[:end])) for row in sheet.rows])
        )
    return _workbook(file, tabs)


def _kept(cell: str) -> str:
    """As plain text, a date that a spreadsheet made up would pass for one that was typed."""
    return "#INVALID!" if isinstance(cell, Spoilt) and not cell.startswith("#") else cell


def queries_workbook(problems: list[Problem]) -> bytes | None:
    """A row for each problem that a site can answer, in the order of its sheets. None if there are none."""
    queries = sorted(chain.from_iterable(map(_queries, problems)))
    rows = [row for _, row in queries[:_MOST_QUERIES]]
    if len(queries) > _MOST_QUERIES:
        rows.append(["", "", "", "", "", f"{len(queries) - _MOST_QUERIES:,} more are in report.json"])
    return _workbook(Path(QUERIES), [("Queries", _COLUMNS, rows)], as_list=True) if rows else None


def _queries(problem: Problem) -> Iterator[tuple[tuple[str, int], list[str]]]:
    message = problem["message"]
    if problem.get("field") and message == "is not a field of the target":
        return  # It is the template's fault, not the site's.
    advice = next((advice for start, advice in _ADVICE.items() if message.startswith(start)), None)
    if ": " in message and not re.match("must|breaks|a row", message):
        message, _, own = message.partition(": ")
        advice = own[:1].upper() + own[1:]
    keys = [key for key in problem.get("field", "").split(".") if key and not key.isdigit()]
    what = f"{keys[-1]} {message}" if keys else message[:1].upper() + message[1:]
    for cells in problem.get("cells", []):
        sheet = f"{cells['sheet']} ({cells['file']})" if "file" in cells else cells["sheet"]
        # Rows of one individual make one query. Rows that belong to nobody make one each.
        for rows in [cells["rows"]] if "individual" in problem else [[row] for row in cells["rows"]]:
            place = [sheet, ", ".join(map(str, rows[:50])), ", ".join(cells["columns"]), problem.get("individual", "")]
            row = [*place, problem["level"], what, advice or "Check the cell, and correct it or explain"]
            yield (sheet, rows[0] if rows else 0), [cell[:2000] for cell in row]


def _workbook(
    file: Path, tabs: Iterable[tuple[str, dict[str, int], Iterable[list[str]]]], *, as_list: bool = False
) -> bytes:
    """Every cell is written as a string, so none becomes a formula, a number or a link."""
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:  # or it would leave cells in temporary files
        text = workbook.add_format({"num_format": "@", "text_wrap": as_list, "valign": "top"})
        bold = workbook.add_format({"num_format": "@", "bold": True})
        for name, widths, rows in tabs:
            try:
                tab = workbook.add_worksheet(name)
            except XlsxWriterException as error:
                raise InputError(f"{file} cannot hold the sheet {name}. Rename it: {error}") from None
            for column, width in enumerate(widths.values()):
                tab.set_column(column, column, width, text)
            for number, row in enumerate(chain([list(widths)], rows)):
                style = None if number else bold
                if any(tab.write_string(number, column, cell[:], style) for column, cell in enumerate(row) if cell):
                    raise InputError(f"Sheet {name} has more rows, or a longer cell, than a workbook can hold.")
            tab.freeze_panes(1, 0)
            if as_list:
                tab.autofilter(0, 0, number, len(widths) - 1)
                tab.ignore_errors({"number_stored_as_text": "A1:H1048576"})
    return stream.getvalue()
