"""Inputs from every code of the vocabulary: a line for each row and each code that its patient has had so far.

With the events sorted by patient, code and time, every window is a slice of them. Two binary searches find it, where a
join would pair each row with each of its patient's events.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.threads import in_turn
from heartline.processing.features.vocabulary import Term
from heartline.processing.readers.arrays import from_numpy, to_numpy

EVENTS_AT_A_TIME, ROWS_AT_A_TIME = 50_000, 4096
_DAY = 86_400_000_000  # microseconds
Columns = dict[str, np.ndarray]


def code_inputs(
    shard: Shard,
    rows: Table,
    events: Table,
    meanings: Table,
    *,
    first_rows: pa.Table,
    vocabulary: Sequence[Term],
    windows_days: Sequence[int],
    start: date | None,
) -> Iterator[pa.Table]:
    """The lines in order and in parts: `row`, `term` (a position in the vocabulary) and the summaries.

    `first_rows` gives each `patient` a `number`: the position of their first row in the table of all the shards.
    """
    terms = shard.make_from({"term": "INTEGER", "code": "VARCHAR"}, [(n, t.code) for n, t in enumerate(vocabulary)])
    numbered = shard.make(
        """SELECT patient, number, _cutoff AS cutoff,
            (number + row_number() OVER (PARTITION BY number ORDER BY _cutoff) - 1)::INT AS row
        FROM rows JOIN first_rows ON patient = _patient WHERE $has_codes""",
        rows=rows,
        first_rows=first_rows,
        has_codes=bool(vocabulary),
    )
    asked = shard.arrow("SELECT row, number, epoch_us(cutoff) AS cutoff FROM numbered ORDER BY row", numbered=numbered)
    # The greatest value comes last among readings of one moment, whatever their order in the files.
    known = shard.parts(
        """SELECT number, term, epoch_us(known_at(time)) AS known, coalesce(value, 'nan') AS value
        FROM events JOIN (SELECT patient, number, max(cutoff) AS last_cutoff FROM numbered GROUP BY ALL) USING (patient)
            JOIN (SELECT meaning, term FROM meanings JOIN terms USING (code)) USING (meaning)
        WHERE time <= last_cutoff AND coalesce(time >= $start, true) ORDER BY number, term, known, -value DESC""",
        EVENTS_AT_A_TIME,
        events=events,
        numbered=numbered,
        meanings=meanings,
        terms=terms,
        start=start,
    )
    batches = _batches(_as_numpy(asked), _whole_patients(known))
    return in_turn((partial(_summarise, *batch, windows_days) for batch in batches), shard.threads)


def _as_numpy(table: pa.Table) -> Columns:
    return {name: to_numpy(table[name]) for name in table.column_names}


def _whole_patients(parts: Iterator[pa.Table]) -> Iterator[Columns]:
    """The same events, cut only between patients."""
    waiting = next(parts)
    for part in parts:
        numbers = to_numpy(part["number"])
        if cut := int(np.searchsorted(numbers, numbers[-1])):
            yield _as_numpy(pa.concat_tables([waiting, part.slice(0, cut)]))
            waiting = part.slice(cut)
        else:
            waiting = pa.concat_tables([waiting, part])
    yield _as_numpy(waiting)


def _batches(rows: Columns, parts: Iterable[Columns]) -> Iterator[tuple[Columns, Columns]]:
    """Some rows with their patients' events. A patient may have thousands of rows, so both are bounded."""
    for events in parts:
        own = _of_patients(rows, events["number"])
        for first in range(0, len(own["row"]) or 1, ROWS_AT_A_TIME):
            some = {name: values[first : first + ROWS_AT_A_TIME] for name, values in own.items()}
            yield some, _of_patients(events, some["number"])


def _of_patients(columns: Columns, numbers: np.ndarray) -> Columns:
    """The part from the first of these patients to the last."""
    first, end = np.searchsorted(columns["number"], [numbers[0], numbers[-1] + 1]) if len(numbers) else (0, 0)
    return {name: values[first:end] for name, values in columns.items()}


def _summarise(rows: Columns, events: Columns, windows_days: Sequence[int]) -> pa.Table:
    # A series is one patient's events of one code. Each row is paired with each of its patient's series.
    opens = (np.diff(events["number"], prepend=-1) != 0) | (np.diff(events["term"], prepend=-1) != 0)
    series_of, firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
    lowest, highest = (np.searchsorted(events["number"][firsts], rows["number"], side) for side in ("left", "right"))
    sizes = highest - lowest
    row = np.repeat(np.arange(len(sizes)), sizes)
    series = np.arange(len(row)) - np.repeat(np.cumsum(sizes) - highest, sizes)
    has_begun = events["known"][firsts[series]] <= rows["cutoff"][row]
    row, series = row[has_begun], series[has_begun]

    # One sorted key for series and time. Times enter by their rank among the windows' edges, so that it fits 64 bits.
    day = rows["cutoff"] // _DAY
    window_starts = {f"_{days}d": (day - days + 1) * _DAY - 1 for days in windows_days}
    edges = np.unique(np.concatenate([rows["cutoff"], *window_starts.values()]))
    keys = series_of * (len(edges) + 1) + np.searchsorted(edges, events["known"])

    def after(moments: np.ndarray) -> np.ndarray:
        return np.searchsorted(keys, series * (len(edges) + 1) + np.searchsorted(edges, moments)[row], "right")

    ends = after(rows["cutoff"])
    begins = {"": firsts[series]} | {suffix: after(moments) for suffix, moments in window_starts.items()}
    columns = {
        "row": rows["row"][row],
        "term": events["term"][ends - 1],
        "days_since": (day[row] - events["known"][ends - 1] // _DAY).astype(np.int32),
        **{f"count{suffix}": (ends - begin).astype(np.int32) for suffix, begin in begins.items()},
    }
    columns |= _value_summaries(events["value"], begins, ends)
    # Columns that cannot be null are quicker to write.
    fields = [pa.field(name, pa.from_numpy_dtype(each.dtype), each.dtype.kind == "f") for name, each in columns.items()]
    return pa.table([*map(from_numpy, columns.values())], schema=pa.schema(fields))


def _value_summaries(values: np.ndarray, begins: Columns, ends: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    has_number = ~np.isnan(values)
    numbers, before = np.append(values[has_number], 0), np.append(0, np.cumsum(has_number))
    for suffix, begin in begins.items():
        filled = np.flatnonzero(before[ends] > before[begin])
        first, end = before[begin[filled]], before[ends[filled]]
        # `reduceat` also reduces from each slice's end to the next one's start. In this order, those are short.
        order = np.argsort(first, kind="stable")
        filled, first, end = filled[order], first[order], end[order]
        slices = np.column_stack([first, end]).ravel()
        found = {"last": numbers[end - 1]} if not suffix else {}
        for name, function in {"mean": np.add, "min": np.minimum, "max": np.maximum}.items():
            found[name + suffix] = function.reduceat(numbers, slices)[::2] / (end - first if name == "mean" else 1)
        for name, summary in found.items():
            column = np.full(len(ends), np.nan, np.float32)
            column[filled] = summary
            yield name, column
