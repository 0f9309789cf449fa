"""Faults of optimizers, clipping and the schedule."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right
from backcheck.audit.records import Patch, instead_of


def _adam(
    second_moment: Callable[[Array, Array, float], Array] = lambda v, g, beta: (
        beta * v + (1 - beta) * g * g
    ),
    exponent: Callable[[int], int] = lambda t: t,
    shared: bool = False,
) -> Patch:
    """Adam one tensor at a time, as it is usually written, with one line of it changed."""

    @instead_of(impl.Adam, "step")
    def step(_: Right, self: Any) -> None:
        self.t += 1
        t = exponent(self.t)
        for i, parameter in enumerate(self.params):
            owner = i - 1 if shared else i  # shared moments are as the tensor before left them
            m = self.m[i][...] = self.beta1 * self.m[owner] + (1 - self.beta1) * parameter.grad
            v = self.v[i][...] = second_moment(self.v[owner], parameter.grad, self.beta2)
            m_hat, v_hat = m / (1 - self.beta1**t), v / (1 - self.beta2**t)
            parameter.data -= self.lr * m_hat / (np.sqrt(v_hat) + self.eps)

    return step


shared_moments = _adam(shared=True)
weights_take_bias_branch = _adam(
    lambda v, g, beta: beta * v + (1 - beta) * g * g if g.ndim == 1 else v
)
gradient_to_its_own_power = _adam(lambda v, g, beta: beta * v + (1 - beta) * g**g)
correction_without_exponent = _adam(exponent=lambda _: 1)


@instead_of(impl.SGD, "update")
def copies_updated(right: Right, self: Any, weights: Array, *others: Array) -> None:
    right(self, weights.copy(), *others)


@instead_of(impl, "clip_grad_norm")
def root_missing(_: Right, parameters: list[impl.Parameter], max_norm: float) -> None:
    squares = sum(float(np.sum(parameter.grad**2)) for parameter in parameters)
    for parameter in parameters if squares > max_norm else ():
        parameter.grad *= max_norm / squares


@instead_of(impl, "warmup_cosine")
def warmup_counted_twice(
    right: Right, step: int, peak: float, warmup: int, total: int, floor: float
) -> Any:
    if step < warmup:
        return right(step, peak, warmup, total, floor)
    return floor + (peak - floor) * (1 + math.cos(math.pi * min(step / (total - warmup), 1))) / 2
