"""Why a row is set aside or left out, and counting it."""

from typing import Any

from heartline.processing.engine.counts import Counts
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.extract import (
    DATE_UNKNOWN,
    DELETED,
    DENIED,
    NO_DIAGNOSIS,
    NOT_MEASURED,
    SUPERSEDED,
    WITHDRAWN,
)

REPEATED = "repeated row"
UNKNOWN_PATIENT = "unknown patient"
NO_PATIENT = "no patient id"
PATIENT_SET_ASIDE = "its patient was set aside"
NO_VALUE = "no value"  # as of a test that was only ordered
NO_DATE = "no date"
UNREADABLE_DATE = "date cannot be read"
STRAY = "stray date, long after all the rest"
CONFLICTING_BIRTH = "conflicting birth dates"
BY_STEP = "left out by the step"
# What the limits on faults call an event: its measurement or its conditions, or null if the study lists neither.
LISTED_AS = "coalesce(measurement, nullif(array_to_string(concepts, ','), ''))"


def is_fault(reason: str) -> bool:
    """Whether the reason says that the data is faulty, and so counts towards the study's limit."""
    harmless = (
        REPEATED,
        WITHDRAWN,
        NOT_MEASURED,
        DATE_UNKNOWN,
        NO_VALUE,
        DENIED,
        NO_DIAGNOSIS,
        SUPERSEDED,
        DELETED,
        PATIENT_SET_ASIDE,
    )
    return reason not in harmless and not reason.startswith(BY_STEP)


def count_rows(counts: Counts, source: str, name: str | None, reason: str | None, count: int, at: list[int]) -> None:
    """Count checked rows: usable ones have no reason."""
    if reason:
        counts.add("set aside", source, name, reason, count=count, origins=at)
    if not reason or is_fault(reason):
        counts.add("checked", source, name, count=count)


def count_left_out(counts: Counts, source: str, why: str, count: int) -> None:
    counts.add("not in study", source, count=count)
    counts.add("noted", source, why, count=count)


def leave_out(shard: Shard, events: Table, meanings: Table, condition: str, why: str, **given: Any) -> Table:
    """Delete the events that meet an SQL condition. These are sound, and are counted as not in the study."""
    given |= {"events": events, "meanings": meanings}
    found = shard.run(
        f"SELECT source, count(*) FROM events JOIN meanings USING (meaning) WHERE ({condition}) GROUP BY source",
        **given,
    )
    for source, count in found:
        count_left_out(shard.counts, source, why, count)
    if found:  # in place, since a copy of all the others costs much more
        same = f"{events.name}.meaning = meanings.meaning"
        shard.run(f"DELETE FROM {events.name} USING meanings WHERE {same} AND ({condition})", **given)
    return events
