"""Measuring a model without training it."""

from collections.abc import Callable, Iterable

import numpy as np

from backcheck.impl import Layer, Loss
from backcheck.impl.data import Batch
from backcheck.impl.modes import eval_mode

Metric = Callable[[np.ndarray, np.ndarray], float | np.floating]


def evaluate(model: Layer, loss: Loss, batches: Iterable[Batch]) -> float:
    """The mean loss, each batch weighted by its size."""
    return measure(model, {"loss": loss.forward}, batches)["loss"]


def measure(model: Layer, metrics: dict[str, Metric], batches: Iterable[Batch]) -> dict[str, float]:
    """The mean of each metric(prediction, targets), each batch weighted by its size."""
    totals, count = dict.fromkeys(metrics, 0.0), 0
    with eval_mode(model.all_layers()):
        for x, targets in batches:
            prediction = model.forward(x)
            for name, metric in metrics.items():
                totals[name] += float(metric(prediction, targets)) * len(x)
            count += len(x)
    if count == 0:
        raise ValueError("there are no samples to evaluate")
    return {name: total / count for name, total in totals.items()}
