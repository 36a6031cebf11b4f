"""The parts of a model of format 1 or 2. Nothing fits these any more, but stored models must still score."""

from typing import Literal

import numpy as np
import pandas as pd
import xgboost as xgb
from pydantic import Field

from heartline.training.estimators.encoding import Input, ModelPart, column_of, numbers
from heartline.training.rows import Rows

Kind = Literal["value", "above", "square", "missing", "is", "ever", "recent", "count"]
RECENT_DAYS = 730


class Covariate(ModelPart):
    input: str
    kind: Kind
    from_code: bool = False  # then rows may lack its column, which means "no record so far"
    center: float = 0.0
    spread: float = Field(1.0, gt=0)
    limit: float = 4.0  # in units of `spread`
    knot: float = 0  # for "above", in units of `spread` from `center`
    category: str | None = None  # for "is"

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        if self.from_code and self.input not in rows:
            return np.zeros(len(rows))
        column = column_of(rows, self.input)
        if self.kind == "is":
            return (column == self.category).to_numpy(float, na_value=0)
        values = numbers(column)
        if self.from_code:  # the feature build gives these in single precision, however they have travelled since
            values = values.astype(np.float32).astype(float)
        if self.kind in ("missing", "ever"):
            return (np.isnan(values) == (self.kind == "missing")).astype(float)
        if self.kind == "recent":
            return np.fmax(1 - values / RECENT_DAYS, 0)
        if self.kind == "count":
            return np.log1p(np.fmax(values, 0))
        z = np.where(np.isnan(values), 0, (values - self.center) / self.spread).clip(-self.limit, self.limit)
        if self.kind == "above":
            return np.maximum(z - self.knot, 0)
        return z**2 / 2 if self.kind == "square" else z

    @property
    def formula(self) -> str:
        """How to work it out by hand from x, the input."""
        z = "x" if (self.center, self.spread) == (0, 1) else f"(x - {self.center:.4g}) / {self.spread:.4g}"
        z = z.replace("- -", "+ ")
        return {
            "value": z,
            "above": f"max(0, {z} {'+' if self.knot < 0 else '-'} {abs(self.knot):.4g})",
            "square": f"({z})² / 2",
            "missing": "1 if x is missing",
            "is": f"1 if x is {self.category}",
            "ever": "1 if there is a record",
            "recent": f"max(0, 1 - x / {RECENT_DAYS})",
            "count": "ln(1 + x)",
        }[self.kind]


class Effect(ModelPart):
    covariate: Covariate
    coefficient: float
    mean: float = 0  # of the covariate in training

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        return self.coefficient * (self.covariate.values(rows) - self.mean)


def with_inputs_of(covariates: list[Covariate], rows: Rows) -> pd.DataFrame:
    return rows.with_codes(sorted({each.input for each in covariates if each.from_code}))


class Encoder(ModelPart):
    inputs: list[Input]
    one_hot: bool

    @property
    def sources(self) -> list[Input]:
        """For each of `columns`, the input that it comes from."""
        return [each for each in self.inputs for _ in range(len(each.categories or "1") if self.one_hot else 1)]

    def columns(self, rows: pd.DataFrame) -> list[np.ndarray]:
        columns = []
        for each in self.inputs:
            values = each.values(rows)
            if each.categories and self.one_hot:
                columns += [values == place for place in range(len(each.categories))]
            else:
                filled = values if each.fill is None else np.where(np.isnan(values), each.fill, values)
                columns.append((filled - each.center) / each.spread)
        return columns


class DenseLayout(ModelPart):
    """The columns that such a model's trees read: the listed inputs, and then some covariates."""

    encoder: Encoder
    covariates: list[Covariate] = Field(default_factory=list)
    scale: float = Field(1, gt=0)  # of their output

    @property
    def sources(self) -> dict[int, str]:
        return dict(enumerate([each.name for each in self.encoder.sources] + [each.input for each in self.covariates]))

    @property
    def code_inputs(self) -> set[str]:
        return {each.input for each in self.covariates if each.from_code}

    def data(self, rows: Rows) -> xgb.DMatrix:
        table = with_inputs_of(self.covariates, rows)
        columns = self.encoder.columns(table) + [each.values(table) for each in self.covariates]
        types = ["c" if each.categories and not self.encoder.one_hot else "q" for each in self.encoder.sources]
        types += ["q"] * len(self.covariates)
        matrix = np.column_stack(columns).astype(np.float32)
        return xgb.DMatrix(matrix, feature_types=types, enable_categorical=True, nthread=1)
