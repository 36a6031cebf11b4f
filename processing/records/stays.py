"""Making hospital stays from visits: which visits count, which are joined, and which have no discharge."""

from collections.abc import Sequence
from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import DISCHARGE, LOCAL, OMOP, VISIT, Code, Coding, visit_class
from heartline.processing.readers.statuses import (
    HOSPITAL_SETTINGS,
    HOSPITALIZED,
    INPATIENT_CARE,
    NO_VISIT,
    OUTPATIENT_CARE,
    plain_class,
)

ENDLESS_STAY_DAYS = 30  # a visit with no end is taken to be over this long after its last recorded day
# In MEDS a stay's end is often a record of its own, which is then the next one among the admissions and discharges.
_PARTS = f"""SELECT patient, visit, type_id, time, is_discharge, stay_nights,
        if(is_discharge, time, coalesce(until, lead(if(is_discharge, time, NULL)) OVER timeline)) AS stated_end,
        if(is_ongoing, NULL, stated_end) AS ending, coalesce(stated_end, time)::DATE AS last_day
    FROM events JOIN (FROM types WHERE is_discharge OR stay_nights IS NOT NULL) USING (type_id)
    WHERE is_discharge OR stay_nights <= coalesce(
        until::DATE, if(is_ongoing AND time::DATE > $last - {ENDLESS_STAY_DAYS}, $last, time::DATE)) - time::DATE
    WINDOW timeline AS (PARTITION BY patient, is_discharge OR stay_nights = 0 ORDER BY time, events.origin)"""
_STAYS = """WITH marked AS (
        SELECT *, if(stay_nights > 0, time::DATE + stay_nights, as_written(time)) AS certain,
            coalesce(time::DATE - $join_days > max(last_day) OVER (
            PARTITION BY patient ORDER BY time, last_day ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
            AS opens
        FROM parts),
    numbered AS (SELECT *, sum(opens::INT) OVER (PARTITION BY patient ORDER BY time, last_day) AS stay FROM marked)
    SELECT patient, min(time) FILTER (NOT is_discharge) AS admitted,
        -- The part that reaches furthest says whether the patient went home.
        first(ending ORDER BY last_day DESC, time::DATE DESC, ending DESC NULLS LAST) AS discharged,
        min(time)::DATE AS first_day, max(last_day) AS last_day,
        min(if(stay_nights > 0, end_of(time::DATE + stay_nights), known_at(time))) AS known,
        first(time ORDER BY certain, time) FILTER (NOT is_discharge) AS began,
        min(certain) FILTER (NOT is_discharge) AS certain,
        min(time) FILTER (stay_nights = 0 AND NOT is_discharge) AS inpatient_from,
        list(DISTINCT visit) FILTER (visit IS NOT NULL) AS visits, list(type_id) FILTER (NOT is_discharge) AS type_ids
    FROM numbered GROUP BY patient, stay"""


def is_named_in(code: Code, classes: Sequence[str]) -> bool:
    """Whether `[stays] classes` has one of a visit's codes. A concept id stands for itself and its descendants."""
    system, text = code
    if system == VISIT:
        return any(text == (each if each.isdigit() else visit_class(each)) for each in classes)
    return system in (OMOP, LOCAL, "Visit") and plain_class(text) in {plain_class(each) or None for each in classes}


def nights_for_a_stay(coding: Coding, classes: Sequence[str] | None) -> int | None:
    """The midnights that a visit must span to be a stay, or None if no such visit is one.

    Two is Medicare's two-midnight rule, by which a visit to a hospital is inpatient care whatever it is called.
    """
    if coding.domain != VISIT or DISCHARGE in coding.codes or NO_VISIT in coding.statuses:
        return None
    if classes is not None:
        return 0 if any(is_named_in(code, classes) for code in [*coding.codes, (VISIT, coding.setting)]) else None
    if coding.setting == INPATIENT_CARE:
        return 0
    # Many FHIR servers add `hospitalization` to every visit in a hospital, so it only lowers the nights needed.
    has_details = HOSPITALIZED in coding.statuses
    if coding.setting in (*HOSPITAL_SETTINGS, ""):
        return 1 if has_details else 2
    return 2 if has_details and coding.setting == OUTPATIENT_CARE else None


def make_stays(shard: Shard, events: Table, types: Table, join_days: int, last_day: date) -> Table:
    """A row for each stay, of visits that overlap, touch, or lie within `join_days` of each other.

    `admitted` is null where only a discharge is recorded, and `discharged` where the stay goes on or has no valid
    end. `first_day` and `last_day` span what is recorded. Inputs count it from `known` on. At the moment `certain`,
    one of its parts first showed it to be a stay, and that part `began` then or earlier. `inpatient_from` is null
    unless a part is a stay by its class alone. `visits` and `type_ids` are those of its parts. A visit that still goes
    on has lasted until `last_day`.
    """
    parts = shard.make(_PARTS, events=events, types=types, last=last_day)
    stays = shard.make(_STAYS, parts=parts, join_days=join_days)
    for name, count in shard.run(
        """SELECT visit_class, count(*) FROM parts JOIN types USING (type_id)
        WHERE NOT parts.is_discharge GROUP BY ALL""",
        parts=parts,
        types=types,
    ):
        shard.counts.add("stay class", name, count=count)
    [numbers] = shard.run(
        "SELECT count(*), coalesce(sum(len(type_ids) - 1), 0), count(*) FILTER (discharged IS NULL) FROM stays",
        stays=stays,
    )
    for name, count in zip(("stays", "joined", "without_discharge"), numbers, strict=True):
        shard.counts.add("stays", name, count=count)
    return stays


def belongs_to_stay(day: str, last_day: str = "last_day") -> str:
    """SQL for whether a record belongs to a stay: by its `visit`, or where either has no id, by its day."""
    return f"coalesce(list_contains(visits, visit), {day} BETWEEN first_day AND {last_day})"
