"""The inputs from every code, kept on disk: they are most of a study's data, and a model needs few at a time."""

import os
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heartline.processing.output.code_table import CodeTable

# These grow with the length of a history. Every patient's is longest on the data's last day, where risks are wanted and
# no outcome is known yet, so a model that leaned on them would be wrong just there.
GROWING = ("count", "min", "max")


class CodeInputs:
    """A line for each row and each code that its patient has had: `row`, `term`, and the `summaries`.

    The lines are stored in parts, each sorted by code, in a temporary file that has no name and goes with this object.
    """

    def __init__(self, table: CodeTable) -> None:
        self.vocabulary = table.vocabulary
        self._places = {term.code: place for place, term in enumerate(self.vocabulary)}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows, stored, starts = 0, 0, []
        for part in table.lines:
            self.summaries = [name for name in part.column_names[2:] if name not in GROWING]
            lines = self._by_term(part)
            self._line, self._rows = lines.dtype, max(self._rows, lines["row"].max(initial=0) + 1)
            starts.append(stored + np.searchsorted(lines["term"], np.arange(len(self.vocabulary) + 1)))
            self._file.write(lines.data)
            stored += len(lines)
        self._file.flush()
        self._starts = np.array(starts)  # by part and term, with each part's end last

    @property
    def names(self) -> list[str]:
        return [f"{term.code}:{summary}" for term in self.vocabulary for summary in self.summaries]

    def _by_term(self, part: pa.Table) -> np.ndarray:
        term = pc.index_in(part["code"], pa.array(list(self._places), pa.string())).to_numpy().astype(np.int16)
        lines = np.empty(len(part), [("row", "i4"), ("term", "i4"), *((name, "f4") for name in self.summaries)])
        lines["row"], lines["term"] = part["row"].to_numpy(), term
        for name in self.summaries:
            lines[name] = part[name].to_numpy()
        return lines.take(np.argsort(term, kind="stable"))

    def _read(self, first: int, end: int) -> Iterator[np.ndarray]:
        """Each part's lines of a range of terms. `pread` moves no shared position, so folds can read at once."""
        size = self._line.itemsize
        for start, stop in self._starts[:, [first, end]].tolist():
            yield np.frombuffer(os.pread(self._file.fileno(), (stop - start) * size, start * size), self._line)

    def column(self, name: str, positions: np.ndarray) -> np.ndarray:
        """One input, such as `loinc/8480-6:mean_365d`, for some rows. NaN where there is no record."""
        code, _, summary = name.rpartition(":")
        values = np.full(max(positions.max(initial=0) + 1, self._rows), np.nan, np.float32)
        if (place := self._places.get(code)) is not None:
            for lines in self._read(place, place + 1):
                values[lines["row"]] = lines[summary]
        return values[positions]

    def lines_of(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines of some rows in order of their terms, and for each line which of those rows it belongs to."""
        is_wanted = np.zeros(max(positions.max(initial=0) + 1, self._rows), bool)
        is_wanted[positions] = True
        lines = np.concatenate([part.compress(is_wanted[part["row"]]) for part in self._read(0, -1)])
        # Positions may come in any order, and more than once.
        by_row = np.argsort(lines["row"], kind="stable")
        first, end = (np.searchsorted(lines["row"][by_row], positions, side) for side in ("left", "right"))
        owner = np.repeat(np.arange(len(positions), dtype=np.int32), end - first)
        chosen = by_row[np.arange(len(owner)) + (end - np.cumsum(end - first))[owner]]
        order = np.argsort(lines["term"][chosen].astype(np.int16), kind="stable")
        return lines.take(chosen[order]), owner[order]
