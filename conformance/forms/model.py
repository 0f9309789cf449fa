"""One step of a model: its loss, and each layer's output and gradients."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.conformance.cases.conventions import EVERYWHERE
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.base import Call
from backcheck.conformance.forms.base import (
    ATTEMPTS,
    Form,
    Problem,
    bluntness,
    first_sound,
    reported_or_no_tap,
)
from backcheck.conformance.forms.network import (
    TARGETS,
    described,
    draw_model,
    layers_of,
    model_of,
    operations_in,
)
from backcheck.oracle.budget import Expected
from backcheck.oracle.lazy import expect
from backcheck.oracle.names import SNAPSHOTS, TAPS, Name, Tensors

FINEST = 5e-5  # twice this relative error must show, in any gradient of the catalogue's models


class ModelForm(Form):
    optional_parts = {  # noqa: RUF012
        "backward": lambda name: name.kind == "grad",
        "layer outputs": lambda name: name.kind == "activation",
    }

    def problem(self, trial: Trial, thorough: bool) -> Problem:
        def attempt(rng: np.random.Generator) -> Problem:
            problem = draw_model(trial, rng)
            expected = one_step(trial, problem.inputs, rng)
            taps = {name: own.truth.shape for name, own in expected.items() if name.kind in TAPS}
            taps = taps or trial.operation.taps(problem.inputs, problem.options)
            return replace(problem, expected=expected, taps=taps, flaw=_flaw(trial, expected))

        attempts = 3 if trial.is_users_model or trial.precision.half else ATTEMPTS
        return first_sound(trial, attempt, attempts if trial.layers else 1)

    def conventions(self, trial: Trial) -> list[str]:
        names = [name for op in operations_in(trial) for name in CATALOGUE[op].all_conventions]
        return list(dict.fromkeys([*names, *EVERYWHERE]))

    def layout(self, trial: Trial, name: Name) -> str | None:
        if not trial.layers:  # a module's tensors are as it has them
            return None
        if name == TARGETS and trial.options["loss"] == "cross_entropy":
            return str(trial.convention("targets", "cross_entropy"))
        if name.kind not in ("param", "grad", *SNAPSHOTS):
            return str(trial.convention("image_layout", "conv2d"))  # it bears on four axes only
        layer, _, array = name.of.rpartition(".")
        op = trial.layer_operations[layer]
        convention = CATALOGUE[op].layouts.get(array)
        return trial.convention(convention, op) if convention else None

    def call(self, trial: Trial, problem: Problem, **options: Any) -> Call:
        if trial.layers and "layers" in problem.options:
            options["layers"] = described(layers_of(trial))
        return super().call(trial, problem, **options)

    def following(self, trial: Trial, problem: Problem, taps: Tensors) -> dict[Name, Expected]:
        layers = trial.operation.taps(problem.inputs, problem.options)
        computation = model_of(trial, layers).computation(problem.inputs)
        arrays, rng = problem.inputs | taps, trial.generator()
        is_reported = reported_or_no_tap(taps)
        everything = expect.expect(
            computation,
            arrays,
            trial.precision,
            rng,
            is_judged=lambda n: is_reported(n) and not _is_of_the_data(n, arrays),
        )
        return {
            name: _optional(name, own)
            for name, own in everything.items()
            if not _is_of_the_data(name, arrays)
        }


def one_step(trial: Trial, arrays: Tensors, rng: np.random.Generator) -> dict[Name, Expected]:
    def is_judged(name: Name) -> bool:
        return name.kind not in ("layer_input", "layer_dy") and not _is_of_the_data(name, arrays)

    computation = model_of(trial).computation(arrays)
    everything = expect.expect(computation, arrays, trial.precision, rng, is_judged=is_judged)
    return {name: _optional(name, own) for name, own in everything.items() if is_judged(name)}


def _is_of_the_data(name: Name, arrays: Tensors) -> bool:
    return name.kind == "grad" and name.as_kind("input") in arrays


def _optional(name: Name, expected: Expected) -> Expected:
    return replace(expected, optional=name.kind not in ("loss", "grad"))


def _flaw(trial: Trial, expected: dict[Name, Expected]) -> str | None:
    if trial.precision.half:
        return _mostly_blunt(trial, expected)
    # Among the many ReLU inputs of a user's model, some are near a kink in every draw.
    must_be_fine = trial.precision.is_plain and not trial.is_users_model
    return bluntness(trial, expected) or (_coarseness(trial, expected) if must_be_fine else None)


def is_at_a_kink(expected: dict[Name, Expected]) -> bool:
    """Whether a branch that could go either way reaches the gradient of some parameter."""
    gradients = (own for name, own in expected.items() if name.kind == "grad")
    return any(own.blurred or own.labels is not None for own in gradients)


def _mostly_blunt(trial: Trial, expected: dict[Name, Expected]) -> str | None:
    """Changed branches may blur some gradients. A pass says how much."""
    gradients = {name: own for name, own in expected.items() if name.kind == "grad"}
    blunt = sum(own.is_blunt(trial.precision) for own in gradients.values())
    return bluntness(trial, gradients) if 2 * blunt > len(gradients) else None


def _coarseness(trial: Trial, expected: dict[Name, Expected]) -> str | None:
    if is_at_a_kink(expected):
        return "a value lies within rounding of a kink"
    gradients = {name: own for name, own in expected.items() if name.kind == "grad"}
    return bluntness(trial, gradients, FINEST)
