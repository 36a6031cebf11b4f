"""Writing a table that comes in parts, without ever holding it whole."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

GROUP_ROWS = 1 << 17


def write_parts(parts: Iterable[pa.Table], file: Path) -> None:
    """Write a Parquet file whose bytes do not depend on where the parts were cut. There must be a part, if empty."""
    parts = iter(parts)
    waiting = next(parts)
    # Dictionaries of numbers and statistics of unsorted columns take a third of the time, and serve nobody.
    words = [field.name for field in waiting.schema if field.type == pa.string() or pa.types.is_dictionary(field.type)]
    options = {"use_dictionary": words, "write_statistics": waiting.column_names[:1], "store_schema": False}
    with parquet.ParquetWriter(file, waiting.schema, compression="zstd", **options) as writer:
        for part in parts:
            waiting = pa.concat_tables([waiting, part])
            if whole := len(waiting) // GROUP_ROWS * GROUP_ROWS:
                _write_groups(writer, waiting.slice(0, whole))
                waiting = waiting.slice(whole)
        _write_groups(writer, waiting)


def _write_groups(writer: parquet.ParquetWriter, rows: pa.Table) -> None:
    for first in range(0, len(rows), GROUP_ROWS):
        writer.write_table(rows.slice(first, GROUP_ROWS).combine_chunks())
