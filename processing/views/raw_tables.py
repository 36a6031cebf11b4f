"""Loading a user's table into a shard as `raw.NAME`: a text file's cells as text, and any other with their types."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard, quoted
from heartline.processing.readers.arrays import texts
from heartline.processing.readers.columns import find_column
from heartline.processing.readers.files import File
from heartline.processing.readers.header import LONGEST_ROW, find_layout
from heartline.processing.readers.tables import PARQUET_ROWS, open_parquet, read_blocks
from heartline.processing.views.plan import RAW

# A key of a Parquet file's metadata. It gives the SQL types of columns that were copied from a database as text.
TYPES_KEY = "heartline:types"
TEXT = "VARCHAR"
_PADDING = " \t\r\n\0\xa0\u200b\ufeff"
Types = dict[str, str]  # SQL's, by column


@dataclass(frozen=True)
class RawTable:
    rows: int
    types: Types
    whole_numbers: list[str]  # the columns of text that hold nothing else


def raw(table: str) -> str:
    return f"{RAW}.{quoted(table)}"


def load_table(
    shard: Shard, table: str, files: list[File], is_wanted: Callable[[str], bool], as_trained: RawTable
) -> RawTable:
    """Load the wanted columns, in the files' order of rows.

    `as_trained` has the columns as a model's views first saw them. A later table gets their names and types, so
    that the same SQL means the same, whether the table comes as CSV, from a database or in a request.
    """
    header, declared, trained = list[str](), Types(), as_trained.types
    for file in files:
        for block in _parquet_blocks(file, declared) if file.is_parquet else _text_blocks(file):
            names = [find_column(trained, name) or name for name in block.column_names]
            if len({name.lower() for name in names}) < len(names):
                raise InputError(f"{file.name} has two columns of one name. Rename one.")
            if header and {*map(str.lower, names)} != {*map(str.lower, header)}:
                raise InputError(f"{file.name} has other columns than {files[0].name}, though both are {RAW}.{table}.")
            block = block.rename_columns(names).select([name for name in names if is_wanted(name)] or names[:1])
            _append(shard, table, block if file.is_parquet else _trimmed(block), is_first=not header)
            header = header or names
    if not header:
        _create_empty(shard, table, trained)
    for name, kind in _types(shard, table).items():
        as_declared = declared.get(find_column(declared, name) or "", kind)
        # Types of one family, such as whole numbers and decimals, stay as they are.
        is_other_family = name in trained and (trained[name] == TEXT) != (as_declared == TEXT)
        if (wanted := trained[name] if is_other_family else as_declared) != kind:
            _convert(shard, table, name, kind, wanted)
    types = _types(shard, table)
    for column in map(quoted, types.keys() & as_trained.whole_numbers):  # pandas writes 2.0 once a column has a gap
        whole = rf"regexp_replace({column}, '^(\d+)[.,]0+$', '\1')"
        shard.run(f"UPDATE {raw(table)} SET {column} = {whole} WHERE {column} <> {whole}")
    texts = [name for name, kind in types.items() if kind == TEXT]
    tests = [rf"bool_and(regexp_full_match({quoted(name)}, '\d+'))" for name in texts]
    [(rows, *are_whole)] = shard.run(f"SELECT {', '.join(['count(*)', *tests])} FROM {raw(table)}")
    return RawTable(rows, types, list(compress(texts, are_whole)))


def _text_blocks(file: File) -> Iterator[pa.Table]:
    with file.text() as stream:
        names = [name.strip() for name in find_layout(stream.read(LONGEST_ROW), file.name, None).positions]
    yield pa.table([texts([])] * len(names), names)  # a file with no rows still has its columns
    for block in read_blocks([file], None):
        yield block.drop_columns("origin").rename_columns(names)


def _trimmed(block: pa.Table) -> pa.Table:
    cells = [pc.utf8_trim(column, _PADDING) for column in block.columns]
    nothing = pa.nulls(1, pa.string())[0]
    return pa.table(
        [pc.if_else(pc.binary_length(each).cast(pa.bool_()), each, nothing) for each in cells], block.column_names
    )


def _parquet_blocks(file: File, declared: Types) -> Iterator[pa.Table]:
    with open_parquet(file) as parquet:
        declared |= json.loads((parquet.metadata.metadata or {}).get(TYPES_KEY.encode(), "{}"))
        names = parquet.schema_arrow.names
        if names:
            yield pa.table([*map(_as_written, parquet.schema_arrow.empty_table().columns)], names)
            for batch in parquet.iter_batches(PARQUET_ROWS):
                yield pa.table([*map(_as_written, batch.columns)], names)


def _as_written(cells: pa.Array) -> pa.Array:
    """A time keeps its clock and loses its zone, as in every reader. A column with no value has no type of its own."""
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        return pc.local_timestamp(cells)
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells


def _append(shard: Shard, table: str, block: pa.Table, is_first: bool) -> None:
    if is_first:
        shard.run(f"CREATE TABLE {raw(table)} AS FROM block LIMIT 0", block=block)
    # Parts may differ in their types. An insert would round decimals to fit a column of whole numbers.
    both = shard.run(f"DESCRIBE FROM {raw(table)} UNION ALL BY NAME FROM block", block=block)
    before = _types(shard, table)
    for name, kind, *_ in both:
        if kind != before[name]:
            _convert(shard, table, name, before[name], kind)
    shard.run(f"INSERT INTO {raw(table)} BY NAME FROM block", block=block)


def _create_empty(shard: Shard, table: str, trained: Mapping[str, str]) -> None:
    if not trained:
        raise InputError(f"The table {RAW}.{table} has no rows and no columns. Send it with its columns.")
    columns = ", ".join(f"{quoted(name)} {_type(shard, kind)}" for name, kind in trained.items())
    shard.run(f"CREATE TABLE {raw(table)} ({columns})")


def _types(shard: Shard, table: str) -> Types:
    return {name: kind for name, kind, *_ in shard.run(f"DESCRIBE {raw(table)}")}


def _type(shard: Shard, name: str) -> str:
    """A type as DuckDB writes it. The name comes from a file, and so must not be run as it stands."""
    try:
        return str(shard.connection.sqltype(name))
    except duckdb.Error:
        raise InputError("A stored type of a column is damaged. Copy the file again.") from None


def _convert(shard: Shard, table: str, name: str, kind: str, wanted: str) -> None:
    column, wanted = quoted(name), _type(shard, wanted)
    cells = f"given({column})" if kind == TEXT else column
    if wanted == TEXT and kind in ("FLOAT", "DOUBLE"):  # pandas keeps whole numbers with gaps, such as ids, as floats
        cells = rf"regexp_replace({column}::VARCHAR, '\.0$', '')"
    if kind == TEXT and wanted.endswith(("INT", "INTEGER")):  # a cast would round
        [(has_fractions,)] = shard.run(f"SELECT bool_or(try_cast({cells} AS DOUBLE) % 1 <> 0) FROM {raw(table)}")
        wanted = "DOUBLE" if has_fractions else wanted
    try:
        shard.run(f"ALTER TABLE {raw(table)} ALTER {column} TYPE {wanted} USING ({cells})::{wanted}")
    except duckdb.DataError:
        raise InputError(
            f"The column {name} of {table} has a cell that is no {wanted}, as the views expect. Write dates like "
            "2021-12-09, and numbers with a decimal point."
        ) from None
