"""The sliding window that convolution and pooling share."""

from collections.abc import Iterable

import numpy as np

from backcheck.impl.arrays import Array, check_floats
from backcheck.impl.speed.images import batch_first, batch_last

Kernel = int | tuple[int, int]


def _pair(sizes: Kernel) -> tuple[int, int]:
    return (sizes[0], sizes[1]) if isinstance(sizes, tuple | list) else (sizes, sizes)


class Window:
    """A kernel's size, stride and padding. Loops run over its cells, never over pixels."""

    def __init__(self, kernel: Kernel, stride: Kernel | None, padding: Kernel) -> None:
        self.size = _pair(kernel)
        self.stride = self.size if stride is None else _pair(stride)
        self.padding = _pair(padding)
        self.area = self.size[0] * self.size[1]
        if min(*self.size, *self.stride) < 1 or min(self.padding) < 0:
            raise ValueError(f"bad window: kernel {kernel}, stride {stride}, padding {padding}")

    def gather(self, x: Array, fill: float = 0) -> list[Array]:
        """x[N, C, H, W] -> for each cell of the kernel, the pixels [C, H_out, W_out, N] it sees."""
        check_floats(x)
        if x.ndim != 4 or any(np.add(x.shape[2:], np.multiply(2, self.padding)) < self.size):
            raise ValueError(f"a {self.size} window does not fit [N, C, H, W] = {list(x.shape)}")
        if not any(self.padding):
            return self._cells(np.ascontiguousarray(batch_last(x)))
        padded, inside = self._padded(x, fill)
        inside[...] = batch_last(x)
        return self._cells(padded)

    def scatter(self, gradients: Iterable[Array], x: Array) -> Array:
        """The reverse of `gather(x)`: add each cell's gradient to the pixels that it saw."""
        padded, inside = self._padded(x, 0)
        for cell, gradient in zip(self._cells(padded), gradients, strict=True):
            cell += gradient
        return batch_first(inside)

    def _padded(self, x: Array, fill: float) -> tuple[Array, Array]:
        """An array [C, H + 2 padding, W + 2 padding, N] of `fill`, and a view of its inside."""
        (batch, channels, height, width), (top, left) = x.shape, self.padding
        padded = np.full((channels, height + 2 * top, width + 2 * left, batch), fill, x.dtype)
        return padded, padded[:, top : top + height, left : left + width]

    def _cells(self, padded: Array) -> list[Array]:
        (kernel_h, kernel_w), (stride_h, stride_w) = self.size, self.stride
        # A window can start at this many rows and columns before it overhangs the edge.
        rows, columns = padded.shape[1] - kernel_h + 1, padded.shape[2] - kernel_w + 1
        return [
            padded[:, i : i + rows : stride_h, j : j + columns : stride_w]
            for i in range(kernel_h)
            for j in range(kernel_w)
        ]
