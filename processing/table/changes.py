"""The alarms for a table whose columns are not written as they were in training.

A few odd cells are only set aside and counted. Patients who are merely different from the training ones raise none.
"""

from collections.abc import Iterator

import pandas as pd

from heartline.common import rules
from heartline.common.findings import Finding, found
from heartline.processing.records.change_points import LEAST_FACTOR
from heartline.processing.records.feed_findings import FEWEST_EXPECTED, VANISHED
from heartline.processing.table.profile import INPUT_ROLES, NumberScale, TableColumn, TableProfile
from heartline.processing.table.rows import IMPOSSIBLE, NEW_CATEGORY, NEW_VALUE, OTHER_UNIT, TypedRows, input_column
from heartline.processing.text_table import TextTable

_MANY = 0.05  # of a column's filled cells
_MOST = 0.5
_BEYOND_THE_RANGE = 1.25  # so far must the median lie past the usual range. The sickest patients alone stay within it
_OLDEST_AGE = 110  # no cohort's median age in years is higher


def is_flag(column: TableColumn) -> bool:
    """Whether a column of categories had two values in training, and no others."""
    return len(column.categories) == 2 and column.rare == 0


def on_changes(table: TextTable, typed: TypedRows, profile: TableProfile) -> Iterator[Finding]:
    for column in profile.having(*INPUT_ROLES):
        filled = int(table.given(input_column(table, column)).count())
        odd = {what: int(cells.sum()) for (name, what), cells in typed.odd_cells.items() if name == column.name}
        if column.scale:
            yield from _on_numbers(column, column.scale, typed.rows[column.input].dropna(), odd, filled)
        elif column.rare is not None:
            new, values = odd[NEW_CATEGORY], typed.rows[column.input]
            if is_flag(column):
                is_anew = new > _MANY * filled or (new and not (values == column.categories[0]).any())
            else:
                is_anew = new >= FEWEST_EXPECTED and new > (column.rare + _MOST) * filled
            if is_anew:
                yield found(rules.CODED_ANEW, column.name, column=column.name, rows=new, values=column.categories)
        elif (expected := (column.filled or 0) * len(table)) >= FEWEST_EXPECTED and filled <= VANISHED * expected:
            yield found(rules.COLUMN_BLANK, column.name, feed=column.name, seen=filled, expected=round(expected))


def _on_numbers(
    column: TableColumn, scale: NumberScale, values: pd.Series, odd: dict[str, int], filled: int
) -> Iterator[Finding]:
    name = column.name
    if odd[OTHER_UNIT] > _MANY * filled:
        yield found(rules.UNIT_IN_CELLS_DIFFERS, name, column=name, rows=odd[OTHER_UNIT], unit=scale.unit or None)
    if odd[IMPOSSIBLE] > _MOST * filled:
        yield found(rules.VALUES_IMPOSSIBLE, name, column=name, rows=odd[IMPOSSIBLE])
    # Where 0 and 1 became 1 and 2, a rare flag has few new values. But one of the old ones is gone.
    if odd[NEW_VALUE] > _MANY * filled or (odd[NEW_VALUE] and values.nunique() < 2):
        shown = [f"{each:g}" for each in scale.values]
        yield found(rules.CODED_ANEW, name, column=name, rows=odd[NEW_VALUE], values=shown)
    if scale.usual and scale.usual[0] > 0 and not scale.values and len(values) >= FEWEST_EXPECTED:
        (low, middle, high), median = scale.usual, values.median()
        is_apart = not low / _BEYOND_THE_RANGE <= median <= high * _BEYOND_THE_RANGE
        # Other patients may be children or very old, so an age is in another unit only if nobody is that old.
        is_other_unit = median > _OLDEST_AGE if column.input == "age" else is_apart
        if median == 0 and (column.input != "age" or (values == 0).all()):
            yield found(rules.FILLED_WITH_ZEROS, name, column=name, rows=int((values == 0).sum()))
        elif median > 0 and is_other_unit and max(median / middle, middle / median) >= LEAST_FACTOR:
            factor = float(f"{median / middle:.3g}")
            yield found(rules.UNIT_DIFFERS, column.input, feed=column.input, input=name, factor=factor)
