"""Estimating when patients dropped out of care, where the records give no end of follow-up.

The model is of the "buy till you die" family (Fader, Hardie and Shang, Marketing Science, 2010). Each patient is seen
in a quarter with a probability of their own, and leaves with a probability that all share. A long silence then means
that someone who came often has left, while the same silence says little of someone who came rarely. The probabilities
of being seen are a mixture on a fixed grid, and the model is fitted by expectation-maximisation (EM). Only
routine contacts show how often a patient comes: see `episodes.py`.

Each silent patient gets one draw from the posterior distribution of their day of leaving. The posterior mean would get
the total follow-up right, but would move it away from the data's last years, whose incidence would then look too high.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

QUARTER_DAYS = 91
DRAWS = 32  # evenly spaced quantiles of the posterior, of which a hash of the patient's id picks one
_GRID = np.array([0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95])
# All that the model needs of a patient: the quarters from their first routine contact to their last record, how many of
# those lie outside episodes of illness, how many of these had a record, the silent quarters since, and any death.
Pattern = tuple[int, int, int, int, bool]


def infer_leaving(patterns: Counter[Pattern]) -> tuple[float, dict[Pattern, list[int]]]:
    """The share who leave in a year, and for each pattern the days from the last record to leaving, by draw.

    A pattern has fewer days than `DRAWS` if its patients may not have left. The later draws then stayed.
    """
    keys = sorted(patterns)
    patients = np.array([patterns[key] for key in keys], float)
    # The arrays below have a row for each pattern, and a column for each point of the grid.
    present, quarters, seen, silent, has_died = np.array(keys, float).T[:, :, None]
    log_likelihood = seen * np.log(_GRID) + (quarters - seen) * np.log1p(-_GRID)
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    lengths, length_of = np.unique(silent[:, 0], return_inverse=True)
    mixture, leaving = np.full(len(_GRID), 1 / len(_GRID)), 0.02
    for _ in range(100):
        # E step. A silence arises either by staying unseen throughout, or by leaving in one of its quarters.
        unseen = (1 - _GRID) * (1 - leaving)  # the probability of staying for a quarter with no record
        stayed = (unseen ** lengths[:, None])[length_of] + 1e-300
        can_leave = (1 - has_died) * leaving  # a recorded death shows that the patient did not leave
        left = can_leave * (1 - stayed) / (1 - unseen)  # a geometric sum over the quarter of leaving
        quarters_before_leaving = unseen / (1 - unseen) * left - can_leave * silent * stayed / (1 - unseen)
        joint = mixture * likelihood
        total = (joint * (stayed + left)).sum(axis=1, keepdims=True)
        has_left = (joint * left / total).sum(axis=1)
        quarters_stayed = (joint * (stayed * silent + quarters_before_leaving) / total).sum(axis=1)
        # M step. The probability of leaving is the expected leavers over the expected quarters at risk.
        mixture = patients @ (joint * (stayed + left) / total) / patients.sum() + 1e-9
        leaving = min(0.5, patients @ has_left / max(patients @ (present[:, 0] + quarters_stayed + has_left), 1))
    leaves_at_once = (1 - has_died) * leaving * joint / total
    return float(1 - (1 - leaving) ** 4), dict(_quantiles(keys, leaves_at_once, unseen))


def _quantiles(
    keys: list[Pattern], leaves_at_once: np.ndarray, unseen: np.ndarray
) -> Iterator[tuple[Pattern, list[int]]]:
    """Each pattern's quantiles of the days to leaving, from its probability of leaving in the first silent quarter."""
    levels = (np.arange(DRAWS) + 0.5) / DRAWS
    sums = (1 - unseen ** np.arange(max(silent for *_, silent, _ in keys) + 1)[:, None]) / (1 - unseen)
    for key, probabilities in zip(keys, leaves_at_once, strict=True):
        *_, silent, _ = key
        gone = sums[: silent + 1] @ probabilities  # the probability of having left by the end of each silent quarter
        if (reached := levels[levels < gone[-1]]).size:
            yield key, np.ceil(np.interp(reached, gone, np.arange(len(gone))) * QUARTER_DAYS).astype(int).tolist()
