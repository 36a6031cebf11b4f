"""Deciding from a column's values whether its dates are day-first, and whether its decimal mark is a comma."""

from collections import Counter, defaultdict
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
STRAY_MARK = 0.001  # under this share of a table's decimal marks, the other mark is a slip of the hand
HUNDREDS = "hundreds"  # shown by a whole number of three digits or more, unless it is a placeholder of nines
EITHER = "either"  # shown by a number whose mark could be decimal or for thousands
# By table, or for events by coding, then by column, and by the date order or decimal mark that a cell shows.
Evidence = Counter[tuple[str | int, str, str]]


@dataclass(frozen=True)
class Conventions:
    day_first: list[str]  # columns, as "source.role"
    decimal_commas: list[str]  # the sources in which that is the one usual mark
    decimal_marks: dict[int, str]  # by coding: the usual marks of its source, with any that its own values show
    in_hundreds: set[int]  # the codings in which 1.234 is no decimal, whatever the rest of their table shows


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


def with_distinct_values(shard: Shard, raw: RawTables) -> tuple[RawTables, Table]:
    """The tables, and the `count` of events for each `coding` and `value`."""
    values = "SELECT coding, value, count(*) AS count FROM events WHERE value IS NOT NULL GROUP BY ALL"
    return raw, shard.make(values, events=raw.events)


def find_evidence(shard: Shard, state: tuple[RawTables, Table]) -> Evidence:
    """The date orders and decimal marks that each column's cells show, in tables `with_distinct_values`."""
    (raw, values), evidence = state, Evidence()
    for table, roles in DATE_COLUMNS.items():
        for role in roles:
            for key, finding in date_orders(
                shard, getattr(raw, table), role, "coding" if table == "events" else "source"
            ):
                evidence[key, role, finding] += 1
    for coding, shown, count in shard.run(
        f"""SELECT coding, shown, sum(count)::BIGINT FROM texts JOIN (
            SELECT value, CASE WHEN could_be_thousands(value) THEN '{EITHER}'
                WHEN regexp_full_match(value, '[1-9][0-9][0-9]+') AND ltrim(value, '9') <> '' THEN '{HUNDREDS}'
                ELSE decimal_mark(without_limit(cell(value))) END AS shown
            FROM (SELECT DISTINCT value FROM texts)) USING (value) GROUP BY ALL""",
        texts=values,
    ):
        if shown:
            evidence[coding, "value", shown] = count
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


def decide_conventions(evidence: Evidence, sources: Mapping[int, str], study: Study) -> Conventions:
    """`sources` gives each coding's table."""
    by_column = defaultdict[tuple[str, str], Counter[str]](Counter)
    for (key, role, finding), count in evidence.items():
        by_column[sources[key] if isinstance(key, int) else key, role][finding] += count
    day_first, usual = [], defaultdict[str, list[str]](list)
    for (source, role), shown in sorted(by_column.items()):
        if role == "value":
            usual[source] = [mark for mark in ",." if shown[mark] > STRAY_MARK * (shown[","] + shown["."])]
        elif _is_day_first(set(shown), f"column {_column_name(source, role)} of {source}", study):
            day_first.append(f"{source}.{role}")
    marks = {
        coding: "".join(mark for mark in ",." if mark in usual[source] or evidence[coding, "value", mark])
        for coding, source in sources.items()
    }
    in_hundreds = {coding for coding in sources if _is_in_hundreds(evidence, coding)}
    return Conventions(day_first, [source for source in usual if usual[source] == [","]], marks, in_hundreds)


def _is_in_hundreds(evidence: Evidence, coding: int) -> bool:
    """Whether a coding has large whole numbers, next to no clear decimals, and too many of the former for slips."""
    hundreds, either, commas, points = (evidence[coding, "value", each] for each in (HUNDREDS, EITHER, ",", "."))
    return hundreds > max(10 * (commas + points), either / 10, 2)


def _column_name(source: str, role: str) -> str:
    """The usual name of a table's column, for messages."""
    for columns in (each for format in known_formats().values() for each in format.columns):
        if columns.table == source:
            return {**columns.required, **columns.optional}.get(role, [role])[0]
    return role
