"""Reading files of risks to evaluate: Heartline's own scores, or anyone's `patient_id`, `index_date` and `risk`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from heartline.processing.cells import flags, moments, numbers
from heartline.processing.engine.shard import Shard, open_shard
from heartline.processing.readers.columns import Columns
from heartline.processing.readers.files import list_files
from heartline.processing.study import Study
from heartline.processing.text_table import TextTable

_SCHEMA = pa.schema(
    {"patient_id": pa.string(), "index_date": pa.date32(), "as_of": pa.date32(), "table_row": pa.int64()}
    | {"risk": pa.float64(), "flagged": pa.bool_(), "model_name": pa.string(), "model_digest": pa.string()}
)
_REQUIRED = {"patient_id": ("patient_id", "subject_id", "PATIENT"), "risk": ("risk",)}
_COLUMNS = Columns(
    "scores",
    _REQUIRED,
    {name: (name,) for name in _SCHEMA.names if name not in _REQUIRED},
    advice="A file of scores needs patient_id, index_date and risk.",
)


def read_scores(files: Sequence[Path], study: Study) -> pa.Table:
    """Each line of the files, in the columns of `_SCHEMA`, which are null where a file lacks one.

    The study gives only the order of dates. Ids stay as written, since only the records show whether 12.0 is 12.
    """
    with open_shard() as shard:
        return pa.concat_tables([_read(shard, file, study) for file in files])


def _read(shard: Shard, file: Path, study: Study) -> pa.Table:
    table = TextTable.read(list_files(file), _COLUMNS, may_be_empty=True)
    if not len(table):  # the list of a day on which nobody was eligible
        return _SCHEMA.empty_table()
    rows = pd.DataFrame({name: table.given(name) for name in _SCHEMA.names})
    # `score` puts an apostrophe before an id that a spreadsheet would run as a formula.
    rows["patient_id"] = rows["patient_id"].str.replace(r"^'(\s*[-=+@])", r"\1", regex=True)
    # No risk is in the thousands, so a comma is a decimal mark.
    risks = numbers(shard, rows["risk"].str.rstrip("% ").str.replace(",", "."), ".")
    rows["risk"] = risks.mask(rows["risk"].str.endswith("%"), risks / 100)
    # Read together, since a list has one `as_of`, which seldom shows by itself whether the day comes first.
    dates = pd.concat({name: rows[name] for name in ("index_date", "as_of")})
    days = moments(shard, dates, study, f"file {file.name}").dt.normalize()
    rows["index_date"], rows["as_of"] = days["index_date"], days["as_of"]
    rows["table_row"] = numbers(shard, rows["table_row"], ".").round()
    rows["flagged"] = flags(rows["flagged"]).astype("boolean")
    table.refuse(rows["patient_id"].isna(), "has no patient id. Fill it in")
    table.refuse(
        ~rows["risk"].between(0, 1),
        "has no risk from 0 to 1. Divide percentages by 100, and remove the rows of patients who got none",
    )
    if table.cells["index_date"].notna().any():
        table.refuse(rows["index_date"].isna(), "has no index_date that can be read. Write it like 2021-12-09")
    return pa.Table.from_pandas(rows, preserve_index=False).cast(_SCHEMA)
