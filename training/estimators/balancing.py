"""Evening out the classes of the rows that trees are grown on, with imbalanced-learn's samplers."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

NEIGHBOURS = 5
SMOTE_AT_A_TIME = 300  # rows of the rarer class. That bounds the memory, which the sampler is free with


class Examples(NamedTuple):
    matrix: sparse.csr_array  # in which a missing value has no entry
    label: np.ndarray
    weight: np.ndarray
    offset: np.ndarray  # the log odds that each starts from

    def take(self, places: np.ndarray) -> "Examples":
        return Examples(self.matrix[places], self.label[places], self.weight[places], self.offset[places])

    @property
    def odds(self) -> float:
        return float(self.weight[self.label].sum() / self.weight[~self.label].sum())

    @property
    def information(self) -> float:
        """About the Hessian that XGBoost sums at the root of its first tree."""
        return float(self.weight[self.label].sum() * self.weight[~self.label].sum() / self.weight.sum())


def balance(examples: Examples, method: str, seed: int) -> Examples:
    """The examples after `method`, with half the weight in each class. Within a class, weights keep their ratios."""
    if method == "none":
        return examples
    balanced = examples
    if method == "smote":
        balanced = _with_smote(examples, seed)
    elif method != "class_weight":
        balanced = _resampled(examples, method, seed)
    balanced = balanced._replace(weight=balanced.weight / np.where(balanced.label, balanced.odds, 1))
    # Balancing adds no knowledge. Unscaled, it would swamp min_child_weight and the leaves' penalty.
    return balanced._replace(weight=balanced.weight * examples.information / balanced.information)


def _resampled(examples: Examples, method: str, seed: int) -> Examples:
    from imblearn.over_sampling import RandomOverSampler  # slow to import, and most studies never need it
    from imblearn.under_sampling import RandomUnderSampler

    sampler = {"oversample": RandomOverSampler, "undersample": RandomUnderSampler}[method](random_state=seed)
    places, _ = sampler.fit_resample(np.arange(len(examples.label))[:, None], examples.label)
    return examples.take(np.sort(places[:, 0]))


def _with_smote(examples: Examples, seed: int) -> Examples:
    rare, common = sorted((np.flatnonzero(examples.label), np.flatnonzero(~examples.label)), key=len)
    groups = math.ceil(len(rare) / SMOTE_AT_A_TIME)
    wanted = np.bincount(np.arange(len(common) - len(rare)) % groups, minlength=groups)
    made = [_smote(examples.take(rare[number::groups]), size, seed) for number, size in enumerate(wanted) if size]
    matrices, *others = zip(examples, *made, strict=True)
    return Examples(sparse.vstack(matrices, "csr"), *map(np.concatenate, others))


def _smote(rare: Examples, wanted: int, seed: int) -> Examples:
    """New rows that look like real ones, by SMOTE-NC (Chawla and others, 2002).

    A new row's numbers lie between those of a row and a near neighbour, and whole ones stay whole. Its flags and gaps
    are together one category, so they are those of a neighbour. Flag by flag, a vote would erase every rare code.
    """
    from imblearn.over_sampling import SMOTENC

    entries, size = rare.matrix.tocoo(), len(rare.label)
    values = np.full(rare.matrix.shape, np.nan)
    values[entries.row, entries.col] = entries.data
    # A row's weight and offset are two more numbers, so that a new row gets them too.
    known = np.ma.masked_invalid(np.column_stack([values, rare.weight, rare.offset]))
    is_number = ~((known == known.min(axis=0)) | (known == known.max(axis=0))).filled(True).all(axis=0)
    is_whole = (known == known.round()).filled(True).all(axis=0)
    is_number[-2:], is_whole[-2:] = True, False
    mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    patterns, pattern = np.unique((known * ~is_number).filled(np.inf), axis=0, return_inverse=True)

    # Neighbours are near in every column's standard score, and in their gaps.
    table = np.column_stack([pattern, ((known - mean) / spread).filled(0), np.isnan(values)]).astype(np.float32)
    sampler = SMOTENC(
        [0], sampling_strategy={1: size + wanted}, k_neighbors=min(NEIGHBOURS, size - 1), random_state=seed
    )
    # The sampler asks for two classes, but reads only the rare one. So one row stands in for the other.
    drawn = sampler.fit_resample(np.vstack([table, table[:1]]), np.r_[np.ones(size, int), 0])[0][size + 1 :]

    made = patterns[drawn[:, 0].astype(int)]  # infinite in a gap, and 0 where a number belongs
    made[:, is_number] += (mean + spread * drawn[:, 1 : len(mean) + 1])[:, is_number]
    made[:, is_whole] = made[:, is_whole].round()
    places = np.nonzero(np.isfinite(made[:, :-2]))
    matrix = sparse.csr_array((made[places].astype(np.float32), places), (wanted, values.shape[1]))
    return Examples(matrix, np.full(wanted, rare.label[0]), made[:, -2], made[:, -1])
