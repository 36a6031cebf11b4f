"""Making the inputs that the study lists by name: age, sex, its measurements and its conditions."""

from collections.abc import Iterable

from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.records.codes import ENDS
from heartline.processing.records.known_times import KNOWN_TO_INPUTS
from heartline.processing.study import Study

# Until the table is written, the conditions are one column of bits, since a study may list thousands.
CONDITIONS = "_conditions"
# Decimals add up exactly, so a mean does not depend on the order of rows, threads or machines.
_MEAN = "avg(value::DECIMAL(38, 12))"
_QUARTERS_SO_FAR = f"""SELECT DISTINCT patient, n, date_trunc('quarter', time) AS quarter, known_at(time) AS known,
        {_MEAN} OVER (PARTITION BY patient, n, quarter ORDER BY known) AS mean
    FROM numbered"""


def listed_readings(shard: Shard, events: Table, types: Table) -> Table:
    """`patient`, `time`, `name` and `value`, as inputs know them: after any delay, and empty if they are excluded."""
    return shard.make(
        """SELECT patient, time + to_days(delay_days) AS time, measurement AS name,
            if(is_excluded, NULL, value) AS value
        FROM events JOIN types USING (type_id) WHERE measurement IS NOT NULL""",
        events=events,
        types=types,
    )


def onsets(shard: Shard, events: Table, types: Table) -> Table:
    """When patients had the listed conditions: `patient`, `name`, and each span from `known` until `ended`.

    A span that `is_excluded` still says who is in the population, but gives no input.
    """
    return shard.make(
        f"""WITH listed AS (
            SELECT patient, name, is_excluded, {KNOWN_TO_INPUTS} AS known
            FROM events JOIN (SELECT type_id, is_excluded, delay_days, unnest(concepts) AS name FROM types)
                USING (type_id)),
        ends AS (
            SELECT patient, name[{len(ENDS) + 1}:] AS name, known AS ended FROM listed
            WHERE starts_with(name, '{ENDS}') AND NOT is_excluded)
        SELECT listed.patient, listed.name, is_excluded, min(known) AS known, coalesce(ended, 'infinity') AS ended
        FROM listed ASOF LEFT JOIN ends ON listed.patient = ends.patient AND listed.name = ends.name AND known < ended
        GROUP BY ALL""",
        events=events,
        types=types,
    )


def in_time_for(shard: Shard, rows: Table, readings: Table) -> Table:
    """The readings up to their patient's last row. Later ones can give no input."""
    return shard.make(
        """SELECT readings.* FROM readings JOIN (SELECT patient, max(cutoff) AS cutoff FROM rows GROUP BY ALL)
            USING (patient) WHERE as_written(time) <= cutoff""",
        rows=rows,
        readings=readings,
    )


def last_readings(shard: Shard, rows: Table, readings: Table) -> Table:
    """The rows, with the day of the patient's `last_reading` so far."""
    return shard.make(
        """SELECT rows.*, known::DATE AS last_reading
        FROM rows ASOF LEFT JOIN (SELECT DISTINCT patient, known_at(time) AS known FROM readings) seen
            ON rows.patient = seen.patient AND cutoff >= known""",
        rows=rows,
        readings=readings,
    )


def unpacked(columns: Iterable[str], study: Study) -> list[str]:
    """SQL for each of the columns, with `has_NAME` for each condition in place of `CONDITIONS`."""
    flags = [f"coalesce(get_bit({CONDITIONS}::BIT, {n}), 0) AS has_{name}" for n, name in enumerate(study.conditions)]
    return [cell for name in columns for cell in (flags if name == CONDITIONS else [quoted(name)])]


def listed_inputs(
    shard: Shard,
    rows: Table,
    patients: Table,
    readings: Table,
    onsets: Table,
    *,
    keys: list[str],
    names: list[str],
    study: Study,
) -> Table:
    """The rows' `keys` and inputs. `names` are the readings', in the order of their columns."""
    columns = [
        *(f"rows.{key}" for key in keys),
        "age_on(index_date, birth) AS age, sex, marital",
        *(f"if(quarter{n} = last_quarter, mean{n}, NULL) AS {quoted(x)}" for n, x in enumerate(names)),
        *(f"mean{n} AS {quoted(name + '_last')}" for n, name in enumerate(names)),
        f"conditions::BLOB AS {CONDITIONS}",
    ]
    spread = "".join(f", any_value(if(n = {n}, mean, NULL)) AS mean{n}" for n in range(len(names)))
    carried = "".join(
        f", last_value(mean{n} IGNORE NULLS) OVER history AS mean{n}"
        f", max(if(mean{n} IS NULL, NULL, quarter)) OVER history AS quarter{n}"
        for n in range(len(names))
    )

    def numbering(listed: list[str]) -> Table:
        return shard.make_from({"n": "INTEGER", "name": "VARCHAR"}, list(enumerate(listed)))

    return shard.make(
        f"""WITH numbered AS (FROM readings JOIN reading_names USING (name) WHERE value IS NOT NULL),
        means AS (
            SELECT patient, quarter, known{spread} FROM ({_QUARTERS_SO_FAR})
            GROUP BY ALL),
        latest AS (
            SELECT patient, known{carried} FROM means
            WINDOW history AS (PARTITION BY patient ORDER BY known ROWS UNBOUNDED PRECEDING)),
        started AS (
            SELECT patient, cutoff, bitstring_agg(n, 0, {len(study.conditions) // 8 * 8 + 7}) AS conditions
            FROM rows JOIN onsets USING (patient) JOIN condition_names USING (name)
            WHERE known <= cutoff AND cutoff < ended AND NOT is_excluded GROUP BY ALL)
        SELECT {", ".join(columns)}
        FROM (SELECT *, cutoff AS index_time, date_trunc('quarter', last_reading) AS last_quarter FROM rows) rows
            JOIN patients USING (patient) LEFT JOIN started USING (patient, cutoff)
            ASOF LEFT JOIN latest ON rows.patient = latest.patient AND rows.cutoff >= known""",
        rows=rows,
        patients=patients,
        readings=readings,
        onsets=onsets,
        reading_names=numbering(names),
        condition_names=numbering(list(study.conditions)),
    )
