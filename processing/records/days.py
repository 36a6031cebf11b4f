"""The days on which each patient has records. There are far fewer of them than events, and most rules need no more."""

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
    GROUP BY patient, day"""


def has_kind(*kinds: str) -> str:
    """SQL for whether a day has a record of one of these `KINDS`."""
    return f"kinds & {sum(1 << KINDS.index(kind) for kind in kinds)} <> 0"


def record_days(shard: Shard, events: Table, meanings: Table) -> Table:
    """`patient`, `day`, `kinds`, `has_reading`, the latest `until` of that day's visits, and `is_timed`."""
    return shard.make(_DAYS, events=events, meanings=meanings)
