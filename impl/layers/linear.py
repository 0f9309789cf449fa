"""The fully connected layer."""

from typing import Any

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.initializers import Initializer, he
from backcheck.impl.layers.base import Layer
from backcheck.impl.parameter import Parameter
from backcheck.impl.speed.matrices import as_rows, matmul


class Linear(Layer):
    needs_dx = True  # False while TrainStep runs it as a first layer, whose dx nobody reads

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

    # dW = dyᵀ x,  db = dy summed over the rows,  dx = dy W
    def backward(self, dy: Array) -> Any:
        dy = as_rows(dy, self.rows.dtype)
        self.weight.grad += matmul(dy.T, self.rows)
        if self.bias is not None:
            self.bias.grad += dy.sum(axis=0)
        return matmul(dy, self.weight.data).reshape(self.shape) if self.needs_dx else None
