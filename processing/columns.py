"""The role of each column of `features.parquet`."""

from collections.abc import Iterable

TABLE_ROW = "table_row"  # where DATA is one table: the row's number there, from 1
KEYS = ("patient_id", "index_date", "index_time", TABLE_ROW)
OUTCOMES = ("label", "weight", "days", "event")
SUBGROUPS = ("race", "ethnicity")
# These have no date, so they may have been filled in after the outcome.
UNDATED = ("marital", *SUBGROUPS, "site")
NOT_INPUTS = (*KEYS, "split", *OUTCOMES, *UNDATED)
COMPARATOR = "comparator_"  # and then its name in the study
MAX_CATEGORIES = 50  # of a column of text
NUMBER_KINDS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")  # as pandas infers them


def is_input(column: str) -> bool:
    return column not in NOT_INPUTS and not column.startswith(COMPARATOR)


def input_columns(columns: Iterable[str]) -> list[str]:
    """The columns that a model may learn from.

    Args:
        columns: The names of a feature table's columns.
    """
    return list(filter(is_input, columns))
