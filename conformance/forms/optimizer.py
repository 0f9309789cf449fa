"""An optimizer on given gradients, with a rounding bound for each element and step.

Noise runs would be too tight here: `1.0f - 0.999f` alone shifts Adam's v by 1.3e-5. An engine's
state cannot be set from outside, so the bounds of the steps add up, and decay as the state does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.forms.base import ATTEMPTS, Form, Problem, first_sound
from backcheck.conformance.judge.measure import Measure, judge
from backcheck.oracle.budget import TINY, Expected
from backcheck.oracle.lazy import optimizers
from backcheck.oracle.names import Name, Tensors
from backcheck.oracle.precision import epsilon

STEP_COUNT = Name("state", "step_count")
STEP_WORK = 1500  # the fixed cost of one step, in values


class Bounded(NamedTuple):
    value: np.ndarray
    bound: np.ndarray  # on an engine's error in it


class OptimizerForm(Form):
    takes_derived_cases = True
    memory_changes = ("reused-gradients",)
    optional_parts = {"m and v": lambda name: name.of in ("m", "v")}  # noqa: RUF012

    def problem(self, trial: Trial, thorough: bool) -> Problem:
        return first_sound(
            trial, lambda rng: _attempt(trial, rng), 1 if trial.case.base else ATTEMPTS
        )

    def measures(self, got: Tensors, expected: dict[Name, Expected]) -> list[Measure]:
        """What goes wrong at the earliest step comes first."""
        found = judge(got, expected)
        return sorted(found, key=lambda own: math.inf if own.passed else sum(own.index[:1]))

    def work(self, trial: Trial) -> tuple[int, int]:
        size, steps = trial.case.sizes["size"], trial.case.steps
        return size * steps, (size + STEP_WORK) * steps


def reference_options(trial: Trial) -> dict[str, Any]:
    return {"name": trial.operation.name, **trial.options, **trial.formula(trial.operation)}


@np.errstate(all="ignore")  # a bound that runs away leaves its case unjudged
def _attempt(trial: Trial, rng: np.random.Generator) -> Problem:
    arrays = trial.operation.draw(trial.case, rng, trial.declared_dtype).arrays
    arrays = trial.case.change.applied(arrays, rng) if trial.case.change else arrays
    truth = optimizers.run_steps(trial.operation.reference, arrays, reference_options(trial))
    bounds, flaw = {STEP_COUNT: np.full(trial.case.steps, 0.5)}, None
    for name in (name for name in arrays if name.of == "params"):
        weights = np.concatenate([arrays[name][None], truth[name.as_kind("state")]])
        grads, v = arrays[name._replace(of="grads")], truth.get(Name("state", "v", name.number))
        is_adaptive = trial.operation.name in ("rmsprop", "adagrad", "adadelta")
        steps = list(
            _adaptive_bounds(trial, weights, grads)
            if is_adaptive
            else _bounds(trial, weights, grads, v)
        )
        for part in steps[0]:
            bound = np.stack([step[part] for step in steps]) * trial.precision.budget_factor
            bounds[Name("state", part, name.number)] = bound + TINY
        if (np.abs(weights[1:] - weights[0]) <= bounds[name.as_kind("state")]).all():
            flaw = "the bound is so wide that weights that never move would pass"
    expected = {
        name: Expected(tensor, bounds[name], optional=name.of != "params")
        for name, tensor in truth.items()
    }
    return Problem(arrays, expected, trial.options, flaw=flaw)


def _bounds(
    trial: Trial, weights: np.ndarray, grads: np.ndarray, second_moments: np.ndarray | None
) -> Iterator[dict[str, np.ndarray]]:
    eps, options = epsilon(trial.precision.storage), trial.options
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


def _adaptive_bounds(
    trial: Trial, weights: np.ndarray, grads: np.ndarray
) -> Iterator[dict[str, np.ndarray]]:
    """RMSprop, Adagrad and Adadelta all step along u = g · scale / root(v).

    The error of u is at most what g, the scale and v give at the far ends of their own bounds.
    """
    eps, options, name = epsilon(trial.precision.storage), trial.options, trial.operation.name
    decay, momentum = options["weight_decay"], options.get("momentum", 0)
    keep = options.get("alpha", options.get("rho", 1))
    gain = 1 if name == "adagrad" else 1 - keep
    is_inside = name == "adadelta" or trial.convention(f"{name}_eps_placement") == "inside_sqrt"

    def root(square: np.ndarray) -> np.ndarray:
        square = np.maximum(square, 0)
        return np.sqrt(square + options["eps"]) if is_inside else np.sqrt(square) + options["eps"]

    def averaged(old: Bounded, term: np.ndarray, error: np.ndarray) -> Bounded:
        """Rounding `keep` moves 1 - keep by up to ε, however small that is."""
        rounding = 4 * eps * (np.abs(old.value) + gain * np.abs(term)) + eps * np.abs(term)
        return Bounded(keep * old.value + gain * term, keep * old.bound + gain * error + rounding)

    size_b = bound_b = bound_w = zero = np.zeros(weights.shape[1:])
    v = Bounded(zero + options.get("initial_accumulator_value", 0), zero)
    mean = squared_steps = Bounded(zero, zero)
    for t, grad in enumerate(grads.astype(np.float64)):
        w, moved = np.abs(weights[t]), np.abs(weights[t + 1] - weights[t])
        signed = grad + decay * weights[t]
        g, bound_g = np.abs(signed), decay * (bound_w + 2 * eps * w) + eps * np.abs(signed)
        v = averaged(v, g * g, (2 * g + bound_g) * bound_g)
        if options.get("centered"):
            mean = averaged(mean, signed, bound_g)
        spread = v.value - mean.value**2
        least = spread - v.bound - (2 * np.abs(mean.value) + mean.bound) * mean.bound
        u, most = g / root(spread), (g + bound_g) / root(least)
        if name == "adadelta":
            u, most = u * root(squared_steps.value), most * root(sum(squared_steps, zero))
        bound_u = np.abs(most - u) + 8 * eps * u
        squared_steps = averaged(squared_steps, u * u, (2 * u + bound_u) * bound_u)
        bound_b = momentum * (bound_b + 4 * eps * (size_b + u)) + bound_u
        size_b = momentum * size_b + u
        lr = options["lr"] / (1 + t * options.get("lr_decay", 0))
        bound_w = bound_w + 2 * eps * (w + 2 * moved) + lr * bound_b
        yield {"params": bound_w}
