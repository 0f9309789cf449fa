"""One training step: forward, backward, clip, update."""

from collections.abc import Iterable
from functools import partial

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer
from backcheck.impl.losses import Loss
from backcheck.impl.optimizers import Optimizer, clip_grad_norm
from backcheck.impl.speed.first_layer import skipping_dx_of_data
from backcheck.impl.speed.threads import BatchSplitter

Batch = tuple[Array, Array]


class TrainStep:
    """Call it with (x, targets) to update the model once. The gradients stay readable.

    Build it once the model has its final layers and the loss its final options. `threads` is how
    many threads share each batch; by default that depends on the batch's size.
    """

    def __init__(
        self,
        model: Layer,
        loss: Loss,
        optimizer: Optimizer,
        max_norm: float | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(loss, Loss):
            raise TypeError(f"training needs a Loss, with a gradient, not {type(loss).__name__}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self.model, self.loss, self.optimizer = model, loss, optimizer
        self.max_norm, self.threads = max_norm, threads
        trained = set(optimizer.params)
        self._frozen = [param for param in model.parameters() if param not in trained]
        self._splitter = BatchSplitter(model, loss)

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
        both_passes, value = partial(_forward_and_backward, total=total), 0.0
        for x, targets in batches:
            value += self._splitter.run(both_passes, x, targets, self.threads_for(x, targets))
        if self.max_norm is not None:
            clip_grad_norm([self.optimizer.pack.flat()], self.max_norm)
        self.optimizer.step()
        return value

    def threads_for(self, x: Array, targets: Array) -> int:
        """How many threads this batch is split over."""
        return self._splitter.threads_for(x, targets, self.threads)


def _forward_and_backward(model: Layer, loss: Loss, x: Array, targets: Array, total: int) -> float:
    """Add the gradients of these samples' part of a mean over `total` targets, and return it."""
    share = loss.count(targets) / total
    if not share:
        return 0.0
    value = float(loss.forward(model.forward(x), targets))
    with skipping_dx_of_data(model):
        model.backward(loss.backward() * share)
    return value * share
