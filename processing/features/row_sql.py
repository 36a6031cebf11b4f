"""The study's SQL over one row: its population, its subgroups and its comparators. Records and tables share this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import Finding, found
from heartline.processing.columns import COMPARATOR, OWN_SUBGROUP
from heartline.processing.custom.languages import run_query
from heartline.processing.engine.shard import quoted
from heartline.processing.engine.syntax import nodes, select_tree
from heartline.processing.study import Study

IN_POPULATION = "_in_population"
# The steps of the flow, and why a patient who fails one is not scored.
HAS_VALUES = "With the values that the population's `where` needs", "lacks a value that the population's `where` needs"
IS_WANTED = "In the population by its `where`", "is not in the population by its `where`"


@dataclass(frozen=True)
class Expression:
    key: str  # in the study
    column: str  # that holds its result
    sql: str

    @property
    def names(self) -> set[str]:
        """The columns that it reads."""
        return _columns(_tree(self.key, self.sql))

    @property
    def needed(self) -> set[str]:
        """The columns without which it has no value: all but those whose absence it provides for."""
        handling = [
            node
            for node in nodes(_tree(self.key, self.sql))
            if node.get("type") in ("OPERATOR_COALESCE", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
        ]
        # No days since a record means that there was none, which is known.
        return {name for name in self.names - _columns(handling) if not name.lower().endswith(":days_since")}


@cache
def _tree(key: str, sql: str) -> Any:
    tree = select_tree(f"SELECT ({sql}\n)", f"'{key}'")
    if not tree or any(node.get("class") in ("SUBQUERY", "WINDOW") for node in nodes(tree)):
        raise InputError(f"'{key}' in the study must be one SQL expression over the row's own columns.")
    return tree


def _columns(tree: Any) -> set[str]:
    return {node["column_names"][-1] for node in nodes(tree) if node.get("class") == "COLUMN_REF"}


def population(study: Study) -> list[Expression]:
    where = study.population.where
    return [Expression("population.where", IN_POPULATION, where)] if where else []


def subgroups(study: Study) -> list[Expression]:
    return [Expression(f"subgroups.{name}", OWN_SUBGROUP + name, sql) for name, sql in study.subgroups.items()]


def comparators(study: Study) -> list[Expression]:
    given = {name: each.sql for name, each in study.comparators.items() if each.sql}
    return [Expression(f"comparators.{name}", COMPARATOR + name, sql) for name, sql in given.items()]


def names_in(expressions: Iterable[Expression]) -> set[str]:
    """The columns that they read, in lower case, since SQL ignores the case of a name."""
    return {name.lower() for each in expressions for name in each.names}


def all_names(study: Study) -> set[str]:
    return names_in([*population(study), *subgroups(study), *comparators(study)])


def evaluate(expression: Expression, facts: pa.Table) -> pa.ChunkedArray:
    """The expression's value in each row of `facts`, in their order."""
    there = {name.lower() for name in facts.column_names}
    needed = sorted(name for name in expression.needed if name.lower() in there)
    value = f"({expression.sql}\n)"
    if expression.column == IN_POPULATION:
        value = f"{value}::BOOLEAN"
    elif expression.column.startswith(COMPARATOR):
        # CASE would give a missing input no points, and so make the score look worse than it is.
        is_whole = " AND ".join([f"isfinite({value}::DOUBLE)", *(f"{quoted(name)} IS NOT NULL" for name in needed)])
        value = f"if({is_whole}, {value}::DOUBLE, NULL)"
    else:
        value = f"CASE {value}::VARCHAR WHEN 'true' THEN 'yes' WHEN 'false' THEN 'no' ELSE {value}::VARCHAR END"
    # SQL allows no aggregate in WHERE, so this refuses an expression that looks at other rows.
    sql = f"SELECT {value} FROM one_row WHERE ({expression.sql}\n) IS NULL OR true"
    return run_query(sql, "one_row", facts, f"'{expression.key}' in the study").column(0)


def on_missing_scores(values: dict[str, int], study: Study) -> Iterator[Finding]:
    """`values` has how many rows have a value in each comparator's column."""
    for name, comparator in study.comparators.items():
        if values.get(COMPARATOR + name) == 0:
            kinds = {"is_sql": bool(comparator.sql), "is_built_in": bool(comparator.score)}
            yield found(rules.COMPARATOR_EMPTY, name, name=name, is_lace=comparator.score == "lace", **kinds)
