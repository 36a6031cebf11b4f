"""The tables of text that every reader yields, with counts of all the rows that it saw.

An export is read in pieces, and each piece in blocks. One block gives one `Extract`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, repeat
from typing import Any

import pyarrow as pa

from heartline.processing.engine.counts import Counts
from heartline.processing.readers.arrays import constant, integers, texts, to_numpy
from heartline.processing.readers.codings import CODING

# Every table also has `origin`: the row's piece and its line there, in one number that sorts in file order.
# `source` is the table that the row came from. `fault`, if set, is why the reader could not use the row.
_COMMON = ("source", "patient_id", "fault")
TRAITS = ("sex", "marital", "race", "ethnicity", "site", "split")
TABLES = {
    "people": (*_COMMON, "birth", "death", *TRAITS, "follow_start", "follow_end"),
    "traits": (*_COMMON, *TRAITS),  # for formats that keep these apart from the birth date
    "deaths": (*_COMMON, "death"),
    "periods": (*_COMMON, "follow_start", "follow_end"),
    "events": (*CODING, "description", "patient_id", "time", "until", "value", "visit"),
}
DICTIONARIES = ("source", "domain")  # columns with so few texts that each is stored just once
UNDATED = "undated"  # the value of `death` for a patient who died on an unknown day

# Why a reader could not use a row.
TORN = "torn line"  # it has more or fewer fields than the header, or is broken JSON
MALFORMED = "resource is not shaped as FHIR R4 says"
DENIED = "the answer is no"
WITHDRAWN = "entered in error, cancelled or refuted"
NOT_MEASURED = "recorded as having no result"
NO_DIAGNOSIS = "only suspected, ruled out, or a relative's"
DATE_UNKNOWN = "date is recorded as unknown"
SUPERSEDED = "replaced by a later version"
DELETED = "deleted"
GUESSED = "a machine's guess from a note"
NOT_YET = "only intended, proposed or in preparation"

LINE_BITS = 36  # the low bits of `origin`, which hold the line


@dataclass
class Extract:
    """The rows and counts from one block. Its origins are lines within the block until `located` completes them."""

    tables: dict[str, pa.Table] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    lines: int = 0
    starts: list[tuple[str, int, int]] = field(default_factory=list)  # see `mark_files`

    def add(self, table: str, rows: pa.Table) -> None:
        """Add rows that have `origin` and any of the table's other columns."""
        columns = {
            name: rows[name] if name in rows.column_names else pa.nulls(len(rows), pa.string())
            for name in ("origin", *TABLES[table])
        }
        columns |= {name: columns[name].dictionary_encode() for name in DICTIONARIES if name in columns}
        earlier = [self.tables[table]] if table in self.tables else []
        self.tables[table] = pa.concat_tables([*earlier, pa.table(columns)])

    def add_records(self, table: str, records: list[dict[str, Any]]) -> None:
        if records:
            columns = {name: texts([record.get(name) for record in records]) for name in TABLES[table]}
            self.add(table, pa.table({"origin": integers([record["origin"] for record in records]), **columns}))

    def mark_files(self, labels: Sequence[str], lines: Sequence[int], skipped: int = 0) -> None:
        """Record that the block joins several small files, with these numbers of lines after `skipped` in each."""
        self.starts = list(zip(labels, accumulate(lines, initial=0), repeat(skipped), strict=False))

    def add_columns(self, table: str, source: str, rows: pa.Table) -> None:
        if len(rows):
            self.add(table, rows.append_column("source", constant(source, len(rows))))


Block = Callable[[], Extract]


def located(extracts: Iterable[tuple[int, Extract]]) -> Iterator[Extract]:
    """Complete each row's origin with its piece and its line there. The extracts must come in order."""
    current, lines = -1, 0
    for piece, extract in extracts:
        if piece != current:
            current, lines = piece, 0
        # A block that counts no lines holds staged rows, which have their origins already.
        if extract.lines:
            for name, table in extract.tables.items():
                origins = to_numpy(table["origin"]) + ((piece << LINE_BITS) + lines)
                extract.tables[name] = table.set_column(0, "origin", integers(origins))
            for number, (label, before, skipped) in enumerate(extract.starts):
                extract.counts.add("file starts", piece, lines + before, number, label, skipped)
            extract.counts.add("lines", piece, count=extract.lines)
            lines += extract.lines
        yield extract
