"""A fitted predictor: cause-specific hazards of the outcome and of death, and the risk that follows from the two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import xgboost as xgb
from pydantic import Field
from scipy.special import expit, exprel

from heartline.training.estimators.columns import in_parts, read_columns
from heartline.training.estimators.encoding import ModelPart
from heartline.training.estimators.exposure import LARGEST_LOG, PERIODS, shares_of_periods
from heartline.training.estimators.format_2 import DenseLayout, Effect, with_inputs_of
from heartline.training.estimators.splines import Curve
from heartline.training.estimators.trees import TreeLayout
from heartline.training.rows import Rows, calendar_years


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

    curves: list[Curve] = Field(default_factory=list)
    effects: list[Effect] = Field(default_factory=list)  # what a model of format 1 or 2 has in place of curves
    levels: list[float] = Field(min_length=1)
    trend: Trend = Trend()
    level_error: float | None = None  # the standard error of the levels at the latest date

    @property
    def code_inputs(self) -> set[str]:
        sources = [each.column for each in self.curves] + [each.covariate for each in self.effects]
        return {each.input for each in sources if each.from_code}

    @property
    def uncentred_levels(self) -> list[float]:
        """The levels that go with a plain sum of coefficients times covariates."""
        return [level - sum(effect.coefficient * effect.mean for effect in self.effects) for level in self.levels]

    def margin(self, rows: Rows) -> np.ndarray:
        return np.concatenate([self._margin(part) for part in in_parts(rows)])

    def _margin(self, rows: Rows) -> np.ndarray:
        # Summed column by column, so that a row's sum does not depend on the rows beside it.
        margin = np.zeros(len(rows))
        for curve, entries in zip(self.curves, read_columns([each.column for each in self.curves], rows), strict=True):
            if len(entries.rows):
                margin[entries.rows] += curve.at(entries.values)
        return sum((values for _, values in self._effects(rows)), margin)

    def contributions(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        """What each term adds to the margin against the average training row, by its input's name."""
        for curve, entries in zip(self.curves, read_columns([each.column for each in self.curves], rows), strict=True):
            values = np.full(len(rows), -curve.mean, float)
            if len(entries.rows):
                values[entries.rows] += curve.at(entries.values)
            yield curve.column.input, values
        yield from self._effects(rows)

    def _effects(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        if self.effects:
            table = with_inputs_of([each.covariate for each in self.effects], rows)
            yield from ((each.covariate.input, each.values(table)) for each in self.effects)

    def by_period(self, margin: np.ndarray, years: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum((margin + self.trend.values(years))[:, None] + self.levels, LARGEST_LOG))


class Predictor(ModelPart):
    outcome: Hazard
    death: Hazard | None = None
    scale: Literal["hazard", "odds"] = "hazard"  # a model of labels gives the log odds, in a single period
    period_ends: list[float] | None = None  # as shares of the horizon. None if the periods are of equal length

    @property
    def code_inputs(self) -> set[str]:
        return self.outcome.code_inputs | (self.death.code_inputs if self.death else set())

    def risk_at(
        self,
        margin: np.ndarray,
        death_margin: np.ndarray,
        years: np.ndarray,
        since: np.ndarray | float = 0,
        until: float = 1,
    ) -> np.ndarray:
        """The cumulative incidence: the chance that the outcome comes before death.

        It is for the part of the horizon from the share `since` to the share `until`, for a patient who is alive and
        without the outcome at its start.
        """
        if self.scale == "odds":  # labels show nothing of time, so this is always for the whole horizon
            return expit(self.outcome.levels[0] + margin + self.outcome.trend.values(years))
        counted = self._passed(until) - self._passed(since)
        outcome = self.outcome.by_period(margin, years) * counted
        either = outcome + (self.death.by_period(death_margin, years) * counted if self.death else 0)
        reached = np.exp(either - either.cumsum(axis=1))
        return (reached * outcome * exprel(-either)).sum(axis=1).clip(0, 1)

    def _passed(self, share: np.ndarray | float) -> np.ndarray:
        """How much of each period has passed at a share of the horizon."""
        periods = len(self.outcome.levels)
        ends = np.array(self.period_ends) * periods if self.period_ends else None
        return shares_of_periods(np.atleast_1d(share) * periods, ends, periods)


@dataclass(frozen=True)
class Trees:
    layout: TreeLayout | DenseLayout
    booster: xgb.Booster

    def at_share(self, share: float) -> Self:
        """The same trees with another share in a blend. At 1 they stand alone."""
        scale = round(self.layout.scale / getattr(self.layout, "share", 1) * share, 9)
        return replace(self, layout=self.layout.model_copy(update={"scale": scale, "share": share}))

    def margin(self, rows: Rows) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        found = [self.booster.predict(self.layout.data(part), output_margin=True) for part in in_parts(rows)]
        return self.layout.scale * np.concatenate(found).astype(float)

    def contributions(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        """Each feature's SHAP value (TreeSHAP: Lundberg and others, 2020), by its input's name."""
        if len(rows):
            values = self.booster.predict(self.layout.data(rows), pred_contribs=True)
            for place, name in self.layout.sources.items():
                yield name, self.layout.scale * values[:, place].astype(float)


@dataclass(frozen=True)
class HazardModel:
    """A predictor, with the trees that add to its outcome's margin if it has any."""

    predictor: Predictor
    trees: Trees | None = None

    def margin(self, rows: Rows) -> np.ndarray:
        return self.predictor.outcome.margin(rows) + (self.trees.margin(rows) if self.trees else 0)

    def risk(self, rows: Rows | pd.DataFrame, periods: int | None = None, since: np.ndarray | float = 0) -> np.ndarray:
        """Each row's chance of the outcome within the horizon, or within so many fifths of it.

        With `since`, it is for a patient who has come through that share of the horizon.
        """
        rows, death = Rows.of(rows), self.predictor.death
        death_margin = death.margin(rows) if death else np.zeros(len(rows))
        until = (periods or PERIODS) / PERIODS
        return self.predictor.risk_at(self.margin(rows), death_margin, calendar_years(rows.table), since, until)
