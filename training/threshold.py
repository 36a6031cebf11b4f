"""The risk from which a patient is flagged."""

import numpy as np

from heartline.processing.study.modelling import DEFAULT_FLAG_SHARE, Training
from heartline.training.metrics.weighted import Predictions


def choose_threshold(settings: Training, risks: np.ndarray, held_out: Predictions) -> float:
    """The study's own, or one that reaches its sensitivity in `held_out`, or one that flags its share of `risks`."""
    if settings.threshold:
        return settings.threshold
    if settings.sensitivity:
        return held_out.threshold_for(settings.sensitivity)
    return threshold_flagging(risks, settings.flag_share or DEFAULT_FLAG_SHARE)


def threshold_flagging(risks: np.ndarray, share: float) -> float:
    """The threshold that comes nearest to flagging this share. Equal risks are flagged together.

    >>> threshold_flagging(np.array([0.1, 0.2, 0.2, 0.2, 0.9]), share=0.4)
    0.9
    """
    values, counts = np.unique(risks, return_counts=True)
    flagged = counts[::-1].cumsum() / len(risks)
    return float(values[::-1][np.abs(flagged - share).argmin()])
