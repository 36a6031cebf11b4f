"""Running a user's PySpark step: the shards' rows become one DataFrame, and its result goes back to the shards."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from heartline.common.errors import InputError
from heartline.processing.custom.languages import call
from heartline.processing.custom.trials import Others, Trials, store_result
from heartline.processing.engine.memory import shard_budget
from heartline.processing.engine.shard import Shard, open_shard
from heartline.processing.engine.shards import Shards
from heartline.processing.spark.cluster import (
    Cluster,
    StoredShard,
    by_shard,
    in_parts,
    packed,
    run_stages,
    store,
    unpacked,
)
from heartline.processing.study.sections import Step

_BATCH_ROWS = 1 << 16


def run_pyspark_step(shards: Shards[Trials[Others]], step: Step, trials: int) -> Shards[Trials[Others]]:
    cluster = shards.persist()
    assert isinstance(cluster, Cluster)  # `check_engine` has seen to it
    session, count = cluster.session, cluster.stored.count()
    shape = cluster.stored.map(lambda each: unpacked(each.tables[each.state.given[0]]).schema).first()
    schema = from_arrow_schema(shape, prefer_timestamp_ntz=True)
    results = []
    for trial in range(trials):
        parts = cluster.stored.flatMap(partial(_parts, trial=trial))
        given = session.createDataFrame(parts, "rows binary").mapInArrow(
            partial(_to_rows, schema=to_arrow_schema(schema)), schema
        )
        made = call(step, given)
        if not isinstance(made, DataFrame) or "patient_id" not in made.columns:
            raise InputError(
                f"The step '{step.name}' must return a PySpark DataFrame that keeps the column patient_id."
            )
        routed = made.mapInArrow(partial(_to_parts, shards=count), "shard long, rows binary").rdd
        results.append(routed.map(partial(_keyed, trial=trial)))
    numbered = cluster.stored.mapPartitionsWithIndex(lambda number, found: ((number, each) for each in found))
    merged = session.sparkContext.union([numbered, *results]).partitionBy(count, int)
    try:
        return cluster.with_shards(merged.mapPartitions(partial(_add_results, step=step, budget=shard_budget())))
    except (Py4JJavaError, PySparkException):
        raise InputError(
            f"The step '{step.name}' failed on the data. Try {step.function} in a Spark session."
        ) from None


def _keyed(row: Any, trial: int) -> tuple[int, tuple[int, bytes]]:
    return row.shard, (trial, bytes(row.rows))


def _parts(stored: StoredShard, trial: int) -> Iterator[tuple[bytes]]:
    return ((part,) for part in in_parts(stored.tables[stored.state.given[trial]], _BATCH_ROWS))


def _to_rows(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for data in batch["rows"].to_pylist():
            yield from unpacked(data).cast(schema).to_batches()


def _to_parts(batches: Iterable[pa.RecordBatch], shards: int) -> Iterator[pa.RecordBatch]:
    with open_shard(threads=1) as shard:
        for batch in batches:
            for number, part in by_shard(
                shard, pa.Table.from_batches([batch]), shards, "id_number(patient_id::VARCHAR)"
            ):
                yield pa.record_batch({"shard": [number], "rows": [packed(part)]})


def _add_results(items: Iterable[tuple[int, Any]], step: Step, budget: int) -> Iterator[Any]:
    found = [item for _, item in items]
    parts = [item for item in found if not isinstance(item, StoredShard)]

    def add(shard: Shard, trials: Trials[Others]) -> Trials[Others]:
        made = [
            store_result(shard, step, given, (unpacked(data) for number, data in parts if number == trial))
            for trial, given in enumerate(trials.given)
        ]
        return replace(trials, made=made)

    yield run_stages(next(item for item in found if isinstance(item, StoredShard)), (add, store), budget)
