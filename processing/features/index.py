"""The index stage, which makes a row for each patient and each date on which a prediction is made."""

from datetime import date

from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.index_file import IndexFile
from heartline.processing.records.coverage import Coverage
from heartline.processing.records.ingest import Records
from heartline.processing.study import Study
from heartline.processing.study.index_kinds import ADMISSION_CUTOFFS


def describe_index(study: Study, coverage: Coverage) -> str:
    """Who has a row before any rule is applied."""
    after_history = f", after {study.min_history_days} days of history" if study.min_history_days else ""
    return study.index.kind.patients.format(first_day=coverage.first_day, after_history=after_history)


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
    days = study.index.kind.scoring_sql if as_of else study.index.kind.training_sql
    cutoff = "cutoff" if study.index.kind.is_timed else "end_of(day)"
    return shard.make(
        f"""SELECT DISTINCT patient, patient_id, day AS index_date, {cutoff} AS cutoff, NULL::BOOLEAN AS given_label
        FROM ({days}) JOIN patients USING (patient)""",
        **vars(records),
        history=study.min_history_days,
        years=study.max_reading_age_years,
        after_hours=study.index.after_hours,
        by_hindsight=study.times_stays_by_hindsight,
        first=coverage.first_day,
        last=as_of or coverage.end,
    )


def count_not_yet_known(shard: Shard, records: Records, rows: Table, study: Study) -> None:
    """Count what rows with a time of day go without, though the records date it before them."""
    [(diagnoses,)] = shard.run(
        """SELECT count(*) FROM (SELECT * FROM events JOIN types USING (type_id) WHERE is_diagnosis) diagnoses
        SEMI JOIN rows ON rows.patient = diagnoses.patient AND time <= cutoff AND cutoff < known
        WHERE time > time::DATE""",
        events=records.events,
        types=records.types,
        rows=rows,
    )
    shard.counts.add("not yet known", "diagnoses", count=diagnoses)
    if study.index.kind.is_timed:
        [(stays,)] = shard.run(
            f"SELECT count(*) FROM ({ADMISSION_CUTOFFS}) WHERE cutoff IS NULL",
            stays=records.stays,
            after_hours=study.index.after_hours,
            by_hindsight=study.times_stays_by_hindsight,
        )
        shard.counts.add("not yet known", "stays", count=stays)


def _listed_rows(shard: Shard, file: IndexFile, records: Records) -> Table:
    # A prediction time of midnight stands for the whole day until the patient has a record with a time of day. Asking
    # only whether that day has one would let the row's windows tell whether the patient was still there after midnight.
    return shard.make(
        """SELECT DISTINCT patients.patient, patients.patient_id, time::DATE AS index_date,
            if(NOT is_whole_day AND first_timed <= time::DATE, as_written(time), known_at(time)) AS cutoff,
            given_label
        FROM listed JOIN patients ON id_number(listed.patient_id) = patients.patient
            LEFT JOIN (SELECT patient, min(day) AS first_timed FROM days WHERE is_timed GROUP BY 1) USING (patient)""",
        listed=file.rows,
        patients=records.patients,
        days=records.days,
    )
