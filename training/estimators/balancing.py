"""Evening out the classes of the rows that trees are grown on, with imbalanced-learn's samplers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

NEIGHBOURS = 5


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
    """SMOTE-NC (Chawla and others, 2002), whose new rows look like real ones.

    A new row's numbers lie between those of a row of the rarer class and a near neighbour, and whole ones stay whole.
    Its categories are the commonest among the neighbours. Flags count as categories, and so does having a value at all.
    """
    from imblearn.over_sampling import SMOTENC

    few, many = sorted((np.flatnonzero(examples.label), np.flatnonzero(~examples.label)), key=len)
    rare, wanted = examples.take(few), len(many) - len(few)
    entries = rare.matrix.tocoo()
    values = np.full(rare.matrix.shape, np.nan)
    values[entries.row, entries.col] = entries.data
    # A row's weight and offset are two more numbers, so that a new row gets them too.
    known = np.ma.masked_invalid(np.column_stack([values, rare.weight, rare.offset]))
    is_flag = ((known == known.min(axis=0)) | (known == known.max(axis=0))).filled(True).all(axis=0)
    is_whole = (known == known.round()).filled(True).all(axis=0)
    is_flag[-2:] = is_whole[-2:] = False
    mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    scores = ((known - mean) / spread).filled(0)[:, ~is_flag]
    # 0 for a gap, 1 for a number or a flag's lower value, and 2 for its higher one.
    kinds = np.where(np.ma.getmaskarray(known), 0, 1 + is_flag * (known > known.min(axis=0)).filled(False))

    # The sampler asks for two classes, but reads only the rare one. So one row stands in for the other.
    table, size = np.hstack([kinds, scores]), len(few)
    sampler = SMOTENC(
        list(range(kinds.shape[1])),
        sampling_strategy={1: size + wanted},
        k_neighbors=min(NEIGHBOURS, size - 1),
        random_state=seed,
    )
    drawn = sampler.fit_resample(np.vstack([table, table[:1]]), np.r_[np.ones(size, int), 0])[0][size + 1 :]

    kinds, scores = np.hsplit(drawn, [kinds.shape[1]])
    made = np.where(kinds == 2, known.max(axis=0).filled(0), known.min(axis=0).filled(0))
    made[:, ~is_flag] = mean[~is_flag] + spread[~is_flag] * scores
    made[:, is_whole] = made[:, is_whole].round()
    places = np.nonzero(kinds[:, :-2])
    matrix = sparse.csr_array((made[places].astype(np.float32), places), (wanted, values.shape[1]))
    return Examples(
        sparse.vstack([examples.matrix, matrix], "csr"),
        np.r_[examples.label, np.full(wanted, rare.label[0])],
        np.r_[examples.weight, made[:, -2]],
        np.r_[examples.offset, made[:, -1]],
    )
