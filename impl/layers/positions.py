"""Layers that tell each token where in the sequence it stands."""

import numpy as np
from numpy.typing import DTypeLike

from backcheck.impl.arrays import Array, check_floats
from backcheck.impl.initializers import Initializer, normal
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.parameter import Parameter


# P[t, 2i] = sin(t / 10000^(2i/D)),  P[t, 2i+1] = cos(t / 10000^(2i/D))
def sinusoidal_positions(length: int, width: int, dtype: DTypeLike = np.float32) -> Array:
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    table = np.empty((length, width), dtype)
    table[:, 0::2] = np.sin(angles)
    table[:, 1::2] = np.cos(angles[:, : width // 2])
    return table


class SinusoidalPositions(Layer):
    def __init__(self) -> None:
        self.table = sinusoidal_positions(0, 0)

    # x[B, T, D] -> y[b, t] = x[b, t] + P[start + t]
    def forward(self, x: Array, start: int = 0) -> Array:
        check_floats(x)
        _, length, width = x.shape
        end = start + length
        if len(self.table) < end or self.table.shape[1] != width or self.table.dtype != x.dtype:
            # When decoding, start + end is twice the need, so the table is seldom rebuilt.
            self.table = sinusoidal_positions(start + end, width, x.dtype)
        return x + self.table[start:end]

    def backward(self, dy: Array) -> Array:
        return dy

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        return self.forward(x, cache.length)


class LearnedPositions(Layer):
    def __init__(
        self,
        context: int,
        width: int,
        rng: np.random.Generator | None = None,
        init: Initializer = normal,
    ) -> None:
        self.weight = Parameter(init((context, width), np.random.default_rng(rng)))

    # x[B, T, D] -> y[b, t] = x[b, t] + W[start + t]
    def forward(self, x: Array, start: int = 0) -> Array:
        _, length, _ = x.shape
        table, end = self.weight.data, start + length
        if end > len(table):
            raise ValueError(f"{end} positions do not fit a context of {len(table)}")
        self.used = slice(start, end)
        return np.asarray(x, table.dtype) + table[self.used]

    # dW[t] = Σ dy[b, t] over the batch
    def backward(self, dy: Array) -> Array:
        self.weight.grad[self.used] += dy.sum(axis=0)
        return dy

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        return self.forward(x, cache.length)
