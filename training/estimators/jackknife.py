"""How sure a patient's score is, by the delete-a-group jackknife (Kott, 2001).

Cross-validation fits the model again without each fold of the patients, and these *refits* are kept. How far they lie
from the model, for one patient, shows how much that patient's score owes to the chance of who was in training.
"""

from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from heartline.training.estimators.encoding import ModelPart

# A few refits can agree by chance. So a patient's variance is averaged with that of all patients, which counts for so
# many degrees of freedom: as many as their own has with three folds. That is the moderated t of Smyth (2004).
SHARED_DEGREES = 2


class Jackknife(ModelPart):
    """Its methods take `margins`, whose first line is the model's and whose others are its refits'."""

    folds: int = Field(ge=2)  # each refit lacks one. A large cohort has fewer refits than folds
    centres: list[float] = Field(min_length=1)  # what to take from each refit, to bring it to the model's mean risk
    variance: float = Field(0, ge=0)  # of the average training row's margin

    @classmethod
    def of(cls, margins: np.ndarray, risk: np.ndarray, weight: np.ndarray, folds: int) -> Self:
        """From some training rows."""
        centres = np.average(margins[1:] - margins[0], axis=1, weights=weight * risk).tolist()
        squares = cls(folds=folds, centres=centres).deviations(margins) ** 2
        return cls(folds=folds, centres=centres, variance=np.average(squares.mean(axis=0), weights=weight))

    def deviations(self, margins: np.ndarray) -> np.ndarray:
        """Each refit's distance from the model. They share most patients, so it is scaled up to a standard error."""
        return (margins[1:] - margins[0] - np.array(self.centres)[:, None]) * (self.folds - 1) ** 0.5

    def half_width(self, margins: np.ndarray, level_error: float) -> np.ndarray:
        """Of each row's 95% range, with the standard error of the level, which all rows share."""
        own = sum(self.deviations(margins) ** 2) / len(self.centres)  # line by line, so in one order for any rows
        degrees = min(len(self.centres), self.folds - 1)
        moderated = (degrees * own + SHARED_DEGREES * self.variance) / (degrees + SHARED_DEGREES)
        return stdtrit(degrees + SHARED_DEGREES, 0.975) * np.sqrt(moderated + level_error**2)
