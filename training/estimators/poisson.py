"""Ridge regression for a hazard that is constant within each period, and the choice of its penalties."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.hazards import Trend

MAX_STEPS = 40
SMOOTHING = 5  # the penalty on a step between two periods' levels, which also fills a period that no row reaches
TREND_PENALTY = 1 / 0.07**2  # where incidence changes, it is by some percent a year
CHANGING_ODDS = 4  # that it changes at all
TOO_VAGUE = 0.03  # the standard error, a year, from which a trend would on average add more error than it takes away
PRIOR_DEVIATIONS = (0.03, 0.06, 0.12, 0.25, 0.5, 1, 2, 4)  # of a group's coefficients
LEFT_OUT = 1e8  # the penalty of a group that the data does not support
SUPPORT = 1  # the log of the Bayes factor that a group needs


@dataclass(frozen=True)
class Fit:
    levels: np.ndarray
    coefficients: np.ndarray
    information: np.ndarray  # about the levels and then the coefficients, without the penalty
    ridge: np.ndarray  # the penalty, in the same order

    @property
    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self.information + self.ridge)[len(self.levels) :, len(self.levels) :]


def fit_poisson(
    design: np.ndarray,
    exposure: Exposure,
    penalty: np.ndarray,
    offset: np.ndarray | float = 0,
    start: Fit | None = None,
) -> Fit:
    """Newton's method. With proportional hazards a row needs no copy for each period, so it costs one regression.

    `start` may lack the design's last columns.
    """
    periods, weight = exposure.time.shape[1], exposure.weight
    steps = np.diff(np.eye(periods), axis=0)
    ridge = np.diag(np.r_[np.full(periods, 1e-6), penalty])
    ridge[:periods, :periods] += SMOOTHING * steps.T @ steps
    events = np.bincount(exposure.period, weight * exposure.event, periods)
    point = np.zeros(len(ridge))
    if start:
        point[: periods + len(start.coefficients)] = np.r_[start.levels, start.coefficients]
    else:
        point[:periods] = np.log(max(events.sum(), 0.1) / (weight * np.exp(offset) @ exposure.time.sum(axis=1)))

    def loss(trial: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return exposure.losses(trial[:periods], design @ trial[periods:] + offset).sum() + trial @ ridge @ trial / 2

    lowest = loss(point)
    for _ in range(MAX_STEPS):
        expected = exposure.expected(point[:periods], design @ point[periods:] + offset) * weight[:, None]
        by_row, by_period = expected.sum(axis=1), expected.sum(axis=0)
        gradient = np.r_[events - by_period, (weight * exposure.event - by_row) @ design] - ridge @ point
        scaled, across = design * np.sqrt(by_row)[:, None], expected.T @ design
        information = np.block([[np.diag(by_period), across], [across.T, scaled.T @ scaled]])
        step = np.linalg.solve(information + ridge, gradient)
        if gradient @ step < 0.01:  # within a tenth of a standard error, from where a last step is all but exact
            point = point + step
            break
        while not (tried := loss(point + step)) <= lowest:
            step = step / 2
        point, lowest = point + step, tried
    return Fit(point[:periods], point[periods:], information, ridge)


def likeliest_penalties(fit: Fit, groups: np.ndarray, fixed: set[str]) -> np.ndarray:
    """For each group of coefficients, the penalty under which the data is likeliest, by Laplace's approximation."""
    periods = len(fit.levels)
    penalty = np.diag(fit.ridge)[periods:].copy()
    pull = (fit.information + fit.ridge) @ np.r_[fit.levels, fit.coefficients]
    unpenalised = fit.information + fit.ridge - np.diag(np.r_[np.zeros(periods), penalty])

    def log_evidence(trial: np.ndarray) -> float:
        factor = cho_factor(unpenalised + np.diag(np.r_[np.zeros(periods), trial]), check_finite=False)
        return pull @ cho_solve(factor, pull) / 2 - np.log(np.diag(factor[0])).sum() + np.log(trial).sum() / 2

    choices = [LEFT_OUT, *(deviation**-2.0 for deviation in PRIOR_DEVIATIONS)]
    for group in sorted(set(groups) - fixed) * 2:
        trials = [np.where(groups == group, choice, penalty) for choice in choices]
        penalty = max(trials, key=lambda trial: log_evidence(trial) + SUPPORT * (trial[groups == group][0] == LEFT_OUT))
    return penalty


def fit_level(exposure: Exposure, margin: np.ndarray) -> tuple[list[float], Trend]:
    """The levels and the trend that go with a margin."""
    first, last = np.floor(4 * exposure.year.min()) / 4, np.ceil(4 * exposure.year.max()) / 4
    trend = Trend(per_year=_yearly_change(exposure.without_overlap(), margin), first=first, last=last)
    level = fit_poisson(np.empty((len(margin), 0)), exposure, np.empty(0), margin + trend.values(exposure.year))
    return level.levels.tolist(), trend


def _yearly_change(exposure: Exposure, margin: np.ndarray) -> float:
    """The trend's posterior mean, allowing that incidence may be steady, and faded out where outcomes are few.

    A risk on the data's last day lies years past the average outcome, so a trend that is only chance would cost much.
    """
    centered = exposure.year - exposure.year.mean()
    fit = fit_poisson(centered[:, None], exposure, np.array([TREND_PENALTY]), margin)
    slope, variance = fit.coefficients[0], fit.covariance[0, 0]
    # The log of the Bayes factor for a steady incidence, by Savage and Dickey's ratio.
    for_steady = -np.log(variance * TREND_PENALTY) / 2 - slope**2 / variance / 2
    precision = max(1 / variance - TREND_PENALTY, 0) * TOO_VAGUE**2  # of the data alone: 1 at that standard error
    return float(slope * expit(np.log(CHANGING_ODDS) - for_steady) * precision**3 / (1 + precision**3))
