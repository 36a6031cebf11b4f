"""Reading any table's file into a DataFrame for the analyses, with each column's type inferred."""

from pathlib import Path

import pandas as pd

from heartline.common.errors import InputError
from heartline.processing.cells import are_bands, distinct, numbers, unambiguous_numbers
from heartline.processing.engine.shard import Shard, open_shard
from heartline.processing.readers.files import list_files
from heartline.processing.readers.sheets import with_sheet
from heartline.processing.readers.tables import open_parquet
from heartline.processing.text_table import TextTable

_MOST_STRAYS = 0.05  # the share of words, up to which a column is one of numbers with slips in it


def read_table(path: Path, *wanted: str) -> pd.DataFrame:
    """Columns of numbers become numbers, empty cells become null, and the rest stays text. Parquet keeps its types."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a CSV or Parquet table.")
    [file] = list_files(path)
    if file.is_parquet:
        with open_parquet(file) as parquet:
            return parquet.read().to_pandas()
    table = TextTable.read([with_sheet(file, wanted, None)])
    # Among words, these two are answers, as to "Which complication?", or beside "+".
    rows = pd.DataFrame({name: table.given(name, but=("NONE", "-")) for name in table.cells})
    with open_shard() as shard:
        numeric = {name: table.given(name) for name in table.cells if _holds_numbers(shard, table, name)}
        for name, values in unambiguous_numbers(shard, table, numeric).items():
            if not (values % 1 == 0).all():
                rows[name] = values
            elif values.abs().max() < 2**53:  # longer ones are ids, which a float would run together
                rows[name] = values.astype("int64")
    return rows


def _holds_numbers(shard: Shard, table: TextTable, name: str) -> bool:
    cells = table.given(name)
    if are_bands(distinct(cells)):
        return False
    # Yes and no stay words here, so that the results name them.
    is_word = cells.notna() & ~(numbers(shard, cells, ".").notna() & cells.str.contains(r"\d"))
    if 0 < is_word.sum() <= _MOST_STRAYS * cells.count():
        raise InputError(
            f"The column {name} holds numbers, but not in {table.where(is_word)}. Correct that cell, or leave it empty."
        )
    return not is_word.any()
