"""Covariates: the numbers, each made from one input, that a linear model weighs."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from heartline.training.estimators.encoding import Input, ModelPart, column_of, numbers

Kind = Literal["value", "above", "square", "missing", "is", "ever", "recent", "count"]

LIMIT = 4  # standard deviations: one wild value must not decide a risk
RECENT_DAYS = 730
AGE_STEP = 5  # years between the knots of age's spline
KNOTS = (-0.7, 0.7)  # of other numbers, in standard deviations: about their quartiles
AGE_AND_SEX = ("age", "sex")


class Covariate(ModelPart):
    input: str
    kind: Kind
    from_code: bool = False  # then rows may lack its column, which means "no record so far"
    center: float = 0
    spread: float = Field(1, gt=0)
    limit: float = LIMIT
    knot: float = 0  # for "above", in units of `spread` from `center`
    category: str | None = None  # for "is"

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        if self.from_code and self.input not in rows:
            return np.zeros(len(rows))
        column = column_of(rows, self.input)
        if self.kind == "is":
            return (column == self.category).to_numpy(float, na_value=0)
        return transformed(self.kind, numbers(column), self.center, self.spread, self.knot, self.limit)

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


def transformed(
    kind: Kind,
    values: np.ndarray,
    center: np.ndarray | float = 0,
    spread: np.ndarray | float = 1,
    knot: float = 0,
    limit: float = LIMIT,
) -> np.ndarray:
    if kind in ("missing", "ever"):
        return (np.isnan(values) == (kind == "missing")).astype(values.dtype)
    if kind == "recent":
        return np.fmax(1 - values / RECENT_DAYS, 0)
    if kind == "count":
        return np.log1p(np.fmax(values, 0))
    z = np.where(np.isnan(values), 0, (values - center) / spread).clip(-limit, limit)
    return np.maximum(z - knot, 0) if kind == "above" else z**2 / 2 if kind == "square" else z


def design(covariates: Iterable[Covariate], rows: pd.DataFrame) -> np.ndarray:
    """A matrix of rows by covariates."""
    columns = [each.values(rows) for each in covariates]
    return np.array(columns).reshape(len(columns), len(rows)).T


def center_and_spread(values: np.ndarray, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean and standard deviation, once far values are pulled in. Rounded, so as to be nobody's value."""
    size, values = np.bincount(group, minlength=groups).clip(1), values.astype(float)
    for last in (False, True):
        center = np.bincount(group, values, groups) / size
        spread = np.sqrt(np.bincount(group, (values - center[group]) ** 2, groups) / size)
        if not last:
            values = values.clip((center - LIMIT * spread)[group], (center + LIMIT * spread)[group])
    spread = np.where(spread > 1e-9 * np.abs(center), spread, 1)
    step = 10 ** (np.floor(np.log10(spread)) - 2)
    return (center / step).round() * step, (spread / step).round() * step


def listed_covariates(source: Input, rows: pd.DataFrame) -> Iterator[tuple[Covariate, str]]:
    """A listed input's covariates, each with the group whose penalty it shares."""
    name = source.name
    if source.categories is not None:
        # Two categories need one covariate. More get one each, so that the penalty favours none.
        for category in source.categories[len(source.categories) == 2 :]:
            yield Covariate(input=name, kind="is", category=category), "given" if name == "sex" else "flags"
        return
    values = source.values(rows)
    known = values[~np.isnan(values)]
    if 0 < len(known) < len(values):
        yield Covariate(input=name, kind="missing"), "missing"
    if not len(known) or not np.ptp(known):
        return
    if ((known == 0) | (known == 1)).all():
        yield Covariate(input=name, kind="value"), "given" if name == "sex" else "flags"
        return
    (center,), (spread,) = center_and_spread(known, np.zeros(len(known), int), 1)
    line = Covariate(input=name, kind="value", center=center, spread=spread)
    yield line, "given" if name == "age" else "numbers"
    knots: Iterable[float] = KNOTS
    if name == "age":
        low, high = np.quantile(known, [0.005, 0.995]) // AGE_STEP
        knots = (np.arange(low + 1, high + 1)[:30] * AGE_STEP - center) / spread
    for knot in knots:
        yield line.model_copy(update={"kind": "above", "knot": float(knot)}), "age bends" if name == "age" else "bends"


def code_of(name: str) -> str:
    return name.rpartition(":")[0]


class Subjects:
    """What each input is about. A measurement, its `_last` twin and the inputs from its code are about one thing."""

    def __init__(self, study: Mapping[str, Any]) -> None:
        self._listed = {
            f"{system}/{code}": prefix + name
            for prefix, group in (("", "measurements"), ("has_", "conditions"))
            for name, concept in study[group].items()
            for system, codes in concept["codes"].items()
            for code in codes
        }

    def __call__(self, name: str, from_code: bool) -> str:
        if not from_code:
            return name.removesuffix("_last")
        code = code_of(name)
        return next((listed for pattern, listed in self._listed.items() if fnmatchcase(code, pattern)), code)
