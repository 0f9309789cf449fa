"""Ways to draw an input array."""

from __future__ import annotations  # numpy.random is imported only when something is drawn

import zlib
from collections.abc import Callable

import numpy as np

from backcheck.oracle.names import Shape

Draw = Callable[["np.random.Generator", Shape], np.ndarray]


def generator(seed: int, name: str, attempt: int = 0) -> np.random.Generator:
    """A stream of its own for each case, so that a case is the same alone as among others."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), attempt])


def normal(std: float = 1, mean: float = 0) -> Draw:
    return lambda rng, shape: rng.normal(mean, std, shape)


def uniform(low: float, high: float) -> Draw:
    return lambda rng, shape: rng.uniform(low, high, shape)


def integers(high: int) -> Draw:
    return lambda rng, shape: rng.integers(high, size=shape)


def indices(high: int) -> Draw:
    """Random ones, with the last among them."""

    def draw(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        values = np.array(rng.integers(high, size=shape))
        values.flat[-1:] = high - 1
        return values

    return draw


def dealt(*values: float) -> Draw:
    """Each of the values about equally often, in random places."""

    def draw(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        # Where there is no room for all, the first ones must not always be those that are taken.
        order = rng.permutation(values) if np.prod(shape) < len(values) else values
        return rng.permutation(np.resize(order, shape).ravel()).reshape(shape)

    return draw


def spanning(*scales: float) -> Draw:
    """Values of either sign near each of the scales."""
    signed = [float(sign * scale) for scale in scales for sign in (1, -1)]
    return lambda rng, shape: dealt(*signed)(rng, shape) * rng.uniform(0.8, 1.2, shape)


def with_zeros(draw: Draw) -> Draw:
    """A third of the values are exactly zero, as after a ReLU."""
    return lambda rng, shape: draw(rng, shape) * dealt(0, 1, 1)(rng, shape)


def rows_around(*centres: float) -> Draw:
    """Each row is ordinary values around a centre of its own."""
    return lambda rng, shape: dealt(*centres)(rng, (*shape[:-1], 1)) + rng.normal(size=shape)


def rows_scaled(*scales: float) -> Draw:
    return lambda rng, shape: dealt(*scales)(rng, (*shape[:-1], 1)) * rng.normal(size=shape)
