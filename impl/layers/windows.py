"""The sliding window that convolution and pooling share.

Images have the shape [N, C, H, W] outside, and are planes (see `to_planes`) inside. With the
channels outermost, a convolution over the whole batch is one matrix product.
"""

from collections.abc import Iterable

import numpy as np

from backcheck.impl.arrays import Array, check_floats, from_planes, to_planes

Kernel = int | tuple[int, int]


class Window:
    """A kernel's size, stride and padding. Loops run over its cells, never over pixels."""

    def __init__(self, kernel: Kernel, stride: int | None, padding: int) -> None:
        self.size = (kernel[0], kernel[1]) if isinstance(kernel, tuple | list) else (kernel, kernel)
        self.stride = self.size if stride is None else (stride, stride)
        self.padding = padding
        self.area = self.size[0] * self.size[1]
        if min(*self.size, *self.stride) < 1 or padding < 0:
            raise ValueError(f"bad window: kernel {kernel}, stride {stride}, padding {padding}")

    def gather(self, x: Array, fill: float = 0) -> list[Array]:
        """x[N, C, H, W] -> for each cell of the kernel, the H_out × W_out planes that it sees."""
        check_floats(x)
        if x.ndim != 4 or any(np.add(x.shape[2:], 2 * self.padding) < self.size):
            raise ValueError(f"a {self.size} window does not fit [N, C, H, W] = {list(x.shape)}")
        if not self.padding:
            return self._cells(np.ascontiguousarray(to_planes(x)))
        padded, inside = self._canvas(x, fill)
        inside[...] = to_planes(x)
        return self._cells(padded)

    def scatter(self, gradients: Iterable[Array], x: Array) -> Array:
        """The reverse of `gather(x)`: add each cell's gradient to the pixels that it saw."""
        padded, inside = self._canvas(x, 0)
        overlap = any(np.less(self.stride, self.size))
        for cell, gradient in zip(self._cells(padded), gradients, strict=True):
            if overlap:
                cell += gradient
            else:
                cell[...] = gradient  # a copy is several times as fast as a strided sum
        return from_planes(inside)

    def _canvas(self, x: Array, fill: float) -> tuple[Array, Array]:
        """Planes as large as x with its padding, and a view of their inside."""
        (channels, outer, height, width, inner), pad = to_planes(x).shape, self.padding
        padded = np.full((channels, outer, height + 2 * pad, width + 2 * pad, inner), fill, x.dtype)
        return padded, padded[:, :, pad : pad + height, pad : pad + width]

    def _cells(self, padded: Array) -> list[Array]:
        (kernel_h, kernel_w), (stride_h, stride_w) = self.size, self.stride
        # A window can start at this many rows and columns before it overhangs the edge.
        rows, columns = padded.shape[2] - kernel_h + 1, padded.shape[3] - kernel_w + 1
        return [
            padded[:, :, i : i + rows : stride_h, j : j + columns : stride_w]
            for i in range(kernel_h)
            for j in range(kernel_w)
        ]
