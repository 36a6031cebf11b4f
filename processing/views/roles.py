"""Which of a study's views Heartline reads, and as what. A view's name gives its role."""

from collections.abc import Callable

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.readers.source import Format, known_formats
from heartline.processing.study import Study
from heartline.processing.views.plan import Plan

TABLE, SCORES, INDEX = "table", "scores", "index"
STAGED_VIEWS = "heartline-views.json"  # beside staged files: what the views did


def tabular_formats() -> list[Format]:
    return [each for each in known_formats().values() if not each.find_files]


def format_of(study: Study, has_table: Callable[[str], bool]) -> Format | None:
    """The format of the records, if a view gives one of its tables. `has_table` asks DATA for a table of a name."""
    if study.table:
        return None
    viewed = [each for each in tabular_formats() if study.views.keys() & each.tables]
    # A view that serves others may have the name of another format's table, such as `person` or `death`.
    read_by_others = {name for view in Plan.of(study.views, study.views).views for name in view.other_tables}
    viewed.sort(key=lambda each: not study.views.keys() - read_by_others & {*each.tables})
    for is_there in (study.views.__contains__, has_table):
        if format := next((each for each in viewed if is_there(each.patients)), None):
            return format
    if viewed and study.views.keys() - read_by_others & {*viewed[0].tables}:
        raise InputError(f"DATA has no {viewed[0].patients} table. Add a view of that name to the study.")
    return None


def plan_for(study: Study, format: Format | None, with_index: bool = True) -> Plan:
    """The views that a build runs."""
    if study.table:
        return Plan.of(study.views, [TABLE])
    return Plan.of(study.views, [*(format.tables if format else ()), *([INDEX] if with_index else ())])


def check_all_used(study: Study, format: Format | None) -> None:
    """Refuse a view that nothing reads, since a misspelt name would leave its records out in silence."""
    used = {*plan_for(study, format).names, *Plan.of(study.views, [SCORES]).names}
    if unused := sorted(study.views.keys() - used):
        tables = (format or known_formats()["synthea"]).tables
        roles = f"With [table], Heartline reads the views {TABLE} and {SCORES}"
        if not study.table:
            roles = f"Heartline reads the views {listed([*tables, INDEX, SCORES], 20)}, or with [table] {TABLE}"
        raise InputError(f"Nothing reads the view '{unused[0]}'. Rename it, or remove it. {roles}.")


def tables_to_fetch(study: Study) -> list[str]:
    """The name of every table of DATA that a study's views may need, with those that may be read without a view."""
    viewed = [each for each in tabular_formats() if study.views.keys() & each.tables and not study.table]
    return sorted({*Plan.of(study.views, study.views).raw_tables, *(name for each in viewed for name in each.tables)})
