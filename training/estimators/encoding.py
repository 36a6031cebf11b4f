"""The fitted transforms that turn the listed inputs into a matrix for the trees."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from heartline.processing.columns import MAX_CATEGORIES, NUMBER_KINDS
from heartline.processing.disclosure import common_values
from heartline.processing.errors import InputError

LARGEST = 1e30  # XGBoost works in single precision, and scaling needs some room


class ModelPart(BaseModel):
    """The base of all that a model file holds: plain data, checked when it is read."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class Input(ModelPart):
    name: str
    categories: list[str] | None = None  # None for a number
    fill: float | None = None
    center: float = 0
    spread: float = Field(1, gt=0)

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        """Numbers as they are and categories by their place, with NaN for what is missing or was not learnt."""
        column = column_of(rows, self.name)
        if self.categories is None:
            return numbers(column)
        places = {category: place for place, category in enumerate(self.categories)}
        return column.astype(object).map(places).to_numpy(float, na_value=np.nan)


class Encoder(ModelPart):
    inputs: list[Input]
    one_hot: bool

    @classmethod
    def fit(cls, rows: pd.DataFrame, names: Iterable[str], impute: str, scale: str, one_hot: bool) -> Self:
        return cls(inputs=[_fit_input(rows, name, impute, scale) for name in names], one_hot=one_hot)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @property
    def sources(self) -> list[Input]:
        """For each column of the matrix, the input that it comes from."""
        return [each for each in self.inputs for _ in range(len(each.categories or "1") if self.one_hot else 1)]

    @property
    def feature_types(self) -> list[str]:
        """XGBoost's marks for categorical and quantitative columns."""
        return ["c" if each.categories and not self.one_hot else "q" for each in self.sources]

    def matrix(self, rows: pd.DataFrame) -> np.ndarray:
        columns = []
        for each in self.inputs:
            values = each.values(rows)
            if each.categories and self.one_hot:
                columns += [values == place for place in range(len(each.categories))]
            else:
                filled = values if each.fill is None else np.where(np.isnan(values), each.fill, values)
                columns.append((filled - each.center) / each.spread)
        return np.column_stack(columns).astype(np.float32)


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


def _fit_input(rows: pd.DataFrame, name: str, impute: str, scale: str) -> Input:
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
    values, weight = values[known], rows["weight"].to_numpy(float)[known]
    mean = np.average(values, weights=weight)
    fill, center, spread = None, 0.0, 1.0
    if impute != "none":
        fill = mean if impute == "mean" else np.quantile(values, 0.5, weights=weight, method="inverted_cdf")
    if scale == "standard" and np.ptp(values):
        center, spread = mean, np.sqrt(np.average((values - mean) ** 2, weights=weight))
    elif scale == "min_max" and np.ptp(values):
        center, spread = values.min(), np.ptp(values)
    return Input(name=name, fill=fill, center=center, spread=spread)
