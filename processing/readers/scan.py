"""Reading an export on one machine: one thread reads the files in order while others parse them."""

import os
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from heartline.common.threads import in_turn
from heartline.processing.engine.counts import Counts
from heartline.processing.readers.extract import TABLES, Block, Extract, located
from heartline.processing.readers.source import Source

_BATCH_ROWS = 1 << 19  # DuckDB takes one large batch much faster than several small ones
_BATCH_BLOCKS = 64


def schema(table: str) -> pa.Schema:
    return pa.schema([("origin", pa.int64()), *((name, pa.string()) for name in TABLES[table])])


def scan(source: Source, counts: Counts) -> Iterator[tuple[str, pa.Table]]:
    """Batches of each of the `TABLES`, in file order. What the readers count is added to `counts`."""
    return batches(located(_parsed(source)), counts)


def batches(extracts: Iterator[Extract], counts: Counts) -> Iterator[tuple[str, pa.Table]]:
    waiting: dict[str, list[pa.Table]] = {name: [] for name in TABLES}
    rows = dict.fromkeys(TABLES, 0)
    for extract in extracts:
        counts += extract.counts
        for name, table in extract.tables.items():
            waiting[name].append(table)
            rows[name] += len(table)
            if rows[name] >= _BATCH_ROWS or len(waiting[name]) >= _BATCH_BLOCKS:
                yield name, pa.concat_tables(waiting[name])
                waiting[name], rows[name] = [], 0
    yield from ((name, pa.concat_tables(tables)) for name, tables in waiting.items() if tables)


def _parsed(source: Source) -> Iterator[tuple[int, Extract]]:
    def parse(piece: int, block: Block) -> tuple[int, Extract]:
        return piece, block()

    jobs = (partial(parse, number, block) for number, piece in enumerate(source.pieces) for block in piece.blocks())
    # JSON is parsed by Python, where threads gain nothing and each would hold a bundle.
    return in_turn(jobs, 1 if source.format.name == "fhir" else os.cpu_count() or 1)
