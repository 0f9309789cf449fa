"""The truth of one operation: its output, its state and its gradients."""

from typing import Any

import numpy as np

from backcheck.conformance.cache import Answer
from backcheck.conformance.draws import normal
from backcheck.conformance.judge import Tensors, within_noise
from backcheck.conformance.reference import Reference
from backcheck.conformance.trial import Trial
from backcheck.conformance.truth.drawing import bluntness, draw_inputs, first_sound
from backcheck.oracle import evaluate
from backcheck.oracle.noise import noise_runs


def reference(trial: Trial) -> Answer:
    return first_sound(trial, lambda rng: _attempt(trial, rng))


def _attempt(trial: Trial, rng: np.random.Generator) -> Reference:
    operation = trial.operation
    options = trial.options | trial.formula(operation.name)

    def once(arrays: Tensors, dtype: str, **variant: Any) -> Tensors:
        function = evaluate.stock(operation.name)
        leaves = [name for name in operation.differentiable if name in arrays]
        return evaluate.run(function, arrays, options | variant, dtype, leaves, operation.state)

    def run(arrays: Tensors, dtype: str) -> Tensors:
        results = once(arrays, dtype)
        if "earlier_dy" not in arrays:
            return results
        earlier = once(arrays | {"dy": arrays["earlier_dy"]}, dtype)
        return {name: results[name] + earlier[name] for name in accumulated}

    arrays = draw_inputs(trial, rng)
    if trial.case.refuses:
        return Reference(arrays, {})
    accumulated = [f"grad.{name}" for name in operation.parameters if name in arrays]
    if operation.form == "layer":
        shape = once(arrays, "float64")["output"].shape
        dy = trial.case.values.get("dy", normal())(rng, shape) if shape else np.ones(())
        arrays["dy"] = dy.astype(trial.dtype)
    if trial.case.promise == ("gradients", "accumulated"):
        arrays["earlier_dy"] = rng.normal(size=shape).astype(trial.dtype)
        earlier = once(arrays | {"dy": arrays["earlier_dy"]}, trial.dtype)
        arrays |= {name: earlier[name] for name in accumulated}  # where a program's buffers start

    ties = {f"grad.{operation.differentiable[0]}": operation.ties(arrays)} if operation.ties else {}
    runs = [*noise_runs(run, arrays, trial.dtype, rng)]
    runs += [once(arrays, "float64", **variant) for variant in operation.also_right]
    expected = within_noise(run(arrays, "float64"), runs, trial.dtype, ties)
    classes = arrays["logits"].shape[-1] if "logits" in arrays else 0
    return Reference(arrays, expected, classes, bluntness(expected, trial.dtype))
