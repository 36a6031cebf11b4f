"""Writing a large table to Parquet or CSV part by part, without holding all of it in memory."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from heartline.common.text import inert
from heartline.processing.readers.arrays import map_texts

GROUP_ROWS = 1 << 17


def write_parts(parts: Iterable[pa.Table], file: Path) -> None:
    """Write a Parquet file whose bytes do not depend on where the parts were cut. Give at least one, even if empty."""
    parts = iter(parts)
    waiting = next(parts)
    # Dictionaries for numbers and statistics for unsorted columns would take a third of the time, to no use.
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


def replace_with_csv(file: Path) -> None:
    with parquet.ParquetFile(file) as table, csv.CSVWriter(file.with_suffix(".csv"), table.schema_arrow) as writer:
        for batch in table.iter_batches():
            writer.write(pa.record_batch([_no_formulas(cells) for cells in batch.columns], schema=batch.schema))
    file.unlink()


def _no_formulas(cells: pa.Array) -> pa.Array:
    return map_texts(cells, inert) if pa.types.is_string(cells.type) else cells
