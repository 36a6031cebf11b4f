"""The days on which each patient has records. This table is far smaller than the events, and serves most rules."""

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import DOMAINS
from heartline.processing.study.sections import OUTCOME

ALL, MEASUREMENT, ADMISSION = "all", "measurement", "admission"
DEATH = "death"  # counted beside the kinds of record, though it comes from the table of patients
_TESTS = {
    ALL: "true",
    MEASUREMENT: "measurement IS NOT NULL",
    **{domain: f"domain = '{domain}'" for domain in DOMAINS},
    ADMISSION: "stay_nights = 0",
    OUTCOME: f"'{OUTCOME}' IN concepts",
}
KINDS = list(_TESTS)
# A day's kinds are bits, since grouping millions of events by text takes several times as long.
_BITS = " | ".join(f"if({test}, {1 << bit}, 0)" for bit, test in enumerate(_TESTS.values()))
# A common table expression with each `kind` and its `bit`.
KIND_BITS = f"bits AS (SELECT unnest({KINDS}) AS kind, 1 << unnest(range({len(KINDS)})) AS bit)"
_DAYS = f"""SELECT patient, time::DATE AS day, bit_or(kinds) AS kinds,
        bit_or(kinds) & {1 << KINDS.index(MEASUREMENT)} <> 0 AS has_reading,
        max(until)::DATE AS until, max(time) > day AS is_timed
    FROM events JOIN (SELECT type_id, {_BITS} AS kinds FROM types) USING (type_id)
    GROUP BY patient, day"""


def has_kind(*kinds: str) -> str:
    """SQL for whether a day has a record of one of these `KINDS`."""
    return f"kinds & {sum(1 << KINDS.index(kind) for kind in kinds)} <> 0"


def record_days(shard: Shard, events: Table, types: Table) -> Table:
    """`patient`, `day`, `kinds`, `has_reading`, the latest `until` of that day's visits, and `is_timed`."""
    return shard.make(_DAYS, events=events, types=types)
