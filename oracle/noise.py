"""The runs that show how far right code can land from the truth."""

from collections.abc import Callable, Iterator

import numpy as np

from backcheck.oracle.evaluate import Arrays
from backcheck.oracle.sequential_sums import SequentialSums


def nudged(arrays: Arrays, rng: np.random.Generator) -> Arrays:
    """Every nonzero float moved to the next one up or down."""

    def nudge(array: np.ndarray) -> np.ndarray:
        towards = np.where(rng.integers(2, size=array.shape, dtype=bool), np.inf, -np.inf)
        return np.where(array == 0, array, np.nextafter(array, towards.astype(array.dtype)))

    return {name: nudge(a) if a.dtype.kind == "f" else a for name, a in arrays.items()}


def noise_runs(
    run: Callable[[Arrays, str], Arrays], arrays: Arrays, dtype: str, rng: np.random.Generator
) -> Iterator[Arrays]:
    """One plain run, then eight on nudged inputs with sequential sums, the last four shuffled."""
    plain = run(arrays, dtype)
    yield _with_scaled_errors(plain, run(arrays, "float32")) if dtype == "float64" else plain
    for shuffled in [False] * 4 + [True] * 4:
        with SequentialSums(rng if shuffled else None):
            result = run(nudged(arrays, rng), dtype)
        yield result


def _with_scaled_errors(exact: Arrays, single: Arrays) -> Arrays:
    """In float64 the plain run is the truth itself, and cannot show the truth's own rounding.

    The errors of float32, scaled down by the ratio of the two epsilons, stand in for it.
    """
    ratio = np.finfo(np.float64).eps / float(np.finfo(np.float32).eps)
    errors = {name: np.nan_to_num(single[name] - exact[name], posinf=0, neginf=0) for name in exact}
    return {name: exact[name] + ratio * errors[name] for name in exact}
