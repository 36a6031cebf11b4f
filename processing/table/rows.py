"""Converting a user's table from text to rows of the feature table, by the roles that its columns were given."""

from dataclasses import dataclass

import pandas as pd

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.cells import fold, folded, moments, plain_ids, respelt, unambiguous_numbers
from heartline.processing.columns import MAX_CATEGORIES, SUBGROUPS, TABLE_ROW
from heartline.processing.engine.shard import Shard
from heartline.processing.readers.columns import required_column
from heartline.processing.records.demographics import standard
from heartline.processing.records.exclusions import Exclusions
from heartline.processing.study import Study
from heartline.processing.table import roles
from heartline.processing.table.codes import codes_of
from heartline.processing.table.outcomes import Faults, read_outcomes
from heartline.processing.table.profile import INPUT_ROLES, TableColumn, TableProfile
from heartline.processing.table.scales import read_numbers
from heartline.processing.text_table import TextTable

NO_NUMBER = "is no number, and counts as missing"
NEW_CATEGORY = "is a category too rare in training to be learnt"
OTHER_UNIT = "has another unit than the column's, and counts as missing"
PLACEHOLDER = "is a placeholder, and counts as missing"
IMPOSSIBLE = "lies absurdly far from the column's values, and counts as missing"
NEW_VALUE = "is neither of the flag's two values, and counts as missing"
NO_INPUTS = "every input is empty"


@dataclass(frozen=True)
class TypedRows:
    """Every row of the table, usable or not, labelled by its position there."""

    rows: pd.DataFrame
    codes: pd.Series  # see `codes_of`
    faults: pd.Series  # why a row cannot be used; missing for those that can
    names: dict[str, str]  # the column that has each single role, such as `label` or `patient`
    odd_cells: dict[tuple[str, str], pd.Series]  # masks of cells, by column and complaint
    unmatched_exclusions: list[str]  # the patterns of `[inputs] exclude` that match no column and no code


def typed_rows(shard: Shard, table: TextTable, profile: TableProfile, study: Study, with_outcomes: bool) -> TypedRows:
    names = _find_roles(table, profile, study, with_outcomes)
    columns, faults = _keys(shard, table, names, study)
    if with_outcomes:
        outcomes, outcome_faults = read_outcomes(shard, table, names, study, columns["patient_id"])
        columns |= dict(outcomes.items())
        faults |= outcome_faults
    cells = _input_cells(table, profile)
    if with_outcomes and len(cells) > 1:
        faults[NO_INPUTS] = pd.DataFrame(cells).isna().all(axis="columns")
    # Formats 1 and 2 have no scales. Their models keep reading numbers by the marks of the file at hand.
    unscaled = {each.name: cells[each.name] for each in profile.having("number") if not each.scale}
    numbers = unambiguous_numbers(shard, table, unscaled)
    odd_cells, rarer, exclusions = {}, [], Exclusions(study.inputs.exclude)
    for column in profile.having("number", "category"):
        own = cells[column.name]
        if column.role == "number":
            is_odd = own.notna()
            if column.scale:
                read = read_numbers(shard, own, column.scale)
                numbers[column.name] = read.values
                for what, is_meant in {
                    OTHER_UNIT: read.other_unit,
                    PLACEHOLDER: read.placeholder,
                    IMPOSSIBLE: read.impossible,
                    NEW_VALUE: read.new_value,
                }.items():
                    odd_cells[column.name, what] = is_meant
                    is_odd &= ~is_meant
            values = numbers[column.name]
            is_odd &= values.isna()
            if column.categories:
                is_odd &= ~folded(own.where(is_odd)).isin([*map(fold, column.categories)])
            odd_cells[column.name, NO_NUMBER] = is_odd
        else:
            values = _categories(own, column)
            odd_cells[column.name, NEW_CATEGORY] = values.notna() & ~values.isin(column.categories)
            values = values.where(values.isin(column.categories))  # any other could be a name
            # The model encodes only a column's commonest categories, so the rarer ones become sparse inputs.
            rare = column.categories[MAX_CATEGORIES:]
            if profile.excludes_as_records:
                rare = [each for each in rare if not exclusions.has_input(f"{column.input}/{each}")]
            rarer.append(f"{column.input}/" + values[values.isin(rare)])
        columns[column.input or column.name] = values
    for role in (*SUBGROUPS, "site", "split"):
        if role in names:
            columns[role] = standardised(table.given(names[role]), role)
    first_fault = table.staged.faults if table.staged else pd.Series(None, table.cells.index, "str")
    for reason, has_it in faults.items():
        first_fault = first_fault.mask(has_it & first_fault.isna(), reason)
    coded = [(cells[column.name], column.system) for column in profile.having("codes")]
    codes = pd.concat([codes_of(coded, exclusions, profile.excludes_as_records), *rarer])
    for name in table.header:  # `survey` has left such columns out, so this only counts their patterns as matched
        roles.is_excluded(name, table, exclusions)
    return TypedRows(pd.DataFrame(columns), codes, first_fault, names, odd_cells, exclusions.unmatched)


def _find_roles(table: TextTable, profile: TableProfile, study: Study, with_outcomes: bool) -> dict[str, str]:
    """Rows to score need only their inputs. Those to train or test on need all that the study names."""
    assert study.table
    names = {role: table.find(profile.name_of(role)) for role in ("patient", *SUBGROUPS, "split")}
    if study.table.patient is False:
        del names["patient"]
    for role, name in roles.own_columns(table, study).items():
        setting = f"`{role}` under [table]"
        names[role] = required_column(table.cells.columns, name, setting) if with_outcomes else table.find(name)
    return {role: name for role, name in names.items() if name}


def _keys(shard: Shard, table: TextTable, names: dict[str, str], study: Study) -> tuple[dict[str, pd.Series], Faults]:
    number = pd.Series(table.cells.index + 1, dtype="int64")
    keys, faults = {"patient_id": number.astype("str")}, {"repeats the header": table.repeats_header()}
    if name := names.get("patient"):
        ids = keys["patient_id"] = plain_ids(table.given(name))
        faults[f"{name} is empty"] = ids.isna()
        faults[f"{name} was rounded by a spreadsheet"] = ids.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
    if name := names.get("date"):
        times = moments(shard, table.given(name), study, f"column {name}", takes_partial=True)
        keys["index_date"] = times.dt.normalize()
        faults[f"{name} is no date"] = keys["index_date"].isna()
    return keys | {TABLE_ROW: number}, faults


def input_column(table: TextTable, column: TableColumn) -> str:
    """An input's heading here, which may also be its name in the feature table. An absent one keeps its own name."""
    return table.find(column.input) or table.find(column.name) or column.name


def _input_cells(table: TextTable, profile: TableProfile) -> dict[str, pd.Series]:
    found = {each.name: input_column(table, each) for each in profile.having(*INPUT_ROLES)}
    if absent := [name for name, column in found.items() if column not in table.cells]:
        raise InputError(
            f"The rows lack columns that the model was trained with: {listed(absent, 12)}. Add them, with empty cells "
            "where a value is not known."
        )
    return {name: table.given(column) for name, column in found.items()}


def _categories(cells: pd.Series, column: TableColumn) -> pd.Series:
    usual = {fold(each): each for each in column.categories}
    cells = roles.as_sexes(cells) if column.input == "sex" else cells
    return respelt(cells, lambda value: usual.get(fold(value), fold(value)))


def standardised(cells: pd.Series, role: str) -> pd.Series:
    return respelt(cells, lambda value: standard(role, fold(value))[0])
