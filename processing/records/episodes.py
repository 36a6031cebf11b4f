"""Episodes of illness: the times in which a patient's contacts say nothing about their routine care.

A stay brings work-up before it and aftercare after it. Those contacts end because the patient is well, so a silence
after them is no sign of leaving.
"""

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.study.index_kinds import INDEX

WORK_UP_DAYS, AFTERCARE_DAYS = 91, 730


def episodes(shard: Shard, events: Table, types: Table, stays: Table) -> Table:
    """`patient`, `first_day` and `last_day`, around each stay, emergency visit and index event."""
    return shard.view(
        f"""SELECT patient, first_day - {WORK_UP_DAYS} AS first_day, last_day + {AFTERCARE_DAYS} AS last_day FROM (
            SELECT patient, first_day, last_day FROM stays
            UNION SELECT patient, time::DATE, time::DATE FROM events WHERE type_id IN (
                SELECT type_id FROM types WHERE visit_class IN ('emergency', 'observation')
                    OR '{INDEX}' IN concepts))""",
        events=events,
        types=types,
        stays=stays,
    )
