"""The listed inputs: the columns of the feature table that a model may learn from, as numbers or as categories."""

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from heartline.common.disclosure import common_values
from heartline.common.errors import InputError
from heartline.processing.columns import MAX_CATEGORIES, NUMBER_KINDS, input_columns

LARGEST = 1e30  # XGBoost works in single precision, and scaling needs some room


class ModelPart(BaseModel):
    """The base of all that a model file holds: plain data, checked when it is read."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class Input(ModelPart):
    name: str
    categories: list[str] | None = None  # None for a number
    # What the study's `impute` and `scale` make of a number, for the trees.
    fill: float | None = None
    center: float = 0
    spread: float = Field(1, gt=0)

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        """Numbers as they are and categories by their place, with NaN for what is missing or was not learnt."""
        column = column_of(rows, self.name)
        if self.categories is None:
            return numbers(column)
        codes, found = pd.factorize(column)
        places = {category: place for place, category in enumerate(self.categories)}
        return np.array([*(places.get(str(each), np.nan) for each in found), np.nan])[codes]


def column_of(rows: pd.DataFrame, name: str) -> pd.Series:
    if name not in rows:
        raise InputError(f"The model needs a column '{name}', which these rows lack.")
    return rows[name]


def numbers(column: pd.Series) -> np.ndarray:
    try:
        values = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(f"Column '{column.name}' holds text where the model needs numbers.") from None
    if (np.abs(values) > LARGEST).any():
        raise InputError(f"Column '{column.name}' holds infinite or huge numbers. Make them missing in a custom step.")
    return values


def listed_inputs(rows: pd.DataFrame, weight: np.ndarray, impute: str = "none", scale: str = "none") -> list[Input]:
    """Each input of a feature table, with its categories, or with what imputing and scaling it take."""
    return [_fit_input(rows, name, weight, impute, scale) for name in input_columns(rows.columns)]


def _fit_input(rows: pd.DataFrame, name: str, weight: np.ndarray, impute: str, scale: str) -> Input:
    kind = pd.api.types.infer_dtype(rows[name])
    if kind in ("string", "categorical", "empty"):
        # Rare categories teach nothing and could name a patient, so they count as missing.
        return Input(name=name, categories=common_values(rows[name], rows["patient_id"].to_numpy())[:MAX_CATEGORIES])
    if kind not in NUMBER_KINDS:
        raise InputError(f"Column '{name}' holds neither numbers nor text, so it cannot be an input of the model.")
    values = numbers(rows[name])
    known = ~np.isnan(values)
    if not known.any():
        return Input(name=name, fill=None if impute == "none" else 0)
    values, weight = values[known], weight[known]
    mean = np.average(values, weights=weight)
    fill, center, spread = None, 0.0, 1.0
    if impute != "none":
        fill = mean if impute == "mean" else np.quantile(values, 0.5, weights=weight, method="inverted_cdf")
    if scale == "standard" and np.ptp(values):
        center, spread = mean, np.sqrt(np.average((values - mean) ** 2, weights=weight))
    elif scale == "min_max" and np.ptp(values):
        center, spread = values.min(), np.ptp(values)
    return Input(name=name, fill=fill, center=center, spread=spread)
