"""Rotary position embedding (Su et al., 2021)."""

import numpy as np

from backcheck.impl.arrays import Array, check_floats
from backcheck.impl.layers.base import Layer


class RoPE(Layer):
    """Rotates pairs of features of x[..., T, d] by angles that grow with the position.

    The product of a rotated query and key then depends on their distance, and not on where they
    stand. Feature i is paired with i + d/2, as in the Llama of `transformers`.
    """

    def __init__(self, base: float = 10_000) -> None:
        self.base = float(base)

    # angle[t, i] = (start + t) / base^(2i/d), in float64 so that late positions stay accurate
    def forward(self, x: Array, start: int = 0) -> Array:
        check_floats(x)
        length, depth = x.shape[-2:]
        if depth % 2:
            raise ValueError(f"RoPE needs an even number of features, not {depth}")
        positions = np.arange(start, start + length)
        angles = positions[:, None] / self.base ** (np.arange(0, depth, 2) / depth)
        self.cos, self.sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
        return _rotate(x, self.cos, self.sin)

    # The transpose of a rotation is the rotation back.
    def backward(self, dy: Array) -> Array:
        return _rotate(dy, self.cos, -self.sin)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
