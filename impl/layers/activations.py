"""Activation functions."""

import math

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer
from backcheck.impl.speed.normal_cdf import normal_cdf


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # where exp overflows, 1 / ∞ = 0 is the right answer
        return 1 / (1 + np.exp(-x))


def softmax(x: Array) -> Array:
    """Over the last axis. In a row of -∞ alone, the two initial values give zeros and not NaN."""
    limits = np.finfo(x.dtype)
    y = np.exp(x - x.max(axis=-1, keepdims=True, initial=limits.min))
    y /= y.sum(axis=-1, keepdims=True, initial=limits.tiny)
    return y


def softmax_gradient(y: Array, dy: Array) -> Array:
    """dx = y (dy - Σ dy y), where y = softmax(x)"""
    return (dy - np.einsum("...i,...i->...", dy, y)[..., None]) * y


class ReLU(Layer):
    def forward(self, x: Array) -> Array:
        self.y = np.maximum(x, 0)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * (self.y > 0)


class Tanh(Layer):
    def forward(self, x: Array) -> Array:
        self.y = np.tanh(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * (1 - self.y**2)


class Sigmoid(Layer):
    def forward(self, x: Array) -> Array:
        self.y = sigmoid(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * self.y * (1 - self.y)


class GELU(Layer):
    """y = x Φ(x), with the normal distribution function Φ exact ("erf") or approximate ("tanh")."""

    SATURATED = 40  # beyond ±40, Φ is exactly 0 or 1; clipping there keeps x³ finite
    A = math.sqrt(2 / math.pi)
    B = 0.044715 * A

    def __init__(self, form: str = "erf") -> None:
        if form not in ("erf", "tanh"):
            raise ValueError(f"the form of GELU is 'erf' or 'tanh', not {form!r}")
        self.form = form

    # erf:  Φ = (1 + erf(x / √2)) / 2
    # tanh: Φ = (1 + tanh(u)) / 2,  u = A x + B x³
    def forward(self, x: Array) -> Array:
        self.x = z = x.clip(-self.SATURATED, self.SATURATED)
        if self.form == "erf":
            self.cdf = normal_cdf(z)
        else:
            self.cdf = (np.tanh((z**2 * self.B + self.A) * z) + 1) / 2
        return x * self.cdf

    # dx = dy (Φ + x Φ′)
    def backward(self, dy: Array) -> Array:
        x, cdf = self.x, self.cdf
        if self.form == "erf":
            density = np.exp(-0.5 * x**2) / math.sqrt(2 * math.pi)
        else:
            density = (x**2 * (6 * self.B) + 2 * self.A) * cdf * (1 - cdf)  # 2u′ Φ (1 - Φ)
        return (density * x + cdf) * dy


class SiLU(Layer):
    def forward(self, x: Array) -> Array:
        self.x, self.s = x, sigmoid(x)
        return x * self.s

    # dx = dy (s + x s′),  s′ = s (1 - s)
    def backward(self, dy: Array) -> Array:
        return dy * self.s * (1 + self.x * (1 - self.s))


class SwiGLU(Layer):
    """x[..., 2D] = [gate, value] -> y[..., D] = SiLU(gate) value (Shazeer, 2020)."""

    def __init__(self) -> None:
        self.silu = SiLU()

    def forward(self, x: Array) -> Array:
        if x.shape[-1] % 2:
            raise ValueError(f"SwiGLU needs an even number of features, not {x.shape[-1]}")
        gate, self.value = np.split(x, 2, axis=-1)
        self.activated = self.silu.forward(gate)
        return self.activated * self.value

    def backward(self, dy: Array) -> Array:
        dgate, dvalue = self.silu.backward(dy * self.value), dy * self.activated
        return np.concatenate([dgate, dvalue], axis=-1)


class Softmax(Layer):
    """Over the last axis. For training, give the logits to CrossEntropy instead."""

    def forward(self, x: Array) -> Array:
        self.y = softmax(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return softmax_gradient(self.y, dy)
