"""The fully connected layer."""

import numpy as np

from impl.arrays import Array, as_rows, column_sums
from impl.initializers import Initializer, he
from impl.layers.base import Layer
from impl.parameter import Parameter


class Linear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        init: Initializer = he,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.weight = Parameter(init((out_features, in_features), np.random.default_rng(rng)))
        self.bias = Parameter(np.zeros(out_features, np.float32)) if bias else None

    # x[..., in], W[out, in] -> y[..., out] = x Wᵀ + b
    def forward(self, x: Array) -> Array:
        self.x = np.asarray(x, self.weight.data.dtype)
        y = as_rows(self.x) @ self.weight.data.T
        if self.bias is not None:
            y += self.bias.data
        return y.reshape(*x.shape[:-1], y.shape[1])

    # dx = dy W
    def backward(self, dy: Array) -> Array:
        dy = as_rows(np.asarray(dy, self.x.dtype))
        self.add_gradients(dy)
        return (dy @ self.weight.data).reshape(self.x.shape)

    # dW = dyᵀ x,  db = dy summed over the rows
    def add_gradients(self, dy: Array) -> None:
        dy = as_rows(dy)
        self.weight.grad += dy.T @ as_rows(self.x)
        if self.bias is not None:
            self.bias.grad += column_sums(dy)
