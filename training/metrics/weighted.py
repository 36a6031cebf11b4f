"""Weighted metrics. An undefined one is NaN.

Each rests on sums over patients, so a batch of bootstrap draws is one matrix product, after one sort.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from heartline.training.metrics.logistic import fit_logistic

Picks = np.ndarray | None  # patients by draws: how often each was drawn. None is everyone once, and gives one number


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(whole > 0, part / whole, np.nan)


class Totals:
    """Sums of `values` in some cells, for any draw of patients."""

    def __init__(self, values: np.ndarray, cell: np.ndarray, cells: int, patient: np.ndarray) -> None:
        self._by_patient = sparse.csr_array((values, (cell, patient)), shape=(cells, patient.max(initial=0) + 1))

    def __call__(self, picks: Picks = None) -> np.ndarray:
        if picks is None:
            return self._by_patient.sum(axis=1)
        return self._by_patient @ picks[: self._by_patient.shape[1]]


class Predictions:
    """Risks, or any scores, beside labels. `patient` numbers each row's patient as the draws do."""

    def __init__(
        self, risk: np.ndarray, label: np.ndarray, weight: np.ndarray, patient: np.ndarray | None = None
    ) -> None:
        self.risk, self.label, self.weight = risk, label.astype(float), weight
        self._patient = np.zeros(len(risk), int) if patient is None else patient

    def totals(self, *values: np.ndarray) -> Totals:
        """The weighted sum of each of `values`."""
        cell = np.arange(len(values)).repeat(len(self.risk))
        weighted = np.concatenate([self.weight * each for each in values])
        return Totals(weighted, cell, len(values), np.tile(self._patient, len(values)))

    @cached_property
    def _ranks(self) -> Totals:
        """Ranking needs to know only where a row lies among the risks of the positive rows, highest first."""
        steps = np.unique(-self.risk[self.label == 1])
        first, after = (np.searchsorted(steps, -self.risk, side) for side in ("left", "right"))
        # Each step has three cells: the negative rows just above it, those on it, and its positive rows.
        cell = 3 * first + (after > first) + self.label.astype(int)
        return Totals(self.weight, cell, 3 * len(steps) + 1, self._patient)

    def ranking(self, picks: Picks = None) -> dict[str, np.ndarray]:
        cells = self._ranks(picks)
        tied, positive = cells[1::3], cells[2::3]
        false, positives = (cells[:-1:3] + tied).cumsum(axis=0), positive.sum(axis=0)
        negatives, true = cells[::3].sum(axis=0) + tied.sum(axis=0), positive.cumsum(axis=0)
        return {
            "auc": 1 - ratio((positive * (false - tied / 2)).sum(axis=0), positives * negatives),
            "au_prc": ratio((positive * true / (true + false).clip(1e-300)).sum(axis=0), positives),
        }

    def auc(self, picks: Picks = None) -> np.ndarray:
        return self.ranking(picks)["auc"]

    @cached_property
    def _means(self) -> Totals:
        return self.totals(np.ones(len(self.risk)), self.label, self.risk, (self.risk - self.label) ** 2)

    def accuracy(self, picks: Picks = None) -> dict[str, np.ndarray]:
        rows, observed, expected, error = self._means(picks)
        return {
            "brier": ratio(error, rows),
            "observed_expected": ratio(observed, expected),
            "prevalence": ratio(observed, rows),
        }

    @cached_property
    def _calibration(self) -> tuple[float, float, Totals]:
        x = logit(self.risk.clip(1e-12, 1 - 1e-12))
        (shift,) = fit_logistic(np.empty((0, len(x))), self.label, self.weight, offset=x)
        line = fit_logistic(x[None], self.label, self.weight, start=np.array([0.0, 1.0]))
        level, sloped = expit(shift + x), expit(line[0] + line[1] * x)
        residual, spread = self.label - sloped, sloped * (1 - sloped)
        parts = self.label - level, level * (1 - level), residual, residual * x, spread, spread * x, spread * x**2
        return shift, line[1], self.totals(*parts)

    def calibration(self, picks: Picks = None) -> dict[str, np.ndarray]:
        """A slope of 1 is ideal; below it the risks are too extreme. The intercept is that with the slope held at 1.

        A draw's values are one step of Newton's method away from those of all patients.
        """
        shift, slope, totals = self._calibration
        score, information, at_0, at_1, by_00, by_01, by_11 = totals(picks)
        return {
            "calibration_slope": slope + ratio(by_00 * at_1 - by_01 * at_0, by_00 * by_11 - by_01**2),
            "calibration_intercept": shift + ratio(score, information),
        }

    def confusion(self, flagged: np.ndarray) -> Totals:
        """Weighted rows: cleared rightly, flagged wrongly, missed and flagged rightly."""
        return Totals(self.weight, 2 * self.label.astype(int) + flagged, 4, self._patient)

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every threshold, falling, with its true and false positives. A risk on the threshold is flagged."""
        negated, rank = np.unique(-self.risk, return_inverse=True)
        positive = self.weight * self.label
        return -negated, np.bincount(rank, positive).cumsum(), np.bincount(rank, self.weight - positive).cumsum()

    def net_benefit(self, thresholds: np.ndarray) -> np.ndarray:
        """True positives per row, less false ones at the exchange rate that each threshold implies."""
        risks, true, false = self.curve
        reached = np.searchsorted(-risks, -thresholds, "right")
        return (np.r_[0, true][reached] - np.r_[0, false][reached] * thresholds / (1 - thresholds)) / self.weight.sum()

    def threshold_for(self, sensitivity: float) -> float:
        """The highest threshold that reaches it."""
        thresholds, true, _ = self.curve
        return float(thresholds[np.argmax(true / true[-1] >= sensitivity)])


class Strata:
    """Predictions that may be compared only within groups, such as sites that each had a model of their own.

    A metric is the mean of the groups' own, weighted by their outcomes. A group that lacks a class counts for nothing.
    """

    def __init__(self, groups: list[Predictions]) -> None:
        self.groups = groups
        self._outcomes = [group.totals(group.label) for group in groups]

    def mean(self, metrics: Callable[[Predictions], dict[str, np.ndarray]], picks: Picks) -> dict[str, np.ndarray]:
        found = [metrics(group) for group in self.groups]
        if len(found) == 1:
            return found[0]
        outcomes, means = np.array([totals(picks)[0] for totals in self._outcomes]), {}
        for name in found[0]:
            values = np.array([each[name] for each in found])
            weights = np.where(np.isnan(values), 0, outcomes)
            means[name] = ratio((weights * np.nan_to_num(values)).sum(axis=0), weights.sum(axis=0))
        return means

    def ranking(self, picks: Picks = None) -> dict[str, np.ndarray]:
        return self.mean(lambda group: group.ranking(picks), picks)

    def auc(self, picks: Picks = None) -> np.ndarray:
        return self.ranking(picks)["auc"]


def rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    cleared, false, missed, true = confusion
    return {
        "recall": ratio(true, true + missed),
        "specificity": ratio(cleared, cleared + false),
        "precision": ratio(true, true + false),
        "f1": ratio(2 * true, 2 * true + false + missed),
    }
