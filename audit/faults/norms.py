from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right, wrong_backward, wrong_output
from backcheck.audit.records import instead_of


def _without_mean_term(self: Any, x: Array, dy: Array, dx: Array) -> Array:
    sigma = np.sqrt(x.var(axis=-1, keepdims=True) + self.eps)
    return dx + (dy * self.weight.data).mean(axis=-1, keepdims=True) / sigma


def _sample_deviation(self: Any, x: Array) -> Array:
    x_hat = (x - x.mean(-1, keepdims=True)) / (x.std(-1, ddof=1, keepdims=True) + self.eps)
    return x_hat * self.weight.data + self.bias.data


mean_term_missing = wrong_backward(impl.LayerNorm, _without_mean_term)
sample_deviation = wrong_output(impl.LayerNorm, _sample_deviation)
gamma_missing = wrong_backward(
    impl.BatchNorm, lambda self, x, dy, dx: (dx.swapaxes(1, -1) / self.weight.data).swapaxes(1, -1)
)


@instead_of(impl.BatchNorm, "backward")
def statistics_as_constants(right: Right, self: Any, dy: Array) -> Any:
    self.used_batch_statistics = False
    return right(self, dy)


@instead_of(impl.LayerNorm, "backward")
def no_backward(_: Right, self: Any, dy: Array) -> Array:
    return np.zeros_like(dy)


@instead_of(impl.BatchNorm, "forward")
def one_value_accepted(right: Right, self: Any, x: Array) -> Any:
    if not self.training or x.size > x.shape[1]:
        return right(self, x)
    self.running_var += self.momentum * (x.var(axis=0) * len(x) / (len(x) - 1) - self.running_var)
    return right(self.eval(), x)
