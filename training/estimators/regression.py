"""Penalised regression for a piecewise-exponential hazard (Friedman, 1982), solved by SciPy's L-BFGS-B.

The log of a row's hazard is its period's level plus a weighted sum of the row's terms. scikit-learn's solvers take
neither time at risk in several periods nor a penalty for each term, so the likelihood is written out in `Exposure`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.special import logsumexp

from heartline.training.estimators.exposure import PERIODS, Exposure

SMOOTHING = 5  # the penalty on a step between two periods' levels, which also fills a period that no row reaches
# Among many short periods the penalty is mostly on bends, as for a P-spline (Eilers and Marx, 1996). One on steps alone
# would flatten a hazard that is still falling at the horizon, where the outcomes are few.
SHORT_STEP, SHORT_BEND = 0.1, 100
TOLERANCE = 0.03  # of the gradient, in standard errors
MAX_STEPS, MAX_ROUNDS = 200, 8
MOST_JOINING = 300  # terms that may enter the lasso in a round


@dataclass(frozen=True)
class Fit:
    levels: np.ndarray  # of the periods, at a margin of 0
    coefficients: np.ndarray
    margin: np.ndarray  # of each row, those without weight too

    @property
    def score(self) -> np.ndarray:
        """Each row's log cumulative hazard over the horizon, or its log odds. Models are blended on this scale."""
        return self.margin + logsumexp(self.levels)


@dataclass(frozen=True)
class Penalty:
    """`ridge` times half each squared coefficient, plus `lasso` times its size. An infinite ridge leaves a term out."""

    ridge: np.ndarray
    lasso: np.ndarray


def _smoothing(exposure: Exposure) -> np.ndarray:
    """The matrix of the penalty on the periods' log hazard rates."""
    periods = exposure.time.shape[1]
    steps = np.diff(np.eye(periods), axis=0)
    if exposure.ends is None or periods <= PERIODS:
        return SMOOTHING * steps.T @ steps
    # Slopes are by the root of time, on which these periods are about evenly spaced.
    middles = np.sqrt((exposure.ends - exposure.lengths / 2) * periods)
    slopes = steps / np.diff(middles)[:, None]
    bends = np.diff(slopes, axis=0)
    return SHORT_STEP * slopes.T @ slopes + SHORT_BEND * bends.T @ bends


class Regression:
    """A matrix of rows by terms, ready to be fitted many times. `signs` holds a coefficient above or below 0."""

    def __init__(
        self,
        matrix: sparse.csc_array,
        exposure: Exposure,
        signs: np.ndarray | None = None,
        offset: np.ndarray | float = 0,
        tolerance: float = TOLERANCE,
    ) -> None:
        self._matrix, self._exposure, self._offset, self._tolerance = matrix, exposure, offset, tolerance
        self._signs = np.zeros(matrix.shape[1], int) if signs is None else signs
        # The solver needs few steps if terms are centred and of like curvature. A rough guess at that serves.
        events = exposure.weight * exposure.event
        at_risk = exposure.weight * (exposure.time * exposure.lengths).sum(axis=1) * np.exp(offset)
        self._events = max(events.sum(), 0.1)
        self._level = np.log(self._events / at_risk.sum())
        share = ((events / self._events + at_risk / at_risk.sum()) / 2).astype(np.float32)
        squares = sparse.csc_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
        self._means = (share @ matrix).astype(float)
        self._information = self._events * (share @ squares - self._means**2).clip(1e-9)

    def fit(self, penalty: Penalty, learn: np.ndarray | None = None, start: Fit | None = None) -> Fit:
        """The best fit to the rows of the mask `learn`, or to all.

        The lasso is solved on an active set (Osborne and others, 2000). A term joins when its gradient passes its
        penalty, and is then held to that gradient's sign, which makes the penalty smooth.
        """
        exposure = self._exposure if learn is None else self._exposure.weighted(learn)
        rows, terms = self._matrix.shape
        fit = start or Fit(self._level + np.log(exposure.lengths), np.zeros(terms), np.zeros(rows))
        is_smooth = np.isfinite(penalty.ridge) & (penalty.lasso == 0)
        if not penalty.lasso.any():
            return self._solve(exposure, penalty, is_smooth, self._signs, fit)
        for number in range(MAX_ROUNDS):
            expected = exposure.expected(fit.levels, fit.margin + self._offset).sum(axis=1)
            gradient = (exposure.weight * (exposure.event - expected)).astype(np.float32) @ self._matrix
            excess = (np.abs(gradient) - penalty.lasso) / np.sqrt(self._information)
            excess[is_smooth | (fit.coefficients != 0) | (gradient * self._signs < 0)] = 0
            joining = np.argsort(-excess, kind="stable")[:MOST_JOINING]
            joining = joining[excess[joining] > 3 * self._tolerance]
            if number and not len(joining):
                break
            signs = np.where(is_smooth, self._signs, np.sign(fit.coefficients))
            signs[joining] = np.sign(gradient[joining])
            fit = self._solve(exposure, penalty, is_smooth | (signs != 0), signs, fit)
        return fit

    def degrees_of_freedom(self, penalty: Penalty, fit: Fit) -> float:
        """The terms in use, each counted by how little it is shrunk. Terms that say the same make this too high."""
        return float((self._information / (self._information + penalty.ridge))[fit.coefficients != 0].sum())

    def _solve(self, exposure: Exposure, penalty: Penalty, is_used: np.ndarray, signs: np.ndarray, start: Fit) -> Fit:
        matrix = self._matrix if is_used.all() else self._matrix[:, np.flatnonzero(is_used)]
        transposed, periods = matrix.T, len(start.levels)
        means, signs, ridge = self._means[is_used], signs[is_used], penalty.ridge[is_used]
        slope = penalty.lasso[is_used] * signs
        smoothing, log_lengths = _smoothing(exposure), np.log(exposure.lengths)
        events = np.bincount(exposure.period, exposure.weight * exposure.event, periods)
        scale = np.sqrt(np.r_[events + SMOOTHING, self._information[is_used] + ridge])

        def unpacked(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            values = point / scale
            levels, coefficients = values[:periods], values[periods:]
            return levels - means @ coefficients, coefficients, (matrix @ coefficients.astype(np.float32)).astype(float)

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            levels, coefficients, margin = unpacked(point)
            loss, by_row, by_period = exposure.loss_and_gradients(levels, margin + self._offset)
            rates = levels - log_lengths
            loss += rates @ smoothing @ rates / 2 + coefficients @ (ridge * coefficients / 2 + slope)
            by_term = transposed @ by_row.astype(np.float32) - means * by_row.sum() + ridge * coefficients + slope
            return loss, np.concatenate([by_period + smoothing @ rates, by_term]) / scale

        first = start.coefficients[is_used]
        signs = np.r_[np.zeros(periods), signs]
        bounds = optimize.Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
        best = optimize.minimize(
            loss_and_gradient,
            np.r_[start.levels + means @ first, first] * scale,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds if signs.any() else None,
            options={"gtol": self._tolerance, "ftol": 1e-12, "maxiter": MAX_STEPS},
        )
        levels, used, margin = unpacked(best.x)
        coefficients = np.zeros(len(is_used))
        coefficients[is_used] = used
        return Fit(levels, coefficients, margin)
