"""Summaries of each patient's events of each code, as of each row's cutoff.

With the events sorted by patient, code and time, every window is a slice of them. Two binary searches find it, where a
join would pair each row with each of its patient's events.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from heartline.processing.readers.arrays import from_numpy

_DAY = 86_400_000_000  # microseconds
Columns = dict[str, np.ndarray]


def summarise(rows: Columns, events: Columns, windows_days: Sequence[int]) -> pa.Table:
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
