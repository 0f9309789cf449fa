"""Faults of initializers, the training step and sampling."""

import math
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right
from backcheck.audit.records import Patch, instead_of
from backcheck.impl import sampling, training


class _AccuracyAsLoss(impl.Accuracy, impl.Loss):
    def forward(self, prediction: Array, target: Array) -> Any:
        self.prediction = prediction
        return self(prediction, target)

    def backward(self) -> Array:
        return np.zeros_like(self.prediction)


metric_is_a_loss = Patch(impl, "Accuracy", lambda _: _AccuracyAsLoss)


@instead_of(impl.Parameter, "__init__")
def _stored_as_double(right: Right, self: Any, data: Array) -> None:
    right(self, data.astype(np.float64))


@instead_of(impl.Layer, "astype")
def _kept_as_double(right: Right, self: Any, dtype: Any) -> Any:
    return right(self, np.float64)


double_precision = [_stored_as_double, _kept_as_double]


@instead_of(impl.Linear, "__init__")
def initializer_unused(right: Right, self: Any, *args: Any, **named: Any) -> None:
    right(self, *args, **named)
    self.weight.data[...] = np.random.default_rng(0).standard_normal(self.weight.data.shape)


@instead_of(impl.Linear, "__init__")
def one_draw_per_neuron(right: Right, self: Any, *args: Any, **named: Any) -> None:
    right(self, *args, **named)
    self.weight.data[...] = self.weight.data[:, :1]


@instead_of(impl, "glorot")
def fan_out_without_kernel(_: Right, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    limit = math.sqrt(6 / (math.prod(shape[1:]) + shape[0]))
    return rng.uniform(-limit, limit, shape).astype(np.float32)


@instead_of(impl.TrainStep, "accumulate")
def mean_of_means(_: Right, self: Any, batches: list[tuple[Array, Array]]) -> float:
    self.optimizer.zero_grad()
    total = 0.0
    for x, targets in batches:
        total += self.loss.forward(self.model.forward(x), targets) / len(batches)
        self.model.backward(self.loss.backward() / len(batches))
    self.optimizer.step()
    return total


@instead_of(training, "evaluate")
def batches_weigh_the_same(right: Right, model: Any, loss: Any, batches: Any) -> Any:
    return np.mean([right(model, loss, [batch]) for batch in batches])


@instead_of(sampling, "next_token_probabilities")
def top_k_leaks(right: Right, logits: Array, top_k: int, **options: Any) -> Any:
    return right(np.where(logits >= np.sort(logits)[..., [-top_k]], logits, 1e-10), **options)


@instead_of(sampling, "next_token_probabilities")
def top_p_stops_short(right: Right, logits: Array, top_p: float, **options: Any) -> Any:
    p = right(logits, **options)
    mass_up_to = (p[..., None, :] * (p[..., None, :] >= p[..., None])).sum(axis=-1)
    kept = p * (mass_up_to <= top_p)
    return kept / kept.sum(axis=-1, keepdims=True)
