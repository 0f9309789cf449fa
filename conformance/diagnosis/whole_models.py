"""What a whole model would give with each known mistake in it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from backcheck.conformance.cache import cached
from backcheck.conformance.cases.conventions import CONVENTIONS
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis.conventions import NEVER_TRIED
from backcheck.conformance.diagnosis.hypotheses import Predictions, collected
from backcheck.conformance.forms.curve import run_curve
from backcheck.conformance.forms.network import (
    TARGETS,
    model_of,
    network_of,
    operations_in,
    training_of,
)
from backcheck.oracle.lazy import expect, mistakes, models
from backcheck.oracle.names import Name, Tensors

WRITTEN_OUT = ("linear", "residual")  # programs spell these out anew for each role in a block


class Guess(NamedTuple):
    cause: str = ""
    site: str = ""  # the operation or the layers that have the mistake
    convention: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        return f"{self.site}: {self.cause}" if self.site else self.cause


@cached
def predict(
    trial: Trial, inputs: Tensors, name: Name, steps: int, only: Sequence[Guess] | None
) -> Predictions:
    """A tensor of the first step or, with `steps`, the first losses."""

    def attempt(network: models.Model, changes: dict[str, Any]) -> Tensors:
        if steps:
            return run_curve(network, inputs, "float64", steps, **(training_of(trial) | changes))
        return expect.truth_of(network.computation(inputs), inputs, trial.precision)

    guesses = _guesses(trial, inputs)
    return collected(
        ((guess, functools.partial(attempt, own, new)) for guess, own, new in guesses), [name], only
    )


def _roles(names: Sequence[str]) -> dict[str, list[str]]:
    """Names that differ only in the number of their block."""
    roles: dict[str, list[str]] = {}
    for name in names:
        roles.setdefault(re.sub(r"^(?:[A-Za-z_]\w*\.)+\d+\.", "", name), []).append(name)
    return roles


def _guesses(trial: Trial, inputs: Tensors) -> Iterator[tuple[Guess, models.Model, dict[str, Any]]]:
    """Each with its model, and what changes in its training."""
    ops = operations_in(trial)
    for name in dict.fromkeys(name for op in ops for name in CATALOGUE[op].conventions):
        for choice in CONVENTIONS[name].choices if name not in NEVER_TRIED else ():
            if choice != trial.convention(name):
                other = trial.declaring({name: choice})
                yield Guess(convention=((name, choice),)), model_of(other), training_of(other)

    yield from ((guess, wrong, {}) for guess, wrong in _wrong_layers(trial))
    yield from _wrong_training(trial, inputs)


def _wrong_layers(trial: Trial) -> Iterator[tuple[Guess, models.Model]]:
    if not trial.layers:  # a user's module has no known mistakes
        return
    right = network_of(trial)
    for op in dict.fromkeys([*trial.layer_operations.values(), *operations_in(trial)]):
        names = [layer for layer, own in trial.layer_operations.items() if own == op]
        for site, layers in ({op: [op]} | (_roles(names) if op in WRITTEN_OUT else {})).items():
            for mistake in mistakes.singly(mistakes.MISTAKES.get(op, [])):
                wrong = mistake.function(op, right.references.get(op, models.residual))
                yield (
                    Guess(mistake.cause, site),
                    replace(right, replaced=dict.fromkeys(layers, wrong)),
                )


def _wrong_training(
    trial: Trial, inputs: Tensors
) -> Iterator[tuple[Guess, models.Model, dict[str, Any]]]:
    right, targets = model_of(trial), inputs[TARGETS].size
    everything = [name.of for name in right.learning(list(inputs))]
    for role, names in _roles(everything).items():
        yield (
            Guess(f"{role} never moves: its gradient is zero, or its update is missing"),
            right,
            {"frozen": names},
        )
        yield (
            Guess(f"the gradient of {role} is not cleared between steps"),
            right,
            {"uncleared": names},
        )
    yield Guess("the gradients are not cleared between steps"), right, {"uncleared": everything}
    for cause, changed in _other_updates(training_of(trial)["optimizer"], targets):
        yield Guess(cause), right, {"optimizer": training_of(trial)["optimizer"] | changed}


def _other_updates(optimizer: dict[str, Any], targets: int) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "every step has the wrong sign: it ascends the gradient", {"maximize": True}
    for factor in dict.fromkeys((2, 0.5, 10, 0.1, targets, 1 / targets)):
        cause = (
            f"every step is off by a factor of {factor:.4g}, in the loss's gradient or the update"
        )
        yield cause, {"lr": optimizer["lr"] * factor}
    if optimizer.get("weight_decay"):
        yield "the weight decay is dropped", {"weight_decay": 0.0}
        if optimizer["name"] == "adamw":
            yield (
                "weight decay is added to the gradient (L2); it is not decoupled",
                {"name": "adam"},
            )
        elif optimizer["name"] == "adam":
            yield "weight decay is decoupled, as in AdamW", {"name": "adamw"}
    if optimizer.get("momentum"):
        yield "the momentum is dropped", {"momentum": 0.0}
