"""Working out when each record became known, which for a diagnosis is often later than its date.

Inputs count a record only from then on, so that they leak nothing. The outcome keeps the record's own date.
"""

import statistics
from collections import Counter
from datetime import date

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import VISIT
from heartline.processing.records.stays import ENDLESS_STAY_DAYS, belongs_to_stay

# SQL for the moment from which inputs count an event, over its columns and its type's. Adding days is slow.
KNOWN_TO_INPUTS = "if(delay_days = 0, known, known + to_days(delay_days))"
_BACKDATED_DAYS = 30
RecordingDays = Counter[tuple[date, bool]]  # patients, by day and by whether an old diagnosis was recorded then

_WITH_KNOWN = f"""WITH diagnoses AS (
        SELECT events.*, code, is_admitting,
            greatest(time, if(list_contains($migrations::DATE[], recorded::DATE), NULL, recorded)) AS written
        FROM events JOIN types USING (type_id) WHERE is_diagnosis),
    ended AS (
        SELECT patient, visits, first_day, coalesce(discharged, last_day + {ENDLESS_STAY_DAYS}) AS ending,
            flatten(list(reasons)) AS reasons
        FROM (SELECT *, unnest(coalesce(type_ids, [NULL])) AS type_id FROM stays) LEFT JOIN types USING (type_id)
        GROUP BY ALL),
    -- A visit id that matches no visit in the records is treated as missing.
    linked AS (
        SELECT * REPLACE (if(visit IN (SELECT visit FROM events JOIN types USING (type_id) WHERE domain = '{VISIT}'),
            visit, NULL) AS visit) FROM diagnoses),
    coded_at_discharge AS (
        SELECT patient, origin, type_id, time, max(known_at(ending)) AS known FROM linked JOIN ended USING (patient)
        WHERE {belongs_to_stay("written::DATE", "ending::DATE")} AND NOT is_admitting AND (code IN reasons) IS NOT true
        GROUP BY ALL)
    SELECT events.* EXCLUDE (recorded), known_at(time) AS known
    FROM events JOIN types USING (type_id) WHERE NOT is_diagnosis
    UNION ALL BY NAME
    SELECT diagnoses.* EXCLUDE (recorded, code, is_admitting, written), greatest(known_at(written), known) AS known
    FROM diagnoses LEFT JOIN coded_at_discharge USING (patient, origin, type_id, time)"""


def count_recording_days(shard: Shard, events: Table) -> RecordingDays:
    found = shard.run(
        f"""SELECT day, is_backdated, count(*) FROM (
            SELECT patient, recorded::DATE AS day, day - min(time)::DATE > {_BACKDATED_DAYS} AS is_backdated
            FROM events WHERE recorded IS NOT NULL GROUP BY patient, day)
        GROUP BY ALL""",
        events=events,
    )
    return Counter({(day, is_backdated): count for day, is_backdated, count in found})


def find_migrations(recorded: RecordingDays) -> list[date]:
    """The days of data migrations, on which far more patients than usual had old diagnoses recorded.

    Those diagnoses were copied from another system, and had been known since their onset.
    """
    backdated = {day: count for (day, is_backdated), count in recorded.items() if is_backdated}
    daily = [recorded[day, True] + recorded[day, False] for day in {day for day, _ in recorded}]
    # Padded with zeros to ten days, so that a migration is found even if it is the only day.
    usual = statistics.median(daily + [0] * (10 - len(daily)))
    least = max(MIN_PATIENTS, 10 * usual, sum(backdated.values()) / 50)
    return sorted(day for day, count in backdated.items() if count >= least)


def with_known_times(shard: Shard, events: Table, types: Table, stays: Table, migrations: list[date]) -> Table:
    """The events with `known` in place of `recorded`.

    A diagnosis is known once it was recorded, and a stay's diagnosis at its end, unless it was the reason for
    admission.
    """
    return shard.make(_WITH_KNOWN, events=events, types=types, stays=stays, migrations=migrations)
