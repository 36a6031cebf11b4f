"""The columns of the feature table: which are keys, outcomes and subgroups, and which are a model's inputs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the features command starts faster without pandas
    import numpy as np
    import pandas as pd

TABLE_ROW = "table_row"  # where DATA is one table: the row's number there, from 1
KEYS = ("patient_id", "index_date", "index_time", TABLE_ROW)
OUTCOMES = ("label", "weight", "days", "event")
SUBGROUPS = ("race", "ethnicity")
# These have no date, so they may have been filled in after the outcome.
UNDATED = ("marital", *SUBGROUPS, "site")
# Only where some patients are copies of each other: the id of the first of them, and for all others their own.
TWIN_GROUP = "twin_group"
NOT_INPUTS = (*KEYS, TWIN_GROUP, "split", *OUTCOMES, *UNDATED)
COMPARATOR = "comparator_"  # the prefix of a comparator's column
BESIDE = "model_beside_"  # before a comparator's column, for the model's curve on the rows that have that comparator
OWN_SUBGROUP = "own_subgroup_"  # and of one that `[subgroups]` defines
MAX_CATEGORIES = 50  # of a column of text
NUMBER_KINDS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")  # as pandas infers them


def is_input(column: str) -> bool:
    return column not in NOT_INPUTS and not column.startswith((COMPARATOR, OWN_SUBGROUP))


def input_columns(columns: Iterable[str]) -> list[str]:
    """The columns that a model may learn from.

    Args:
        columns: The names of a feature table's columns.

    >>> heartline.input_columns(["patient_id", "label", "age"])
    ['age']
    """
    return list(filter(is_input, columns))


def people(rows: "pd.DataFrame") -> "pd.Series":
    """Whose each row is, where copies of a patient are one person. No split may part a person's rows."""
    return rows[TWIN_GROUP].fillna(rows["patient_id"]) if TWIN_GROUP in rows else rows["patient_id"]


def has_outcome(rows: "pd.DataFrame") -> "np.ndarray":
    """Whether the outcome came within the horizon. Unlike `label`, this is also known for rows near the data's end."""
    return (rows["event"] == "outcome" if "event" in rows else rows["label"] == 1).to_numpy(bool, na_value=False)


def head_count(rows: "pd.DataFrame") -> dict[str, int]:
    """The numbers of rows and of patients, in all and with the outcome."""
    positive = rows.loc[has_outcome(rows), "patient_id"]
    return {
        "rows": len(rows),
        "patients": rows["patient_id"].nunique(),
        "positive_rows": len(positive),
        "positive_patients": positive.nunique(),
    }


def never_recorded(features: "pd.DataFrame") -> set[str]:
    """The columns of a feature table that no record filled, such as the default study's BMI in claims."""
    empty = {name for name in features if features[name].isna().all()}
    if TABLE_ROW in features:  # the user's own table, in which a flag that is never set is worth a warning
        return empty
    return empty | {name for name in features if name.startswith("has_") and features[name].isin([0]).all()}
