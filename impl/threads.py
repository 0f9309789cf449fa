"""Splitting a large batch over threads.

BLAS spreads a matrix product over the cores, but NumPy does everything else on one. With a share
of the batch and a single-threaded BLAS for each core, all of the work runs side by side.
"""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from impl.arrays import Array
from impl.layers.base import Layer
from impl.layers.dropout import Dropout
from impl.losses import Loss
from impl.parameter import Parameter

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

# Runs forward and backward on (model, loss, x, targets), and returns that share of the loss.
Pass = Callable[[Layer, Loss, Array, Array], float]


@cache
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """As many threads as BLAS would use, so that OMP_NUM_THREADS limits both."""
    return min((library["num_threads"] for library in _blas().info()), default=1)


class Replica:
    """A copy of a model and its loss that shares the weights, but has gradients of its own."""

    def __init__(self, model: Layer, loss: Loss) -> None:
        self.params = [(param, Parameter(param.data)) for param in model.parameters()]
        twins = {id(param): twin for param, twin in self.params}
        self.model, self.loss = copy.deepcopy((model, loss), memo=twins)
        layers = zip(model.all_layers(), self.model.all_layers(), strict=True)
        self.dropouts = [
            (layer, twin)
            for layer, twin in layers
            if isinstance(layer, Dropout) and isinstance(twin, Dropout)
        ]

    def follow(self) -> None:
        """Catch up with the original. Seeds come from its generators, so a run can be resumed."""
        for param, twin in self.params:
            twin.data = param.data
            if twin.grad.dtype != param.grad.dtype:
                twin.grad = np.zeros_like(param.grad)
        for layer, copied in self.dropouts:
            copied.p, copied.training = layer.p, layer.training
            copied.rng = np.random.default_rng(layer.rng.integers(1 << 63))

    def run(self, one_pass: Pass, x: Array, targets: Array) -> float:
        for _, twin in self.params:
            twin.grad.fill(0)
        return one_pass(self.model, self.loss, x, targets)

    def hand_over_gradients(self) -> None:
        for param, twin in self.params:
            param.grad += twin.grad


class Team:
    """A model and as many replicas of it as the batches call for."""

    def __init__(self, model: Layer, loss: Loss) -> None:
        self.model, self.loss = model, loss
        self.replicas: list[Replica] = []

    def run(self, one_pass: Pass, x: Array, targets: Array, threads: int) -> float:
        """Add the batch's gradients to the model's. The order of the sums is fixed."""
        while len(self.replicas) < threads - 1:
            self.replicas.append(Replica(self.model, self.loss))
        replicas = self.replicas[: threads - 1]
        for replica in replicas:
            replica.follow()
        own, *shares = zip(
            np.array_split(x, threads), np.array_split(targets, threads), strict=True
        )
        with _blas().limit(limits=1), ThreadPoolExecutor(len(replicas)) as pool:
            # The context carries the caller's np.errstate into each thread.
            jobs = [
                pool.submit(copy_context().run, partial(replica.run, one_pass, *share))
                for replica, share in zip(replicas, shares, strict=True)
            ]
            value = one_pass(self.model, self.loss, *own) + sum(job.result() for job in jobs)
        for replica in replicas:
            replica.hand_over_gradients()
        return value
