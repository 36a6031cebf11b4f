"""A study's own table of index dates: CSV or Parquet, or a MEDS label file."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from heartline.processing.engine.shard import Shard, Table, open_shard
from heartline.processing.errors import InputError
from heartline.processing.readers.files import File
from heartline.processing.readers.header import Columns
from heartline.processing.readers.tables import whole_blocks
from heartline.processing.records.conventions import date_signs, is_day_first
from heartline.processing.study import Study
from heartline.processing.study.files import STAGED_INDEX

_COLUMNS = Columns(
    "index",
    {"patient_id": ("patient_id", "subject_id", "PATIENT"), "time": ("index_date", "prediction_time")},
    {"clock": ("index_time",), "exact": ("prediction_time",), "label": ("boolean_value",)},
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
    """With `exact_ids`, as FHIR's are, 12.0 is another patient than 12 and not a spreadsheet's spelling of it."""
    if not study.index.file:
        return None
    path = study.index.path
    if path is None:
        raise InputError(
            "The model was trained on index dates from a file, which a model does not hold. Pass a study with "
            '[index] at = "table" and the `file` for these records with --study.'
        )
    if not path.is_file():
        raise InputError(f"The study's index file, {path}, is not there. Its path starts at the study's folder.")
    written = Table.new()
    for block in whole_blocks([File(path.name, str(path), path.stat().st_size)], _COLUMNS):
        shard.append(written, block)
    if written not in shard.tables or not shard.size(written):
        raise InputError(f"The index file {path.name} has no rows. Export it again.")
    roles = shard.columns(written)
    time = "coalesce(given(clock), time)" if "clock" in roles else "time"
    text = shard.make(f"SELECT * REPLACE (given({time}) AS time) FROM written", written=written)
    signs = {sign for _, sign in date_signs(shard, text, "time", "true")}
    rows = shard.make(
        f"""SELECT origin, {"cell" if exact_ids else "clean_id"}(patient_id) AS patient_id,
            moment(text.time, $day_first) AS moment,
            {"false" if "exact" in roles else "moment = moment::DATE"} AS is_whole_day,
            {"try_cast(regexp_replace(cell(label), '[.,]0$', '') AS BOOLEAN)" if "label" in roles else "NULL::BOOLEAN"}
                AS given_label,
            {"given(label)" if "label" in roles else "NULL"} AS written_label,
            date_precision(text.time) = 'day' AND is_possible(moment::DATE) AS is_dated
        FROM text""",
        text=text,
        day_first=is_day_first(signs, f"index file {path.name}", study),
    )
    _check(shard, rows, path.name)
    columns = "patient_id, moment AS time, is_whole_day, given_label"
    return IndexFile(shard.arrow(f"SELECT DISTINCT {columns} FROM rows ORDER BY ALL", rows=rows))


def _check(shard: Shard, rows: Table, name: str) -> None:
    faults = {
        "has no patient id. Fill it in": "patient_id IS NULL",
        "has no date that can be read. Write it like 2021-12-09": "is_dated IS NOT true",
        "has no boolean_value that can be read. Write true or false": (
            "given_label IS NULL AND count(written_label) OVER () > 0"
        ),
        "has another label than an earlier line of the same patient and time. Remove one": (
            "given_label <> first(given_label) OVER (PARTITION BY patient_id, moment ORDER BY origin)"
        ),
    }
    for words, test in faults.items():
        [(line,)] = shard.run(f"SELECT min(origin) FROM (SELECT origin, {test} AS bad FROM rows) WHERE bad", rows=rows)
        if line:
            raise InputError(f"The index file {name}, line {line}, {words}.")


def stage_index(study: Study, folder: Path) -> None:
    """Write the index dates alone beside a study for a job, leaving the file's other columns behind."""
    with open_shard() as shard:
        if file := read_index(shard, study, exact_ids=True):  # the job, which knows the format, cleans them
            name = "prediction_time" if file.has_times else "index_date"
            time = "if(is_whole_day, end_of(time), time)" if file.has_times else "time"
            query = f"SELECT patient_id, {time} AS {name}, given_label AS boolean_value FROM rows"
            with shard.keeping_order():
                shard.write(query, folder / STAGED_INDEX, rows=file.rows)
