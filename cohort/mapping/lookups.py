"""Reading the lookup tables that a manifest gives, in place or as files."""

from pathlib import Path
from typing import Any

from heartline.cohort.mapping.curator_rules import Lookups
from heartline.cohort.mapping.extract import read_tabs
from heartline.cohort.mapping.manifest import Manifest
from heartline.cohort.sheets.cells import Spoilt, mark_faults
from heartline.cohort.sheets.headers import likely_header
from heartline.cohort.sheets.tabs import Tab
from heartline.cohort.sheets.workbooks import WORKBOOKS
from heartline.common.errors import InputError


def read_lookups(manifest: Manifest) -> Lookups:
    files = manifest.lookup_files
    tables = {
        name: _table(files[name]) if isinstance(table, str) else table for name, table in manifest.lookups.items()
    }
    return {name: {key: _typed(value) for key, value in table.items()} for name, table in tables.items()}


def _table(file: Path) -> dict[str, Any]:
    """Under a header, a cell and what it becomes. With more columns than two, it becomes an object."""
    if not file.is_file():
        raise InputError(f"The lookup table {file} does not exist. Name a CSV file or one of {', '.join(WORKBOOKS)}.")
    tab = next(iter(read_tabs(file)), Tab("", {}))
    first = likely_header(tab)
    header = {position: name for position, name in enumerate(tab.rows[first]) if name} if first else {}
    rows = [(number, row) for number, row in tab.rows.items() if number > (first or 0)]
    if len(header) < 2 or not rows:
        raise InputError(f"The lookup table {file} needs a header of two or more columns, and rows under it.")
    _, *names = header.values()
    table: dict[str, Any] = {}
    for number, row in rows:
        if any(cell for position, cell in enumerate(row) if position not in header):
            raise InputError(f"{file}, row {number} has a cell outside the header's columns.")
        key, *cells = mark_faults(
            [row[at] if at < len(row) else "" for at in header], ".", stated=False, is_identifier=True
        )
        if fault := next((cell.fault for cell in (key, *cells) if isinstance(cell, Spoilt)), None):
            raise InputError(f"{file}, row {number}: a cell {fault}.")
        filled = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        value = filled if len(names) > 1 else filled.get(names[0], "")
        if table.setdefault(key, value) != value:
            raise InputError(f"{file}, row {number} gives another answer for the cell of an earlier row.")
    return table


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()} or None
    return {"true": True, "false": False, "": None, "null": None, "~": None}.get(value, value)
