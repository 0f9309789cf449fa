"""Batches and splits of samples that lie along the first axis."""

from collections.abc import Iterator

import numpy as np

Batch = tuple[np.ndarray, np.ndarray]


def batches(
    x: np.ndarray, y: np.ndarray, batch_size: int, rng: np.random.Generator | None = None
) -> Iterator[Batch]:
    """Yield every sample once, shuffled if `rng` is given. The last batch may be smaller."""
    count = _sample_count(x, y)
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    order = np.arange(count) if rng is None else rng.permutation(count)
    for start in range(0, count, batch_size):
        rows = order[start : start + batch_size]
        yield x[rows], y[rows]


def split(
    x: np.ndarray, y: np.ndarray, fraction: float, rng: np.random.Generator
) -> tuple[Batch, Batch]:
    """Return (training, validation), the latter a random `fraction`. Neither part is empty."""
    count = _sample_count(x, y)
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must lie between 0 and 1, not {fraction}")
    if count < 2:
        raise ValueError(f"a split needs at least 2 samples, not {count}")
    held = min(max(round(count * fraction), 1), count - 1)
    # NumPy may change what a Generator draws in any release, but has frozen RandomState. A model
    # that is resumed or scored after an upgrade must find the same samples held out.
    order = np.random.RandomState(rng.bit_generator).permutation(count)
    validation, training = np.split(order, [held])
    return (x[training], y[training]), (x[validation], y[validation])


def _sample_count(x: np.ndarray, y: np.ndarray) -> int:
    if len(x) != len(y):
        raise ValueError(f"{len(x)} inputs but {len(y)} targets")
    return len(x)
