"""The inputs from every code, kept on disk: they are most of a study's data, and a model needs few rows at a time."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heartline.processing.output.code_table import CodeTable
from heartline.training.input_names import code_of, summary_of


class Entries(NamedTuple):
    """A sparse column: the rows that have a value, and those values in single precision."""

    rows: np.ndarray
    values: np.ndarray

    def where(self, is_kept: np.ndarray) -> "Entries":
        return self if is_kept.all() else Entries(self.rows[is_kept], self.values[is_kept])

    def dense(self, size: int) -> np.ndarray:
        column = np.full(size, np.nan, np.float32)
        column[self.rows] = self.values
        return column


NO_ENTRIES = Entries(np.empty(0, np.int32), np.empty(0, np.float32))


class _Part(NamedTuple):
    first_row: int
    last_row: int
    starts: np.ndarray  # of each term's lines in the file, and then the part's end


class CodeInputs:
    """A line for each row and each code that its patient has had: `row`, `term`, and the `summaries`.

    The lines are stored in parts, each sorted by code, in a temporary file that has no name and goes with this object.
    """

    def __init__(self, table: CodeTable) -> None:
        self.vocabulary = table.vocabulary
        self._places = {term.code: place for place, term in enumerate(self.vocabulary)}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._parts: list[_Part] = []
        stored = self._values = 0
        for part in table.lines:
            self.summaries = part.column_names[2:]
            lines = self._by_term(part)
            self._line = lines.dtype
            if len(lines):
                starts = stored + np.searchsorted(lines["term"], np.arange(len(self.vocabulary) + 1))
                self._parts.append(_Part(lines["row"].min(), lines["row"].max(), starts))
            self._file.write(lines.data)
            stored += len(lines)
            self._values += sum(len(part) - part[name].null_count for name in self.summaries)
        self._file.flush()
        self._rows = max((part.last_row + 1 for part in self._parts), default=1)

    @property
    def names(self) -> list[str]:
        return [f"{term.code}:{summary}" for term in self.vocabulary for summary in self.summaries]

    @property
    def values_per_row(self) -> float:
        return self._values / self._rows

    def entries(self, names: Sequence[str], positions: np.ndarray) -> list[Entries]:
        """Some inputs, such as `loinc/8480-6:mean_365d`, for the rows at these positions in the feature table."""
        terms = [self._places.get(code_of(name)) for name in names]
        if not len(positions) or all(term is None for term in terms):
            return [NO_ENTRIES] * len(names)
        lines, rows = self._lines_of(positions, [term for term in terms if term is not None])
        starts = np.searchsorted(lines["term"], np.arange(len(self.vocabulary) + 1))
        found = []
        for name, term in zip(names, terms, strict=True):
            own = slice(0) if term is None else slice(starts[term], starts[term + 1])
            values = lines[summary_of(name)][own].copy()
            found.append(Entries(rows[own], values).where(~np.isnan(values)))
        return found

    def column(self, name: str, positions: np.ndarray) -> np.ndarray:
        """One input for some rows, with NaN where there is no record."""
        return self.entries([name], positions)[0].dense(len(positions))

    def _by_term(self, part: pa.Table) -> np.ndarray:
        term = pc.index_in(part["code"], pa.array(list(self._places), pa.string())).to_numpy().astype(np.int16)
        lines = np.empty(len(part), [("row", "i4"), ("term", "i4"), *((name, "f4") for name in self.summaries)])
        lines["row"], lines["term"] = part["row"].to_numpy(), term
        for name in self.summaries:
            lines[name] = part[name].to_numpy()
        return lines.take(np.argsort(term, kind="stable"))

    def _lines_of(self, positions: np.ndarray, terms: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Some rows' lines in order of their terms, and for each line which of those rows it belongs to."""
        copies = np.bincount(positions, minlength=self._rows)  # a row may be asked for more than once
        is_wanted = copies > 0
        wanted = [part.compress(is_wanted[part["row"]]) for part in self._read(is_wanted, terms)]
        lines = np.frombuffer(b"".join(part.data for part in wanted), self._line)
        order = np.argsort(lines["term"].astype(np.int16), kind="stable")
        repeats = copies[lines["row"][order]]
        lines = lines.take(order.repeat(repeats))
        copy = np.arange(len(lines)) - (repeats.cumsum() - repeats).repeat(repeats)
        by_position = np.argsort(positions, kind="stable").astype(np.int32)
        return lines, by_position[(copies.cumsum() - copies)[lines["row"]] + copy]

    def _read(self, is_wanted: np.ndarray, terms: list[int]) -> Iterator[np.ndarray]:
        """These terms' lines in the parts that hold a wanted row. `pread` lets several folds read at once."""
        has_term = np.bincount(terms, minlength=len(self.vocabulary)) > 0
        runs = np.flatnonzero(np.diff(has_term, prepend=False, append=False)).reshape(-1, 2)
        size = self._line.itemsize
        for part in self._parts:
            if is_wanted[part.first_row : part.last_row + 1].any():
                spans = (part.starts[runs] * size).tolist()
                stored = b"".join(os.pread(self._file.fileno(), end - start, start) for start, end in spans)
                yield np.frombuffer(stored, self._line)
