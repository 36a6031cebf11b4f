"""The reasons for which a row is not used, and counting rows by their reason.

A row is set aside if something is wrong with it or it repeats another. It is left out if the study has no use for it.
"""

from collections.abc import Mapping, Sequence

from heartline.processing.engine.counts import EXAMPLES, Counts, Key
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.extract import (
    DATE_UNKNOWN,
    DELETED,
    DENIED,
    GUESSED,
    NO_DIAGNOSIS,
    NOT_MEASURED,
    NOT_YET,
    SUPERSEDED,
    WITHDRAWN,
)

REPEATED = "repeated row"
UNKNOWN_PATIENT = "unknown patient"
NO_PATIENT = "no patient id"
PATIENT_SET_ASIDE = "its patient was set aside"
NO_VALUE = "no value"  # as of a test that was only ordered
UNCLEAR_MARK = "unclear whether its mark is decimal or for thousands"
NO_DATE = "no date"
UNREADABLE_DATE = "date cannot be read"
UNREADABLE_DEATH = "death date cannot be read"
STRAY = "stray date, long after all the rest"
UNDATED_DEATH = "death with no date, taken to follow the last record"
PLACEHOLDER_DEATH = "placeholder for a date of death, taken to mean alive"
ABSURD = "value absurdly far from the others of its code"
RESCALED = "value in another unit than the others of its code"
NO_CODE = "diagnosis with no code"
NO_CODE_LIKE_OUTCOME = "diagnosis with no code, whose text reads like the outcome"
CONFLICTING_BIRTH = "conflicting birth dates"
BY_STEP = "left out by the step"
# SQL for the group in which an event's faults are counted: its measurement or conditions, or else null.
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
        GUESSED,
        NOT_YET,
        # These have findings of their own.
        ABSURD,
        RESCALED,
        NO_CODE,
        NO_CODE_LIKE_OUTCOME,
    )
    return reason not in harmless and not reason.startswith(BY_STEP)


def count_rows(counts: Counts, source: str, name: str | None, reason: str | None, count: int, at: list[int]) -> None:
    """Count checked rows: usable ones have no reason."""
    if reason:
        counts.add("set aside", source, name, reason, count=count, origins=at)
    if not reason or is_fault(reason):
        counts.add("checked", source, name, count=count)


def set_aside_for(counts: Counts, reason: str) -> dict[Key, int]:
    """The rows that `count_rows` set aside for one reason, by source, name and that reason."""
    return {key: count for key, count in counts.under("set aside").items() if key[2] == reason}


def count_placeholders(counts: Counts, source: str, year: str, count: int) -> None:
    """Count placeholders for a date of death. Their year tells them apart, however they are spelt."""
    counts.add("noted", source, PLACEHOLDER_DEATH, count=count)
    counts.add(PLACEHOLDER_DEATH, year, count=count)


def count_left_out(counts: Counts, source: str, why: str, count: int) -> None:
    counts.add("not in study", source, count=count)
    counts.add("noted", source, why, count=count)


def with_reason(shard: Shard, events: Table, types: Table, reasons: Mapping[str, str], **tables: Table) -> Table:
    """A view of the events with `reason`: the position of the first SQL condition in `reasons` that each meets."""
    tests = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(reasons.values()))
    return shard.view(
        f"SELECT events.*, CASE {tests} END AS reason FROM events JOIN types USING (type_id)",
        events=events,
        types=types,
        **tables,
    )


def unmarked(shard: Shard, marked: Table) -> Table:
    """A view of the events `with_reason` that have none."""
    return shard.view("SELECT * EXCLUDE (reason) FROM marked WHERE reason IS NULL", marked=marked)


def count_marked(shard: Shard, marked: Table, types: Table, reasons: Sequence[str]) -> None:
    """Count the events that have a reason. Strays and odd values are set aside, and the rest are not in the study."""
    for source, name, code, number, count, origins in shard.run(
        f"""SELECT source, {LISTED_AS}, code, reason, count, origins FROM (
            SELECT type_id, reason, count(*) AS count, min(origin, {EXAMPLES}) AS origins
            FROM marked WHERE reason IS NOT NULL GROUP BY ALL) JOIN types USING (type_id)""",
        marked=marked,
        types=types,
    ):
        why = reasons[number]
        if why in (STRAY, ABSURD, RESCALED):
            shard.counts.add("set aside", source, name, why, count=count, origins=origins)
        else:
            count_left_out(shard.counts, source, why, count)
        if why == ABSURD:
            shard.counts.add(ABSURD, code, count=count)


def leave_out(shard: Shard, events: Table, types: Table, reasons: Mapping[str, str], **tables: Table) -> Table:
    """A view of the events that meet none of the SQL conditions in `reasons`. The others are counted."""
    marked = with_reason(shard, events, types, reasons, **tables)
    count_marked(shard, marked, types, list(reasons))
    return unmarked(shard, marked)
