"""The penalised linear model of one hazard.

Age and sex are all but free. Other listed inputs and the commonest codes come in groups, each shrunk as far as the data
suggests, which suits many small effects. A bend or any other code must pass a test, which suits a few large ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from heartline.training.estimators.candidates import Candidates
from heartline.training.estimators.covariates import AGE_AND_SEX, Covariate, Subjects, design, listed_covariates
from heartline.training.estimators.encoding import Input
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.hazards import Effect, Hazard
from heartline.training.estimators.poisson import (
    LEFT_OUT,
    TREND_PENALTY,
    Fit,
    fit_level,
    fit_poisson,
    likeliest_penalties,
)
from heartline.training.rows import Rows

MOST_LISTED = 50  # inputs in the groups. A wider study's others are tested like codes
COMMON_CODES = 25
ROUNDS = 4  # of testing candidates and fitting again
FIXED_PENALTIES = {"trend": TREND_PENALTY, "given": 0.25, "tested": 1.0}
FIRST_PENALTY = 10.0


@dataclass(frozen=True)
class Linear:
    """A fit to a sample of rows."""

    effects: list[Effect]
    margin: np.ndarray  # of each row
    levels: np.ndarray
    calendar: np.ndarray  # the trend's part of each row's log hazard
    shortlist: list[int]  # the candidates that the trees may use
    covariates: list[Covariate]
    fit: Fit  # of the trend, and then of the covariates

    def evident(self, subject: Subjects) -> set[str]:
        """The subjects whose effect is more than chance, by Wald's test of all their coefficients at about 1%."""
        subjects = np.array([subject(each.input, each.from_code) for each in self.covariates])
        coefficients, covariance = self.fit.coefficients[1:], self.fit.covariance[1:, 1:]

        def is_evident(own: np.ndarray) -> bool:
            return (
                coefficients[own] @ np.linalg.solve(covariance[np.ix_(own, own)], coefficients[own])
                > 5.5 + own.size**0.5
            )

        return {str(name) for name in set(subjects) if is_evident(np.flatnonzero(subjects == name))}

    def with_shortlist(self, shortlist: list[int]) -> Self:
        return replace(self, shortlist=shortlist)

    def losses(self, exposure: Exposure, added: np.ndarray | float = 0) -> np.ndarray:
        return exposure.losses(self.levels, self.calendar + self.margin + added)


class Regression:
    """A sample of rows made ready to be fitted many times, each with other weights."""

    def __init__(
        self, rows: Rows, exposure: Exposure, inputs: list[Input], monotone: Mapping[str, int] | None = None
    ) -> None:
        self.rows, self.exposure, self._signs = rows, exposure, monotone or {}
        inputs = sorted(inputs, key=lambda each: each.name not in (*AGE_AND_SEX, *self._signs))
        self.inputs = inputs[: max(MOST_LISTED, len(AGE_AND_SEX) + len(self._signs))]
        grouped, tested = [], []
        for place, source in enumerate(inputs):
            for covariate, group in listed_covariates(source, rows.table):
                if source.name in self._signs and covariate.kind == "above":  # a bend could turn back
                    continue
                if place < len(self.inputs) and group != "bends":
                    grouped.append((covariate, group))
                else:
                    tested.append(covariate)
        self.candidates = Candidates(rows, tested)
        # The trend comes first. It is fitted along with the inputs, so that none of them stands in for the date.
        listed = design((covariate for covariate, _ in grouped), rows.table)
        common = dict.fromkeys(self.candidates.commonest(COMMON_CODES, unlike=listed), "codes")
        self._design = np.column_stack([exposure.year, listed, self.candidates.columns(list(common))])
        self._covariates = [covariate for covariate, _ in grouped] + [*map(self.candidates.covariate, common)]
        self._groups = np.array(["trend", *(group for _, group in grouped), *common.values()])
        self._penalty = np.array([FIXED_PENALTIES.get(group, FIRST_PENALTY) for group in self._groups])
        self._choose_penalties()

    @classmethod
    def of_age_and_sex(
        cls, table: pd.DataFrame, exposure: Exposure, inputs: list[Input], monotone: Mapping[str, int] | None = None
    ) -> Self:
        return cls(Rows(table), exposure, [each for each in inputs if each.name in AGE_AND_SEX], monotone)

    def _choose_penalties(self) -> None:
        centered, fit = self._design - self._design.mean(axis=0), None
        for _ in range(2):
            fit = fit_poisson(centered, self.exposure, self._penalty, start=fit)
            self._penalty = likeliest_penalties(fit, self._groups, set(FIXED_PENALTIES))
        kept = self._penalty < LEFT_OUT
        self._covariates = [each for each, is_kept in zip(self._covariates, kept[1:], strict=True) if is_kept]
        self._design, self._penalty = self._design[:, kept], self._penalty[kept]

    def fit(self, learn: np.ndarray | None = None) -> Linear:
        """Fit to the rows of a mask, or to all."""
        exposure = self.exposure if learn is None else self.exposure.weighted(learn)
        covariates, matrix, penalty, fit = self._covariates, self._design, self._penalty, None
        tested: list[int] = []
        for number in range(ROUNDS + 1):
            means = np.average(matrix, axis=0, weights=self.exposure.weight)
            centered = matrix - means
            fit, penalty = self._fit_within_signs(centered, exposure, penalty, covariates, fit)
            if number == ROUNDS:
                break
            expected = exposure.expected(fit.levels, centered @ fit.coefficients).sum(axis=1)
            found, shortlist = self.candidates.screen(exposure, expected, centered, penalty)
            if not (found := [place for place in found if place not in tested]):
                break
            tested += found
            covariates = [*covariates, *map(self.candidates.covariate, found)]
            matrix = np.column_stack([matrix, self.candidates.columns(found)])
            penalty = np.r_[penalty, np.full(len(found), FIXED_PENALTIES["tested"])]

        assert fit
        coefficients = fit.coefficients * (penalty < LEFT_OUT)
        effects: dict[Covariate, Effect] = {}
        for covariate, coefficient, mean in zip(covariates, coefficients[1:], means[1:], strict=True):
            # A common code with a large effect is there twice, once in its group and once by its test.
            coefficient += effects[covariate].coefficient if covariate in effects else 0
            effects[covariate] = Effect(covariate=covariate, coefficient=coefficient, mean=mean)
        return Linear(
            [effect for effect in effects.values() if effect.coefficient],
            centered[:, 1:] @ coefficients[1:],
            fit.levels,
            centered[:, 0] * coefficients[0],
            list(dict.fromkeys(tested + shortlist)),
            covariates,
            fit,
        )

    def _fit_within_signs(
        self,
        matrix: np.ndarray,
        exposure: Exposure,
        penalty: np.ndarray,
        covariates: list[Covariate],
        start: Fit | None,
    ) -> tuple[Fit, np.ndarray]:
        """Leave out each slope that goes against `[training.monotone]`."""
        signs = np.array([0, *(self._signs.get(each.input, 0) * (each.kind == "value") for each in covariates)])
        while True:
            start = fit_poisson(matrix, exposure, penalty, start=start)
            if not (wrong := (signs * start.coefficients < 0) & (penalty < LEFT_OUT)).any():
                return start, penalty
            penalty = np.where(wrong, LEFT_OUT, penalty)


def code_inputs_of(covariates: list[Covariate]) -> list[str]:
    return sorted({each.input for each in covariates if each.from_code})


def levelled(effects: list[Effect], rows: Rows, exposure: Exposure, added: np.ndarray | float = 0) -> Hazard:
    """The hazard with these effects, at the level of all the rows. `added` is the trees' part of the margin."""
    table = rows.with_codes(code_inputs_of([effect.covariate for effect in effects]))
    levels, trend = fit_level(exposure, Hazard(effects=effects, levels=[0]).margin(table) + added)
    return Hazard(effects=effects, levels=levels, trend=trend)
