"""Censoring weights: each row that was followed long enough also stands for those like it whose patient left.

A row's weight is one over the Kaplan-Meier chance of staying in follow-up until its label was known. Each split has its
own curves, so that nothing of the test patients reaches training, and so has each age band, since the young move away
more often. The curves depend on nothing else: weights from a model of every input can be wild.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from heartline.processing.engine.shard import Shard, Table

BAND_EDGES = (45, 65)
AGE_BAND = " + ".join(f"((index_date - birth) / 365.25 >= {age})::INT" for age in BAND_EDGES)
FEWEST_ROWS_FOR_A_CURVE = 100


def _weights(known: Counter[int], left: Counter[int]) -> Iterator[tuple[int, float]]:
    """The weight for each day on which labels became known. A label known on a day comes before leaving on it."""
    present, staying = known.total() + left.total(), 1.0
    for day in sorted({*known, *left}):
        if known[day]:
            yield day, 1 / staying
        present -= known[day]
        if left[day]:
            staying *= 1 - left[day] / present
            present -= left[day]


def censoring_weights(shard: Shard, rows: Table) -> Table:
    """`weight` by `split`, `_band` and `days`, from all the rows whose horizon lies within the data."""
    counts = shard.run(
        "SELECT split, _band, label IS NULL, days, count(*) FROM rows WHERE _has_whole_horizon GROUP BY ALL", rows=rows
    )
    columns = {"split": "VARCHAR", "_band": "INTEGER", "days": "INTEGER", "weight": "DOUBLE"}
    return shard.make_from(columns, _weights_by_day(counts))


def weights_of(days: np.ndarray, has_left: np.ndarray, split: Iterable[str], age: np.ndarray) -> np.ndarray:
    """The same weights for rows in memory, whose horizons all lie within the data. NaN where the patient left.

    >>> weights_of(np.array([1, 2, 3]), np.array([False, True, False]), ["train"] * 3, np.full(3, np.nan))
    array([ 1., nan,  2.])
    """
    bands = np.searchsorted(BAND_EDGES, np.nan_to_num(age), "right")
    rows = list(zip(split, bands.tolist(), has_left.tolist(), days.tolist(), strict=True))
    counts = [(*row, count) for row, count in Counter(rows).items()]
    weights = {(split, band, False, day): weight for split, band, day, weight in _weights_by_day(counts)}
    return np.array([weights.get(row, np.nan) for row in rows])


def _weights_by_day(counts: list[tuple[str, int, bool, int, int]]) -> list[tuple[str, int, int, float]]:
    """From the rows of each split, age band, censoring and number of days."""

    def days(split: str, band: int | None, censored: bool) -> Counter[int]:
        total: Counter[int] = Counter()
        for row in counts:
            if row[0] == split and band in (None, row[1]) and row[2] == censored:
                total[row[3]] += row[4]
        return total

    found = []
    for split, band in sorted({(row[0], row[1]) for row in counts}):
        curve = band if days(split, band, False).total() >= FEWEST_ROWS_FOR_A_CURVE else None
        found += [(split, band, *weight) for weight in _weights(days(split, curve, False), days(split, curve, True))]
    return found
