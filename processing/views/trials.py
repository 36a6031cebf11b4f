"""Testing whether views carry other patients' records, or the future, into a row.

As a step is, they are run again on some patients, and then on those patients' raw rows up to earlier dates. A raw table
says neither whose a row is nor when it was known, so both are found from its values. The trials delete rows of the raw
tables, and so come last.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import Finding, found
from heartline.processing.custom.trials import PATIENTS_IN_A_TRIAL
from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.readers.columns import PATIENT, plain_name
from heartline.processing.views.plan import Plan
from heartline.processing.views.raw_tables import TEXT, RawTable, raw
from heartline.processing.views.running import result, run_views

_ROWS_IN_A_TRIAL, _FEWEST_PATIENTS = 250_000, 500  # fewer patients are taken where each has many rows


@dataclass(frozen=True)
class Tested:
    """The columns of a view that Heartline reads."""

    patient: str
    others: list[str]
    time: str | None = None
    # The inputs of a table's row may gather what follows its date for a while, as the first day of a stay does.
    days_gathered: int = 0
    may_lose_rows: bool = False  # a table's row needs a later record for its outcome


def run_trials(shard: Shard, plan: Plan, tables: Mapping[str, RawTable], views: Mapping[str, Tested]) -> list[Finding]:
    if not views:
        return [found(rules.VIEWS_UNTESTED)]
    ids = [f"SELECT DISTINCT {quoted(each.patient)}::VARCHAR AS id FROM {quoted(name)}" for name, each in views.items()]
    everyone = shard.make(f"SELECT DISTINCT {_id('id')} AS id FROM ({' UNION '.join(ids)}) WHERE id IS NOT NULL")
    if not (keys := dict(_patient_columns(shard, plan, tables, views, everyone))):
        return [found(rules.VIEWS_UNTESTED)]
    affordable = _ROWS_IN_A_TRIAL * shard.size(everyone) // (1 + sum(tables[name].rows for name in keys))
    size = max(_FEWEST_PATIENTS, min(PATIENTS_IN_A_TRIAL, affordable))
    some = shard.make(f"FROM everyone WHERE hash(md5(id)) % 4 <> 0 ORDER BY md5(id) LIMIT {size}", everyone=everyone)
    whole = {name: _rows_of(shard, name, each, some) for name, each in views.items()}
    for table, key in keys.items():
        _keep(shard, table, f"{_id(key)} IN (FROM {some.name})")
    faults: dict[str, Finding] = {}
    for name, column in _changed(shard, plan, views, whole, some, None):
        faults[name] = found(rules.VIEW_MIXES_PATIENTS, name, view=name, column=column)
    days = {table: day for table, key in keys.items() if (day := _day_of_a_row(shard, table, tables[table], key))}
    for cut in _cuts(shard, days):
        for table, day in days.items():
            _keep(shard, table, f"coalesce({day} <= '{cut}', true)")
        # Someone with no row so far is not yet in the data, whatever their first row will say of their past.
        seen = shard.make(" UNION ".join(f"SELECT {_id(keys[table])} AS id FROM {raw(table)}" for table in days))
        for name, column in _changed(shard, plan, views, whole, seen, cut):
            faults.setdefault(name, found(rules.VIEW_USES_FUTURE, name, view=name, column=column))
    return [*faults.values(), found(rules.VIEWS_TESTED, by_patient=sorted(keys), by_date=sorted(days))]


def _id(column: str) -> str:
    return f"clean_id({quoted(column)}::VARCHAR)"


def _day(column: str, kind: str) -> str:
    return f"try(as_date({quoted(column)}))" if kind == TEXT else f"try_cast({quoted(column)} AS DATE)"


def _keep(shard: Shard, table: str, condition: str) -> None:
    shard.run(f"CREATE OR REPLACE TABLE {raw(table)} AS FROM {raw(table)} WHERE {condition} ORDER BY rowid")


def _patient_columns(
    shard: Shard, plan: Plan, tables: Mapping[str, RawTable], views: Mapping[str, Tested], ids: Table
) -> Iterator[tuple[str, str]]:
    """Each raw table's column of patients. Small numbers look like anyone's ids, so a name must suggest it first."""
    names = {each.patient.lower() for each in views.values()}
    renaming = rf'(?:"([^"]+)"|(\w+))(?:::\w+)?\s+AS\s+"?(?:{"|".join(map(re.escape, names))})\b'
    renamed = {(a or b).lower() for view in plan.views for a, b in re.findall(renaming, view.sql, re.IGNORECASE)}
    for table, loaded in tables.items():
        # Many tables number their own rows in a column called id.
        suggested = [
            name
            for name in loaded.types
            if (name.lower() in names | renamed or PATIENT.fullmatch(plain_name(name))) and name.lower() != "id"
        ] or [name for name in loaded.types if name.lower() == "id" and "id" in renamed]
        likeness = {}
        for name in suggested:
            [(likeness[name],)] = shard.run(
                f"""SELECT count(*) FILTER (own.id = ids.id) / least(count(own.id), count(ids.id))
                    + count(*) FILTER (own.id = ids.id) / count(*)
                FROM (SELECT DISTINCT {_id(name)} AS id FROM (SELECT DISTINCT {quoted(name)} FROM {raw(table)})) own
                    FULL JOIN ids ON own.id = ids.id""",
                ids=ids,
            )
        # The share of the smaller set that is in both must be most of it. The share of all the ids breaks a tie.
        if fitting := [name for name in suggested if (likeness[name] or 0) > 0.9]:
            yield table, max(fitting, key=likeness.__getitem__)


def _day_of_a_row(shard: Shard, table: str, loaded: RawTable, key: str) -> str | None:
    """SQL for the first of a row's dates. A date that is the same in all a patient's rows, such as birth, is none."""
    days = []
    for name, kind in loaded.types.items():
        column = quoted(name)
        if kind == TEXT:
            first_cells = f"SELECT {column} AS text FROM {raw(table)} WHERE {column} IS NOT NULL LIMIT 200"
            are_dates = (
                r"count(*) FILTER (strlen(text) >= 8 AND regexp_matches(text, '(19|2[012])\d\d')) > count(*) / 2"
            )
            if not shard.run(f"SELECT {are_dates} FROM ({first_cells})")[0][0]:
                continue
        elif not kind.startswith(("DATE", "TIMESTAMP")):
            continue
        if shard.run(
            f"SELECT 1 FROM {raw(table)} GROUP BY {quoted(key)} HAVING min({column}) <> max({column}) LIMIT 1"
        ):
            days.append(_day(name, kind))
    return f"least({', '.join(days)})" if days else None


def _cuts(shard: Shard, days: Mapping[str, str]) -> list[date]:
    """The quartiles of the raw rows' days, the latest first."""
    if not days:
        return []
    all_days = " UNION ALL ".join(f"SELECT {day} AS day FROM {raw(table)}" for table, day in days.items())
    [(quartiles,)] = shard.run(f"SELECT quantile_disc(day, [0.25, 0.5, 0.75]) FROM ({all_days})")
    return sorted(set(quartiles or ()), reverse=True)


def _rows_of(shard: Shard, name: str, view: Tested, patients: Table) -> Table:
    """These patients' rows of a view, as `_patient`, `_day` and its other columns."""
    types = shard.columns(result(name))
    day = _day(view.time, types[view.time]) if view.time else "NULL::DATE"
    # In single precision, since the order of a sum can change its last digits.
    cells = [f"{quoted(each)}{'::FLOAT' if types[each] == 'DOUBLE' else ''} AS {quoted(each)}" for each in view.others]
    columns = ", ".join([f"{_id(view.patient)} AS _patient", f"{day} AS _day", *cells])
    return shard.make(f"SELECT {columns} FROM {result(name).name} WHERE _patient IN (FROM patients)", patients=patients)


def _changed(
    shard: Shard, plan: Plan, views: Mapping[str, Tested], whole: Mapping[str, Table], patients: Table, cut: date | None
) -> Iterator[tuple[str, str | None]]:
    """Run the views again, and give each whose rows up to the `cut` differ, with the first column that does."""
    try:
        run_views(shard, plan)
    except InputError:  # a part of the data may fail where the whole did not, which proves nothing
        return
    for name, view in views.items():
        if cut and not view.time:
            continue
        made = _rows_of(shard, name, view, patients)
        scope = "_patient IN (FROM patients)" + (f" AND _day + {view.days_gathered} <= '{cut}'" if cut else "")
        given = {"whole": whole[name], "made": made, "patients": patients}
        if shard.run(_difference(view, scope, view.others), **given):
            if shard.run(_difference(view, scope, []), **given):
                yield name, None  # the rows themselves differ
            else:
                changed = (each for each in view.others if shard.run(_difference(view, scope, [each]), **given))
                yield name, next(changed, None)


def _difference(view: Tested, scope: str, columns: list[str]) -> str:
    """A query that gives a row if `made` and `whole` differ in these columns."""
    content = f"hash({', '.join(['_patient', '_day', *map(quoted, columns)])})"
    return f"""SELECT 1 FROM (
            SELECT {content} AS content, 1 AS change FROM made WHERE {scope}
            UNION ALL SELECT {content}, -1 FROM whole WHERE {scope})
        GROUP BY content HAVING sum(change) {">" if view.may_lose_rows else "<>"} 0 LIMIT 1"""
