"""A user's scikit-learn classifier, as an estimator to compare the model with."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from heartline.processing.errors import InputError
from heartline.processing.study.modelling import Comparator
from heartline.training.capacity import dense_rows_that_fit
from heartline.training.estimators.columns import Column, candidate_columns, in_parts, informative_columns, read_columns
from heartline.training.estimators.encoding import listed_inputs
from heartline.training.estimators.sample import usable_code_inputs
from heartline.training.rows import Rows, outcomes

_PLAIN_NAMES = str.maketrans({"[": "(", "]": ")", "<": "under "})  # XGBoost refuses these in a column's name


class UserClassifier:
    """It learns `label` from the rows that have one, and gets the model's own columns as a DataFrame of numbers.

    A missing number is NaN if the classifier says that it takes those, and otherwise the median. It gets `weight` if
    its `fit` takes a `sample_weight`.
    """

    def __init__(self, name: str, comparator: Comparator, seed: int) -> None:
        self._name, self._comparator, self._seed = name, comparator, seed
        with self._blaming_the_user():
            self._classifier = self._make()

    def fit(self, rows: Rows) -> Self:
        from sklearn.utils import get_tags  # slow to import, and most studies never need it
        from sklearn.utils.validation import has_fit_parameter

        labelled = np.random.default_rng(self._seed).permutation(np.flatnonzero(rows.table["label"].notna()))
        rows = rows.take(np.sort(labelled[: dense_rows_that_fit(rows)]))
        label, weight = outcomes(rows.table)
        candidates = list(candidate_columns(listed_inputs(rows.table, weight), rows, usable_code_inputs(rows)))
        columns = informative_columns(candidates, rows, pd.factorize(rows.table["patient_id"])[0])
        with self._blaming_the_user():
            takes_nan = get_tags(self._classifier).input_tags.allow_nan
        self._fills = {column: _fill(column, entries.values, takes_nan) for column, entries in columns.items()}
        table = self._table(rows)
        weights = {"sample_weight": weight} if has_fit_parameter(self._classifier, "sample_weight") else {}
        with self._blaming_the_user():
            self._classifier.fit(table, label.astype(int), **weights)
        return self

    def risk(self, rows: Rows) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        return np.concatenate([self._risk(self._table(part)) for part in in_parts(rows)])

    def _risk(self, table: pd.DataFrame) -> np.ndarray:
        with self._blaming_the_user():
            if hasattr(self._classifier, "predict_proba"):
                return self._classifier.predict_proba(table)[:, 1].astype(float)
            return expit(self._classifier.decision_function(table).astype(float))

    def _table(self, rows: Rows) -> pd.DataFrame:
        columns = list(self._fills)
        values = np.tile(np.array(list(self._fills.values()), np.float32), (len(rows), 1))
        for place, (column, entries) in enumerate(zip(columns, read_columns(columns, rows), strict=True)):
            # A column with a single value says only whether a row has an entry.
            values[entries.rows, place] = 1 if column.low == column.high else entries.values
        names = ["=".join([each.input, *(each.categories or ())]).translate(_PLAIN_NAMES) for each in columns]
        return pd.DataFrame(values, columns=names)

    def _make(self) -> Any:
        comparator = self._comparator
        if comparator.source is None:
            raise InputError(f"The code of the comparator '{self._name}' is not loaded. Give the study that names it.")
        module = sys.modules["heartline_comparator"] = ModuleType("heartline_comparator")  # dataclasses look it up
        exec(compile(comparator.source, comparator.file, "exec"), module.__dict__)
        if not callable(function := getattr(module, comparator.function, None)):
            raise InputError(f"{comparator.file} has no function {comparator.function}, which '{self._name}' names.")
        classifier = function()
        if not any(hasattr(classifier, method) for method in ("predict_proba", "decision_function")):
            raise InputError(
                f"The comparator '{self._name}' must return a scikit-learn classifier, not {type(classifier).__name__}."
            )
        # A run repeats exactly, so whatever was left to chance gets the study's seed.
        unseeded = [key for key, value in classifier.get_params().items() if "random_state" in key and value is None]
        return classifier.set_params(**dict.fromkeys(unseeded, self._seed))

    @contextmanager
    def _blaming_the_user(self) -> Iterator[None]:
        """Name the error and its line. Its own message stays out, since it may quote a patient's values."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            file = self._comparator.file
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
            where = f"in {file}, line {line}" if line else "as it was fitted or asked for risks"
            what = f"{type(error).__name__} ({error.name})" if isinstance(error, ImportError) else type(error).__name__
            raise InputError(
                f"The comparator '{self._name}' raised {what} {where}. Try it on the table from 'heartline features'."
            ) from None


def _fill(column: Column, values: np.ndarray, takes_nan: bool) -> float:
    """What stands for a row that has no entry."""
    if column.zero_is_absent or column.low == column.high:
        return 0
    if takes_nan:
        return np.nan
    return 2 * column.high if column.input.endswith(":days_since") else float(np.median(values))
