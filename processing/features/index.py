"""The index stage: when a prediction is made. Scoring is one more index."""

from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.index_file import IndexFile
from heartline.processing.records.codes import INDEX
from heartline.processing.records.coverage import Coverage
from heartline.processing.records.days import MEASUREMENT, has_kind
from heartline.processing.records.ingest import Records
from heartline.processing.study import Study

_RECORDS = "FROM events JOIN meanings USING (meaning)"
_BY_RECORD = {
    "measured_quarters": f"SELECT patient, quarter_end(day) AS day FROM days WHERE {has_kind(MEASUREMENT)}",
    "visits": f"SELECT patient, time::DATE AS day {_RECORDS} WHERE domain = 'visit' AND NOT is_discharge",
    "discharges": f"""SELECT patient, if(is_discharge, time, until)::DATE AS day {_RECORDS}
        WHERE is_discharge OR (is_stay AND until IS NOT NULL)""",
    "events": f"SELECT patient, time::DATE AS day {_RECORDS} WHERE '{INDEX}' IN concepts",
}
_MONTHS_APART = {"years": 12, "quarters": 3}
# Only for as long as a row could pass the rules, which spares shifted dates decades of rows.
_BY_CALENDAR = """SELECT patient, first, last, unnest(list_transform(
        range(greatest(0, date_diff('month', first, last) // $months + 2)), lambda n: {day}))::DATE AS day
    FROM (SELECT patient,
            greatest(if($history > 0, entry + $history, coalesce(first_day, first_record)), $first) AS first,
            least($last, death, if(is_given, last_day, (last_seen + to_years($years))::DATE)) AS last
        FROM spells JOIN patients USING (patient)
        WHERE if($history > 0, entry, coalesce(first_day, first_record, if(is_given, $first, NULL))) IS NOT NULL)"""


def describe_index(study: Study, coverage: Coverage) -> str:
    """Who has a row before any rule is applied."""
    history = f", after {study.min_history_days} days of history" * bool(study.min_history_days)
    return {
        "measured_quarters": f"With a usable reading from {coverage.first_day} on",
        "visits": "With a visit",
        "discharges": "With a discharge from an inpatient stay",
        "events": "With one of the index codes",
        "table": "In the index file",
    }.get(study.index.at, f"Followed to a quarter's end{history}")


def horizon_end(study: Study) -> str:
    """SQL for the last day of a row's horizon."""
    if study.horizon_days:
        return f"(index_date + {study.horizon_days})"
    return f"(index_date + to_years({study.horizon_years}))::DATE"


def index_rows(
    shard: Shard, records: Records, study: Study, coverage: Coverage, file: IndexFile | None, as_of: date | None
) -> Table:
    """`patient`, `patient_id`, `index_date`, `given_label`, and `cutoff`: the last moment that a row may know of.

    With `as_of`, a patient's latest row is the one to score, and earlier ones are there for custom steps to look at.
    """
    if file:
        return _listed_rows(shard, file, records)
    given = {
        **{name: getattr(records, name) for name in ("patients", "spells", "events", "meanings", "days")},
        "months": _MONTHS_APART.get(study.index.at),
        "history": study.min_history_days,
        "years": study.max_reading_age_years,
        "first": coverage.first_day,
        "last": as_of or coverage.end,
    }
    return shard.make(
        f"""SELECT DISTINCT patient, patient_id, day AS index_date, end_of(day) AS cutoff, NULL::BOOLEAN AS given_label
        FROM ({_days(study, scoring=bool(as_of))}) JOIN patients USING (patient)""",
        **given,
    )


def _days(study: Study, scoring: bool) -> str:
    at, everyone_today = study.index.at, "SELECT patient, $last::DATE AS day FROM patients"
    if at in _MONTHS_APART:
        day = "$last - to_months(n * $months)" if scoring else "last_day(quarter_end(first) + to_months(n * $months))"
        days = f"SELECT patient, day FROM ({_BY_CALENDAR.format(day=day)}) WHERE day BETWEEN first AND last"
        return f"{days} UNION ALL {everyone_today}" if scoring else days
    if not scoring:
        return _BY_RECORD[at]
    if at == "table":
        return everyone_today
    if at == "measured_quarters":  # the latest quarter is seen from the scoring date
        return f"FROM ({_BY_RECORD[at]}) QUALIFY day < max(day) OVER (PARTITION BY patient) UNION ALL {everyone_today}"
    return f"FROM ({_BY_RECORD[at]}) WHERE day <= $last"


def _listed_rows(shard: Shard, file: IndexFile, records: Records) -> Table:
    # Where records have no time of day, a prediction time of midnight stands for the day, as their own midnight does.
    return shard.make(
        """SELECT DISTINCT patients.patient, patients.patient_id, time::DATE AS index_date,
            if(is_whole_day OR timed.patient IS NULL, known_at(time), time) AS cutoff, given_label
        FROM listed JOIN patients ON id_number(listed.patient_id) = patients.patient
            LEFT JOIN (FROM days WHERE is_timed) timed ON timed.patient = patients.patient AND day = time::DATE""",
        listed=file.rows,
        patients=records.patients,
        days=records.days,
    )
