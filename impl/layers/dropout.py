"""Dropout."""

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer


class Dropout(Layer):
    """In training, zeroes each value with probability p and scales the rest to keep the mean."""

    def __init__(self, p: float = 0.5, rng: np.random.Generator | None = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"the dropout probability must be between 0 and 1, not {p}")
        self.p = p
        self.rng = np.random.default_rng(rng)

    # y = x mask, where a fresh mask holds 0 or 1 / (1 - p)
    def forward(self, x: Array) -> Array:
        self.mask = None
        if not self.training or self.p == 0:
            return x
        self.mask = (self.rng.random(x.shape, dtype=np.float32) >= self.p).astype(x.dtype)
        if self.p < 1:
            self.mask *= 1 / (1 - self.p)
        return x * self.mask

    def backward(self, dy: Array) -> Array:
        return dy if self.mask is None else dy * self.mask
