"""One training step: forward, backward, clip, update."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from backcheck.impl.arrays import Array, as_rows
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.containers import Sequential
from backcheck.impl.layers.conv import Conv2D
from backcheck.impl.layers.linear import Linear
from backcheck.impl.layers.norms import BatchNorm
from backcheck.impl.losses import Loss
from backcheck.impl.optimizers import Optimizer, clip_grad_norm
from backcheck.impl.threads import Team, thread_count

Batch = tuple[Array, Array]

# A thread pays for itself from this many rows (samples or tokens), and rows × parameters.
ROWS_PER_THREAD = 128
WORK_PER_THREAD = 100_000_000


class TrainStep:
    """Call it with (x, targets) to update the model once. The gradients stay readable.

    Build it once the model has its final layers and the loss its final options.
    """

    def __init__(
        self, model: Layer, loss: Loss, optimizer: Optimizer, max_norm: float | None = None
    ) -> None:
        if not isinstance(loss, Loss):
            raise TypeError(f"training needs a Loss, with a gradient, not {type(loss).__name__}")
        self.model, self.loss, self.optimizer, self.max_norm = model, loss, optimizer, max_norm
        params, trained = model.parameters(), set(optimizer.params)
        self._frozen = [param for param in params if param not in trained]
        self._size = sum(param.data.size for param in params)
        self._parts: list[Layer | Loss] = [loss, *model.all_layers()]
        self._team = Team(model, loss)
        _keep_freed_memory()

    def __call__(self, x: Array, targets: Array) -> float:
        return self.accumulate([(x, targets)])

    def accumulate(self, batches: Iterable[Batch]) -> float:
        """One update from several micro-batches, as if they were one. Returns the mean loss."""
        batches = list(batches)
        total = sum(self.loss.count(targets) for _, targets in batches)
        if not total:
            raise ValueError("the batch has no target to learn from")
        self.optimizer.zero_grad()
        for param in self._frozen:
            param.grad.fill(0)
        one_pass, value = partial(_forward_and_backward, total=total), 0.0
        for x, targets in batches:
            if (threads := self.threads_for(x, targets)) > 1:
                value += self._team.run(one_pass, x, targets, threads)
            else:
                value += one_pass(self.model, self.loss, x, targets)
        if self.max_norm is not None:
            clip_grad_norm([self.optimizer.pack.flat()], self.max_norm)
        self.optimizer.step()
        return value

    def threads_for(self, x: Array, targets: Array) -> int:
        """How many threads this batch is split over: all that BLAS has, or one."""
        rows = x.size if x.dtype.kind in "iu" else x.size // x.shape[-1]
        most = min(len(x), rows // ROWS_PER_THREAD, rows * self._size // WORK_PER_THREAD)
        if most < 2 or len(x) != len(targets):
            return 1
        # BatchNorm mixes the samples of a batch, and so might a layer or loss from elsewhere.
        if not all(_is_stock(part) and not isinstance(part, BatchNorm) for part in self._parts):
            return 1
        threads = thread_count()
        shares_are_even = len(x) % threads == 0 or len(x) >= 4 * threads
        return threads if threads <= most and shares_are_even else 1


def _forward_and_backward(model: Layer, loss: Loss, x: Array, targets: Array, total: int) -> float:
    """Add the gradients of these samples' part of a mean over `total` targets, and return it."""
    share = loss.count(targets) / total
    if not share:
        return 0.0
    with np.errstate():  # restores the buffer size
        np.setbufsize(2048)  # NumPy copies strided operands in pieces; these fit the L1 cache
        value = float(loss.forward(model.forward(x), targets))
        dy = loss.backward()
        _backward_without_dx(model, dy if share == 1 else dy * share)
    return value * share


def _backward_without_dx(layer: Layer, dy: Array) -> None:
    """Nobody reads the gradient of the data, which is half of the first layer's backward."""
    if type(layer) is Sequential and _is_stock(layer):
        first, *others = layer.layers.values()
        for other in reversed(others):
            dy = other.backward(dy)
        _backward_without_dx(first, dy)
    elif isinstance(layer, Linear) and _is_stock(layer):
        layer.add_gradients(as_rows(dy, dy.dtype))
    elif isinstance(layer, Conv2D) and _is_stock(layer):
        layer.add_gradients(dy)
    else:
        layer.backward(dy)


def _is_stock(part: Layer | Loss) -> bool:
    """Whether it is this engine's own code, neither subclassed elsewhere nor wrapped."""
    wrapped = "forward" in vars(part) or "backward" in vars(part)
    return type(part).__module__.startswith("backcheck.impl.") and not wrapped


def _keep_freed_memory() -> None:
    """Stop glibc from handing each step's arrays back to the system, and faulting them in again.

    It keeps freed blocks up to the size of the largest that it has freed so far, below 32 MiB.
    """
    np.empty(31 << 20, np.uint8)
