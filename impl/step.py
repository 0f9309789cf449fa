"""One training step: forward, backward, clip, update."""

from collections.abc import Iterable

from impl.arrays import Array
from impl.layers.base import Layer
from impl.losses import Loss
from impl.optimizers import Optimizer, clip_grad_norm

Batch = tuple[Array, Array]


class TrainStep:
    """Call it with (x, targets) to update the model once. The gradients stay readable."""

    def __init__(
        self, model: Layer, loss: Loss, optimizer: Optimizer, max_norm: float | None = None
    ) -> None:
        if not isinstance(loss, Loss):
            raise TypeError(f"training needs a Loss, with a gradient, not {type(loss).__name__}")
        self.model, self.loss, self.optimizer, self.max_norm = model, loss, optimizer, max_norm
        trained = set(optimizer.params)
        self._frozen = [param for param in model.parameters() if param not in trained]

    def __call__(self, x: Array, targets: Array) -> float:
        return self.accumulate([(x, targets)])

    def accumulate(self, batches: Iterable[Batch]) -> float:
        """One update from several micro-batches, as if they were one. Returns the mean loss."""
        batches = list(batches)
        counts = [self.loss.count(targets) for _, targets in batches]
        total = sum(counts)
        if not total:
            raise ValueError("the batch has no target to learn from")
        self.optimizer.zero_grad()
        for param in self._frozen:
            param.grad.fill(0)
        value = 0.0
        for (x, targets), count in zip(batches, counts, strict=True):
            if count:
                value += float(self.loss.forward(self.model.forward(x), targets)) * count / total
                dy = self.loss.backward()
                self.model.backward(dy if count == total else dy * (count / total))
        if self.max_norm is not None:
            clip_grad_norm([self.optimizer.pack.flat()], self.max_norm)
        self.optimizer.step()
        return value
