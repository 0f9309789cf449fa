"""Initial weights for shapes [out, in] and [out, in, kh, kw]."""

import math
from collections.abc import Callable

import numpy as np

from backcheck.impl.arrays import Array

Shape = tuple[int, ...]
Initializer = Callable[[Shape, np.random.Generator], Array]


def fans(shape: Shape) -> tuple[int, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    outputs, inputs, *kernel = shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def normal(shape: Shape, rng: np.random.Generator, std: float = 1.0) -> Array:
    """Normal with mean 0."""
    if std == 0:  # for a model that is about to be loaded: drawing would take longer than that
        return np.zeros(shape, np.float32)
    weights = rng.standard_normal(shape, dtype=np.float32)
    weights *= std
    return weights


def glorot(shape: Shape, rng: np.random.Generator) -> Array:
    """Uniform with variance 2 / (fan_in + fan_out) (Glorot and Bengio, 2010)."""
    limit = math.sqrt(6 / sum(fans(shape)))
    return rng.uniform(-limit, limit, shape).astype(np.float32)


def he(shape: Shape, rng: np.random.Generator) -> Array:
    """Normal with variance 2 / fan_in, which suits ReLU (He et al., 2015)."""
    fan_in, _ = fans(shape)
    return normal(shape, rng, math.sqrt(2 / fan_in))


def orthogonal(shape: Shape, rng: np.random.Generator) -> Array:
    """Orthonormal rows as a matrix [out, fan_in], or columns where those are fewer."""
    matrix = rng.standard_normal((shape[0], math.prod(shape[1:])))
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return (left @ right).reshape(shape).astype(np.float32)
