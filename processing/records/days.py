"""The days on which each patient has records. There are far fewer of them than events, and most rules need no more."""

from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import DOMAINS

ALL, MEASUREMENT = "all", "measurement"
KINDS = [ALL, MEASUREMENT, *DOMAINS]
# A day's kinds are bits, since grouping millions of events by text takes several times as long.
_DAYS = f"""SELECT patient, time::DATE AS day, bit_or(kinds) AS kinds, bit_or(kinds) & 2 <> 0 AS has_reading,
        max(until)::DATE AS until, max(time) > day AS is_timed
    FROM events JOIN (
        SELECT meaning, 1 | if(measurement IS NULL, 0, 2) | (1 << (list_position({KINDS}, domain) - 1)) AS kinds
        FROM meanings) USING (meaning)
    WHERE {{}} GROUP BY patient, day"""


def has_kind(*kinds: str) -> str:
    """SQL for whether a day has a record of one of these `KINDS`."""
    return f"kinds & {sum(1 << KINDS.index(kind) for kind in kinds)} <> 0"


def record_days(shard: Shard, events: Table, meanings: Table) -> Table:
    """`patient`, `day`, `kinds`, `has_reading`, the latest `until` of that day's visits, and `is_timed`."""
    return shard.make(_DAYS.format("true"), events=events, meanings=meanings)


def renewed_days(shard: Shard, days: Table, events: Table, meanings: Table, first: date | None, last: date) -> Table:
    """The same, once some events have been left out, though none from `first` to `last`."""
    return shard.make(
        f"""FROM days WHERE day BETWEEN $first AND $last
        UNION ALL {_DAYS.format("time < $first OR time > end_of($last)")}""",
        days=days,
        events=events,
        meanings=meanings,
        first=first or date.min,
        last=last,
    )
