"""Convolution as a matrix product."""

from typing import Any

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.initializers import Initializer, he
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.windows import Kernel, Window
from backcheck.impl.parameter import Parameter
from backcheck.impl.speed.images import batch_first, batch_last


class Conv2D(Layer):
    needs_dx = True  # False while TrainStep runs it as a first layer, whose dx nobody reads

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Kernel,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
        init: Initializer = he,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.window = Window(kernel, stride, padding)
        shape = (out_channels, in_channels, *self.window.size)
        self.weight = Parameter(init(shape, np.random.default_rng(rng)))
        self.bias = Parameter(np.zeros(out_channels, np.float32)) if bias else None

    # x[N, C, H, W] -> patches[C·kh·kw, H_out·W_out·N], one column for each place of the window
    # y[N, O, H_out, W_out] = W[O, C·kh·kw] patches + b
    def forward(self, x: Array) -> Array:
        weight = _matrix(self.weight.data)
        self.x = np.asarray(x, weight.dtype)
        patches = np.stack(self.window.gather(self.x), axis=1)
        self.patches = patches.reshape(len(patches) * self.window.area, -1)
        y = weight @ self.patches
        if self.bias is not None:
            y += self.bias.data[:, None]
        return batch_first(y.reshape(len(weight), *patches.shape[2:]))

    # dW = dy patchesᵀ,  db = dy summed over batch and places
    # dpatches = Wᵀ dy, and each pixel collects from every patch that held it
    def backward(self, dy: Array) -> Any:
        places = batch_last(dy).shape[1:]  # H_out, W_out, N
        dy = _matrix(np.ascontiguousarray(batch_last(dy), self.x.dtype))
        self.weight.grad += (dy @ self.patches.T).reshape(self.weight.grad.shape)
        if self.bias is not None:
            self.bias.grad += dy.sum(axis=1)
        if not self.needs_dx:
            return None
        dpatches = _matrix(self.weight.data).T @ dy
        cells = dpatches.reshape(-1, self.window.area, *places).swapaxes(0, 1)
        return self.window.scatter(cells, self.x)


def _matrix(array: Array) -> Array:
    return array.reshape(len(array), -1)
