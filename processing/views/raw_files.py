"""Finding the files or the sheet that a view means by `raw.NAME`."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.readers.files import File
from heartline.processing.readers.names import TABLE_ENDING, Folder, folders_with
from heartline.processing.readers.workbooks import sheets_as_csv


def sql_name(name: str) -> str:
    """How a view writes the name of a file, a sheet or a database's table.

    >>> sql_name("Lab Results (final)")
    'lab_results_final'
    """
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def named(names: Iterable[str], table: str) -> list[str]:
    """The files of a table: one, its numbered parts, or those in a folder of its name, at the least depth."""
    table, by_spelling = sql_name(table), dict[str, str]()
    for name in filter(TABLE_ENDING.search, names):
        if (other := by_spelling.setdefault(_spelt(name), name)) != name and table in _spelt(name):
            raise InputError(f"Both {other} and {name} could be raw.{table}. Rename one.")
    if table[-1:].isdigit():  # form10 is no part of form1
        by_spelling = {spelt: name for spelt, name in by_spelling.items() if not re.search(rf"{table}\d", spelt)}
    folders = folders_with(by_spelling, [table])
    files = [by_spelling[each] for folder in folders for each in Folder(by_spelling, folder).table_files(table)]
    if len(folders) > 1:
        raise InputError(f"Each of {listed(files)} could be raw.{table}. Rename or move all but one.")
    return files


def _spelt(name: str) -> str:
    """A file's path with each name in it as SQL would have it. Its endings stay."""
    return "/".join(".".join(map(sql_name, part.split("."))) for part in name.split("/"))


def could_hold(names: Collection[str], tables: Iterable[str]) -> list[str]:
    """The files that may hold one of these tables. Only opening a workbook or an archive would tell."""
    all_tables = list(filter(TABLE_ENDING.search, names))
    found = {name for table in tables for name in named(names, table)}
    found |= {name for name in names if name.lower().endswith((".xlsx", ".zip"))}
    return sorted(found) if len(all_tables) > 1 else sorted({*found, *all_tables})


@dataclass(frozen=True)
class RawFiles:
    """The user's files, with those in archives unpacked."""

    files: list[File]

    @cached_property
    def _sheet_names(self) -> dict[str, list[str]]:
        found = {}
        for file in (file for file in self.files if file.has_ending(".xlsx")):
            with file.open() as stream:
                found[file.name] = list(sheets_as_csv(stream, file.name))
        return found

    def of(self, table: str) -> list[File]:
        """A table's files, or else the sheet of that name in each workbook."""
        by_name = {file.name: file for file in self.files}
        files = [by_name[name] for name in named(by_name, table)]
        if files and not any(file.has_ending(".xlsx") for file in files):
            return files
        sheets = [
            replace(by_name[book], sheet=sheet)
            for book, names in self._sheet_names.items()
            for sheet in names
            if sql_name(sheet) == sql_name(table)
        ]
        # A workbook labs.xlsx may have a sheet Labs beside its notes.
        chosen = {sheet.name: sheet for sheet in sheets}
        return [chosen.get(file.name, file) for file in files] or sheets

    def unread_sheets(self, read: Collection[File]) -> dict[str, list[int]]:
        """By workbook, the places of the filled sheets that are not read. A sheet's name could be a patient's."""
        chosen, unread = {(file.name, file.sheet) for file in read if file.sheet}, dict[str, list[int]]()
        for book in sorted({name for name, _ in chosen}):
            for place, sheet in enumerate(self._sheet_names[book], 1):
                if (book, sheet) in chosen:
                    continue
                if any(re.fullmatch(rf"{sql_name(other)}_?\d+", sql_name(sheet)) for _, other in chosen if other):
                    raise InputError(
                        f"The filled sheet {place} of {book} is named as if it continued another, and its rows would "
                        f"be missed. Add raw.{sql_name(sheet)} to the view with UNION ALL BY NAME, or rename the sheet."
                    )
                unread.setdefault(book, []).append(place)
        return unread

    def only_table(self) -> list[File]:
        """The one file that could be a table, if there is just one."""
        tables = [file for file in self.files if TABLE_ENDING.search(file.name)]
        return tables if len(tables) == 1 else []
