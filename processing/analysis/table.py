"""Preparing a labelled table for the analyses: each column's type, the positive class, and each row's patient."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from heartline.common.disclosure import count
from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.cells import fold, folded, plain_ids
from heartline.processing.columns import MAX_CATEGORIES, NUMBER_KINDS, SUBGROUPS, TABLE_ROW, is_input, never_recorded
from heartline.processing.folds import patient_folds
from heartline.processing.notation import NO, YES
from heartline.processing.readers.columns import PATIENT, plain_name

Kind = Literal["number", "category", "date", "text"]

MAX_COLUMNS = 300
FOLDS = 5
IDENTIFYING = re.compile(
    r"(.* )?(id|mrn|ssn|dob|(first|last|full|sur)?name|phone|email|address|zip|zip ?code|post ?code)|first|last"
)


@dataclass(frozen=True)
class LabelledTable:
    columns: pd.DataFrame  # numbers as floats, all else as text
    kinds: dict[str, Kind]
    inputs: list[str]  # the numbers and categories that a model might learn from
    label: np.ndarray
    weight: np.ndarray
    patients: np.ndarray  # a number for each patient, or for each row if no column names the patient
    label_name: str
    positive: str
    group: str | None
    is_of_records: bool  # a feature table that was built from dated records, whose inputs precede the outcome

    @classmethod
    def of(cls, rows: pd.DataFrame, label: str, group: str | None) -> Self:
        """`rows` must all have a label. A feature table is known by its columns, and read as training reads it."""
        rows = rows.reset_index(drop=True)
        # In any other table, `weight` is the patient's body weight and not a censoring weight.
        is_features = label == "label" and {"split", "weight"} <= set(rows.columns) and _has_our_columns(rows)
        unused = {label, group}
        if is_features:
            unused |= {name for name in rows if not is_input(name) and name not in SUBGROUPS}
            unused |= never_recorded(rows)
        if len(rows.columns) > MAX_COLUMNS:
            raise InputError(f"The table has {len(rows.columns)} columns, over the limit of {MAX_COLUMNS}. Drop some.")
        typed = {name: _typed(rows[name]) for name in rows.columns if name not in unused}
        if not typed:
            raise InputError("The table has no column to analyse besides its label.")
        kinds = {name: kind for name, (kind, _) in typed.items()}
        inputs = [name for name, kind in kinds.items() if kind in ("number", "category")]
        positive, is_positive = _classes(rows[label])
        return cls(
            columns=pd.DataFrame({name: values for name, (_, values) in typed.items()}),
            kinds=kinds,
            inputs=[name for name in inputs if not (is_features and name in SUBGROUPS)],
            label=is_positive,
            weight=_weights(rows["weight"]) if is_features else np.ones(len(rows)),
            patients=_patients(rows[group]) if group else np.arange(len(rows)),
            label_name=label,
            positive=positive,
            group=group,
            is_of_records=is_features and TABLE_ROW not in rows,
        )

    def named(self, kind: Kind) -> list[str]:
        return [name for name in self.kinds if self.kinds[name] == kind]

    @cached_property
    def distinct(self) -> dict[str, int]:
        return {name: self.columns[name].nunique() for name in self.kinds}

    @property
    def can_be_fitted(self) -> bool:
        return min(count(self.patients[self.label == side]) for side in (0, 1)) >= MIN_PATIENTS

    @cached_property
    def fold(self) -> np.ndarray:
        if self.group:
            return patient_folds(self.patients, self.label, FOLDS, seed=0)
        # Each class is cut into blocks, not shuffled, which keeps a patient together where the table is sorted.
        place = pd.Series(self.label).groupby(self.label).cumcount().to_numpy()
        return place * FOLDS // np.bincount(self.label)[self.label]


def _has_our_columns(rows: pd.DataFrame) -> bool:
    if TABLE_ROW in rows.columns:
        return True
    return {"days", "event"} <= set(rows.columns) or any(f"{name}_last" in rows.columns for name in rows.columns)


def _is_identifying(name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
    return bool(IDENTIFYING.fullmatch(words) or PATIENT.fullmatch(plain_name(name)))


def _typed(column: pd.Series) -> tuple[Kind, pd.Series]:
    dtype = pd.api.types.infer_dtype(column)
    identifying = _is_identifying(str(column.name))
    if dtype in NUMBER_KINDS and not identifying:
        numbers = column.to_numpy(float, na_value=np.nan)
        return "number", pd.Series(np.where(np.abs(numbers) < 1e30, numbers, np.nan))
    text = column.map(str, na_action="ignore").astype("string")
    values = pd.Series(text.dropna().unique())
    if len(values) and values.str.match(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b").all():
        return "date", text
    if identifying or len(values) > MAX_CATEGORIES:
        return "text", text
    # "North" and "NORTH" are one category, under its commonest spelling.
    spellings = text.value_counts().index.to_series()
    key = spellings.map(fold)
    return "category", text.map(spellings.groupby(key).transform("first")).astype("string")


def _classes(label: pd.Series) -> tuple[str, np.ndarray]:
    """The positive class, and which rows have it. It is a word for yes, the opposite of a no, or else the rarer."""
    words = folded(label.map(str))
    sizes = words.value_counts().sort_index()
    if len(sizes) != 2:
        raise InputError(f"The label must have two values, such as 0 and 1, but '{label.name}' has {len(sizes)}.")
    rarer_first = sizes.sort_values(kind="stable").index
    if set(sizes.index) in ({"1", "2"}, {"f", "m"}):  # coded both ways round in practice
        positive = rarer_first[0]
    else:
        positive = max(rarer_first, key=lambda word: (word in YES, word not in {*NO, "none"}))
    return positive, (words == positive).to_numpy(int)


def _weights(column: pd.Series) -> np.ndarray:
    weight = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if not (np.isfinite(weight) & (weight > 0)).all():
        raise InputError("In a feature table, 'weight' must be a positive number in every row.")
    return weight


def _patients(ids: pd.Series) -> np.ndarray:
    if ids.isna().any():
        raise InputError(f"'{ids.name}' must name the patient in every row, but is empty in {ids.isna().sum():,}.")
    return pd.factorize(plain_ids(ids), sort=True)[0]
