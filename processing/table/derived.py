"""The columns that a study derives from each row of a table: its population, its subgroups and its comparators."""

from collections.abc import Collection, Iterator

import pandas as pd
import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.columns import COMPARATOR, OUTCOMES
from heartline.processing.engine.shard import Shard
from heartline.processing.features import row_sql
from heartline.processing.records.codes import CodeBook
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.study import Study
from heartline.processing.study.comorbidities import points
from heartline.processing.table.codes import codes_of, diagnoses_in
from heartline.processing.table.profile import OUTCOME_ROLES, TableColumn, TableProfile
from heartline.processing.table.roles import is_shared
from heartline.processing.table.rows import TypedRows, input_column
from heartline.processing.table.scales import read_numbers
from heartline.processing.text_table import TextTable


def derive(
    shard: Shard,
    table: TextTable,
    profile: TableProfile,
    typed: TypedRows,
    study: Study,
    people: pd.Series | None,
    is_new: bool = False,
) -> pd.DataFrame:
    """A column for each expression and score, for every row. Rows to score have no `people`, and need only `where`.

    The table `is_new` unless a trained model is being applied to it.
    """
    if table.staged:  # they may rest on columns that were not staged
        return table.staged.derived
    derived, expressions = pd.DataFrame(index=table.cells.index), row_sql.population(study)
    if people is not None:
        expressions += [*row_sql.subgroups(study), *row_sql.comparators(study)]
        for name, comparator in study.comparators.items():
            if comparator.score:
                derived[COMPARATOR + name] = _score(table, profile, comparator.score, study)
    if expressions:
        facts = dict(_facts(shard, table, profile, typed, row_sql.names_in(expressions)))
        if absent := [name for name in facts if is_new and name.endswith(":count") and not facts[name].any()]:
            raise InputError(
                f'The study\'s SQL reads "{min(absent)}", which no row has. A diagnosis is named in ICD-10 with its '
                'dot, or by its category, as in "icd10/I50.9:count" or "icd10/I50:count".'
            )
        rows = pa.Table.from_pandas(pd.DataFrame(facts, table.cells.index).assign(_row=0), preserve_index=False)
        for each in expressions:
            derived[each.column] = row_sql.evaluate(each, rows).to_pandas().set_axis(derived.index)
    for each in row_sql.subgroups(study) if people is not None else ():
        derived[each.column] = derived[each.column].where(is_shared(derived[each.column], people))
    return derived.astype({name: "boolean" for name in derived if name == row_sql.IN_POPULATION})


def _facts(
    shard: Shard, table: TextTable, profile: TableProfile, typed: TypedRows, names: Collection[str]
) -> Iterator[tuple[str, pd.Series]]:
    """Those of the `names` that are the feature table's columns or the user's own, but never the outcome."""
    in_features = {name.lower(): name for name in typed.rows if name not in (*OUTCOMES, "split")}
    own = {each.name.lower(): each for each in profile.columns if each.role not in OUTCOME_ROLES}
    for name in names:
        column = own.get(name)
        if name in in_features:
            values = typed.rows[in_features[name]]
            # A rare category is no input, and is still known.
            is_category = column and column.role == "category"
            yield name, values.fillna(_cells(table, column)) if column and is_category else values
        elif column:
            cells = _cells(table, column)
            yield name, read_numbers(shard, cells, column.scale).values if column.scale else cells
        elif name.endswith(":count"):
            columns = [(_cells(table, each), each.system) for each in profile.having("codes")]
            codes = codes_of(columns, Exclusions(()), excludes_as_records=True).str.lower()
            counts = (codes == name.removesuffix(":count")).groupby(level=0).sum()
            yield name, counts.reindex(table.cells.index, fill_value=0)


def _cells(table: TextTable, column: TableColumn) -> pd.Series:
    if (heading := input_column(table, column)) not in table.cells:
        raise InputError(f"The rows lack the column {column.name}, which the study's SQL reads. Add it.")
    return table.given(heading)


def _score(table: TextTable, profile: TableProfile, score: str, study: Study) -> pd.Series:
    """The points for the codes in a row's columns of diagnoses."""
    book = CodeBook(study.comorbidities.items())
    having = [set[str]() for _ in range(len(table))]
    for column in (each for each in profile.having("codes") if not each.system):
        cells = _cells(table, column)
        groups = {cell: book.match_any(diagnoses_in(cell)).names for cell in cells.dropna().unique()}
        for own, cell in zip(having, cells, strict=True):
            own.update(groups.get(cell, ()))
    totals = pd.Series([points(score, groups) for groups in having], table.cells.index, float)
    return totals.where(pd.Series(any(having), totals.index))
