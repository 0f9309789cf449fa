"""Layers that shrink or reshape, and have no parameters."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from backcheck.impl.arrays import Array, check_floats
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.windows import Kernel, Window
from backcheck.impl.speed.images import batch_first, batch_last


class WindowPool(Layer):
    """Pooling of x[N, C, H, W]. The stride defaults to the kernel's size."""

    def __init__(self, kernel: Kernel, stride: Kernel | None = None, padding: Kernel = 0) -> None:
        self.window = Window(kernel, stride, padding)
        if any(np.multiply(2, self.window.padding) > self.window.size):
            raise ValueError(f"padding {padding} is more than half of the kernel {kernel}")


class MaxPool(WindowPool):
    # y = the largest value in each window. Padding is -∞, so it never wins.
    def forward(self, x: Array) -> Array:
        self.x = x
        self.cells = self.window.gather(x, fill=-np.inf)
        self.largest = reduce(np.maximum, self.cells)
        return batch_first(self.largest)

    # dy goes to one cell of each window: the first that holds the largest value
    def backward(self, dy: Array) -> Array:
        dy = np.ascontiguousarray(batch_last(dy))
        return self.window.scatter((dy * won for won in self._winners()), self.x)

    def _winners(self) -> Iterator[Array]:
        undecided = np.ones(self.largest.shape, bool)
        for cell in self.cells:
            won = (cell == self.largest) & undecided
            undecided ^= won
            yield won


class AvgPool(WindowPool):
    # y = the mean of each window. Padding counts as zeros.
    def forward(self, x: Array) -> Array:
        self.x = x
        return batch_first(reduce(np.add, self.window.gather(x)) / self.window.area)

    # every cell of a window gets dy / area
    def backward(self, dy: Array) -> Array:
        share = np.ascontiguousarray(batch_last(dy)) / self.window.area
        return self.window.scatter([share] * self.window.area, self.x)


class MeanPool(Layer):
    # x[B, T, D] -> y[B, D], the mean over the positions
    def forward(self, x: Array) -> Array:
        check_floats(x)
        self.length = x.shape[1]
        return np.einsum("btd->bd", x) / self.length

    def backward(self, dy: Array) -> Array:
        return np.repeat(dy[:, None] / self.length, self.length, axis=1)


class Flatten(Layer):
    # x[N, ...] -> y[N, everything else]
    def forward(self, x: Array) -> Array:
        self.shape = x.shape
        return x.reshape(len(x), math.prod(x.shape[1:]))

    def backward(self, dy: Array) -> Array:
        return dy.reshape(self.shape)
