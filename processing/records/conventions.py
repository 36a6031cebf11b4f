"""Deciding from a column's values whether its dates are day-first, and whether its decimal mark is a comma."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from heartline.common.errors import InputError
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.source import known_formats
from heartline.processing.records.loading import RawTables
from heartline.processing.study import Study

DATE_COLUMNS = {
    "people": ("birth", "death", "follow_start", "follow_end"),
    "deaths": ("death",),
    "periods": ("follow_start", "follow_end"),
    "events": ("time", "until"),
}
Evidence = Counter[tuple[str, str, str]]  # by table, column, and the date order or decimal mark that a cell shows


@dataclass(frozen=True)
class Conventions:
    day_first: list[str]  # columns, as "source.role"
    decimal_marks: dict[str, str]  # by source: the marks that its values show to be decimal


def date_orders(shard: Shard, rows: Table, role: str, key: str) -> list[tuple]:
    """For each `key`, the orders in which this column's dates can be read, where the order matters."""
    odd = f"SELECT DISTINCT {key} AS key, {role} AS text FROM rows WHERE {role} <> '' AND NOT is_iso({role})"
    if not shard.run(f"{odd} LIMIT 1", rows=rows):  # the query below is slow to plan, and few columns need it
        return []
    return shard.run(
        f"""SELECT DISTINCT key, CASE WHEN month_first IS NULL THEN 'day-first'
            WHEN day_first IS NULL THEN 'month-first' ELSE 'either order' END
        FROM (SELECT key, first_day(words, true) AS day_first, first_day(words, false) AS month_first
            FROM (SELECT key, date_words(text) AS words FROM ({odd})))
        WHERE day_first IS DISTINCT FROM month_first""",
        rows=rows,
    )


def with_distinct_values(shard: Shard, raw: RawTables, sources: Mapping[int, str]) -> tuple[RawTables, Table]:
    """The tables, and each distinct `value` of the events with its `source`. `sources` gives each coding's table."""
    tables = sorted(set(sources.values()))
    # Numbers are quicker to group by than text.
    values = shard.make(
        """SELECT ($tables::VARCHAR[])[place] AS source, value
        FROM (SELECT DISTINCT place, value FROM events JOIN places USING (coding) WHERE value IS NOT NULL)""",
        events=raw.events,
        tables=tables,
        places=shard.make_from(
            {"coding": "UBIGINT", "place": "TINYINT"},
            [(coding, tables.index(name) + 1) for coding, name in sources.items()],
        ),
    )
    return raw, values


def find_evidence(shard: Shard, state: tuple[RawTables, Table], sources: Mapping[int, str]) -> Evidence:
    """The date orders and decimal marks that each column's cells show, in tables `with_distinct_values`."""
    (raw, values), evidence = state, Evidence()
    for table, roles in DATE_COLUMNS.items():
        for role in roles:
            for key, finding in date_orders(
                shard, getattr(raw, table), role, "coding" if table == "events" else "source"
            ):
                evidence[sources.get(key, key), role, finding] += 1
    found = shard.run("SELECT DISTINCT source, decimal_mark(without_limit(cell(value))) FROM texts", texts=values)
    evidence.update((source, "value", mark) for source, mark in found if mark)
    return evidence


def _is_day_first(evidence: set[str], column: str, study: Study) -> bool:
    if study.date_order:
        return study.date_order == "day-first"
    if {"day-first", "month-first"} <= evidence:
        raise InputError(f"The {column} has both day-first and month-first dates. Write them all as YYYY-MM-DD.")
    if evidence == {"either order"}:
        raise InputError(
            f"Cannot tell whether dates in the {column} are day-first or month-first. Put "
            'date_order = "day-first" or "month-first" in the study.'
        )
    return "day-first" in evidence


def has_day_first_dates(shard: Shard, rows: Table, column: str, label: str, study: Study) -> bool:
    """Whether one column of a table is day-first. Messages call it `label`."""
    return _is_day_first({order for _, order in date_orders(shard, rows, column, "true")}, label, study)


def decide_conventions(evidence: Evidence, study: Study) -> Conventions:
    day_first, marks = [], {}
    for source, role in sorted({key[:2] for key in evidence}):
        shown = {finding for *column, finding in evidence if column == [source, role]}
        if role == "value":
            marks[source] = "".join(sorted(shown))
        elif _is_day_first(shown, f"column {_column_name(source, role)} of {source}", study):
            day_first.append(f"{source}.{role}")
    return Conventions(day_first, marks)


def _column_name(source: str, role: str) -> str:
    """The usual name of a table's column, for messages."""
    for columns in (each for format in known_formats().values() for each in format.columns):
        if columns.table == source:
            return {**columns.required, **columns.optional}.get(role, [role])[0]
    return role
