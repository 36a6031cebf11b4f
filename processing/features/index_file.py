"""A study's own file of index dates, for a build and for a job."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard, open_shard
from heartline.processing.study import Study
from heartline.processing.study.files import STAGED_INDEX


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
    from heartline.processing.features.index_dates import read_index_dates  # other builds do without pandas

    return IndexFile(read_index_dates(shard, path, study, exact_ids))


def stage_index(study: Study, folder: Path) -> None:
    """Write the index dates alone beside a study for a job, leaving the file's other columns behind."""
    is_viewed = "index" in study.views and not study.index.path  # those dates are staged with DATA, which gives them
    if is_viewed or not study.index.file:
        return
    with open_shard() as shard:
        if file := read_index(shard, study, exact_ids=True):  # the job, which knows the format, cleans them
            name = "prediction_time" if file.has_times else "index_date"
            time = "if(is_whole_day, end_of(time), time)" if file.has_times else "time"
            query = f"SELECT patient_id, {time} AS {name}, given_label AS boolean_value FROM rows"
            with shard.keeping_order():
                shard.write(query, folder / STAGED_INDEX, rows=file.rows)
