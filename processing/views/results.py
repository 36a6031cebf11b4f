"""The views' results: which of their columns Heartline reads, and the signs that a view no longer fits the data."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from heartline.common import rules
from heartline.common.findings import Finding, found
from heartline.processing.engine.shard import Shard, quoted
from heartline.processing.readers.columns import Columns, Options, find_column, matches
from heartline.processing.readers.source import Format
from heartline.processing.study import Study
from heartline.processing.views.plan import RAW, Plan
from heartline.processing.views.raw_tables import RawTable
from heartline.processing.views.roles import INDEX, TABLE
from heartline.processing.views.running import result

_DAYS_A_ROW_MAY_GATHER = 90
_NOT_COMPARED = ("until", "visit", "description")  # a stay's end comes later, and ids may be numbered by the view
_EMPTY_FOR_THE_LIVING = ("death", "follow_end")
_LEAST_USUAL_BLANKS, _BY_CHANCE = 0.02, 1e-6
Blanks = dict[str, dict[str, float]]  # the share of null cells, by view and column


@dataclass(frozen=True)
class Result:
    """The columns of a view that must depend on nothing but the patient's own past."""

    patient: str
    others: list[str]
    time: str | None = None
    # A table's row may gather what follows its date for a while, as the first day of a stay does. It may also need a
    # later record for its outcome, and so be absent without that.
    days_gathered: int = 0
    is_of_people: bool = False  # it says who the patients are
    watched: list[str] = field(default_factory=list)  # the columns that should be as well filled in any export


def describe_results(shard: Shard, study: Study, format: Format | None, names: Collection[str]) -> dict[str, Result]:
    """A view that lacks a patient's column is left out. Its reader will say so, if it needs one."""
    if table := study.table:
        header = list(shard.columns(result(TABLE)))
        patient, day = find_column(header, table.patient or ""), find_column(header, table.date or "")
        unused = [*table.ignore, *filter(None, (patient, day, table.label, table.days, table.event, table.death))]
        inputs = [name for name in header if not any(matches(name, each) for each in unused)]
        return {TABLE: Result(patient, inputs, day, _DAYS_A_ROW_MAY_GATHER, is_of_people=True)} if patient else {}
    described = {}
    for columns in [*(format.columns if format else ()), *(_index_columns() if INDEX in names else ())]:
        if columns.table in names:
            header = list(shard.columns(result(columns.table)))
            places = columns.renamed_by(Options(study.columns)).found_in(header)
            roles = {role: header[place] for role, (place, *_) in places.items() if role not in _NOT_COMPARED}
            if patient := roles.pop("patient_id", None):
                described[columns.table] = Result(
                    patient,
                    list(roles.values()),
                    roles.get("time"),
                    is_of_people=bool(format and columns.table == format.patients),
                    watched=[name for role, name in roles.items() if role not in _EMPTY_FOR_THE_LIVING],
                )
    return described


def _index_columns() -> list[Columns]:
    """Without the label, which is the future by design."""
    from heartline.processing.features.index_dates import INDEX_COLUMNS  # pandas is slow to import

    return [Columns(INDEX, INDEX_COLUMNS.required)]


def count_blanks(shard: Shard, results: Mapping[str, Result]) -> Blanks:
    """To two digits, so that no figure counts a single patient."""
    blanks: Blanks = {}
    for name, view in results.items():
        shares = ", ".join(f"round(avg(({quoted(each)} IS NULL)::INT), 2)" for each in view.watched)
        [row] = shard.run(f"SELECT {shares} FROM {result(name).name}") if shares else [()]
        blanks[name] = {column: share for column, share in zip(view.watched, row, strict=True) if share is not None}
    return blanks


def on_blanks(blanks: Blanks, trained: Blanks, sizes: Mapping[str, int]) -> Iterator[Finding]:
    """A CASE or a LEFT JOIN turns a value that is now written otherwise into null, and no reader would know."""
    for name, shares in blanks.items():
        for column, share in shares.items():
            usual = max(trained.get(name, {}).get(column, 1), _LEAST_USUAL_BLANKS)
            # Chernoff's bound on the chance of so many blanks in a binomial sample.
            pairs = ((share, usual), (1 - share, 1 - usual))
            is_most = usual < 0.5 and share > (1 + usual) / 2
            if is_most and -sizes[name] * sum(a * math.log(a / b) for a, b in pairs if a) < math.log(_BY_CHANCE):
                yield found(rules.VIEW_BLANKS, name, column, view=name, column=column, share=share)


def on_sizes(
    plan: Plan, tables: Mapping[str, RawTable], sizes: Mapping[str, int], read: Collection[str], is_scoring: bool
) -> Iterator[Finding]:
    """`read` are the views whose results Heartline reads."""
    yield found(rules.VIEWS_RAN, rows_in={f"{RAW}.{name}": each.rows for name, each in tables.items()}, rows_out=sizes)
    reached = {table for name in read if sizes[name] for table in plan.behind(name)}
    for name in (name for name in read if not sizes[name]):
        lost = [table for table in plan.behind(name) if tables[table].rows and table not in reached]
        empty = [table for table in plan.behind(name) if not tables[table].rows]
        if lost or not is_scoring:  # a few patients may well have no record of some kind
            yield found(rules.VIEW_EMPTY, name, view=name, lost=lost, empty=empty)
