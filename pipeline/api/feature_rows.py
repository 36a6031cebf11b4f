"""A feature table as a DataFrame, tied to the study that made it and to its inputs from every code.

Those inputs are too many to be columns, so they travel in the `attrs`. pandas keeps those through filtering,
sorting and `assign`, and drops them in a merge, a join or a file. Whatever needs them refuses rows that have lost them.
"""

import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from heartline.common.errors import InputError
from heartline.common.scratch import scratch_folder
from heartline.pipeline.api.arguments import Data, local_folder
from heartline.pipeline.api.progress import showing_progress
from heartline.processing.columns import KEYS, OUTCOMES
from heartline.processing.output.code_table import CODES, CodeTable
from heartline.processing.step import process
from heartline.processing.study import Study
from heartline.training.code_inputs import CodeInputs
from heartline.training.rows import Rows, read_quality

if TYPE_CHECKING:
    from heartline.training.model import RiskModel

_LINK = "code_inputs"


class TableLink(str):
    """A feature table's study and inputs from codes, which are kept in its `attrs`.

    It is a subclass of `str` because pandas writes `attrs` to Parquet as JSON. A file keeps only the text.
    """

    keys: pd.MultiIndex
    columns: list[str]
    codes: CodeInputs | None
    study: Study

    def __deepcopy__(self, _: Any) -> "TableLink":
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def rows(self, table: pd.DataFrame) -> Rows:
        """The table, indexed by each row's position in the one that was built."""
        keys = list(self.keys.names)
        if set(keys) <= set(table):
            positions = self.keys.get_indexer(keys_of(table[keys]))
            if (positions >= 0).all():
                return Rows(table.set_axis(positions), self.codes)
        raise InputError(f"The rows' inputs from codes are found by {' and '.join(keys)}. Leave those as they were.")

    def has_inputs_of(self, model: "RiskModel") -> bool:
        """Whether the table was built with each of a model's inputs from codes, in the model's own units."""
        if not self.codes:
            return False
        units = {(term.code, term.unit) for term in self.codes.vocabulary}
        has_units = all((term.code, term.unit) in units for term in model.record.vocabulary)
        return has_units and set(model.code_inputs) <= set(self.codes.names)


def keys_of(table: pd.DataFrame) -> pd.MultiIndex:
    """The rows' keys, alike whether their ids are numbers or text, and their dates are dates, times or text."""
    try:
        dates = {
            key: pd.to_datetime(table[key]).dt.as_unit("us") for key in ("index_date", "index_time") if key in table
        }
    except (TypeError, ValueError):
        raise InputError("An index_date or index_time is no date. Write it like 2021-12-09.") from None
    keys = table[[key for key in KEYS if key in table]]
    return pd.MultiIndex.from_frame(keys.astype({"patient_id": str}).assign(**dates))


def read_rows(folder: Path, study: Study) -> pd.DataFrame:
    table = pd.read_parquet(folder / "features.parquet")
    # `concat` keeps `attrs` if they are all equal. A random text stops two tables from passing for one.
    link = TableLink(f"see heartline.with_codes ({uuid.uuid4().hex})")
    link.keys, link.columns, link.study = keys_of(table), list(table.columns), study
    link.codes = CodeInputs(CodeTable.read(folder)) if (folder / CODES).exists() else None  # none in a run of 0.1
    table.attrs = {"quality": read_quality(folder), _LINK: link}
    return table


def build_rows(data: Data, study: Study, quiet: bool = False, **options: Any) -> pd.DataFrame:
    with showing_progress(quiet), local_folder(data, study) as records, scratch_folder() as folder:
        process(records, folder, study, for_training=False, **options)
        return read_rows(folder, study)


def link_of(table: pd.DataFrame) -> TableLink | None:
    link = table.attrs.get(_LINK)
    return link if isinstance(link, TableLink) else None


def required_link(table: pd.DataFrame) -> TableLink:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The rows must be a DataFrame from `heartline.features`, not a {type(table).__name__}.")
    if link := link_of(table):
        return link
    raise InputError(
        "These rows do not say which study made them, and lack their inputs from codes: a merge, a join or a file "
        "loses both. Take the rows from `heartline.features`, and add your own with `heartline.with_columns`."
    )


def training_rows(table: pd.DataFrame) -> Rows:
    """The rows as training takes them, if they still hold all that the study gave them to learn from."""
    link = required_link(table)
    for name in (*OUTCOMES, "age", "sex"):
        if name in link.columns and name not in table:
            raise InputError(f"Training needs the column {name}, which these rows have lost. Leave it in.")
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(f"The rows have two columns called {repeated[0]}. Remove or rename one.")
    labelled = table[table["label"].notna()]
    if "event" in table and ((labelled["label"] == 1) != (labelled["event"] == "outcome")).any():
        raise InputError(
            "The column label has been changed, but a model learns from `days` and `event`. For labels of your own, "
            "give the study an index file that has them."
        )
    rows = link.rows(table)
    plain = rows.table.copy(deep=False)
    if "index_date" in plain:
        plain["index_date"] = pd.to_datetime(plain["index_date"])
    plain.attrs = {}  # pandas would copy them at each of training's many steps
    return Rows(plain, rows.codes)
