"""Faults of activations and dropout."""

from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right, wrong_backward, wrong_output
from backcheck.audit.records import instead_of


def _shifted_exp(x: Array) -> Array:
    return np.exp(x - x.max(axis=-1, keepdims=True))


def _diagonal_only(_: Any, x: Array, dy: Array, dx: Array) -> Array:
    y = impl.Softmax().forward(x)
    return dy * y * (1 - y)


softmax_as_sigmoid = wrong_backward(impl.Softmax, _diagonal_only)
softmax_unshifted = wrong_output(
    impl.Softmax, lambda _, x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)
)
softmax_sums_misaligned = wrong_output(
    impl.Softmax, lambda _, x: _shifted_exp(x) / _shifted_exp(x).sum(-1)
)
relu_gate_always_open = wrong_backward(impl.ReLU, lambda _, x, dy, dx: dy * (np.maximum(x, 0) >= 0))
upstream_ignored = wrong_backward(impl.Tanh, lambda _, x, dy, dx: 1 - np.tanh(x) ** 2)
sigmoid_mirrored = wrong_output(impl.Sigmoid, lambda _, x: 1 / (1 + np.exp(x)))
dropout_mask_forgotten = wrong_backward(impl.Dropout, lambda self, x, dy, dx: dy / (1 - self.p))


@instead_of(impl.Dropout, "forward")
def dropout_divides_by_p(right: Right, self: Any, x: Array) -> Any:
    return right(self, x) * (1 - self.p) / self.p


@instead_of(impl.Dropout, "forward")
def eval_erases_p(right: Right, self: Any, x: Array) -> Any:
    self.p = self.p if self.training else 0
    return right(self, x)


@instead_of(impl.Dropout, "forward")
def dropout_reseeded(right: Right, self: Any, x: Array) -> Any:
    self.rng = np.random.default_rng(0)
    return right(self, x)
