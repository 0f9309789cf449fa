"""Elementwise work on long vectors."""

from collections.abc import Iterator

import numpy as np

from backcheck.impl.arrays import Array

PIECE = 1 << 16  # elements


def cache_sized_pieces(*vectors: Array) -> Iterator[list[Array]]:
    """Matching views of the vectors, short enough that a formula's passes stay in the cache."""
    for start in range(0, len(vectors[0]), PIECE):
        yield [vector[start : start + PIECE] for vector in vectors]


def flush_denormals(vector: Array) -> None:
    """Set denormal numbers to 0. A value that only decays ends as one, and is slow to multiply."""
    vector *= np.abs(vector) >= np.finfo(vector.dtype).tiny
