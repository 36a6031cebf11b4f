"""Gradient-boosted trees on every input (XGBoost: Chen and Guestrin, 2016), with early stopping by cross-validation.

The trees are a logistic classifier of whether the outcome came within the horizon. A row without it counts for the
share of the horizon that it was followed for. Their output is in log odds, which for a rare outcome is the log of the
hazard. For a common one it is wider, so a slope that is fitted to held-out rows narrows it, as in Platt scaling.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xgboost as xgb
from pydantic import Field
from scipy import optimize, sparse

from heartline.common.threads import in_parallel
from heartline.processing.study import Study
from heartline.processing.study.modelling import Training
from heartline.training.code_inputs import NO_ENTRIES, Entries
from heartline.training.estimators.balancing import Examples, balance
from heartline.training.estimators.columns import Column, as_matrix, read_columns
from heartline.training.estimators.encoding import Input, ModelPart
from heartline.training.estimators.exposure import Labels
from heartline.training.estimators.sample import Folds, TrainingSample
from heartline.training.rows import Rows

# Unless the study sets them.
PARAMETERS = {"subsample": 0.7, "colsample_bytree": 0.3, "reg_lambda": 10, "gamma": 2, "max_bin": 64}
FEWEST_COLUMNS = 40  # that a tree draws by default, so that those of a narrow table can still meet in one
TREES_PER_LOOK = 10
PATIENCE = 2  # looks in a row without a better loss
LEAST_PROGRESS = 1e-4  # in log loss for each patient with the outcome
START_SLOPES, OUTPUT_SLOPES = (0.7, 2), (0.3, 1)  # the least and the greatest
MORE_TREES = 1.2  # on all the rows than in a fold, which has fewer


class Candidate(ModelPart):
    """Settings that were tried, with their best number of trees and its held-out loss."""

    max_depth: int
    min_child_weight: float
    trees: int
    log_loss: float
    parameters: dict[str, Any] = Field(default_factory=dict)  # the study's others


class Feature(ModelPart):
    """A column as the trees read it: with the study's imputing and scaling, or with XGBoost's own categories."""

    column: Column
    fill: float | None = None
    center: float = 0
    spread: float = Field(1, gt=0)

    @property
    def is_categorical(self) -> bool:
        return len(self.column.categories or ()) > 1

    def prepared(self, entries: Entries, rows: int) -> Entries:
        if self.fill is not None:
            entries = Entries(np.arange(rows, dtype=np.int32), np.nan_to_num(entries.dense(rows), nan=self.fill))
        if (self.center, self.spread) == (0, 1):
            return entries
        return Entries(entries.rows, (entries.values - self.center) / self.spread)


class TreeLayout(ModelPart):
    """The features that the trees split on, by their places among all that they were offered."""

    features: dict[int, Feature]
    width: int
    scale: float = Field(1, gt=0)  # of their output: its slope, times their share
    share: float = Field(1, gt=0)  # in the blend

    @property
    def sources(self) -> dict[int, str]:
        return {place: each.column.input for place, each in self.features.items()}

    @property
    def code_inputs(self) -> set[str]:
        return {each.column.input for each in self.features.values() if each.column.from_code}

    def data(self, rows: Rows) -> xgb.DMatrix:
        found = read_columns([each.column for each in self.features.values()], rows)
        return self.as_data(self.matrix(found, len(rows)))

    def matrix(self, entries: list[Entries], rows: int) -> sparse.csr_array:
        columns = [NO_ENTRIES] * self.width
        for (place, feature), each in zip(self.features.items(), entries, strict=True):
            columns[place] = feature.prepared(each, rows)
        return as_matrix(columns, rows).tocsr()

    def as_data(self, matrix: sparse.csr_array, **fields: Any) -> xgb.DMatrix:
        categorical = {place for place, each in self.features.items() if each.is_categorical}
        types = ["c" if place in categorical else "q" for place in range(self.width)] if categorical else None
        return xgb.DMatrix(matrix, feature_types=types, enable_categorical=True, nthread=1, **fields)


def _features(sample: TrainingSample, settings: Training) -> dict[Feature, Entries]:
    listed: Mapping[str, Input] = {each.name: each for each in sample.inputs}
    features: dict[Feature, Entries | None] = {}
    for column, entries in sample.columns.items():
        source = listed.get(column.input)
        if source and source.categories and not settings.one_hot:
            features[Feature(column=Column(input=source.name, categories=tuple(source.categories)))] = None
        elif column.zero_is_absent and column.input in settings.monotone:  # a constraint does not bind a missing value
            features[Feature(column=Column(input=column.input, low=0, high=1))] = None
        elif source and source.categories is None and not column.zero_is_absent:
            features[Feature(column=column, fill=source.fill, center=source.center, spread=source.spread)] = entries
        else:
            features[Feature(column=column)] = entries
    return {each: entries or read_columns([each.column], sample.rows)[0] for each, entries in features.items()}


def _as_score(offset: np.ndarray, output: np.ndarray, labels: Labels) -> tuple[float, float, np.ndarray]:
    """The slopes of the trees' start and of their output that give the best scores, and those scores."""
    terms = np.array([np.ones(len(offset)), offset - offset.mean(), output])
    bounds = [(-5, 5), START_SLOPES, OUTPUT_SLOPES]
    best = optimize.minimize(lambda slopes: labels.mean_loss(offset.mean() + slopes @ terms), [0, 1, 1], bounds=bounds)
    return round(best.x[1], 3), round(best.x[2], 3), offset.mean() + best.x @ terms


class _Grower:
    """Trees that are being grown on some examples."""

    def __init__(self, layout: TreeLayout, examples: Examples, study: Study) -> None:
        balanced = balance(examples, study.training.balance, study.seed)
        # Starting from the balanced odds, the trees learn what they would add to the real ones.
        start = balanced.offset + np.log(balanced.odds / examples.odds)
        self._data = layout.as_data(balanced.matrix, label=balanced.label, weight=balanced.weight, base_margin=start)
        self._parameters: dict[str, Any] = PARAMETERS | {
            "colsample_bytree": min(1, max(PARAMETERS["colsample_bytree"], FEWEST_COLUMNS / layout.width)),
            "objective": "binary:logistic",
            "base_score": 0.5,  # log odds of 0, so that the trees' output is what they add
            "seed": study.seed,
            "seed_per_iteration": True,  # otherwise the draws would depend on what else a thread has grown
            "nthread": 1,  # sums then run in one order, so the model is the same on any number of cores
        }
        if signs := study.training.signs:
            constraints = tuple(signs.get(layout.sources.get(place, ""), 0) for place in range(layout.width))
            self._parameters["monotone_constraints"] = constraints

    def start(self, settings: dict[str, Any], held_out: xgb.DMatrix | None = None) -> xgb.Booster:
        parameters = self._parameters | {name: value for name, value in settings.items() if name != "n_estimators"}
        return xgb.Booster(parameters, [data for data in (self._data, held_out) if data is not None])

    def grow(self, booster: xgb.Booster, trees: int) -> xgb.Booster:
        """Add trees until there are so many."""
        for number in range(booster.num_boosted_rounds(), trees):
            booster.update(self._data, number)
        return booster


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    settings: dict[str, Any]
    refits: tuple[xgb.Booster, ...]  # each fold's trees
    start_slope: float
    slope: float
    held_out: np.ndarray  # the score of each tested row, from trees that never saw its patient


class TreeSearch:
    """The trees of one sample."""

    def __init__(self, sample: TrainingSample, folds: Folds, labels: Labels, study: Study) -> None:
        features = _features(sample, study.training)
        self._layout = TreeLayout(features=dict(enumerate(features)), width=max(len(features), 1))
        self._matrix = self._layout.matrix(list(features.values()), len(sample.rows))
        self._folds, self._labels, self._study = folds, labels, study

    def trials(self, offsets: list[np.ndarray]) -> list[Trial]:
        """Try each of the study's settings. The trees add to `offsets`, each fold's scores."""
        learn, tested = self._folds.learn, self._labels.take(self._folds.is_tested)
        growers, offset = in_parallel(self._grower, offsets, learn), self._folds.held_out(offsets)
        held_out = [self._layout.as_data(self._matrix[np.flatnonzero(~mask)]) for mask in learn]

        def trial(settings: dict[str, Any]) -> Trial:
            boosters = [grower.start(settings, data) for grower, data in zip(growers, held_out, strict=True)]
            best_loss, best_trees, best_output, most = np.inf, 0, np.empty(0), settings["n_estimators"]
            for trees in (*range(TREES_PER_LOOK, most, TREES_PER_LOOK), most):
                if trees > best_trees + PATIENCE * TREES_PER_LOOK:
                    break
                in_parallel(partial(_Grower.grow, trees=trees), growers, boosters)
                outputs = [np.zeros(len(mask)) for mask in learn]
                for output, booster, data, mask in zip(outputs, boosters, held_out, learn, strict=True):
                    output[~mask] = booster.predict(data, output_margin=True)
                output = self._folds.held_out(outputs)
                loss = tested.mean_loss(tested.score(tested.log_odds(offset) + output))
                if loss < best_loss - LEAST_PROGRESS:
                    best_loss, best_trees, best_output = loss, trees, output
            others = {name: settings[name] for name in self._study.training.xgboost}
            shape = {name: settings[name] for name in ("max_depth", "min_child_weight")}
            trees = min(round(MORE_TREES * best_trees), most)
            candidate = Candidate(**shape, trees=trees, log_loss=best_loss * tested.prevalence, parameters=others)
            refits = tuple(each[:best_trees] for each in boosters)
            return Trial(candidate, settings, refits, *_as_score(offset, best_output, tested))

        return [trial(settings) for settings in self._study.training.tree_candidates]

    def on_all_rows(self, trial: Trial, offset: np.ndarray) -> tuple[TreeLayout, xgb.Booster]:
        """The final trees, with a layout that asks for no feature which they and the refits turned out not to use."""
        grower = self._grower(offset, np.ones(len(offset), bool))
        booster = grower.grow(grower.start(trial.settings), trial.candidate.trees)
        splits = {name for each in (booster, *trial.refits) for name in each.get_score()}
        used = {
            place: each for place, each in self._layout.features.items() if f"f{place}" in splits or each.is_categorical
        }
        return self._layout.model_copy(update={"features": used, "scale": trial.slope}), booster.reset()

    def _grower(self, offset: np.ndarray, learn: np.ndarray) -> _Grower:
        examples = Examples(self._matrix, self._labels.label, self._labels.weight, self._labels.log_odds(offset))
        return _Grower(self._layout, examples.take(np.flatnonzero(learn)), self._study)
