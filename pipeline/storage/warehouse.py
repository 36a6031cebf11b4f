"""Records in a database: the columns that we read, streamed into Parquet files that the readers then open."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet
from sqlalchemy.exc import NoSuchModuleError

from heartline.common.errors import HeartlineError, InputError
from heartline.common.progress import doing
from heartline.pipeline.storage.addresses import PASSWORD
from heartline.pipeline.storage.databases import dialects, duckdb_file, failures, redshift, urls
from heartline.pipeline.storage.databases.interface import Batches, Database, Selection
from heartline.processing.readers import omop, synthea
from heartline.processing.readers.columns import Columns, Options
from heartline.processing.study import Study

BATCH_ROWS = 1 << 16
_WITHOUT_SQLALCHEMY = {"redshift": redshift.connect, "duckdb": duckdb_file.connect}
_EXTRAS = {
    "postgres": "postgres",
    "postgresql": "postgres",
    "awsathena": "athena",
    "snowflake": "snowflake",
    "databricks": "databricks",
    "redshift": "redshift",
}
_DATE_COLUMN = re.compile(r"(date|datetime|start|stop)$", re.IGNORECASE)  # by its usual name


def copy_tables(address: str, folder: Path, study: Study | None = None) -> None:
    """Write each of the database's OMOP or Synthea-style tables into `folder`, as TABLE.parquet."""
    options = Options(study.columns, study.is_from_other_files) if study else Options()
    label = urls.shown(address)
    with _connected(address, label) as database:
        with _reading(f"the list of tables in {label}"):
            names = database.table_names()
        selections = {}
        for columns, table in _find_tables(names, label):  # a missing column is found before any table is copied
            with _reading(f"the columns of {table} in {label}"):
                header = database.column_names(table)
            selections[columns.table] = _selection(table, header, columns.renamed_by(options))
        for name, selection in selections.items():
            doing(f"Copying {name} from the database")
            with closing(_batches(database, selection, label)) as batches:
                _write(batches, selection.columns, folder / f"{name}.parquet")


@contextmanager
def _connected(address: str, label: str) -> Iterator[Database]:
    url = urls.parsed(address)
    backend = url.get_backend_name()
    if backend not in urls.IN_A_FILE:
        if url.password is None and os.environ.get(PASSWORD):
            url = url.set(password=os.environ[PASSWORD])
    elif "uri" not in url.query and not Path(url.database or "").is_file():
        raise InputError(
            f"There is no {urls.IN_A_FILE[backend]} file {url.database or ''}. Write {backend}:///relative or "
            f"{backend}:////absolute, or just the file's path."
        )
    with ExitStack() as opened:
        try:
            database = opened.enter_context(_WITHOUT_SQLALCHEMY.get(backend, dialects.connect)(url))
        except (NoSuchModuleError, ImportError):
            if backend not in _EXTRAS:
                raise InputError(f"There is no SQLAlchemy driver for {url.drivername} here. Install one.") from None
            raise InputError(
                f"There is no driver for {url.drivername} here. Install Heartline with its extra: "
                f"pip install '.[{_EXTRAS[backend]}]'."
            ) from None
        except Exception as error:  # before there is a connection, drivers raise whatever they like
            own = failures.from_driver(error)
            words = urls.without_secrets(failures.server_fields(own).get("M") or str(own), url)
            first_line = words.strip().partition("\n")[0].rstrip(".")
            raise InputError(f"Cannot connect to {label}: {first_line}.") from None
        yield database


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except HeartlineError:
        raise
    except Exception as error:  # not every dialect wraps its driver's errors
        raise HeartlineError(f"Reading {what} failed with {failures.explained(error)}") from None


def _find_tables(names: set[str], label: str) -> list[tuple[Columns, str]]:
    def find(table: str) -> str | None:
        found = sorted(name for name in names if name.lower() == table)
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} in {label} could be the {table} table. Keep one.")
        return found[0] if found else None

    readers = [reader for reader in (synthea.FORMAT, omop.FORMAT) if find(reader.patients)]
    if len(readers) != 1:
        has = "both a patients table and" if readers else "neither a patients table nor"
        raise InputError(f"{label} has {has} OMOP's person table. Name the records' schema with ?schema=NAME.")
    for table in readers[0].required_tables:
        if not find(table):
            raise InputError(
                f"{label} has no {table} table. If it is in another schema, make a view of it in this one."
            )
    return [(each, name) for each in readers[0].columns if (name := find(each.table))]


def _selection(table: str, header: list[str], columns: Columns) -> Selection:
    positions = columns.positions(header, f"The table {table}")
    roles = {**columns.required, **columns.optional}
    date_roles = [role for role, names in roles.items() if role in positions and _DATE_COLUMN.search(names[0])]
    wanted = [header[position] for position in sorted({*positions.values()})]
    return Selection(table, wanted, dates={header[positions[role]] for role in date_roles})


def _batches(database: Database, selection: Selection, label: str) -> Batches:
    with _reading(f"the table {selection.table} in {label}"):
        yield from database.batches(selection, BATCH_ROWS)


def _write(batches: Iterator[Sequence[Any]], names: list[str], file: Path) -> None:
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    with parquet.ParquetWriter(file, schema) as writer:
        for rows in batches:
            writer.write(pa.record_batch([_as_text(cells) for cells in zip(*rows, strict=True)], schema=schema))


def _as_text(cells: Sequence[Any]) -> pa.Array:
    """As a CSV export would have them, so that one set of rules reads both. In SQLite a column can mix types."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pa.array(cells, pa.string())
    return pa.array([None if cell is None else _text(cell) for cell in cells], pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # an id or a code in a column of floats
    return cell.hex() if isinstance(cell, bytes | bytearray | memoryview) else str(cell)
