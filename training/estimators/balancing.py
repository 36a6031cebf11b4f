"""Evening out the classes of the rows that trees are grown on."""

import numpy as np


def balance(
    matrix: np.ndarray, label: np.ndarray, weight: np.ndarray, method: str, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrix, labels and weights after `method`. Each row keeps its censoring weight, relative to its class."""
    if method == "none":
        return matrix, label, weight
    before = _information(label, weight)
    if method == "class_weight":
        weight = weight / np.where(label == 1, weight @ label, weight @ (1 - label))
    elif method == "undersample":
        from imblearn.under_sampling import RandomUnderSampler  # slow to import, and most studies never need it

        kept, label = RandomUnderSampler(random_state=seed).fit_resample(np.arange(len(label))[:, None], label)
        matrix, weight = matrix[kept[:, 0]], weight[kept[:, 0]]
    else:
        matrix, label, weight = _smote(matrix, label, weight, seed)
    # Balancing adds no knowledge. Unscaled, it would swamp min_child_weight and the leaves' penalty.
    return matrix, label, weight * before / _information(label, weight)


def _information(label: np.ndarray, weight: np.ndarray) -> float:
    """The Hessian that XGBoost sums at the root of its first tree."""
    return float((weight @ label) * (weight @ (1 - label)) / weight.sum())


def _smote(
    matrix: np.ndarray, label: np.ndarray, weight: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """SMOTE whose new rows look like real ones: flags stay flags, and missing values stay missing."""
    from imblearn.over_sampling import SMOTE

    missing, known = np.isnan(matrix), np.ma.masked_invalid(matrix.astype(float))
    center, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    spread[spread == 0] = 1
    # Weights ride along as a column too small to count in any distance, and so are interpolated like the rest.
    tiny = 2.0**-40
    points = np.column_stack([((known - center) / spread).filled(0), missing, weight * tiny])
    neighbours = int(min(5, label.sum() - 1, (1 - label).sum() - 1))
    points, new_label = SMOTE(k_neighbors=neighbours, random_state=seed).fit_resample(points, label)

    made, width = points[len(label) :], matrix.shape[1]
    values = made[:, :width] * spread + center
    whole = ((matrix == matrix.round()) | missing).all(axis=0)
    two_valued = ((known == known.min(axis=0)) | (known == known.max(axis=0))).filled(True).all(axis=0)
    ends = np.where(values > (known.min(axis=0) + known.max(axis=0)) / 2, known.max(axis=0), known.min(axis=0))
    values = np.select([made[:, width:-1] > 0.5, two_valued, whole], [np.nan, ends, values.round()], values)
    return np.vstack([matrix, values.astype(np.float32)]), new_label, np.r_[weight, made[:, -1] / tiny]
