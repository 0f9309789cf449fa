"""The runs that show how far right code can land from the truth."""

from collections.abc import Callable, Iterator

import numpy as np

from oracle.evaluate import Arrays
from oracle.sequential_sums import SequentialSums


def nudged(arrays: Arrays, rng: np.random.Generator) -> Arrays:
    """Every nonzero float moved to the next one up or down."""

    def nudge(array: np.ndarray) -> np.ndarray:
        towards = np.where(rng.integers(2, size=array.shape, dtype=bool), np.inf, -np.inf)
        return np.where(array == 0, array, np.nextafter(array, towards.astype(array.dtype)))

    return {name: nudge(a) if a.dtype.kind == "f" else a for name, a in arrays.items()}


def noise_runs(
    run: Callable[[Arrays], Arrays], arrays: Arrays, rng: np.random.Generator
) -> Iterator[Arrays]:
    """One plain run, then eight on nudged inputs with sequential sums, the last four shuffled."""
    yield run(arrays)
    for shuffled in [False] * 4 + [True] * 4:
        with SequentialSums(rng if shuffled else None):
            result = run(nudged(arrays, rng))
        yield result
