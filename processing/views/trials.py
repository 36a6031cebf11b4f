"""Testing whether views carry other patients' records, or the future, into a row.

As a step is, they are run again on some patients, and then on those patients' raw rows up to earlier dates. The trials
change the raw tables, and so come last.
"""

from collections.abc import Iterator, Mapping
from datetime import date

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import Finding, found
from heartline.processing.custom.trials import PATIENTS_IN_A_TRIAL
from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.views.plan import Plan
from heartline.processing.views.raw_keys import RawKeys, as_day, as_id, find_keys
from heartline.processing.views.raw_tables import TEXT, RawTable, raw
from heartline.processing.views.results import Result
from heartline.processing.views.running import result, run_views

_ROWS_IN_A_TRIAL, _FEWEST_PATIENTS = 250_000, 500  # fewer patients are taken where each has many rows
_YEARS_PUT_OFF = 4  # so that a 29 February stays one


def run_trials(shard: Shard, plan: Plan, tables: Mapping[str, RawTable], views: Mapping[str, Result]) -> list[Finding]:
    if not views:
        return [found(rules.VIEWS_UNTESTED)]
    ids = [f"SELECT DISTINCT {quoted(each.patient)}::VARCHAR AS id FROM {quoted(name)}" for name, each in views.items()]
    everyone = shard.make(f"SELECT DISTINCT {as_id('id')} AS id FROM ({' UNION '.join(ids)}) WHERE id IS NOT NULL")
    if not (keys := find_keys(shard, plan, tables, views, everyone)):
        return [found(rules.VIEWS_UNTESTED)]
    affordable = _ROWS_IN_A_TRIAL * shard.size(everyone) // (1 + sum(tables[name].rows for name in keys))
    size = max(_FEWEST_PATIENTS, min(PATIENTS_IN_A_TRIAL, affordable))
    some = shard.make(f"FROM everyone WHERE hash(md5(id)) % 4 <> 0 ORDER BY md5(id) LIMIT {size}", everyone=everyone)
    whole = {name: _rows_of(shard, name, each, some) for name, each in views.items()}
    for table, own in keys.items():
        _rewrite(shard, table, "*", f"{as_id(own.patient)} IN (FROM {some.name})")
    if not _runs(shard, plan):
        return [found(rules.VIEWS_UNTESTED)]
    faults: dict[str, Finding] = {}
    for name, view in views.items():
        for column in _changes(shard, name, view, whole[name], some, "true"):
            faults[name] = found(rules.VIEW_MIXES_PATIENTS, name, view=name, column=column)
    dated, cuts_tried = {table: own for table, own in keys.items() if own.day}, 0
    for cut in _cuts(shard, dated):
        _end_at(shard, cut, keys, tables, puts_off=not any(view.days_gathered for view in views.values()))
        if _runs(shard, plan):
            cuts_tried += 1
            for name, view in views.items():
                for column in _changes_until(shard, name, view, whole[name], cut, dated, plan):
                    faults.setdefault(name, found(rules.VIEW_USES_FUTURE, name, view=name, column=column))
    by_date = sorted(dated) if cuts_tried else []
    untested = sorted(tables.keys() - keys.keys())
    return [*faults.values(), found(rules.VIEWS_TESTED, by_patient=sorted(keys), by_date=by_date, untested=untested)]


def _runs(shard: Shard, plan: Plan) -> bool:
    try:
        run_views(shard, plan)
    except InputError:  # a part of the data may fail where the whole did not, which proves nothing
        return False
    return True


def _rewrite(shard: Shard, table: str, columns: str, condition: str) -> None:
    kept = f"SELECT {columns} FROM {raw(table)} WHERE {condition} ORDER BY rowid"
    shard.run(f"CREATE OR REPLACE TABLE {raw(table)} AS {kept}")


def _cuts(shard: Shard, dated: Mapping[str, RawKeys]) -> list[date]:
    """The quartiles of the raw rows' days, the latest first."""
    if not dated:
        return []
    days = " UNION ALL ".join(f"SELECT {own.day} AS day FROM {raw(table)}" for table, own in dated.items())
    [(quartiles,)] = shard.run(f"SELECT quantile_disc(day, [0.25, 0.5, 0.75]) FROM ({days})")
    return sorted(set(quartiles or ()), reverse=True)


def _end_at(
    shard: Shard, cut: date, keys: Mapping[str, RawKeys], tables: Mapping[str, RawTable], puts_off: bool
) -> None:
    """Take away the raw rows of later days, and put off the later dates in the others, such as a death.

    Blanking such a date would also fail a sound view that keeps the records up to a stay's or an enrolment's end.
    """
    for table, own in keys.items():
        later = []
        for name in own.dates if puts_off else ():
            column, kind = quoted(name), tables[table].types[name]
            day = as_day(name, kind)
            moved = f"({column} + INTERVAL {_YEARS_PUT_OFF} YEAR)::{kind}"
            if kind == TEXT:  # it keeps its spelling, which a view may count on
                moved = f"regexp_replace({column}, year({day})::VARCHAR, (year({day}) + {_YEARS_PUT_OFF})::VARCHAR)"
            later.append(f"if({day} > '{cut}', {moved}, {column}) AS {column}")
        columns = f"* REPLACE ({', '.join(later)})" if later else "*"
        _rewrite(shard, table, columns, f"coalesce({own.day} <= '{cut}', true)" if own.day else "true")


def _changes_until(
    shard: Shard, name: str, view: Result, whole: Table, cut: date, dated: Mapping[str, RawKeys], plan: Plan
) -> Iterator[str | None]:
    # Someone with no row so far is not yet in the data, whatever their first row will say of their past.
    seen = {table: f"SELECT {as_id(own.patient)} AS id FROM {raw(table)}" for table, own in dated.items()}
    if view.time:
        in_time = f"_day + {view.days_gathered} <= '{cut}'"
        yield from _changes(shard, name, view, whole, shard.make(" UNION ".join(seen.values())), in_time)
    elif not view.days_gathered and (read := [seen[table] for table in plan.behind(name) if table in seen]):
        # A patient's own row has no date, and may change. But later records must not decide whether they have one.
        only_who = Result(view.patient, [])
        yield from _changes(shard, name, only_who, whole, shard.make(" INTERSECT ".join(read)), "true")


def _rows_of(shard: Shard, name: str, view: Result, patients: Table) -> Table:
    """These patients' rows of a view, as `_patient`, `_day` and its other columns."""
    types = shard.columns(result(name))
    day = as_day(view.time, types[view.time]) if view.time else "NULL::DATE"
    # In single precision, since the order of a sum can change its last digits.
    cells = [f"{quoted(each)}{'::FLOAT' if types[each] == 'DOUBLE' else ''} AS {quoted(each)}" for each in view.others]
    columns = ", ".join([f"{as_id(view.patient)} AS _patient", f"{day} AS _day", *cells])
    return shard.make(f"SELECT {columns} FROM {result(name).name} WHERE _patient IN (FROM ids)", ids=patients)


def _changes(shard: Shard, name: str, view: Result, whole: Table, patients: Table, scope: str) -> Iterator[str | None]:
    """If the trial's rows differ from the `whole`'s, yield the first column that does, or None for the rows as such."""
    made, scope = _rows_of(shard, name, view, patients), f"_patient IN (FROM ids) AND {scope}"

    def differ(columns: list[str]) -> bool:
        content = f"hash({', '.join(['_patient', '_day', *map(quoted, columns)])})"
        query = f"""SELECT 1 FROM (
                SELECT {content} AS content, 1 AS change FROM made WHERE {scope}
                UNION ALL SELECT {content}, -1 FROM whole WHERE {scope})
            GROUP BY content HAVING sum(change) {">" if view.days_gathered else "<>"} 0 LIMIT 1"""
        return bool(shard.run(query, whole=whole, made=made, ids=patients))

    if differ(view.others):
        yield None if differ([]) else next((column for column in view.others if differ([column])), None)
