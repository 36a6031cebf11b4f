"""Parsing each event's date and value, and setting aside the events that are faulty or duplicated."""

import numpy as np
import pyarrow as pa

from heartline.processing.engine.counts import EXAMPLES
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import from_numpy, to_numpy
from heartline.processing.records.conventions import Conventions
from heartline.processing.records.numbers import read_numbers
from heartline.processing.records.patients import People
from heartline.processing.records.reasons import (
    LISTED_AS,
    NO_DATE,
    NO_PATIENT,
    NO_VALUE,
    PATIENT_SET_ASIDE,
    REPEATED,
    UNCLEAR_MARK,
    UNKNOWN_PATIENT,
    UNREADABLE_DATE,
    count_left_out,
    count_rows,
)
from heartline.processing.study import Study

HASHES_AT_ONCE = 1 << 23
DEATHS_DISPROVED, DISPROVING_DAYS = "deaths disproved", 365
BAD_END = "stay whose end cannot be read or is before its start, taken to have no discharge"
_OUTSIDE_LIFE = "before birth or after death"
# Each SQL condition with the reason for setting a row aside. The first that holds is the row's reason, which it stores
# as a position in this list to save memory.
_REASONS = {
    "is_faulty": None,  # the reader's own reason
    "NOT is_possible(day) AND NOT has_date": NO_DATE,
    "NOT is_possible(day)": UNREADABLE_DATE,
    "parsed.patient IS NULL": NO_PATIENT,
    "is_set_aside": PATIENT_SET_ASIDE,
    "patients.patient IS NULL": UNKNOWN_PATIENT,
    "day <= DATE '1900-01-01' AND day < earliest_birth": NO_DATE,  # see `is_day_zero`
    # Such records are common and harmless: a death certificate is written days after the death.
    "NOT is_listed AND (day < earliest_birth OR day > death)": _OUTSIDE_LIFE,
    "is_measurement AND is_year": "date has no month",
    "is_measurement AND number IS NULL AND NOT has_value": NO_VALUE,
    "is_measurement AND number IS NULL AND is_unclear": UNCLEAR_MARK,
    "is_measurement AND number IS NULL": "text where a number belongs",
    "is_measurement AND factor IS NULL": "unknown unit",
    "value NOT BETWEEN low AND high": "implausible value",
    "is_measurement AND day < earliest_birth": "before birth",
    "is_measurement AND day > death": "after death",
}
_SAME = "patient, identity, time, value, until, visit"  # the columns in which a duplicate equals an earlier row
_WORDS = [*_REASONS.values(), REPEATED]


def check_events(
    shard: Shard, raw: Table, values: Table, types: Table, people: People, conventions: Conventions, study: Study
) -> Table:
    """The usable events: `patient`, `time`, `type_id`, `value`, `origin`, `until`, `visit` and `recorded`.

    `values` are those of `raw`, from `with_distinct_values`.
    """
    marks = shard.make_from(
        {"coding": "UBIGINT", "marks": "VARCHAR", "in_hundreds": "BOOLEAN"},
        [(coding, own, coding in conventions.in_hundreds) for coding, own in conventions.decimal_marks.items()],
    )
    numbers = read_numbers(shard, values, marks, types)
    events = _typed(shard, raw, numbers, marks, types, people, conventions, study)
    repeats = _repeats(shard, events, types)
    shard.run(
        f"UPDATE {events.name} SET reason = {_WORDS.index(REPEATED)} WHERE rowid IN (FROM repeats)", repeats=repeats
    )
    for source, name, fault, note, reason, is_partial, has_bad_end, count, origins in shard.run(
        f"""SELECT source, {LISTED_AS}, fault, note, reason, is_partial, has_bad_end, count, origins
        FROM (SELECT type_id, count(*) AS count
            FROM events WHERE reason IS NULL AND NOT is_partial AND NOT has_bad_end GROUP BY type_id
            UNION ALL BY NAME
            SELECT type_id, reason, is_partial, has_bad_end, count(*) AS count, min(origin, {EXAMPLES}) AS origins
            FROM events WHERE reason IS NOT NULL OR is_partial OR has_bad_end GROUP BY ALL)
            JOIN types USING (type_id)""",
        events=events,
        types=types,
    ):
        words = None if reason is None else _WORDS[reason] or fault
        if words == _OUTSIDE_LIFE:
            count_left_out(shard.counts, source, words, count)
            continue
        count_rows(shard.counts, source, name, words, count, origins)
        if not words and (is_partial or note):
            shard.counts.add("noted", source, "partial date, completed" if is_partial else note, count=count)
        if not words and has_bad_end:
            shard.counts.add("noted", source, BAD_END, count=count)
    [(disproved,)] = shard.run(
        f"""SELECT count(DISTINCT patient) FROM events JOIN patients USING (patient)
        WHERE reason IS NOT NULL AND is_possible(time::DATE) AND time::DATE - death > {DISPROVING_DAYS}""",
        events=events,
        patients=people.patients,
    )
    shard.counts.add(DEATHS_DISPROVED, count=disproved)
    shard.run(f"DELETE FROM {events.name} WHERE reason IS NOT NULL")
    return shard.without_columns(events, "reason", "is_partial", "has_bad_end", "hash")


def _typed(
    shard: Shard,
    raw: Table,
    numbers: Table,
    marks: Table,
    types: Table,
    people: People,
    conventions: Conventions,
    study: Study,
) -> Table:
    rules = shard.make(
        """SELECT type_id, coding, marks, in_hundreds, identity, stay_nights = 0 AS is_stay, has_recorded_date,
            factor, intercept, low, high,
            fault IS NOT NULL AS is_faulty,
            measurement IS NOT NULL AS is_measurement, is_measurement OR concepts <> [] AS is_listed,
            'outcome' IN concepts OR (is_measurement AND $readings_are_contacts) AS takes_first_day,
            list_contains($day_first::VARCHAR[], source || '.time') AS day_first,
            list_contains($day_first::VARCHAR[], source || '.until') AS until_day_first
        FROM types JOIN marks USING (coding)""",
        types=types,
        marks=marks,
        readings_are_contacts=study.contact == "reading",  # then a reading of the data's last month must lie within it
        day_first=conventions.day_first,
    )
    patients = shard.make(
        """SELECT patient, earliest_birth, death, false AS is_set_aside FROM patients
        UNION ALL SELECT id_number(patient_id), NULL, NULL, true FROM unreadable""",
        patients=people.patients,
        unreadable=people.unreadable,
    )
    return shard.make(_CHECKED, raw=raw, numbers=numbers, rules=rules, patients=patients)


# Texts are slow to read as dates, so each distinct one is read once.
_PARSED = """WITH rows AS NOT MATERIALIZED (FROM raw JOIN rules USING (coding)),
    times AS (
        SELECT *, moment(time, day_first) AS read, date_precision(time) AS precision,
            given(time) IS NOT NULL AS is_given
        FROM (SELECT DISTINCT time, day_first FROM rows WHERE time IS NOT NULL)),
    ends AS (
        SELECT until, until_day_first, if(is_day_zero(read::DATE), NULL, read) AS ending,
            given(until) IS NOT NULL AND read IS NULL AS has_odd_end
        FROM (SELECT *, moment(until, until_day_first) AS read
            FROM (SELECT DISTINCT until, until_day_first FROM rows WHERE until IS NOT NULL)))
    SELECT rows.* EXCLUDE (moment, time, until, value), coalesce(moment, read) AS moment, number, is_unclear,
        ending AS until, has_odd_end,
        coalesce(precision <> 'day', false) AS is_partial, precision = 'year' AS is_year,
        moment IS NOT NULL OR is_given IS true AS has_date, has_value IS true AS has_value
    FROM rows LEFT JOIN times USING (time, day_first) LEFT JOIN ends USING (until, until_day_first)
        LEFT JOIN numbers USING (value, marks, in_hundreds)"""
_CHECKED = f"""SELECT * EXCLUDE (identity), hash({_SAME}) AS hash FROM (
    SELECT parsed.patient, type_id, origin, visit, identity, is_partial,
        -- A partial date gives its last day, so that no input comes too early. The outcome takes the first day.
        CASE WHEN takes_first_day OR NOT is_partial THEN moment
            ELSE last_possible_day(day, if(is_year, 'year', 'month')) END AS time,
        CASE WHEN NOT has_recorded_date AND parsed.until::DATE >= day AND is_possible(parsed.until)
            THEN parsed.until END AS until,
        CASE WHEN has_recorded_date AND is_possible(parsed.until) THEN parsed.until END AS recorded,
        coalesce(is_stay AND (has_odd_end OR parsed.until::DATE < day), false) AS has_bad_end,
        CASE WHEN abs(value) < 1e20 THEN value END AS value,
        CASE {" ".join(f"WHEN {test} THEN {n}" for n, test in enumerate(_REASONS))} END::TINYINT AS reason
    FROM (SELECT *, moment::DATE AS day,
            CASE WHEN factor = 1 AND intercept = 0 THEN number ELSE round(number * factor + intercept, 10) END AS value
            FROM ({_PARSED})) parsed
        LEFT JOIN patients USING (patient))"""


def _repeats(shard: Shard, events: Table, types: Table) -> Table:
    """The `rowid`, as `n`, of each usable event that repeats an earlier one."""
    # Repeats are rare, so a short hash finds the few rows that need an exact comparison. NumPy sorts those several
    # times as fast as DuckDB groups them, and a long table is taken in parts to bound the memory.
    short_hash, parts, shared = "(hash & 4294967295)::UINTEGER", shard.size(events) // HASHES_AT_ONCE + 1, []
    for part in range(parts):
        found = shard.arrow(f"SELECT {short_hash} FROM events WHERE hash % {parts} = {part}", events=events)
        hashes = np.sort(to_numpy(found.column(0)))
        shared.append(hashes[1:][hashes[1:] == hashes[:-1]])
    return shard.make(
        f"""SELECT n FROM (
            SELECT rowid AS n, * FROM {events.name} WHERE reason IS NULL AND {short_hash} IN (FROM shared))
            JOIN types USING (type_id)
        QUALIFY row_number() OVER (PARTITION BY {_SAME} ORDER BY recorded NULLS FIRST, origin, type_id) > 1""",
        types=types,
        shared=pa.table({"hash": from_numpy(np.concatenate(shared))}),
    )
