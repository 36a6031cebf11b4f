"""Reading the rows of a user's file of index dates: a plain table, OHDSI's cohort table, or MEDS labels."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.cells import flags, moments, plain_ids
from heartline.processing.engine.shard import Shard
from heartline.processing.readers.columns import Columns
from heartline.processing.readers.files import File, list_files
from heartline.processing.readers.names import TABLE_ENDING
from heartline.processing.readers.tables import open_parquet
from heartline.processing.study import Study
from heartline.processing.text_table import TextTable

_LABELS = ("boolean_value", "integer_value", "float_value", "categorical_value")  # a MEDS label is in one of these
INDEX_COLUMNS = Columns(
    "index",
    {
        "patient_id": ("patient_id", "subject_id", "PATIENT", "person_id"),
        "time": ("index_date", "prediction_time", "cohort_start_date"),
    },
    {"clock": ("index_time",), "exact": ("prediction_time",), "cohort": ("cohort_definition_id",)}
    | {name: (name,) for name in _LABELS},
    advice="An index file needs patient_id and index_date.",
)
_WITH_A_TIME = r"\d:\d\d|^\d{8}T?\d{4}"
_SCHEMA = pa.schema(
    {"patient_id": pa.string(), "time": pa.timestamp("us"), "is_whole_day": pa.bool_(), "given_label": pa.bool_()}
)


def read_index_dates(shard: Shard, path: Path, study: Study, exact_ids: bool) -> pa.Table:
    """The distinct rows, in order. With `exact_ids`, as for FHIR, the id 12.0 is not read as 12."""
    table = _one_cohort(TextTable.read(_files(path), INDEX_COLUMNS), path.name, study.index.cohort)
    ids = table.given("patient_id") if exact_ids else plain_ids(table.given("patient_id"))
    written = table.given("clock").fillna(table.given("time"))
    times = moments(shard, written, study, f"index file {path.name}")
    name = next((name for name in _LABELS if table.given(name).notna().any()), None)
    labels = flags(table.given(name or _LABELS[0]))
    table.refuse(ids.isna(), "has no patient id. Fill it in")
    table.refuse(times.isna(), "has no date that can be read. Write it like 2021-12-09, or 2021-12-09 08:30")
    if name:
        table.refuse(labels.isna(), f"has no {name} that can be read as a label. Write true or false, or 1 or 0")
        table.refuse(
            labels != labels.groupby([ids, times]).transform("first"),
            "has another label than an earlier line of the same patient and time. Remove one",
        )
    is_whole_day = table.cells["exact"].isna() & (times == times.dt.normalize())
    # Exports also write a bare date as 00:00:00. Beside other times it is midnight, held as in records/midnights.py.
    if (times != times.dt.normalize()).any():
        is_midnight = is_whole_day & written.str.contains(_WITH_A_TIME)
        times, is_whole_day = times.mask(is_midnight, times + pd.Timedelta(microseconds=1)), is_whole_day & ~is_midnight
    columns = {"patient_id": ids, "time": times, "is_whole_day": is_whole_day, "given_label": labels.astype("boolean")}
    return shard.arrow("SELECT DISTINCT * FROM rows ORDER BY ALL", rows=pa.table(pd.DataFrame(columns), schema=_SCHEMA))


def _files(path: Path) -> list[File]:
    """One file, or every table below a folder, as ACES shards them."""
    if not path.is_dir():
        return list_files(path)
    files = [file for file in list_files(path) if TABLE_ENDING.search(file.name) and not _is_empty(file)]
    if not files:
        raise InputError(f"The index file {path.name} has no rows. Export it again.")
    return [replace(file, name=f"{path.name}/{file.name}") for file in files]


def _is_empty(file: File) -> bool:
    """Whether a file has no rows. ACES writes such files, with no columns either, where no patient was eligible."""
    if not file.size or not file.is_parquet:
        return not file.size
    with open_parquet(file) as shard:
        return not shard.metadata.num_rows


def _one_cohort(table: TextTable, name: str, wanted: int | None) -> TextTable:
    """The rows of the wanted cohort. A cohort table often holds the outcome's cohort too, which must not give rows."""
    cohort = plain_ids(table.given("cohort"))
    cohorts = sorted(cohort.dropna().unique())
    if not cohorts or (wanted is None and len(cohorts) == 1):
        return table
    if str(wanted) not in cohorts:
        raise InputError(
            f"The index file {name} holds the cohorts {listed(cohorts)}. Name the one to predict for under [index], "
            f"as in cohort = {cohorts[0]}."
        )
    is_wanted = cohort == str(wanted)
    return TextTable(table.cells[is_wanted], table.places[is_wanted])
