"""One step of a model: its loss, and each layer's output and gradients."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.conformance.cases.conventions import EVERYWHERE
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.base import Call
from backcheck.conformance.forms.base import ATTEMPTS, Form, Problem, bluntness, first_sound
from backcheck.conformance.forms.network import (
    TARGETS,
    X,
    described,
    draw_model,
    layers_of,
    network_of,
    operations_in,
)
from backcheck.oracle.budget import Expected
from backcheck.oracle.lazy import expect
from backcheck.oracle.names import Name, Tensors

FINEST = 5e-5  # twice this relative error must show, in any gradient of the catalogue's models
TAPS = ("activation", "layer_grad")


class ModelForm(Form):
    optional_parts = {  # noqa: RUF012
        "backward": lambda name: name.kind == "grad",
        "layer outputs": lambda name: name.kind == "activation",
    }

    def problem(self, trial: Trial, thorough: bool) -> Problem:
        # Among the many ReLU inputs of a user's model, some are near a kink in every draw.
        is_users = trial.case in trial.settings.sequential

        def attempt(rng: np.random.Generator) -> Problem:
            problem = draw_model(trial, rng)
            expected = one_step(trial, problem.inputs, rng)
            flaw = (_mostly_blunt if trial.precision.half else bluntness)(trial, expected)
            if trial.precision.is_plain and not is_users:
                flaw = flaw or _coarseness(trial, expected)
            taps = {name: own.truth.shape for name, own in expected.items() if name.kind in TAPS}
            return replace(problem, expected=expected, taps=taps, flaw=flaw)

        return first_sound(trial, attempt, 3 if is_users or trial.precision.half else ATTEMPTS)

    def conventions(self, trial: Trial) -> list[str]:
        names = [name for op in operations_in(trial) for name in CATALOGUE[op].all_conventions]
        return list(dict.fromkeys([*names, *EVERYWHERE]))

    def layout(self, trial: Trial, name: Name) -> str | None:
        if name == TARGETS and trial.options["loss"] == "cross_entropy":
            return str(trial.convention("targets", "cross_entropy"))
        if name.kind not in ("param", "grad", "weights"):
            return str(trial.convention("image_layout", "conv2d"))  # it bears on four axes only
        layer, _, array = name.of.rpartition(".")
        op = trial.layer_operations[layer]
        convention = CATALOGUE[op].layouts.get(array)
        return trial.convention(convention, op) if convention else None

    def call(self, trial: Trial, problem: Problem, **options: Any) -> Call:
        if "layers" in problem.options:
            options["layers"] = described(layers_of(trial))
        return super().call(trial, problem, **options)

    def following(self, trial: Trial, problem: Problem, taps: Tensors) -> dict[Name, Expected]:
        return one_step(trial, problem.inputs | taps, trial.generator(), surroundings=True)


def one_step(
    trial: Trial, arrays: Tensors, rng: np.random.Generator, surroundings: bool = False
) -> dict[Name, Expected]:
    """With `surroundings`, each layer's input and dy are kept too, for the diagnosis."""
    computation = network_of(trial).computation(arrays)
    everything = expect.expect(computation, arrays, trial.precision, rng)
    return {
        name: replace(own, optional=name.kind not in ("loss", "grad"))
        for name, own in everything.items()
        if name != X.as_kind("grad")
        and (surroundings or name.kind not in ("layer_input", "layer_dy"))
    }


def is_at_a_kink(expected: dict[Name, Expected]) -> bool:
    """Whether a branch that could go either way reaches the gradient of some parameter."""
    gradients = (own for name, own in expected.items() if name.kind == "grad")
    return any(own.blurred or own.labels is not None for own in gradients)


def _mostly_blunt(trial: Trial, expected: dict[Name, Expected]) -> str | None:
    """In half precision, every draw has gradients that changed branches blur. A pass says which."""
    gradients = {name: own for name, own in expected.items() if name.kind == "grad"}
    blunt = sum(own.is_blunt(trial.precision) for own in gradients.values())
    return bluntness(trial, gradients) if 2 * blunt > len(gradients) else None


def _coarseness(trial: Trial, expected: dict[Name, Expected]) -> str | None:
    if is_at_a_kink(expected):
        return "a value lies within rounding of a kink"
    gradients = {name: own for name, own in expected.items() if name.kind == "grad"}
    return bluntness(trial, gradients, FINEST)
