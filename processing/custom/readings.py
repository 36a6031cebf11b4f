"""Preparing the listed measurements for a user's step on `readings`, and putting its changes back into the events."""

from dataclasses import dataclass, replace

from heartline.processing.custom.trials import FIXED
from heartline.processing.engine.counts import EXAMPLES
from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.records.days import record_days
from heartline.processing.records.ingest import Records
from heartline.processing.records.reasons import BY_STEP
from heartline.processing.study.sections import Step


@dataclass(frozen=True)
class NumberedReadings:
    records: Records
    numbered: Table  # the readings that no step has dropped so far, with `patient_id` and `reading`


def number_readings(shard: Shard, records: Records) -> tuple[NumberedReadings, Table]:
    """Number each patient's readings in time order, so that a step's result can be joined back to them."""
    numbered = shard.make(
        """SELECT events.*, patient_id, source, measurement, delay_days, is_excluded,
            row_number() OVER (PARTITION BY patient ORDER BY time, measurement, value, events.origin) AS reading
        FROM events JOIN types USING (type_id) JOIN patients USING (patient) WHERE measurement IS NOT NULL""",
        events=records.events,
        types=records.types,
        patients=records.patients,
    )
    shown = shard.make(
        "SELECT patient_id, reading, time AS taken_at, measurement, value FROM numbered", numbered=numbered
    )
    return NumberedReadings(records, numbered), shown


def count_dropped(shard: Shard, state: tuple[NumberedReadings, Table], step: Step) -> tuple[NumberedReadings, Table]:
    """Count the readings that a step dropped, and prepare the rest for the next step."""
    readings, made = state
    given = {"numbered": readings.numbered, "made": made}
    for source, name, count, origins in shard.run(
        f"""SELECT source, measurement, count(*), min(origin, {EXAMPLES})
        FROM numbered ANTI JOIN made USING (patient_id, reading) GROUP BY ALL""",
        **given,
    ):
        shard.counts.add("set aside", source, name, f"{BY_STEP} '{step.name}'", count=count, origins=origins)
    numbered = shard.make("FROM numbered SEMI JOIN made USING (patient_id, reading)", **given)
    # The next step gets the time and the measurement even if this one dropped them.
    own = "".join(f", made.{quoted(name)}" for name in added_columns(shard, made))
    shown = shard.make(
        f"""SELECT patient_id, reading, numbered.time AS taken_at, numbered.measurement, made.value{own}
        FROM numbered JOIN made USING (patient_id, reading)""",
        **given,
    )
    return replace(readings, numbered=numbered), shown


def added_columns(shard: Shard, made: Table) -> list[str]:
    return [name for name in shard.columns(made) if name not in ("patient_id", "reading", "value", *FIXED)]


def apply_changes(shard: Shard, state: tuple[NumberedReadings, Table]) -> tuple[Records, Table, list[str]]:
    """The records as the steps left them, their `listed_readings`, and the names of the readings that they added."""
    readings, made = state
    records, added = readings.records, added_columns(shard, made)
    given = {"numbered": readings.numbered, "made": made, "events": records.events, "types": records.types}
    kept = "FROM numbered JOIN made USING (patient_id, reading)"
    others = [f"numbered.{name}" for name in shard.columns(records.events) if name != "value"]
    events = shard.make(
        f"""SELECT events.* FROM events JOIN types USING (type_id) WHERE measurement IS NULL
        UNION ALL BY NAME SELECT {", ".join(others)}, made.value {kept}""",
        **given,
    )
    # A step's names for its columns are letters, digits and _, so they can stand in SQL as text.
    values = {"numbered.measurement": "made.value"} | {f"'{name}'": f"made.{quoted(name)}" for name in added}
    parts = [
        f"""SELECT numbered.patient, numbered.time + to_days(numbered.delay_days) AS time, {name} AS name,
            if(numbered.is_excluded, NULL, {value}) AS value {kept}"""
        for name, value in values.items()
    ]
    records = replace(records, events=events, days=record_days(shard, events, records.types))
    return records, shard.make(" UNION ALL ".join(parts), **given), added
