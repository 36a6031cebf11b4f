"""A fitted predictor: a hazard of the outcome and one of death, and the risk that follows from the two."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit, exprel

from heartline.training.estimators.covariates import Covariate
from heartline.training.estimators.encoding import ModelPart
from heartline.training.rows import calendar_years

LARGEST_LOG = 30  # of a hazard, which keeps its exponential finite


class Effect(ModelPart):
    covariate: Covariate
    coefficient: float
    mean: float = 0  # of the covariate in training

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        return self.coefficient * (self.covariate.values(rows) - self.mean)


class Trend(ModelPart):
    """How the log of a hazard changed with the index date, from one calendar year to another."""

    per_year: float = 0
    first: float = 0
    last: float = 0

    def values(self, years: np.ndarray) -> np.ndarray:
        """0 for the latest date, and for any that training did not cover, such as a later or a shifted one."""
        return np.where((years >= self.first) & (years <= self.last), self.per_year * (years - self.last), 0)


class Hazard(ModelPart):
    """In each period of the horizon, the log of the hazard is that period's level, plus the trend and the margin."""

    effects: list[Effect]
    levels: list[float] = Field(min_length=1)
    trend: Trend = Trend()

    @property
    def uncentred_levels(self) -> list[float]:
        """The levels that go with a plain sum of coefficients times covariates."""
        return [level - sum(effect.coefficient * effect.mean for effect in self.effects) for level in self.levels]

    def margin(self, rows: pd.DataFrame) -> np.ndarray:
        # Summed column by column, so that equal rows tie exactly wherever they stand.
        return sum((effect.values(rows) for effect in self.effects), np.zeros(len(rows)))

    def by_period(self, margin: np.ndarray, years: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum((margin + self.trend.values(years))[:, None] + self.levels, LARGEST_LOG))


class Predictor(ModelPart):
    outcome: Hazard
    death: Hazard | None = None
    scale: Literal["hazard", "odds"] = "hazard"  # the first release's models give the log odds, in a single period

    @property
    def covariates(self) -> list[Covariate]:
        return [effect.covariate for hazard in (self.outcome, self.death) if hazard for effect in hazard.effects]

    def shortened(self, periods: int) -> Self:
        """The predictor of the risk within the horizon's first periods."""
        hazards = {"outcome": self.outcome, "death": self.death}
        return self.model_copy(
            update={
                name: each.model_copy(update={"levels": each.levels[:periods]})
                for name, each in hazards.items()
                if each
            }
        )

    def risk(self, rows: pd.DataFrame) -> np.ndarray:
        return self.risk_at(self.outcome.margin(rows), rows)

    def risk_at(self, margin: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        """The chance that the outcome comes within the horizon and before death, given the outcome's margin."""
        if self.scale == "odds":
            return expit(self.outcome.levels[0] + margin)
        years = calendar_years(rows)
        outcome = self.outcome.by_period(margin, years)
        either = outcome + (self.death.by_period(self.death.margin(rows), years) if self.death else 0)
        reached = np.exp(either - either.cumsum(axis=1))
        return (reached * outcome * exprel(-either)).sum(axis=1).clip(0, 1)
