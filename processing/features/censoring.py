"""Censoring weights: each row that was followed long enough also stands for those like it whose patient left.

A row's weight is one over the Kaplan-Meier chance of staying in follow-up until its label was known. Each split has its
own curves, so that nothing of the test patients reaches training, and so has each age band, since the young move away
more often.
"""

from collections import Counter
from collections.abc import Iterator

from heartline.processing.engine.shard import Shard, Table

AGE_BAND = "((index_date - birth) / 365.25 >= 45)::INT + ((index_date - birth) / 365.25 >= 65)::INT"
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
    return shard.make_from({"split": "VARCHAR", "_band": "INTEGER", "days": "INTEGER", "weight": "DOUBLE"}, found)
