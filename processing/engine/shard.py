"""A shard: some of the patients with all their records, in DuckDB. One machine has one shard, and Spark has many."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from heartline.common.errors import HeartlineError
from heartline.common.scratch import scratch_folder
from heartline.processing.engine.counts import Counts
from heartline.processing.engine.memory import shard_budget, working_memory
from heartline.processing.notation import MACROS

Parameters = dict[str, Any] | None
Result = TypeVar("Result")
PARAMETER = re.compile(r"\$([a-z_][a-z_0-9]*)")


@dataclass(frozen=True)
class Table:
    """A table in a shard. Stages take tables and return new ones, and never change one that they were given."""

    name: str

    @classmethod
    def new(cls) -> "Table":
        return cls(f"t{uuid.uuid4().hex}")


class Shard:
    """A DuckDB connection with helpers for running SQL.

    The helpers take what the SQL uses as keyword arguments. A table appears in the SQL under its keyword, and any other
    value as the parameter `$keyword`, as in `shard.make("FROM rows WHERE age > $least", rows=rows, least=18)`.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, threads: int, budget: int) -> None:
        self.connection, self.threads = connection, threads
        self.counts, self.tables = Counts(), set[Table]()
        self._budget = budget
        self._limit_memory(working_memory(budget, threads))

    def apply(self, stage: Callable[["Shard", Any], Result], state: Any) -> tuple[Result, Counts]:
        """Run a stage, and return its result with the counts of this run alone."""
        self.counts = Counts()
        return stage(self, state), self.counts

    @contextmanager
    def keeping_order(self) -> Iterator[None]:
        """Within this block, results keep the order of their rows. DuckDB is otherwise free to shuffle them."""
        self.run("SET preserve_insertion_order = true")
        yield
        self.run("SET preserve_insertion_order = false")

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        [(threads,)] = self.run("SELECT current_setting('threads')")
        self.run("SET threads = 1")
        yield
        self.run(f"SET threads = {threads}")

    def run(self, sql: str, /, **given: Any) -> list[Any]:
        """A query's rows, as tuples."""
        return self._try(self._fetch, with_names(sql, given), given)

    def arrow(self, sql: str, /, **given: Any) -> pa.Table:
        """A query's result, as an Arrow table."""
        return self._try(self._fetch_arrow, with_names(sql, given), given)

    def column(self, sql: str, rows: pa.Table) -> pa.ChunkedArray:
        """A value that a query works out from each of the `rows`, in their order."""
        with self.keeping_order():
            return self.arrow(sql, rows=rows).column(0)

    def parts(self, sql: str, rows: int, /, **given: Any) -> Iterator[pa.Table]:
        """Stream a query's result: first an empty part, then `rows` at a time. Run no other query until it ends."""

        def start(sql: str, parameters: Parameters) -> pa.RecordBatchReader:
            return self.connection.sql(sql, params=parameters).to_arrow_reader(rows)

        reader = self._try(start, with_names(sql, given), given)
        yield pa.Table.from_batches([], reader.schema)
        try:
            yield from (pa.Table.from_batches([batch]) for batch in reader)
        except OSError as error:  # Arrow passes on only the words of DuckDB's error
            kind = duckdb.OutOfMemoryException if "Out of Memory" in str(error) else RuntimeError
            raise kind(str(error)) from None

    def make(self, sql: str, /, **given: Any) -> Table:
        """Store a query's result as a new table."""
        table = Table.new()
        self._try(self._fetch, f"CREATE TABLE {table.name} AS {with_names(sql, given)}", given)
        self.tables.add(table)
        return table

    def make_empty(self, sql: str, /, **given: Any) -> Table:
        """A table with a query's columns, where the query is known to give no rows."""
        return self.make(sql, **given)

    def view(self, sql: str, /, **tables: Table) -> Table:
        """A subquery that can be passed like a table, which saves a copy. A stage must not return one."""
        return Table(f"({with_names(sql, tables)})")

    def write(self, sql: str, file: Path, options: str = "", /, **given: Any) -> None:
        """Write a query's result as Parquet, with these options of DuckDB's COPY."""
        options = f"FORMAT parquet, {options}" if options else "FORMAT parquet"
        statement = f"COPY ({with_names(sql, given)}) TO $file ({options})"
        self._try(self._fetch, statement, given | {"file": str(file.absolute())})

    def make_from(self, columns: dict[str, str], rows: Sequence[Sequence[Any]]) -> Table:
        """A small table from Python's values, with each column's SQL type."""
        # As one JSON text, because DuckDB converts a list of Python objects very slowly.
        return self.make(
            f"SELECT unnest(line) FROM (SELECT unnest(from_json($rows, '{json.dumps([columns])}')) AS line)",
            rows=json.dumps([dict(zip(columns, row, strict=True)) for row in rows], default=str),
        )

    def append(self, table: Table, rows: pa.Table) -> Table:
        """Add rows to a table that is still being made. The first rows give it its columns."""
        statement = "INSERT INTO {} BY NAME" if table in self.tables else "CREATE TABLE {} AS"
        self.run(f"{statement.format(table.name)} FROM incoming", incoming=rows)
        self.tables.add(table)
        return table

    def without_columns(self, table: Table, *names: str) -> Table:
        """Drop columns in place, which saves a copy. Use it only on a table that the same stage has made."""
        for name in names:
            self.run(f"ALTER TABLE {table.name} DROP {name}")
        return table

    def columns(self, table: Table) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.run(f"DESCRIBE FROM {table.name}")}

    def size(self, table: Table) -> int:
        return self.run(f"SELECT count(*) FROM {table.name}")[0][0]

    def drop(self, *tables: Table) -> None:
        for table in self.tables.intersection(tables):
            self.run(f"DROP TABLE {table.name}")
            self.tables.remove(table)

    def _limit_memory(self, limit: int) -> None:
        self.connection.execute(f"SET memory_limit = '{limit} bytes'")
        self._limit = limit

    def _fetch(self, sql: str, parameters: Parameters) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def _fetch_arrow(self, sql: str, parameters: Parameters) -> pa.Table:
        return self.connection.sql(sql, params=parameters).to_arrow_table()

    def _try(self, execute: Callable[[str, Parameters], Result], sql: str, given: dict[str, Any]) -> Result:
        """Execute a statement. If it runs out of memory, raise the limit to the whole budget and try once more."""
        outside = {name: value for name, value in given.items() if isinstance(value, pa.Table)}
        for name, table in outside.items():
            self.connection.register(name, table)
        parameters = {name: given[name] for name in PARAMETER.findall(sql) if name in given} or None
        try:
            result = execute(sql, parameters)
        except duckdb.OutOfMemoryException:
            if self._limit == self._budget:
                raise
            self._limit_memory(self._budget)
            result = execute(sql, parameters)  # a statement that fails has changed nothing
        for name in outside:
            self.connection.unregister(name)
        return result


def with_names(sql: str, given: dict[str, Any]) -> str:
    """The statement with a WITH clause that gives each table its keyword. This is quicker than creating views."""
    named = [
        f'"{name}" AS NOT MATERIALIZED (FROM {each.name})' for name, each in given.items() if isinstance(each, Table)
    ]
    if not named:
        return sql
    return f"WITH {', '.join(named)}" + (f", {sql.removeprefix('WITH ')}" if sql.startswith("WITH ") else f" {sql}")


@contextmanager
def open_shard(budget: int | None = None, threads: int | None = None, kind: type[Shard] = Shard) -> Iterator[Shard]:
    """A database that spills to a private temporary folder, and takes at most `budget` bytes of memory."""
    budget = budget or shard_budget(threads)
    with scratch_folder() as spill:
        config: dict[str, Any] = {
            "temp_directory": str(spill),
            "preserve_insertion_order": False,
            # These tables live for a second or two, so compressing them would cost more than it saves.
            "checkpoint_threshold": "1TB",
            "enable_optimistic_write": False,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=config | ({"threads": threads} if threads else {})) as connection:
            shard = kind(connection, threads or os.cpu_count() or 1, budget)
            try:
                # A row group is a thread's unit of work. At the default size, a small table would get one thread.
                shard.run("ATTACH ':memory:' AS shard (ROW_GROUP_SIZE 32768); USE shard")
                shard.run(MACROS)
                hide_progress(connection)
                yield shard
            except duckdb.OutOfMemoryException:
                raise HeartlineError(
                    f"The build's tables need more than {budget / 1e6:,.0f} MB of memory, or more room on the disk. "
                    "Raise HEARTLINE_MEMORY_LIMIT, or point TMPDIR at a larger disk. On AWS, take a larger instance "
                    "for memory, or raise --volume-gb for the disk."
                ) from None
            except duckdb.IOException as error:
                raise HeartlineError(f"Cannot write: {str(error).splitlines()[0]}") from None
            except (duckdb.InterruptException, RuntimeError) as error:
                if "interrupt" in str(error).lower():
                    raise KeyboardInterrupt from None
                raise


def hide_progress(connection: duckdb.DuckDBPyConnection) -> None:
    # In Jupyter without ipywidgets, DuckDB refuses any change to this setting, and draws no bar anyway.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
