"""Labels for the elements of a gradient at exact kinks, where more than one answer is right.

Elements with the same label are compared by their sum. Those labelled FREE need only be finite.
"""

import numpy as np

FREE = -1


def equal_in_each_plane(x: np.ndarray) -> np.ndarray:
    """Max pooling may split a window's gradient among tied cells in any way."""
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.unique(planes * x.size + ranks, return_inverse=True)[1].reshape(x.shape)


def free_where(at_kink: np.ndarray) -> np.ndarray:
    """ReLU and |x| have no one slope at 0."""
    return np.where(at_kink, FREE, np.arange(at_kink.size).reshape(at_kink.shape))


def pooled(error: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The error of each element, with what it may trade with others taken out."""
    groups = labels.ravel() - FREE
    with np.errstate(invalid="ignore"):
        mean = (np.bincount(groups, error.ravel()) / np.bincount(groups))[labels - FREE]
        return np.where(labels == FREE, 0 * error, mean)
