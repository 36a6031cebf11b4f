"""Loading the readers' rows into a shard in a compact form, before any of them is checked.

Each patient's id is replaced by its hash. So is each event's coding, whose text is then stored just once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.engine.counts import Counts
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.arrays import integers, take_rows, to_numpy
from heartline.processing.readers.codings import CODING, Coding
from heartline.processing.readers.extract import TABLES
from heartline.processing.readers.scan import scan, schema
from heartline.processing.readers.source import Source

# Captures the time as written, without its zone.
_ZONED = r"^([\d-]{10}[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)\d*(?:Z|[-+][\d:]+)?$"
# To save memory, an ISO time is parsed at once, and a long value in words is replaced by the word 'text'. Each CASE
# tests for the commonest spelling first.
_MOMENT = f"""CASE WHEN strlen(text) = 20 AND suffix(text, 'Z') THEN try_cast(text AS TIMESTAMP)
    WHEN is_iso(text) THEN try_cast(text AS TIMESTAMP)
    WHEN text LIKE '____-__-__%' THEN try_cast(nullif(regexp_extract(text, '{_ZONED}', 1), '') AS TIMESTAMP) END"""
_EVENTS = """SELECT origin, patient, coding, moment, CASE WHEN moment IS NULL THEN time END AS time, until,
        CASE WHEN strlen(value) <= 12 THEN value
            WHEN NOT could_be_number(value) AND NOT suffix(value, '  ') THEN 'text'
            WHEN strlen(trim(value)) > 12 AND regexp_matches(value, '[a-df-z]') THEN 'text'
            ELSE trim(value) END AS value,
        visit_number AS visit
    FROM rows"""
_NUMBERS = {"patient": pa.uint64(), "coding": pa.uint64(), "moment": pa.timestamp("us"), "visit_number": pa.uint64()}


@dataclass(frozen=True)
class RawTables:
    """The readers' `TABLES` with `patient` for `patient_id`, which only `people` keeps."""

    people: Table
    traits: Table
    deaths: Table
    periods: Table
    events: Table  # origin, patient, coding, moment or else time, until, value, visit


def compacting_query(table: str) -> str:
    """The query that turns a reader's `rows` into one of the `RawTables`. Events must come `with_hashes`."""
    if table == "events":
        return _EVENTS
    cleaned = "SELECT * REPLACE (clean_id(patient_id) AS patient_id) FROM rows"
    columns = "*" if table == "people" else "* EXCLUDE (patient_id)"
    return f"SELECT {columns}, id_number(patient_id) AS patient FROM ({cleaned})"


def with_hashes(shard: Shard, events: pa.Table) -> pa.Table:
    """A reader's events with hashes of their patient, coding and visit, and with ISO times parsed."""
    ids = "SELECT id_number(id) FROM (SELECT clean_id({}) AS id FROM rows)"
    # Most tables fill few of a coding's columns, and reading an empty one takes as long as reading a full one.
    texts = [name if events[name].null_count < len(events) else "NULL::VARCHAR" for name in CODING]
    columns = {
        "patient": _by_runs(shard, ids.format("text"), events["patient_id"]),
        "coding": shard.column(f"SELECT hash({', '.join(texts)}) FROM rows", events),
        "moment": _by_runs(shard, f"SELECT {_MOMENT} FROM rows", events["time"]),
        "visit_number": pa.nulls(len(events), pa.uint64()),
    }
    if events["visit"].null_count < len(events):
        columns["visit_number"] = _by_runs(shard, ids.format("nullif(text, '0')"), events["visit"])
    return pa.table(dict(zip(events.column_names, events.columns, strict=True)) | columns)


def _by_runs(shard: Shard, query: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Apply a query to each cell's `text`, once for each run of equal neighbours."""
    runs = pc.run_end_encode(cells).chunks
    found = shard.column(query, pa.table({"text": pa.chunked_array([each.values for each in runs])}))
    lengths = np.concatenate([np.diff(to_numpy(each.run_ends), prepend=0) for each in runs])
    return found.take(integers(np.repeat(np.arange(len(lengths)), lengths)))


def empty_tables(shard: Shard) -> RawTables:
    schemas = {name: schema(name) for name in TABLES}
    schemas["events"] = pa.unify_schemas([schemas["events"], pa.schema(_NUMBERS)])
    no_rows = {name: pa.Table.from_batches([], each) for name, each in schemas.items()}
    return RawTables(
        *(shard.make_empty(compacting_query(field.name), rows=no_rows[field.name]) for field in fields(RawTables))
    )


def list_codings(shard: Shard, events: pa.Table) -> list[tuple]:
    """A line for each coding and description among events `with_hashes`, for `merge_codings`."""
    # Grouping by hash, and taking the texts from one row of each group, is twice as fast as grouping by the texts.
    # Listing each group's patients is slow too. So each patient sets one of 63 bits, and ten set bits prove ten
    # patients. Only the other groups are listed.
    groups = shard.run(
        f"""WITH groups AS MATERIALIZED (
            SELECT coding, hash(description) AS text, min(n) AS n, count(*) AS count,
                bit_count(bit_or(1::BIGINT << (patient % 63)::INT)) >= {MIN_PATIENTS} AS is_shared
            FROM events GROUP BY ALL),
        others AS (
            SELECT coding, hash(description) AS text, min(DISTINCT patient, {MIN_PATIENTS}) AS patients FROM events
            WHERE coding IN (SELECT coding FROM groups WHERE NOT is_shared) GROUP BY ALL)
        SELECT n, count, if(is_shared, range({MIN_PATIENTS})::UBIGINT[], patients)
        FROM groups LEFT JOIN others USING (coding, text) ORDER BY n""",
        events=events.append_column("n", integers(np.arange(len(events)))),
    )
    found = take_rows(
        events.select(["coding", *CODING, "description"]), np.array([first for first, *_ in groups], np.int64)
    )
    cells = zip(*found.to_pydict().values(), strict=True)
    return [(*texts, *numbers) for texts, (_, *numbers) in zip(cells, groups, strict=True)]


def merge_codings(lines: Iterable[tuple]) -> list[Coding]:
    """Merge the lines of all batches into codings, each with its commonest description that ten patients share."""
    rows: dict[tuple, Counter[str]] = defaultdict(Counter)
    patients: dict[tuple, set[int]] = defaultdict(set)
    for *key, description, count, some_patients in lines:
        text = (description or "").strip()
        rows[tuple(key)][text] += count
        patients[*key, text].update(some_patients or ())
    codings = []
    for (number, *cells), by_text in sorted(rows.items(), key=lambda item: item[0][0]):
        having = {text: patients[number, *cells, text] for text in by_text}
        shared = sorted(text for text in by_text if text and len(having[text]) >= MIN_PATIENTS)
        texts: dict[str, Any] = {name: cell or "" for name, cell in zip(CODING, cells, strict=True)}
        codings.append(
            Coding(
                number,
                **texts,
                description=max(shared, key=by_text.__getitem__, default=""),
                rows=by_text.total(),
                patients=tuple(sorted(set().union(*having.values()))[:MIN_PATIENTS]),
                search_text=max(sorted(filter(None, by_text)), key=by_text.__getitem__, default=""),
            )
        )
    return codings


def load(shard: Shard, source: Source) -> tuple[RawTables, list[Coding], Counts]:
    """Read a whole source into one shard."""
    raw, counts, lines = empty_tables(shard), Counts(), []
    for table, rows in scan(source, counts):
        if table == "events" and not source.is_staged:
            rows = with_hashes(shard, rows)
            lines += list_codings(shard, rows)
        query = "FROM rows" if source.is_staged else compacting_query(table)
        shard.run(f"INSERT INTO {getattr(raw, table).name} BY NAME {query}", rows=rows)
    return raw, source.resolve_codings(merge_codings(lines)), counts
