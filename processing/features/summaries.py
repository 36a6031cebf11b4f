"""Summaries of each patient's events of each code, as of each row's cutoff.

With the events sorted by patient, code and time, every window is a slice of them. Two binary searches find it, where a
join would pair each row with each of its patient's events.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heartline.processing.readers.arrays import Arrays, from_numpy

_DAY = 86_400_000_000  # microseconds


@dataclass(frozen=True)
class Readings:
    """The events that have a number, and some slices of them. No slice is empty, and each lies within one series."""

    values: np.ndarray
    days: np.ndarray  # since the first reading of the series
    changes: np.ndarray  # likewise
    first: np.ndarray  # of each slice
    end: np.ndarray

    def reduce(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One number for each slice, such as its sum with `np.add`."""
        return function.reduceat(values, np.column_stack([self.first, self.end]).ravel())[::2]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.reduce(np.add, values) / (self.end - self.first)


def _slope(readings: Readings) -> np.ndarray:
    """The least-squares change in a day. Readings of a single moment have none."""
    days, changes = readings.days, readings.changes
    mean_day = readings.mean(days)
    covariance = readings.mean(days * changes) - mean_day * readings.mean(changes)
    variance = readings.mean(days * days) - mean_day**2
    return covariance / np.where(variance > 0, variance, np.nan)


class Summary(NamedTuple):
    words: str
    compute: Callable[[Readings], np.ndarray]
    in_windows: bool = False  # as well as over the whole history
    grows: bool = False  # with the length of a history, as a maximum does


# Stored models know their inputs by these names, so what a name means must never change.
VALUE_SUMMARIES = {
    "last": Summary("last value", lambda readings: readings.values[readings.end - 1]),
    "mean": Summary("mean", lambda readings: readings.mean(readings.values), in_windows=True),
    "min": Summary("least", lambda readings: readings.reduce(np.minimum, readings.values), in_windows=True, grows=True),
    "max": Summary(
        "greatest", lambda readings: readings.reduce(np.maximum, readings.values), in_windows=True, grows=True
    ),
    "first": Summary("first value", lambda readings: readings.values[readings.first]),
    "slope": Summary("change in a day", _slope),
}


def summarise(rows: Arrays, events: Arrays, windows_days: Sequence[float]) -> pa.Table:
    """A line for each row and each code that its patient has had by its cutoff: `row`, `term` and the summaries."""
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
    window_starts = {f"_{days:g}d": _window_start(rows["cutoff"], days) for days in windows_days}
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
    columns |= _value_summaries(events, firsts[series_of], begins, ends)
    # Columns that cannot be null are quicker to write.
    fields = [pa.field(name, pa.from_numpy_dtype(each.dtype), each.dtype.kind == "f") for name, each in columns.items()]
    return pa.table([*map(from_numpy, columns.values())], schema=pa.schema(fields))


def _window_start(cutoff: np.ndarray, days: float) -> np.ndarray:
    """The last moment before a window. Whole days are calendar days, the cutoff's included. A fraction is exact."""
    if days == int(days):
        return (cutoff // _DAY - int(days) + 1) * _DAY - 1
    return cutoff - round(days * _DAY)


def _value_summaries(
    events: Arrays, series_start: np.ndarray, begins: Arrays, ends: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    has_number = ~np.isnan(events["value"])
    before = np.append(0, np.cumsum(has_number))
    values, known = events["value"][has_number], events["known"][has_number]
    # Measured from the series' own first reading, sums of squares stay small and lose no precision.
    origin = before[series_start[has_number]]
    days, changes = (known - known[origin]) / _DAY, values - values[origin]
    # `reduceat` needs an element at the last slice's end.
    values, days, changes = np.append(values, 0), np.append(days, 0), np.append(changes, 0)
    for suffix, begin in begins.items():
        filled = np.flatnonzero(before[ends] > before[begin])
        # `reduceat` also reduces from each slice's end to the next one's start. In this order, those are short.
        filled = filled[np.argsort(before[begin[filled]], kind="stable")]
        readings = Readings(values, days, changes, before[begin[filled]], before[ends[filled]])
        for name, summary in VALUE_SUMMARIES.items():
            if summary.in_windows or not suffix:
                column = np.full(len(ends), np.nan, np.float32)
                column[filled] = summary.compute(readings)
                yield name + suffix, column
