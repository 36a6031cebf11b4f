"""The level of a hazard in each period of the horizon, and its trend over the calendar years."""

import numpy as np
import pandas as pd
from scipy import sparse

from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.hazards import Hazard, Predictor, Trend
from heartline.training.estimators.regression import Fit, Penalty, Regression

# The prior for the yearly change in the log of the hazard is a mixture of two normals: incidence mostly drifts a
# little, and now and then changes fast. Each is given by its chance and its standard deviation.
TREND_PRIOR = ((0.9, 0.012), (0.1, 0.05))
MOST_STEPS, LARGEST_STEP, LAST_STEP = 6, 0.3, 0.003  # in the log of the hazard, as it is tied to the horizon
PRECISION = 1e-4  # of these small fits, in standard errors


def at_level(hazard: Hazard, exposure: Exposure, margin: np.ndarray) -> Hazard:
    """The hazard with the levels and the trend that suit these rows, whose margins are given."""
    first, last = np.floor(4 * exposure.year.min()) / 4, np.ceil(4 * exposure.year.max()) / 4
    per_year, trend_error = _yearly_change(exposure.without_overlap, margin)
    trend = Trend(per_year=per_year, first=first, last=last)
    levels = _fit(np.empty((len(margin), 0)), exposure, margin + trend.values(exposure.year)).levels
    # The level is best known at the average outcome's date, and the trend carries it from there.
    years_on = last - exposure.year[exposure.event].mean() if exposure.event.any() and trend_error else 0
    error = np.hypot(max(exposure.patients_with_event, 1) ** -0.5, years_on * trend_error)
    return hazard.model_copy(update={"levels": levels.tolist(), "trend": trend, "level_error": float(error)})


def tied_to_horizon(
    predictor: Predictor, table: pd.DataFrame, exposure: Exposure, margin: np.ndarray, death_margin: np.ndarray
) -> Predictor:
    """The predictor with the outcome's levels moved until these rows' mean risk is the outcome's rate at the horizon.

    Levels that fit each period best still miss that rate where outcomes come early, or hazards are not proportional.
    A row that left early counts with its own risk for the time that was not seen, which is the self-consistency of
    Efron (1967). So every row counts, at its own date, and leaving may depend on any input.
    """
    if predictor.scale == "odds":  # a logistic regression has that mean already
        return predictor
    unseen = 1 - exposure.time
    is_open = unseen.any(axis=1) & ~exposure.event
    if predictor.death:  # without that hazard, `exposure` keeps the dead at risk
        is_open &= (table["event"] != "death").to_numpy(bool)
    of_the_open = unseen[is_open], margin[is_open], death_margin[is_open], exposure.year[is_open]

    def excess(shift: float) -> float:
        moved = predictor.moved(shift)
        outcomes = exposure.event.sum() + moved.risk_over(*of_the_open).sum()
        return np.log(moved.risk_at(margin, death_margin, exposure.year).sum() / outcomes)

    # The secant method, which mostly needs one or two passes over the rows. Its steps are bounded, since no level moves
    # a risk where an input gives the outcome away.
    shift, slope, found = 0.0, 1.0, excess(0.0)
    for _ in range(MOST_STEPS):
        step = np.clip(-found / slope, -LARGEST_STEP, LARGEST_STEP)
        shift += step
        if abs(step) < LAST_STEP:
            break
        before, found = found, excess(shift)
        slope = max((found - before) / step, 0.1)
    return predictor.moved(shift)


def _fit(columns: np.ndarray, exposure: Exposure, offset: np.ndarray) -> Fit:
    regression = Regression(sparse.csc_array(columns.astype(np.float32)), exposure, offset=offset, tolerance=PRECISION)
    return regression.fit(Penalty(ridge=np.ones(columns.shape[1]), lasso=np.zeros(columns.shape[1])))


def _yearly_change(exposure: Exposure, margin: np.ndarray) -> tuple[float, float]:
    """The trend's posterior mean and standard deviation. Rows of a single date show no trend.

    A risk on the data's last day lies years past the average outcome, so a trend that is only chance would cost much.
    """
    if not np.ptp(exposure.year):
        return 0, 0
    years = exposure.year - exposure.year.mean()
    fit = _fit(years[:, None], exposure, margin)
    expected = exposure.expected(fit.levels, fit.margin + margin) * exposure.weight[:, None]
    centres = years @ expected / expected.sum(axis=0).clip(1e-12)
    variance = 1 / (1 + (expected * (years[:, None] - centres) ** 2).sum())
    return _posterior(fit.coefficients[0], variance)


def _posterior(estimate: float, variance: float) -> tuple[float, float]:
    chances, deviations = np.transpose(TREND_PRIOR)
    total = deviations**2 + variance
    evidence = np.log(chances) - np.log(total) / 2 - estimate**2 / total / 2
    shares = np.exp(evidence - np.logaddexp.reduce(evidence))
    means, variances = estimate * deviations**2 / total, variance * deviations**2 / total
    mean = shares @ means
    return float(mean), float(np.sqrt(shares @ (variances + (means - mean) ** 2)))
