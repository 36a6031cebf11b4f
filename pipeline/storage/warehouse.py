"""Records in a database: the columns that we read, streamed into Parquet files that the readers then open."""

import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import parquet
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from heartline.processing.errors import HeartlineError, InputError
from heartline.processing.progress import doing
from heartline.processing.readers import omop, synthea
from heartline.processing.readers.header import Columns, Options
from heartline.processing.study import Study

BATCH_ROWS = 1 << 16
PASSWORD = "HEARTLINE_DB_PASSWORD"
_EXTRAS = {"postgresql": "postgres", "awsathena": "athena"} | {
    name: name for name in ("snowflake", "databricks", "redshift")
}
# What a URL without a driver means: the one that our extra installs.
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "redshift": "redshift+redshift_connector",
}
_NEED_A_CURSOR = ("redshift",)  # its driver would hold a whole result in memory
_PUBLIC_OPTIONS = ("schema", "catalog", "warehouse")


def shown(address: str) -> str:
    """The URL for messages and the history: without the user, the password or any option that could be a secret."""
    url = _parsed(address)
    options = {name: value for name, value in url.query.items() if name in _PUBLIC_OPTIONS}
    return str(sa.URL.create(url.drivername, None, None, url.host, url.port, url.database, options))


def copy_tables(address: str, folder: Path, study: Study | None = None) -> None:
    """Write each of the database's OMOP or Synthea-style tables into `folder`, as TABLE.parquet."""
    options = Options(study.columns, study.is_from_other_files) if study else Options()
    url, label = _parsed(address), shown(address)
    # Snowflake and Databricks take the schema as an option of the connection. Other drivers would refuse it.
    schema = None if url.get_backend_name() in ("snowflake", "databricks") else url.query.get("schema")
    with _connected(url.difference_update_query(["schema"]) if schema else url, label) as connection:
        with _reading(f"the list of tables in {label}"):
            inspector = sa.inspect(connection)
            tables = _find_tables(inspector, str(schema) if schema else None, label)
        selections = {}
        for columns, table in tables:  # a missing column is found before any table is copied
            with _reading(f"the columns of {table.name} in {label}"):
                header = [column["name"] for column in inspector.get_columns(table.name, table.schema)]
            positions = columns.renamed_by(options).positions(header, f"The table {table.name}")
            selections[columns.table] = table, [header[position] for position in sorted({*positions.values()})]
        for name, (table, wanted) in selections.items():
            doing(f"Copying {name} from the database")
            with closing(_batches(connection, table, wanted, label)) as batches:
                _write(batches, wanted, folder / f"{name}.parquet")


def _parsed(address: str) -> sa.URL:
    # With a second @, or one among the options, a part of the password would be taken for the host, and shown.
    if "///" in address[: address.index("://") + 4] or not re.search(r"@.*@|\?\w+=.*@", address):
        try:
            return sa.make_url(address)
        except (ArgumentError, ValueError):
            pass
    raise InputError(
        "The database's URL cannot be read. Write it like postgresql://USER@HOST:PORT/DATABASE, with any other @ as "
        f"%40, and put the password in {PASSWORD}."
    )


@contextmanager
def _connected(url: sa.URL, label: str) -> Iterator[sa.Connection]:
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    backend = url.get_backend_name()
    if backend == "sqlite" and "uri" not in url.query and not Path(url.database or "").is_file():
        raise InputError(
            f"There is no SQLite file {url.database or ''}. Write sqlite:///relative or sqlite:////absolute."
        )
    if backend != "sqlite" and url.password is None and os.environ.get(PASSWORD):
        url = url.set(password=os.environ[PASSWORD])
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool)
        connection = engine.connect()
    except (NoSuchModuleError, ImportError):
        extra = f"Heartline with its extra: pip install '.[{_EXTRAS[backend]}]'" if backend in _EXTRAS else "one"
        raise InputError(f"There is no SQLAlchemy driver for {url.drivername} here. Install {extra}.") from None
    except Exception as error:  # before there is a connection, drivers raise whatever they like
        raise InputError(f"Cannot connect to {label}: {_without_secrets(error, url)}.") from None
    with connection:
        # One snapshot for all tables, so that a load under way cannot give events whose patient is missing.
        if backend == "postgresql":
            connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        yield connection


def _without_secrets(error: Exception, url: sa.URL) -> str:
    text = str(getattr(error, "orig", None) or error)
    secrets = [
        value for name, values in url.normalized_query.items() if name not in _PUBLIC_OPTIONS for value in values
    ]
    for secret in sorted(filter(None, [url.password, *secrets]), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text.strip().partition("\n")[0].rstrip(".")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except HeartlineError:
        raise
    except Exception as error:  # not every dialect wraps its driver's errors
        # Only the kind of error: its text could quote a record.
        kind = type(getattr(error, "orig", None) or error).__name__
        raise HeartlineError(f"Reading {what} failed with {kind}. Check that this user can select from it.") from None


def _find_tables(inspector: sa.Inspector, schema: str | None, label: str) -> list[tuple[Columns, sa.TableClause]]:
    names = {*inspector.get_table_names(schema), *inspector.get_view_names(schema)}
    if inspector.dialect.name == "postgresql":
        names |= {*inspector.get_materialized_view_names(schema), *inspector.get_foreign_table_names(schema)}  # type: ignore[attr-defined]

    def find(table: str) -> str | None:
        found = sorted(name for name in names if name.lower() == table)
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} in {label} could be the {table} table. Keep one.")
        return found[0] if found else None

    readers = [reader for reader in (synthea, omop) if find(reader.REQUIRED[0])]
    if len(readers) != 1:
        has = "both a patients table and" if readers else "neither a patients table nor"
        raise InputError(f"{label} has {has} OMOP's person table. Name the records' schema with ?schema=NAME.")
    for table in readers[0].REQUIRED:
        if not find(table):
            raise InputError(
                f"{label} has no {table} table. If it is in another schema, make a view of it in this one."
            )
    return [(each, sa.table(name, schema=schema)) for each in readers[0].COLUMNS if (name := find(each.table))]


def _batches(
    connection: sa.Connection, table: sa.TableClause, wanted: list[str], label: str
) -> Generator[Sequence[Any], None, None]:
    query: Any = sa.select(*map(sa.column, wanted)).select_from(table)
    with _reading(f"the table {table.name} in {label}"):
        if connection.dialect.name in _NEED_A_CURSOR:
            connection.exec_driver_sql(f"DECLARE records CURSOR FOR {query.compile(connection)}")
            while rows := connection.exec_driver_sql(f"FETCH FORWARD {BATCH_ROWS} FROM records").all():
                yield rows
            connection.exec_driver_sql("CLOSE records")
        else:
            with connection.execute(query.execution_options(yield_per=BATCH_ROWS)) as result:
                yield from result.partitions(BATCH_ROWS)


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
