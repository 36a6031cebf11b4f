"""Finding the files that make up a table by their names, such as `cdm.person.csv` or `conditions_2.csv`."""

import re
from collections.abc import Iterable
from functools import cache

from heartline.common.errors import InputError

TABLE_ENDING = re.compile(r"\.((csv|tsv|txt)(\.gz)?|(\w+\.)?parquet|xlsx|sas7bdat|xpt|dta|z?sav)$", re.IGNORECASE)
_SCHEMA = r"(?:[\w-]+\.)*"  # databases put theirs first, as in cdm.person
_PART = r"[-_. ]?(?:part|chunk|shard)?[-_. ]?\d+(?:[-_]of[-_]\d+|(?:[-_]\d+)*)"
_DATE = r"(?<!\d)20\d\d[-_]?[01]\d[-_]?[0-3]\d"
_NO_RECORDS = r"(?<![a-z])(old|back_?up|bak|copy|orig|original|ext|dict|dictionary|causes?|codes)(?![a-z])"


@cache
def _stem(entry: str) -> str:
    return TABLE_ENDING.sub("", entry.lower().removesuffix(".zip"))


class Folder:
    """The files below one folder, grouped by its entries: the files and subfolders directly in it."""

    def __init__(self, names: Iterable[str], prefix: str = "") -> None:
        self._entries: dict[str, list[str]] = {}
        for name in names:
            entry, slash, _ = name.removeprefix(prefix).partition("/")
            if name.startswith(prefix) and (slash or TABLE_ENDING.search(entry) or entry.lower().endswith(".zip")):
                self._entries.setdefault(entry, []).append(name)

    def _called(self, form: str) -> list[str]:
        pattern = re.compile(form)
        return sorted(entry for entry in self._entries if pattern.fullmatch(_stem(entry)))

    def entries(self, table: str) -> list[str]:
        """The file or folder that is called `table`, and its numbered parts."""
        return self._called(f"{_SCHEMA}{table}({_PART})?")

    def table_files(self, table: str) -> list[str]:
        """All the files of a table. Two that could be copies of each other are an error."""
        entries = self.entries(table)
        seen: dict[str, str] = {}
        for entry in entries:
            # The same name with another ending or schema is a copy. So, perhaps, is one with another day's date.
            key = re.sub(_DATE, "", _stem(entry)[_stem(entry).rindex(table) :]).rstrip("-_. ")
            if seen.setdefault(key, entry) != entry:
                raise InputError(
                    f"Both {seen[key]} and {entry} could be the {table} table. Keep one, or if they are its parts, "
                    f"put them in a folder called {table}."
                )
        found = [name for entry in entries for name in self._entries[entry]]
        for name in found:
            if not TABLE_ENDING.search(name) and not name.lower().endswith(".zip"):
                raise InputError(f"{name} lies among the parts of {table}, but is not CSV or Parquet. Move it.")
        return found

    def lookalikes(self, table: str) -> list[str]:
        """Entries such as `conditions_new.csv`, which may hold the table's rows. Backups do not count."""
        own = set(self.entries(table))
        alike = self._called(rf"(.*[\W_])?{table}([\W_].*)?")
        return [entry for entry in alike if entry not in own and not re.search(_NO_RECORDS, _stem(entry))]


def folders_with(names: Iterable[str], tables: Iterable[str]) -> list[str]:
    """The least deep folders that hold one of these tables, each as a prefix of its files' names."""
    pattern = re.compile(f"{_SCHEMA}({'|'.join(tables)})({_PART})?")
    found = set()
    for parts in (name.split("/") for name in names if TABLE_ENDING.search(name)):
        depth = next((n for n, part in enumerate(parts) if pattern.fullmatch(_stem(part))), None)
        if depth is not None:
            found.add(tuple(parts[:depth]))
    least = min(map(len, found), default=0)
    return sorted("".join(f"{part}/" for part in parts) for parts in found if len(parts) == least)
