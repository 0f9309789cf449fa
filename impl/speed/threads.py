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
from backcheck.impl.layers.norms import BatchNorm
from backcheck.impl.losses import Loss
from backcheck.impl.parameter import Parameter

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

# Runs forward and backward on (model, loss, x, targets), and returns that share of the loss.
Pass = Callable[[Layer, Loss, Array, Array], float]

# A thread pays for itself from this many rows (samples or tokens), and rows × parameters.
ROWS_PER_THREAD = 128
WORK_PER_THREAD = 100_000_000


@cache
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """How many threads BLAS would use, so that OMP_NUM_THREADS limits ours too.

    It is 1 for a BLAS that threadpoolctl cannot see, such as Apple's Accelerate: that one cannot
    be held to a single thread, so its threads and ours would compete for the cores.
    """
    return min((library["num_threads"] for library in _blas().info()), default=1)


class Replica:
    """A copy of a model and its loss that shares the weights, but has gradients of its own."""

    def __init__(self, model: Layer, loss: Loss) -> None:
        if any({"forward", "backward"} & vars(part).keys() for part in (loss, *model.all_layers())):
            # deepcopy does not copy functions, so two threads would run the one original layer.
            raise TypeError("a layer with a replaced method cannot be copied; give threads=1")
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


class BatchSplitter:
    """A model and as many replicas of it as the batches call for."""

    def __init__(self, model: Layer, loss: Loss) -> None:
        self.model, self.loss = model, loss
        self.replicas: list[Replica] = []
        self.size = sum(param.data.size for param in model.parameters())
        # BatchNorm mixes the samples of a batch, and so might a layer or loss from elsewhere.
        self.samples_are_independent = all(
            type(part).__module__.startswith("backcheck.impl.") and not isinstance(part, BatchNorm)
            for part in (loss, *model.all_layers())
        )

    def threads_for(self, x: Array, targets: Array, wanted: int | None) -> int:
        """`wanted` threads, or by default all that BLAS has if the batch is large enough."""
        if not self.samples_are_independent or targets.ndim == 0 or len(x) != len(targets):
            return 1
        rows = x.size if x.dtype.kind in "iu" else x.size // x.shape[-1]
        if wanted is not None:
            return min(wanted, len(x), rows)
        most = min(len(x), rows // ROWS_PER_THREAD, rows * self.size // WORK_PER_THREAD)
        threads = blas_threads() if most > 1 else 1
        shares_are_even = len(x) % threads == 0 or len(x) >= 4 * threads
        return threads if threads <= most and shares_are_even else 1

    def run(self, one_pass: Pass, x: Array, targets: Array, threads: int) -> float:
        """Add the batch's gradients to the model's. The order of the sums is fixed."""
        if threads == 1:
            return one_pass(self.model, self.loss, x, targets)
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
