"""The fully connected layer."""

import numpy as np

from backcheck.impl.arrays import Array, as_rows, column_sums, matmul
from backcheck.impl.initializers import Initializer, he
from backcheck.impl.layers.base import Layer
from backcheck.impl.parameter import Parameter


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
        weight = self.weight.data
        self.shape, self.rows = x.shape, as_rows(x, weight.dtype)
        y = matmul(self.rows, weight.T)
        if self.bias is not None:
            y += self.bias.data
        return y.reshape(self.shape[:-1] + weight.shape[:1])

    # dx = dy W
    def backward(self, dy: Array) -> Array:
        dy = as_rows(dy, self.rows.dtype)
        self.add_gradients(dy)
        return matmul(dy, self.weight.data).reshape(self.shape)

    # dy[N, out] -> dW = dyᵀ x,  db = dy summed over the rows
    def add_gradients(self, dy: Array) -> None:
        self.weight.grad += matmul(dy.T, self.rows)
        if self.bias is not None:
            self.bias.grad += column_sums(dy)
