"""Reading a user's single table as text, with the file and line of each row.

It serves `[table]`, the analyses, index files and files of scores. `cells.py` converts the text.
"""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from heartline.common.errors import InputError
from heartline.processing.notation import NULLS
from heartline.processing.readers.columns import Columns, find_column, matches
from heartline.processing.readers.files import File
from heartline.processing.readers.tables import open_parquet, read_blocks

STAGED = "heartline-table.parquet"
_STAGED_FORMAT = 3
_FILE, _LINE, _FAULT, _PERSON, _DERIVED = (f"heartline:{name}" for name in ("file", "line", "fault", "person", "="))


@dataclass(frozen=True)
class StagedFacts:
    """What was worked out before staging, from cells that were then withheld."""

    header: list[str]
    profile: dict[str, Any]
    faults: pd.Series  # why a row cannot be used
    people: pd.Series  # a number for each row's person
    derived: pd.DataFrame  # see `table/derived.py`


@dataclass(frozen=True)
class TextTable:
    cells: pd.DataFrame  # trimmed text
    places: pd.DataFrame  # each row's `file` and `line`
    staged: StagedFacts | None = None
    sheet: str | None = None  # that it was read from, in a workbook with several

    @classmethod
    def read(
        cls, files: list[File], columns: Columns | None = None, may_be_empty: bool = False, unused: Collection[str] = ()
    ) -> Self:
        """The parts of one table, in their order.

        With `columns`, only those are read, each under its role. One that a part lacks is missing there, and not empty.
        A heading may be repeated if it matches a pattern in `unused`.
        """
        if [file.name for file in files] == [STAGED]:
            return cls._read_staged(files[0])
        parts, places = [], []
        for file in files:
            for block in read_blocks([file], columns):
                names = [name.strip() for name in block.column_names[1:]]
                for name, count in Counter(names).items():
                    if count > 1 and not any(matches(name, pattern) for pattern in unused):
                        first, second = [place for place, each in enumerate(names, 1) if each == name][:2]
                        raise InputError(
                            f"{file.name} has two columns of one name: the named columns {first} and {second}. Rename "
                            "one, or list the name in `ignore` under [table]."
                        )
                once = list(dict.fromkeys(names))
                parts.append(block.select([names.index(name) + 1 for name in once]).rename_columns(once).to_pandas())
                if columns:
                    parts[-1] = parts[-1].reindex(columns=[*columns.required, *columns.optional]).astype("str")
                places.append(pd.DataFrame({"file": file.name, "line": block["origin"].to_numpy()}))
                if set(parts[-1]) != set(parts[0]):
                    raise InputError(f"{file.name} has other columns than {files[0].name}. Keep one table in a folder.")
        if not sum(map(len, parts)):
            if may_be_empty:
                return cls(pd.DataFrame(), pd.DataFrame())
            raise InputError(f"{files[0].name} has a header and no rows. Export it again.")
        cells = _trimmed(pd.concat(parts, ignore_index=True))
        return cls(cells, pd.concat(places, ignore_index=True), sheet=files[0].sheet)

    @classmethod
    def _read_staged(cls, file: File) -> Self:
        with open_parquet(file) as staged:
            cells, facts = staged.read().to_pandas(), json.loads(staged.schema_arrow.metadata.get(b"facts", "{}"))
        if facts.get("format_version") != _STAGED_FORMAT:
            raise InputError("This table was staged by another release. Use the original file.")
        places = pd.DataFrame({"file": cells.pop(_FILE), "line": cells.pop(_LINE)})
        derived = {name.removeprefix(_DERIVED): cells.pop(name) for name in list(cells) if name.startswith(_DERIVED)}
        faults, people = cells.pop(_FAULT).astype("str"), cells.pop(_PERSON)
        known = StagedFacts(facts["header"], facts["profile"], faults, people, pd.DataFrame(derived, cells.index))
        return cls(cells, places, known, facts["sheet"])

    @classmethod
    def of_objects(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Rows as a request has them, with the first one's columns. A list is a cell with several codes."""

        def written(cell: Any) -> str:
            if isinstance(cell, list):
                return ";".join(map(str, cell))
            return "" if cell is None else str(cell)

        cells = pd.DataFrame({name.strip(): [written(row.get(name)) for row in rows] for name in rows[0]}, dtype="str")
        return cls(_trimmed(cells), pd.DataFrame({"file": "the request", "line": cells.index + 1}))

    def stage(self, cells: pd.DataFrame, known: StagedFacts, folder: Path) -> None:
        """Write these `cells` in place of the table's own."""
        added = {_FILE: self.places["file"], _LINE: self.places["line"], _FAULT: known.faults, _PERSON: known.people}
        facts = {
            "format_version": _STAGED_FORMAT,
            "header": known.header,
            "profile": known.profile,
            "sheet": self.sheet,
        }
        table = pa.Table.from_pandas(cells.assign(**added, **known.derived.add_prefix(_DERIVED)))
        parquet.write_table(table.replace_schema_metadata({"facts": json.dumps(facts)}), folder / STAGED)

    def take(self, is_wanted: pd.Series) -> Self:
        return replace(self, cells=self.cells[is_wanted], places=self.places[is_wanted])

    @property
    def header(self) -> list[str]:
        return self.staged.header if self.staged else list(self.cells)

    def __len__(self) -> int:
        return len(self.places)

    def find(self, name: str | None) -> str | None:
        return None if name is None else find_column(self.cells.columns, name)

    def given(self, name: str, but: Collection[str] = ()) -> pd.Series:
        """A column's cells, with each spelling of an empty one as missing, `but` for some of the `NULLS`."""
        cells = self.cells[name]
        return cells.mask(cells.str.upper().isin([each for each in NULLS if each not in but]))

    def where(self, is_meant: pd.Series) -> str:
        """The place of the first of some rows, for a message."""
        file, line = self.places.loc[is_meant.idxmax()]
        return f"{file}, line {line}"

    def refuse(self, is_faulty: pd.Series, complaint: str) -> None:
        """Stop at the first faulty row, if there is one."""
        if is_faulty.any():
            raise InputError(f"{self.where(is_faulty)}, {complaint}.")

    def repeats_header(self) -> pd.Series:
        """The rows that are the header again, as where files were joined end to end."""
        repeats = pd.Series(True, self.cells.index)
        for name in self.cells.columns[:3]:
            repeats &= self.cells[name] == name
        return repeats


def _trimmed(cells: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: cells[name].str.strip(" \t\r\n\0\xa0\u200b\ufeff") for name in cells}, cells.index)
