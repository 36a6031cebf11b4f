"""Finding whose each raw row is, and when it was known. A raw table says neither, so its values must show it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.readers.columns import PATIENT, plain_name
from heartline.processing.views.plan import Plan
from heartline.processing.views.raw_tables import TEXT, RawTable, raw
from heartline.processing.views.results import Result

_MOST_IDS = 0.9


@dataclass(frozen=True)
class RawKeys:
    patient: str
    dates: list[str]  # every column of them
    day: str | None  # SQL for the first of a row's dates, but for those that never vary in a patient, such as birth


def as_id(column: str) -> str:
    return f"clean_id({quoted(column)}::VARCHAR)"


def as_day(column: str, kind: str) -> str:
    return f"try(as_date({quoted(column)}))" if kind == TEXT else f"try_cast({quoted(column)} AS DATE)"


def find_keys(
    shard: Shard, plan: Plan, tables: Mapping[str, RawTable], views: Mapping[str, Result], ids: Table
) -> dict[str, RawKeys]:
    """The keys of each raw table that has a column of the patients' `ids`."""
    found = {}
    for table, patient in _patient_columns(shard, plan, tables, views, ids).items():
        types = tables[table].types
        dates = [name for name, kind in types.items() if name != patient and _holds_dates(shard, table, name, kind)]
        days = [as_day(name, types[name]) for name in dates if _varies(shard, table, name, patient)]
        found[table] = RawKeys(patient, dates, f"least({', '.join(days)})" if days else None)
    return found


def _patient_columns(
    shard: Shard, plan: Plan, tables: Mapping[str, RawTable], views: Mapping[str, Result], ids: Table
) -> dict[str, str]:
    """Small numbers look like anyone's ids, so a name must suggest a column before its values can settle it."""
    names = {view.patient.lower() for view in views.values()}
    for view in (view for view in plan.views if view.name in views):
        renaming = rf'(?:"([^"]+)"|(\w+))(?:::\w+)?\s+AS\s+"?{re.escape(views[view.name].patient)}\b'
        names |= {(quoted or plain).lower() for quoted, plain in re.findall(renaming, view.sql, re.IGNORECASE)}
    overlaps = {
        (table, name): _overlap(shard, table, name, ids)
        for table, loaded in tables.items()
        for name in loaded.types
        if name.lower() in names or PATIENT.fullmatch(plain_name(name))
    }
    chosen: dict[str, str] = {}
    # Many tables number their own rows in a column called id. It is the patient's only in the table of patients.
    of_people = {table for name, view in views.items() if view.is_of_people for table in plan.behind(name)}
    for (table, name), (of_smaller, _) in sorted(overlaps.items(), key=lambda item: -item[1][1]):
        if of_smaller > _MOST_IDS and table not in chosen and (name.lower() != "id" or table in of_people):
            chosen[table] = name
            if table in of_people:
                of_people.clear()
    return chosen


def _overlap(shard: Shard, table: str, column: str, ids: Table) -> tuple[float, float]:
    """The ids that the column shares with the patients, as a share of the smaller set and of both together."""
    [(shared, own, theirs, either)] = shard.run(
        f"""SELECT count(*) FILTER (own.id = ids.id), count(own.id), count(ids.id), count(*)
        FROM (SELECT DISTINCT {as_id(column)} AS id FROM (SELECT DISTINCT {quoted(column)} FROM {raw(table)})) own
            FULL JOIN ids ON own.id = ids.id""",
        ids=ids,
    )
    return (shared / min(own, theirs), shared / either) if shared else (0, 0)


def _holds_dates(shard: Shard, table: str, name: str, kind: str) -> bool:
    if kind != TEXT:
        return kind.startswith(("DATE", "TIMESTAMP"))
    first_cells = f"SELECT {quoted(name)} AS text FROM {raw(table)} WHERE {quoted(name)} IS NOT NULL LIMIT 200"
    has_year = r"strlen(text) >= 8 AND regexp_matches(text, '(19|2[012])\d\d')"
    return shard.run(f"SELECT count(*) FILTER ({has_year}) > count(*) / 2 FROM ({first_cells})")[0][0]


def _varies(shard: Shard, table: str, name: str, patient: str) -> bool:
    differing = f"min({quoted(name)}) <> max({quoted(name)})"
    return bool(shard.run(f"SELECT 1 FROM {raw(table)} GROUP BY {quoted(patient)} HAVING {differing} LIMIT 1"))
