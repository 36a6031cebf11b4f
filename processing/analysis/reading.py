"""Reading any CSV or Parquet table into a DataFrame for the analyses, with each column's type inferred."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard, open_shard
from heartline.processing.notation import AFFIX
from heartline.processing.readers.files import File
from heartline.processing.readers.tables import open_parquet, read_blocks


def read_table(path: Path) -> pd.DataFrame:
    """Columns of numbers become numbers, empty cells and NA become null, and the rest stays text."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a CSV or Parquet table.")
    file = File(path.name, str(path.absolute()), path.stat().st_size)
    if file.is_parquet:
        with open_parquet(file) as parquet:
            return parquet.read().to_pandas()
    blocks = list(read_blocks([file], None))
    if not sum(map(len, blocks)):
        raise InputError(f"{file.name} has a header and no rows. Export it again.")
    table = pa.concat_tables(blocks)
    lines = table.column(0).to_pandas()
    with open_shard() as shard, shard.keeping_order():
        columns = zip(table.column_names[1:], table.columns[1:], strict=True)
        return pd.DataFrame({name.strip(): _typed(shard, file, name.strip(), cells, lines) for name, cells in columns})


def _typed(shard: Shard, file: File, name: str, cells: pa.ChunkedArray, line_of: pd.Series) -> pd.Series:
    written = shard.arrow("SELECT given(cell) AS cell FROM cells", cells=pa.table({"cell": cells}))
    # A unit or currency is dropped only if the whole column shares it, so that 3a and 3b, or kg and lb, stay apart.
    [(affixes,)] = shard.run(
        r"""SELECT count(DISTINCT regexp_replace(cell, '[-\d., ]', '', 'g')) FROM cells
        WHERE regexp_matches(cell, '\d')""",
        cells=written,
    )
    bare = rf"regexp_replace(cell, '{AFFIX}', '\1\2')" if affixes == 1 else "cell"
    table = shard.arrow(f"SELECT {bare} AS cell FROM cells", cells=written)
    marks = shard.run("SELECT DISTINCT decimal_mark(cell) FROM cells", cells=table)
    column = shard.arrow(
        "SELECT cell AS text, number(cell, $marks) AS number FROM cells",
        cells=table,
        marks="".join(sorted(mark or "" for (mark,) in marks)),
    ).to_pandas()
    is_no_number = column["text"].notna() & column["number"].isna()
    if not is_no_number.any():
        whole = column["number"].notna().all() and (column["number"] % 1 == 0).all()
        if whole and column["number"].abs().max() >= 2**53:
            return column["text"]  # long ids, which a float would run together
        return column["number"].astype("int64") if whole else column["number"]
    if is_no_number.sum() * 20 <= column["text"].count():
        raise InputError(
            f"The column {name} of {file.name} holds numbers, but not on line {line_of[is_no_number.idxmax()]}. "
            "Correct that cell, or leave it empty."
        )
    text = cells.to_pandas().str.strip()
    return text.mask(text.isin(["", "NA", "N/A", "NaN", "NULL", "null", "nan", "?"]))
