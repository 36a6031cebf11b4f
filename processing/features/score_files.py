"""Reading files of risks to evaluate: Heartline's own scores, or anyone's `patient_id`, `index_date` and `risk`."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard, Table, open_shard
from heartline.processing.readers.columns import Columns
from heartline.processing.readers.files import File
from heartline.processing.readers.tables import read_blocks
from heartline.processing.records.conventions import has_day_first_dates
from heartline.processing.study import Study

_OPTIONAL = ("index_date", "as_of", "table_row", "flagged", "model_name", "model_digest")
_COLUMNS = Columns(
    "scores",
    {"patient_id": ("patient_id", "subject_id", "PATIENT"), "risk": ("risk",)},
    {name: (name,) for name in _OPTIONAL},
)


def read_scores(files: Sequence[Path], study: Study) -> pa.Table:
    """Each line of the files: `patient_id`, `risk` and the `_OPTIONAL` columns, null where a file lacks one.

    The study gives only the order of dates.
    """
    with open_shard() as shard:
        return pa.concat_tables([_read(shard, file, study) for file in files])


def _read(shard: Shard, file: Path, study: Study) -> pa.Table:
    written = Table.new()
    try:
        for block in read_blocks([File(file.name, str(file), file.stat().st_size)], _COLUMNS):
            shard.append(written, block)
    except InputError as error:
        if "[columns." not in str(error):
            raise
        cause = str(error).partition(" If it has another name")[0]
        raise InputError(f"{cause} A file of scores needs patient_id, index_date and risk.") from None
    if written not in shard.tables:
        raise InputError(f"{file.name} holds no scores.")
    present = shard.columns(written)
    cells = [f"{f'given({name})' if name in present else 'NULL::VARCHAR'} AS {name}" for name in _OPTIONAL]
    text = shard.make(f"SELECT origin, patient_id, risk, {', '.join(cells)} FROM written", written=written)
    rows = shard.make(
        # `score` puts an apostrophe before an id that a spreadsheet would run as a formula.
        r"""SELECT origin, regexp_replace(cell(patient_id), '^''(\s*[-=+@])', '\1') AS patient_id,
            moment(index_date, $day_first)::DATE AS day,
            index_date IS NOT NULL AND date_precision(index_date) = 'day' AND is_possible(day) AS is_dated,
            try_cast(replace(rtrim(cell(risk), '% '), ',', '.') AS DOUBLE) / if(contains(risk, '%'), 100, 1) AS chance,
            try_cast(regexp_replace(flagged, '[.,]0$', '') AS BOOLEAN) AS flagged,
            try_cast(table_row AS BIGINT) AS table_row, moment(as_of, $day_first)::DATE AS as_of,
            model_name, model_digest
        FROM text""",
        text=text,
        day_first=has_day_first_dates(shard, text, "index_date", f"file {file.name}", study),
    )
    faults = {
        "has no patient id. Fill it in": "patient_id IS NULL",
        "has no risk from 0 to 1. Divide percentages by 100, and remove the rows of patients who got none": (
            "(chance BETWEEN 0 AND 1) IS NOT true"
        ),
    }
    if "index_date" in present:
        faults["has no index_date that can be read. Write it like 2021-12-09"] = "is_dated IS NOT true"
    for words, test in faults.items():
        [(line,)] = shard.run(f"SELECT min(origin) FROM rows WHERE {test}", rows=rows)
        if line:
            raise InputError(f"{file.name}, line {line}, {words}.")
    return shard.arrow(
        """SELECT patient_id, day AS index_date, as_of, table_row, chance AS risk, flagged, model_name, model_digest
        FROM rows""",
        rows=rows,
    )
