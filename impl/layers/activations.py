"""Activation functions."""

import math

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer


class ReLU(Layer):
    # y = max(x, 0). NumPy clips three times as fast as it takes a maximum with a scalar.
    def forward(self, x: Array) -> Array:
        self.y = x.clip(0, np.inf)
        return self.y

    # dx = dy where x > 0, else 0
    def backward(self, dy: Array) -> Array:
        return dy * (self.y > 0)


class Tanh(Layer):
    def forward(self, x: Array) -> Array:
        self.y = np.tanh(x)
        return self.y

    # dx = dy (1 - y²)
    def backward(self, dy: Array) -> Array:
        return dy * (1 - self.y * self.y)


# 1 / (1 + exp(-x)). Where exp overflows, 1 / ∞ = 0 is the right answer.
def sigmoid(x: Array) -> Array:
    y = np.asarray(-x)
    with np.errstate(over="ignore"):
        np.exp(y, out=y)
    y += 1
    return np.divide(1, y, out=y)


class Sigmoid(Layer):
    def forward(self, x: Array) -> Array:
        self.y = sigmoid(x)
        return self.y

    # dx = dy y (1 - y)
    def backward(self, dy: Array) -> Array:
        return (1 - self.y) * self.y * dy


class GELU(Layer):
    """y = x Φ(x), with the normal distribution function Φ exact ("erf") or approximate ("tanh")."""

    SATURATED = 40  # beyond ±40, Φ is exactly 0 or 1; clipping there keeps x³ finite
    LINEAR = math.sqrt(2 / math.pi)
    CUBIC = 0.044715 * LINEAR

    def __init__(self, form: str = "erf") -> None:
        if form not in ("erf", "tanh"):
            raise ValueError(f"the form of GELU is 'erf' or 'tanh', not {form!r}")
        self.form = form

    # erf:  Φ = (1 + erf(x / √2)) / 2
    # tanh: Φ = (1 + tanh(u)) / 2 = sigmoid(2u),  u = √(2/π) (x + 0.044715 x³)
    def forward(self, x: Array) -> Array:
        self.x = z = x.clip(-self.SATURATED, self.SATURATED)
        if self.form == "erf":
            from scipy.special import ndtr

            self.cdf = ndtr(z)
        else:
            twice_u = z * z
            twice_u *= 2 * self.CUBIC
            twice_u += 2 * self.LINEAR
            twice_u *= z
            self.cdf = sigmoid(twice_u)
        return x * self.cdf

    # dx = dy (Φ + x Φ′)
    # erf:  Φ′ = exp(-x² / 2) / √(2π)
    # tanh: Φ′ = 2u′ Φ (1 - Φ)
    def backward(self, dy: Array) -> Array:
        x, cdf = self.x, self.cdf
        if self.form == "erf":
            slope = np.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        else:
            slope = x * x
            slope *= 6 * self.CUBIC
            slope += 2 * self.LINEAR
            slope *= cdf
            slope *= 1 - cdf
        slope *= x
        slope += cdf
        slope *= dy
        return slope


# p = exp(x - max x) / Σ exp(x - max x), written over x.
# The sum is at least 1, unless every x is -∞: then the two initial values give zeros, not NaN.
def softmax_in_place(x: Array) -> Array:
    limits = np.finfo(x.dtype)
    x -= np.maximum.reduce(x, axis=-1, keepdims=True, initial=limits.min)
    np.exp(x, out=x)
    x /= np.add.reduce(x, axis=-1, keepdims=True, initial=limits.tiny)
    return x


class Softmax(Layer):
    """Over the last axis. For training, give the logits to CrossEntropy instead."""

    def forward(self, x: Array) -> Array:
        self.y = softmax_in_place(x.copy())
        return self.y

    # dx = y (dy - Σ dy y)
    def backward(self, dy: Array) -> Array:
        return (dy - np.vecdot(dy, self.y)[..., None]) * self.y
