"""Reading a user's own file of index dates: CSV or Parquet, OHDSI's cohort table, or MEDS labels."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.engine.shard import Shard, Table, open_shard
from heartline.processing.readers.arrays import repeated
from heartline.processing.readers.columns import Columns
from heartline.processing.readers.files import File, list_files
from heartline.processing.readers.names import TABLE_ENDING
from heartline.processing.readers.tables import open_parquet, read_blocks
from heartline.processing.records.conventions import has_day_first_dates
from heartline.processing.study import Study
from heartline.processing.study.files import STAGED_INDEX

_LABELS = ("boolean_value", "integer_value", "float_value", "categorical_value")  # a MEDS label is in one of these
_COLUMNS = Columns(
    "index",
    {
        "patient_id": ("patient_id", "subject_id", "PATIENT", "person_id"),
        "time": ("index_date", "prediction_time", "cohort_start_date"),
    },
    {"clock": ("index_time",), "exact": ("prediction_time",), "cohort": ("cohort_definition_id",)}
    | {name: (name,) for name in _LABELS},
)


@dataclass(frozen=True)
class IndexFile:
    rows: pa.Table  # patient_id, time, is_whole_day, given_label

    @property
    def has_labels(self) -> bool:
        return self.rows["given_label"].null_count < len(self.rows)

    @property
    def has_times(self) -> bool:
        return any(chunk.false_count for chunk in self.rows["is_whole_day"].chunks)


def read_index(shard: Shard, study: Study, exact_ids: bool) -> IndexFile | None:
    """The study's index file, if it has one. With `exact_ids`, as for FHIR, the id 12.0 is not read as 12."""
    if not study.index.file:
        return None
    path = study.index.path
    if path is None:
        raise InputError(
            "The model was trained on index dates from a file, which a model does not hold. Pass a study with "
            '[index] at = "table" and the `file` for these records with --study.'
        )
    if not path.exists():
        raise InputError(f"The study's index file, {path}, is not there. Its path starts at the study's folder.")
    written = _one_cohort(shard, _read(shard, path), path.name, study.index.cohort)
    [filled] = shard.run(
        f"SELECT {', '.join(f'count(given({name}))' for name in _LABELS)} FROM written", written=written
    )
    label = next((name for name, count in zip(_LABELS, filled, strict=True) if count), _LABELS[0])
    text = shard.make("SELECT * REPLACE (coalesce(given(clock), given(time)) AS time) FROM written", written=written)
    rows = shard.make(
        f"""SELECT file, origin, {"cell" if exact_ids else "clean_id"}(patient_id) AS patient_id,
            moment(text.time, $day_first) AS moment,
            exact IS NULL AND moment = moment::DATE AS is_whole_day,
            try_cast(regexp_replace(cell({label}), '[.,]0$', '') AS BOOLEAN) AS given_label,
            given({label}) AS written_label,
            date_precision(text.time) = 'day' AND is_possible(moment::DATE) AS is_dated
        FROM text""",
        text=text,
        day_first=has_day_first_dates(shard, text, "time", f"index file {path.name}", study),
    )
    _check(shard, rows, label)
    columns = "patient_id, moment AS time, is_whole_day, given_label"
    return IndexFile(shard.arrow(f"SELECT DISTINCT {columns} FROM rows ORDER BY ALL", rows=rows))


def _read(shard: Shard, path: Path) -> Table:
    """The rows of a file, or of every table below a folder, as ACES shards them. A role that one lacks is null."""
    written = Table.new()
    for file in list_files(path):
        if path.is_dir():
            if not TABLE_ENDING.search(file.name) or _is_empty(file):
                continue
            file = replace(file, name=f"{path.name}/{file.name}")
        for block in read_blocks([file], _COLUMNS):
            for role in _COLUMNS.optional.keys() - block.column_names:
                block = block.append_column(role, pa.nulls(len(block), pa.string()))
            shard.append(written, block.append_column("file", repeated(file.name, len(block))))
    if written not in shard.tables or not shard.size(written):
        raise InputError(f"The index file {path.name} has no rows. Export it again.")
    return written


def _is_empty(file: File) -> bool:
    """Whether a file has no rows. ACES writes such files, with no columns either, where no patient was eligible."""
    if not file.size or not file.is_parquet:
        return not file.size
    with open_parquet(file) as shard:
        return not shard.metadata.num_rows


def _one_cohort(shard: Shard, written: Table, name: str, wanted: int | None) -> Table:
    """The rows of the wanted cohort. A cohort table often holds the outcome's cohort too, which must not give rows."""
    found = shard.run("SELECT DISTINCT clean_id(cohort) FROM written ORDER BY ALL", written=written)
    cohorts = [cohort for (cohort,) in found if cohort]
    if not cohorts or (wanted is None and len(cohorts) == 1):
        return written
    if str(wanted) not in cohorts:
        raise InputError(
            f"The index file {name} holds the cohorts {listed(cohorts)}. Name the one to predict for under [index], "
            f"as in cohort = {cohorts[0]}."
        )
    return shard.make("FROM written WHERE clean_id(cohort) = $wanted", written=written, wanted=str(wanted))


def _check(shard: Shard, rows: Table, label: str) -> None:
    faults = {
        "has no patient id. Fill it in": "patient_id IS NULL",
        "has no date that can be read. Write it like 2021-12-09": "is_dated IS NOT true",
        f"has no {label} that can be read as a label. Write true or false, or 1 or 0": (
            "given_label IS NULL AND count(written_label) OVER () > 0"
        ),
        "has another label than an earlier line of the same patient and time. Remove one": (
            "given_label <> first(given_label) OVER (PARTITION BY patient_id, moment ORDER BY file, origin)"
        ),
    }
    for words, test in faults.items():
        query = f"SELECT file, origin FROM (SELECT *, {test} AS bad FROM rows) WHERE bad ORDER BY ALL LIMIT 1"
        for file, line in shard.run(query, rows=rows):
            raise InputError(f"The index file {file}, line {line}, {words}.")


def stage_index(study: Study, folder: Path) -> None:
    """Write the index dates alone beside a study for a job, leaving the file's other columns behind."""
    with open_shard() as shard:
        if file := read_index(shard, study, exact_ids=True):  # the job, which knows the format, cleans them
            name = "prediction_time" if file.has_times else "index_date"
            time = "if(is_whole_day, end_of(time), time)" if file.has_times else "time"
            query = f"SELECT patient_id, {time} AS {name}, given_label AS boolean_value FROM rows"
            with shard.keeping_order():
                shard.write(query, folder / STAGED_INDEX, rows=file.rows)
