"""The training loop: steps, validation, checkpoints, and stopping safely."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from backcheck.common.errors import InputError
from backcheck.common.terminal import plain
from backcheck.impl import Dropout, Layer, TrainStep
from backcheck.impl.checkpoint import load_checkpoint, save_checkpoint
from backcheck.impl.data import Batch
from backcheck.impl.training.interrupts import deferred_interrupt
from backcheck.impl.training.progress import Progress

History = list[dict[str, float]]

# A smaller model trains on one BLAS thread. Its products are so short that more threads gain
# little, and on a busy machine their waiting for each other makes a step many times slower.
FEWEST_PARAMETERS_FOR_THREADS = 300_000


class Diverged(InputError):
    """The loss or the weights stopped being finite."""


@dataclass
class _Position:
    """Where a run is. With the model and the optimizer, this is all that resuming needs."""

    step: int = 0
    loss_sum: float = 0.0  # since the last row of the history
    history: History = field(default_factory=list)

    def record(self, figures: dict[str, float]) -> dict[str, float]:
        since = self.step - (self.history[-1]["step"] if self.history else 0)
        figures = {"loss": self.loss_sum / since, **figures}
        self.history.append({"step": self.step, **figures})
        self.loss_sum = 0.0
        return figures


def fit(
    step: TrainStep,
    batches_from: Callable[[int], Iterable[Batch]],
    steps: int,
    checkpoint: str | Path,
    *,
    save_every: int = 1000,
    schedule: Callable[[int], float] | None = None,
    validate: Callable[[], dict[str, float]] = dict,
    metadata: dict[str, Any] | None = None,
    resume: bool = False,
) -> History:
    """Train for `steps` steps in all, and return one row of figures for each save.

    `batches_from(n)` yields the batches of steps n, n + 1, ...; `schedule(n)` is the learning rate
    of step n. Ctrl-C saves and raises KeyboardInterrupt. Anything not finite raises Diverged, and
    is never saved.
    """
    model, optimizer = step.model, step.optimizer
    position = _Position()
    if resume:
        stored = load_checkpoint(checkpoint, model, optimizer)
        position = _Position(**stored["position"])
        for rng, state in zip(_generators(model), stored["generators"], strict=True):
            rng.bit_generator.state = state
    saved_step = position.step

    def require_finite(what: str, finite: bool) -> None:
        if not finite:
            kept = f"still holds step {saved_step}" if saved_step else "was not written"
            raise Diverged(
                f"training diverged at step {position.step}: {what}; {checkpoint} {kept}. "
                "Try a lower learning rate"
            )

    def save() -> None:
        nonlocal saved_step
        tensors = [*model.state_dict().values(), *optimizer.state_dict().values()]
        require_finite("the weights are not finite", all(np.isfinite(t).all() for t in tensors))
        states = [rng.bit_generator.state for rng in _generators(model)]
        progress = {"position": asdict(position), "generators": states}
        save_checkpoint(checkpoint, model, optimizer, (metadata or {}) | progress)
        saved_step = position.step

    model.train()
    batches = iter(batches_from(position.step))
    size = sum(parameter.data.size for parameter in model.parameters())
    with (
        threadpool_limits(1 if size < FEWEST_PARAMETERS_FOR_THREADS else None, user_api="blas"),
        deferred_interrupt() as interrupted,
        Progress(position.step, steps) as progress,
        np.errstate(all="ignore"),  # an overflow is reported once, as Diverged
    ):
        while position.step < steps and not interrupted():
            if (batch := next(batches, None)) is None:
                raise ValueError(f"the batches ran out after {position.step} of {steps} steps")
            if schedule:
                optimizer.lr = schedule(position.step)
            loss = step(*batch)
            position.step += 1
            position.loss_sum += loss
            require_finite(f"the loss is {loss}", math.isfinite(loss))
            progress.advance(position.step, loss)

            if position.step % save_every == 0 or position.step == steps:
                figures = position.record(validate())
                for name, value in figures.items():
                    require_finite(f"{name} is {value}", math.isfinite(value))
                save()
                progress.report(position.step, figures)
        if interrupted() and position.step > saved_step:
            save()
    if interrupted():
        if saved_step:
            message = f"saved step {saved_step} to {checkpoint}; --resume continues from there"
            print(plain(message), file=sys.stderr)
        raise KeyboardInterrupt
    return position.history


def _generators(model: Layer) -> list[np.random.Generator]:
    return [layer.rng for layer in model.all_layers() if isinstance(layer, Dropout)]
