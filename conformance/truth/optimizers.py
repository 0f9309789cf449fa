"""The truth of an optimizer on given gradients, with a rounding bound for each element and step.

Noise runs would be too tight here: `1.0f - 0.999f` alone shifts Adam's v by 1.3e-5. An engine's
state cannot be set from outside, so the bounds of the steps add up, and decay as the state does.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backcheck.conformance.cache import Answer
from backcheck.conformance.judge import TINY, Expected, Tensors
from backcheck.conformance.reference import Reference
from backcheck.conformance.trial import Trial
from backcheck.conformance.truth.drawing import draw_inputs, first_sound
from backcheck.oracle.optimizers import run_steps, stock_step


def reference(trial: Trial) -> Answer:
    return first_sound(trial, lambda rng: _attempt(trial, rng))


def oracle_options(trial: Trial) -> dict[str, Any]:
    name = trial.operation.name
    return {"name": name, **trial.options, **trial.formula(name)}


def _attempt(trial: Trial, rng: np.random.Generator) -> Reference:
    arrays = draw_inputs(trial, rng)
    truth = run_steps(stock_step, arrays, oracle_options(trial))
    bounds = {"step_count": np.full(trial.steps, 0.5)}
    flaw = None
    for i in range(len(trial.case.values["shapes"])):
        weights = np.concatenate([arrays[f"params.{i}"][None], truth[f"params.{i}"]])
        steps = list(_bounds(trial, weights, arrays[f"grads.{i}"], truth.get(f"v.{i}")))
        bounds |= {f"{k}.{i}": np.stack([step[k] for step in steps]) + TINY for k in steps[0]}
        if (np.abs(weights[1:] - weights[0]) <= bounds[f"params.{i}"]).all():
            flaw = "the bound is so wide that weights that never move would pass"
    expected = {
        name: Expected(tensor, bounds[name], optional=not name.startswith("params."))
        for name, tensor in truth.items()
    }
    return Reference(arrays, expected, flaw=flaw)


def _bounds(
    trial: Trial, weights: np.ndarray, grads: np.ndarray, second_moments: np.ndarray | None
) -> Iterator[Tensors]:
    eps, options = float(np.finfo(trial.dtype).eps), trial.options
    lr, decay = options["lr"], options["weight_decay"]
    coupled = 0.0 if trial.operation.name == "adamw" else decay
    size_m = bound_m = bound_v = bound_w = v = np.zeros(weights.shape[1:])
    for t, grad in enumerate(grads.astype(np.float64), start=1):
        w, moved = np.abs(weights[t - 1]), np.abs(weights[t] - weights[t - 1])
        g = np.abs(grad) + coupled * w  # sizes, so that no cancellation hides a rounding error
        drift = coupled * bound_w  # what the error of w adds to that of g
        if second_moments is None:
            momentum = options["momentum"]
            bound_m = momentum * bound_m + 4 * eps * (size_m + g) + drift
            size_m = momentum * size_m + g
            bound_w = bound_w + 2 * eps * (w + 2 * moved) + lr * bound_m
            yield {"params": bound_w}
            continue
        beta1, beta2 = options["beta1"], options["beta2"]
        bound_m = beta1 * bound_m + 4 * eps * (size_m + g) + (1 - beta1) * drift
        bound_v = beta2 * bound_v + 4 * eps * (v + g * g) + (1 - beta2) * 2 * g * drift
        size_m, v = beta1 * size_m + (1 - beta1) * g, second_moments[t - 1]
        denominator = (1 - beta1**t) * (np.sqrt(v / (1 - beta2**t)) + options["eps"])
        bound_w = (
            bound_w + 2 * eps * w + moved * eps * (8 + 1 / (1 - beta2)) + lr * bound_m / denominator
        )
        yield {"m": bound_m, "v": bound_v, "params": bound_w}
