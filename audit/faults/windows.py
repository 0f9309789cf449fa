"""Faults of convolution and pooling."""

from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right, wrong_backward, wrong_gradient, wrong_output
from backcheck.audit.records import instead_of
from backcheck.impl.speed.images import batch_first


@instead_of(impl.Conv2D, "forward")
def flipped_kernel(right: Right, self: Any, x: Array) -> Any:
    self.weight.data[...] = self.weight.data[:, :, ::-1, ::-1].copy()
    return right(self, x)


def _at_stride_1(self: Any, x: Array, dy: Array, dx: Array) -> Array:
    (height, width), pad = dy.shape[2:], self.window.padding[0]
    padded = np.pad(np.zeros(x.shape, x.dtype), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    for i, j in np.ndindex(self.weight.data.shape[2:]):
        share = np.einsum("nohw,oc->nchw", dy, self.weight.data[:, :, i, j])
        padded[:, :, i : i + height, j : j + width] += share
    return padded[:, :, pad : pad + x.shape[2], pad : pad + x.shape[3]]


def _without_remainder(self: Any, x: Array, dy: Array, dx: Array) -> Array:
    height, width = (np.array(dy.shape[2:]) - 1) * self.window.stride + self.weight.data.shape[2:]
    return dx[:, :, :height, :width]


def _to_every_tie(self: Any, x: Array, dy: Array, dx: Array) -> Array:
    windows = x.reshape(*dy.shape[:3], self.window.size[0], -1, self.window.size[1])
    tied = windows == windows.max(axis=(3, 5), keepdims=True)
    return (tied * dy[:, :, :, None, :, None]).reshape(x.shape)


weight_gradient_averaged = wrong_gradient(
    impl.Conv2D, "weight", lambda x, dy, grad: grad / dy[:, 0].size
)
stride_ignored = wrong_backward(impl.Conv2D, _at_stride_1)
remainder_lost = wrong_backward(impl.Conv2D, _without_remainder)
every_tie_wins = wrong_backward(impl.MaxPool, _to_every_tie)
maximum_from_zero = wrong_output(impl.MaxPool, lambda self, x: batch_first(self.largest.clip(0)))
area_forgotten = wrong_backward(impl.AvgPool, lambda self, x, dy, dx: dx * self.window.area)
unflattened_by_columns = wrong_backward(
    impl.Flatten, lambda _, x, dy, dx: dy.reshape(x.shape, order="F")
)
