"""XGBoost's part of the margin, and the cross-validated search for how much of it there should be.

The trees are a classifier that tells outcomes from time at risk: each row with the outcome is a positive example, and
each row is a negative one, weighted by its time at risk. The log odds are then the log of the hazard, less a constant.
So the trees can start from the linear model's margin, and learn what it missed.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xgboost as xgb
from pydantic import Field

from heartline.processing.study.modelling import Training
from heartline.training.estimators.balancing import balance
from heartline.training.estimators.covariates import Covariate, design
from heartline.training.estimators.encoding import Encoder, ModelPart
from heartline.training.estimators.linear import Linear, Regression

TREES_PER_LOOK = 10
LEAST_PROGRESS = 1e-4  # in log loss for each patient with the outcome
PATIENCE = 2  # looks in a row without a better loss
MOST_CANDIDATES = 30  # inputs from codes, beside the listed ones
NEGATIVES_PER_POSITIVE = 50  # in weight. It leaves the positive examples' weights as the scale of `min_child_weight`
# The share of the linear margin that the trees start from. A tree finds an interaction only after splitting on one of
# its inputs, and with the whole margin no input would be worth a first split.
START = 0.7
ROWS_AT_A_TIME = 100_000
T = TypeVar("T")


class Candidate(ModelPart):
    max_depth: int
    min_child_weight: float
    trees: int
    log_loss: float


class TreeLayout(ModelPart):
    """The columns that the trees read."""

    encoder: Encoder
    covariates: list[Covariate] = Field(default_factory=list)
    scale: float = Field(1, gt=0)  # of their output

    @property
    def sources(self) -> list[str]:
        return [each.name for each in self.encoder.sources] + [each.input for each in self.covariates]

    def matrix(self, rows: pd.DataFrame) -> np.ndarray:
        return np.hstack([self.encoder.matrix(rows), design(self.covariates, rows)], dtype=np.float32)

    def data(self, matrix: np.ndarray, **fields: Any) -> xgb.DMatrix:
        types = self.encoder.feature_types + ["q"] * len(self.covariates)
        return xgb.DMatrix(matrix, feature_types=types, enable_categorical=True, nthread=1, **fields)

    def margin(self, booster: xgb.Booster, rows: pd.DataFrame, by_column: bool = False) -> np.ndarray:
        """What the trees add to each row's margin, or each column's SHAP value in that."""
        starts = range(0, len(rows), ROWS_AT_A_TIME)
        parts = (self.data(self.matrix(rows.iloc[start : start + ROWS_AT_A_TIME])) for start in starts)
        found = np.concatenate(
            [booster.predict(part, output_margin=not by_column, pred_contribs=by_column) for part in parts]
        )
        return self.scale * (found[:, :-1] if by_column else found).astype(float)


def in_parallel(function: Callable[..., T], *arguments: Iterable[Any], at_once: int | None = None) -> list[T]:
    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(min(at_once or cores, cores)) as pool:
        return list(pool.map(function, *arguments))


class Examples:
    """What the trees learn from, for the rows of a mask and the linear model of those rows."""

    def __init__(
        self, regression: Regression, encoder: Encoder, settings: Training, seed: int, linear: Linear, learn: np.ndarray
    ) -> None:
        places, exposure = linear.shortlist[:MOST_CANDIDATES], regression.exposure
        self.layout = TreeLayout(encoder=encoder, covariates=[*map(regression.candidates.covariate, places)])
        matrix = np.hstack([encoder.matrix(regression.rows.table), regression.candidates.columns(places)])
        self._withheld = (1 - START) * linear.margin[~learn]
        self.held_out = self.layout.data(matrix[~learn]) if not learn.all() else None

        expected = exposure.expected(linear.levels, linear.calendar + linear.margin).sum(axis=1)
        at_risk = NEGATIVES_PER_POSITIVE * exposure.weight * expected / np.exp(linear.margin)
        positive = learn & exposure.event
        label = np.r_[np.ones(positive.sum()), np.zeros(learn.sum())]
        weight = np.r_[exposure.weight[positive], at_risk[learn]]
        # The margin travels as the last column, so that a row which SMOTE makes up has one too.
        matrix = np.column_stack([matrix, START * linear.margin - np.log(NEGATIVES_PER_POSITIVE)]).astype(np.float32)
        odds = _odds(label, weight)
        matrix, label, weight = balance(
            np.vstack([matrix[positive], matrix[learn]]), label, weight, settings.balance, seed
        )
        margin = matrix[:, -1] + np.log(_odds(label, weight) / odds)
        self._data = self.layout.data(matrix[:, :-1], label=label, weight=weight, base_margin=margin)
        self._parameters = {
            "objective": "binary:logistic",
            "base_score": 0.5,  # log odds of 0, so that the trees' output is what they add
            "learning_rate": settings.learning_rate,
            "reg_lambda": 10,
            "gamma": 3,  # the least gain of a split, in squared z
            "max_bin": 32,
            "monotone_constraints": tuple(settings.signs.get(name, 0) for name in self.layout.sources),
            "seed": seed,
            "nthread": 1,  # sums then run in one order, so the model is the same on any number of cores
        }

    def booster(self, max_depth: int, min_child_weight: float) -> xgb.Booster:
        shape = {"max_depth": max_depth, "min_child_weight": min_child_weight}
        return xgb.Booster(self._parameters | shape, [data for data in (self._data, self.held_out) if data is not None])

    def added(self, booster: xgb.Booster) -> np.ndarray:
        """How far the trees take each held-out row from the linear model's whole margin."""
        return booster.predict(self.held_out, output_margin=True) - self._withheld if self.held_out else self._withheld

    def grow(self, booster: xgb.Booster, trees: int) -> xgb.Booster:
        """Add trees until there are so many."""
        for number in range(booster.num_boosted_rounds(), trees):
            booster.update(self._data, number)
        return booster


def grow_on_all(
    examples_for: Callable[[Linear], Examples], linear: Linear, shape: Candidate
) -> tuple[TreeLayout, xgb.Booster]:
    """The final trees. They are grown twice, so that the model asks for no code that they turn out not to use."""
    for _ in range(2):
        examples = examples_for(linear)
        booster = examples.grow(examples.booster(shape.max_depth, shape.min_child_weight), shape.trees)
        used, first = booster.get_score(), len(examples.layout.encoder.sources)
        linear = linear.with_shortlist([place for n, place in enumerate(linear.shortlist, first) if f"f{n}" in used])
    return examples.layout, booster.reset()


def _odds(label: np.ndarray, weight: np.ndarray) -> float:
    return float(weight @ label / (weight @ (1 - label)))


@dataclass(frozen=True)
class Search:
    candidates: list[Candidate]
    best: Candidate
    added: np.ndarray  # to each row's margin, by the best candidate's trees that never saw that patient


def search(folds: list[Examples], fold: np.ndarray, loss: Callable[[np.ndarray], float], settings: Training) -> Search:
    """Grow each shape of tree on every fold, for as long as the `loss` of what they add to held-out rows falls."""

    def attempt(max_depth: int, min_child_weight: float) -> tuple[Candidate, np.ndarray]:
        boosters = [examples.booster(max_depth, min_child_weight) for examples in folds]
        best_loss, best_trees, best_added = np.inf, 0, np.zeros(len(fold))
        for trees in (*range(TREES_PER_LOOK, settings.max_trees, TREES_PER_LOOK), settings.max_trees):
            if trees > best_trees + PATIENCE * TREES_PER_LOOK:
                break
            added = np.empty(len(fold))
            for number, booster in enumerate(in_parallel(partial(Examples.grow, trees=trees), folds, boosters)):
                added[fold == number] = folds[number].added(booster)
            if (tried := loss(added)) < best_loss - LEAST_PROGRESS:
                best_loss, best_trees, best_added = tried, trees, added
        found = Candidate(max_depth=max_depth, min_child_weight=min_child_weight, trees=best_trees, log_loss=best_loss)
        return found, best_added

    results = [attempt(*shape) for shape in product(settings.max_depth, settings.min_child_weight)]
    best, added = min(results, key=lambda result: result[0].log_loss)
    return Search([candidate for candidate, _ in results], best, added)
