"""Why a row is set aside or left out, and counting it."""

from collections.abc import Mapping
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


def leave_out(shard: Shard, events: Table, meanings: Table, reasons: Mapping[str, str], **given: Any) -> Table:
    """The events that meet none of the SQL conditions in `reasons`.

    The others are sound, and are counted as not in the study, under the first reason whose condition they meet.
    """
    tests = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(reasons.values()))
    reason, rows = f"CASE {tests} END", "events JOIN meanings USING (meaning)"
    given |= {"events": events, "meanings": meanings}
    found = shard.run(
        f"SELECT source, {reason} AS reason, count(*) FROM {rows} WHERE reason IS NOT NULL GROUP BY ALL", **given
    )
    for source, number, count in found:
        count_left_out(shard.counts, source, list(reasons)[number], count)
    return shard.make(f"SELECT events.* FROM {rows} WHERE {reason} IS NULL", **given) if found else events
