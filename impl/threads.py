"""Splitting a large batch over threads.

BLAS spreads a matrix product over the cores, but NumPy does everything else on one. With a share
of the batch and a single-threaded BLAS for each core, all of the work runs side by side.
"""

import copy
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.dropout import Dropout
from backcheck.impl.losses import Loss
from backcheck.impl.parameter import Parameter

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
        self.thread = ThreadPoolExecutor(max_workers=1)

    def start(self, one_pass: Pass, x: Array, targets: Array) -> Future[float]:
        """Catch up with the original, then work on these samples in the background."""
        for param, twin in self.params:
            twin.data = param.data
            if twin.grad.dtype != param.grad.dtype:
                twin.grad = np.zeros_like(param.grad)
        for layer, copied in self.dropouts:
            copied.p, copied.training = layer.p, layer.training
            # Seeded by the original, so that its state alone is enough to resume a run.
            copied.rng = np.random.default_rng(layer.rng.integers(1 << 63))
        # The context carries the caller's np.errstate into the thread.
        return self.thread.submit(copy_context().run, partial(self._run, one_pass, x, targets))

    def _run(self, one_pass: Pass, x: Array, targets: Array) -> float:
        for _, twin in self.params:
            twin.grad.fill(0)
        return one_pass(self.model, self.loss, x, targets)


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
        xs, ys = np.array_split(x, threads), np.array_split(targets, threads)
        with _blas().limit(limits=1):
            jobs = [replica.start(one_pass, xs[i], ys[i]) for i, replica in enumerate(replicas, 1)]
            try:
                value = one_pass(self.model, self.loss, xs[0], ys[0])
            finally:
                wait(jobs)
        for replica, job in zip(replicas, jobs, strict=True):
            value += job.result()
            for param, twin in replica.params:
                param.grad += twin.grad
        return value
