"""Choosing the sheet that holds a user's table, in a workbook that also has notes, a dictionary or summaries."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from heartline.common.errors import InputError
from heartline.common.text import listed, quoted
from heartline.processing.readers.columns import find_column
from heartline.processing.readers.files import File
from heartline.processing.readers.header import find_layout
from heartline.processing.readers.workbooks import sheets_as_csv


def with_sheet(file: File, wanted: Collection[str], named: str | None) -> File:
    """The file, set to read the sheet that the study has `named`, or else the only one with the `wanted` columns."""
    if not file.has_ending(".xlsx"):
        return file
    with file.open() as stream:
        sheets = sheets_as_csv(stream, file.name)
    if len(sheets) <= 1:
        return file
    if named:
        if chosen := find_column(sheets, named):
            return replace(file, sheet=chosen)
        raise InputError(f"{file.name} has no filled sheet {named}, which is `sheet` under [table]. Correct it.")
    fitting = []
    for name, text in sheets.items():
        with suppress(InputError):  # a sheet of notes is no table
            header = [cell.strip() for cell in find_layout(text, file.name, None).header]
            if all(find_column(header, each) for each in wanted):
                fitting.append(name)
    if len(fitting) != 1:
        # A workbook may have a sheet for each patient, under their name. So sheets are given by their places.
        places = [place for place, name in enumerate(sheets, 1) if name in fitting]
        which = f"numbers {listed(places)} all have" if fitting else "none has"
        raise InputError(
            f"{file.name} has {len(sheets)} filled sheets, of which {which} {listed(wanted)} in the header. Save the "
            f"table alone, or name its sheet under [table], as in sheet = {quoted('Data')}."
        )
    return replace(file, sheet=fitting[0])
