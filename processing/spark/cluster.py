"""The Spark engine: tasks read the files, Spark shuffles the rows by patient, and each shard runs the stages.

Between tasks, a shard's tables are stored as Arrow bytes. Stages are lazy: they wait until a result is asked for, and
then run together in one task.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel

from heartline.common.errors import HeartlineError
from heartline.processing.engine.counts import Counts, summed
from heartline.processing.engine.memory import shard_budget
from heartline.processing.engine.shard import Shard, Table, open_shard
from heartline.processing.engine.shards import Result, Shards, State, tables_in
from heartline.processing.readers.codings import Coding
from heartline.processing.readers.extract import located
from heartline.processing.readers.files import GZIP_RATIO
from heartline.processing.readers.scan import batches
from heartline.processing.readers.source import Piece, Source
from heartline.processing.records.loading import (
    RawTables,
    compacting_query,
    empty_tables,
    list_codings,
    merge_codings,
    with_hashes,
)

SHARD_BYTES = 256 << 20  # of input, for one shard
_GATHERED_ROWS = 1 << 18
RANGE = 2048  # positions that `in_order` fetches at once. Each is a row or patient, with hundreds of lines
Stage = Callable[[Shard, Any], Any]


def packed(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpacked(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def by_shard(shard: Shard, rows: pa.Table, shards: int, patient: str) -> Iterator[tuple[int, pa.Table]]:
    """Split rows by the SQL expression that gives their patient's number."""
    lines = rows.append_column("_row", pa.array(range(len(rows)), pa.int64()))
    query = f"SELECT coalesce({patient}, 0) % {shards} AS n, list(_row) AS rows FROM lines GROUP BY n"
    for group in shard.arrow(query, lines=lines).to_batches():
        for number, positions in zip(group["n"], group["rows"], strict=True):
            yield number.as_py(), rows.take(positions.values)


@dataclass(frozen=True)
class StoredShard:
    state: Any = None
    tables: dict[Table, bytes] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)


def run_stages(stored: StoredShard | HeartlineError, stages: Iterable[Stage], budget: int) -> Any:
    """Load a stored shard and run the stages. An error is returned, since Spark would lose a raised one's message."""
    if isinstance(stored, HeartlineError):
        return stored
    try:
        with open_shard(budget, threads=1) as shard:
            shard.counts += stored.counts
            for table, data in stored.tables.items():
                shard.append(table, unpacked(data))
            state = stored.state
            for stage in stages:
                state = stage(shard, state)
            return state
    except HeartlineError as error:
        return error


def store(shard: Shard, state: Any) -> StoredShard:
    tables = {table: packed(shard.arrow("FROM rows", rows=table)) for table in set(tables_in(state))}
    return StoredShard(state, tables, shard.counts)


@dataclass(frozen=True)
class Cluster(Shards[State]):
    session: Any
    driver: Shard
    stored: Any  # an RDD with one `StoredShard` in each partition
    persisted: list[Any]  # the RDDs on the workers' disks, for `release`
    stages: tuple[Stage, ...] = ()

    def map(self, stage: Callable[[Shard, State], Result]) -> Shards[Result]:
        return Cluster(self.session, self.driver, self.stored, self.persisted, (*self.stages, stage))

    def persist(self) -> "Cluster[State]":
        return self.with_shards(self._then(store)) if self.stages else self

    def collect(self, query: Callable[[Shard, State], Result]) -> list[Result]:
        return [_raise_if_error(answer) for answer in self._then(query).collect()]

    def counts(self) -> Counts:
        if self.stages:
            return summed(self.collect(lambda shard, _: shard.counts))
        return summed(self.stored.map(lambda each: each.counts).collect())  # with no table loaded

    def gather(self, pick: Callable[[State], Table]) -> Table:
        table = Table.new()
        for data in (
            self.persist().stored.flatMap(lambda each: in_parts(each.tables[pick(each.state)])).toLocalIterator()
        ):
            self.driver.append(table, unpacked(data))
        return table

    def in_order(self, make: Callable[[Shard, State], Iterable[pa.Table]]) -> Iterator[pa.Table]:
        def ranges(shard: Shard, state: Any) -> list[tuple[tuple[int, int], bytes]]:
            found = (each for part in make(shard, state) for each in _by_range(part))
            return [((number, turn), packed(rows)) for turn, (number, rows) in enumerate(found)]

        # The driver fetches one partition at a time, and each has a range of positions from all the shards.
        made = self._then(ranges).flatMap(lambda found: found if isinstance(found, list) else [((-1, 0), found)])
        keys = made.persist(StorageLevel.DISK_ONLY).keys()
        self.persisted.append(made)
        last, _ = keys.max()
        shuffled = made.partitionBy(last + 2, lambda key: key[0] + 1).glom()
        for found in filter(None, shuffled.toLocalIterator(prefetchPartitions=True)):
            rows = pa.concat_tables(
                unpacked(_raise_if_error(data)) for _, data in sorted(found, key=lambda each: each[0])
            )
            yield rows.take(np.argsort(rows.column(0).to_numpy(), kind="stable"))

    def with_shards(self, stored: Any) -> "Cluster[Any]":
        """Compute and persist an RDD of `StoredShard`, and release the earlier ones."""
        errors = stored.persist(StorageLevel.DISK_ONLY).filter(lambda each: isinstance(each, HeartlineError)).collect()
        release(self.persisted)
        self.persisted.append(stored)
        if errors:
            raise errors[0]
        return replace(self, stored=stored, stages=())

    def _then(self, last: Stage) -> Any:
        return self.stored.map(partial(run_stages, stages=(*self.stages, last), budget=shard_budget()))


def _by_range(rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Cut sorted rows into ranges of positions. An empty table gives one empty range, which keeps its columns."""
    numbers, firsts = np.unique(rows.column(0).to_numpy() // RANGE, return_index=True)
    for number, first, end in zip(numbers.tolist() or [0], [0, *firsts[1:]], [*firsts[1:], len(rows)], strict=True):
        yield number, rows.slice(first, end - first)


def in_parts(data: bytes, rows: int = _GATHERED_ROWS) -> Iterator[bytes]:
    table = unpacked(data)
    return (packed(table.slice(start, rows)) for start in range(0, len(table) or 1, rows))


def release(persisted: list[Any]) -> None:
    while persisted:
        persisted.pop().unpersist()


def load(
    session: Any, driver: Shard, source: Source, persisted: list[Any]
) -> tuple[Cluster[RawTables], list[Coding], Counts]:
    """Read a source in Spark's tasks, and shuffle its rows into shards by patient."""
    context = session.sparkContext
    size = sum(piece.size * (GZIP_RATIO if piece.label.lower().endswith(".gz") else 1) for piece in source.pieces)
    count = max(2, context.defaultParallelism, -(-size // SHARD_BYTES))
    tasks = max(1, min(len(source.pieces), 4 * count))
    read = context.parallelize(list(enumerate(source.pieces)), tasks)
    # What the tasks have to tell the driver goes to a partition of its own, after those of the shards.
    parts = read.mapPartitions(partial(_read, shards=count, is_staged=source.is_staged)).partitionBy(count + 1, int)
    reports = context.runJob(parts.values(), list, [count])
    counts, codings = zip(
        *(_raise_if_error(report) for _, report in sorted(reports, key=lambda each: each[0])), strict=True
    )
    assemble = partial(_assemble, budget=shard_budget())
    shards = parts.mapPartitionsWithIndex(lambda number, found: [assemble(found)] if number < count else [])
    cluster: Cluster[RawTables] = Cluster(session, driver, None, persisted).with_shards(shards)
    return cluster, source.resolve_codings(merge_codings(line for lines in codings for line in lines)), summed(counts)


def _read(pieces: Iterable[tuple[int, Piece]], shards: int, is_staged: bool) -> Iterator[tuple[int, Any]]:
    """A task's rows, keyed by their shard, and last its counts and codings or its error, keyed for the driver."""
    counts, codings = Counts(), list[tuple]()
    last_piece = 0  # the driver sorts the tasks' reports by this, so that it raises the error that comes first

    def extracts() -> Iterator[Any]:
        nonlocal last_piece
        for number, piece in pieces:
            last_piece = number
            for block in piece.blocks():
                yield number, block()

    report: Any = counts, codings
    try:
        with open_shard(threads=1) as shard:
            for table, rows in batches(located(extracts()), counts):
                if table == "events" and not is_staged:
                    rows = with_hashes(shard, rows)
                    codings += list_codings(shard, rows)
                if not is_staged:
                    rows = shard.arrow(compacting_query(table), rows=rows)
                for number, part in by_shard(shard, rows, shards, "patient"):
                    yield number, (table, packed(part))
    except HeartlineError as error:
        report = error
    except OSError as error:
        report = HeartlineError(f"A Spark worker cannot read the records: {error.strerror or error}")
    yield shards, (last_piece, report)


def _assemble(parts: Iterable[tuple[int, tuple[str, bytes]]], budget: int) -> Any:
    def fill(shard: Shard, nothing: None) -> RawTables:
        raw = empty_tables(shard)
        for _, (table, data) in parts:
            shard.append(getattr(raw, table), unpacked(data))
        return raw

    return run_stages(StoredShard(), (fill, store), budget)


def _raise_if_error(result: Any) -> Any:
    if isinstance(result, HeartlineError):
        raise result
    return result
