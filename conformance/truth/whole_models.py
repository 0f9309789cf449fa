"""What a whole model would give with each known mistake in it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from backcheck.conformance.cache import Answer
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.conventions import CONVENTIONS
from backcheck.conformance.trial import Trial
from backcheck.conformance.truth.curves import run_curve, training
from backcheck.conformance.truth.hypotheses import if_it_fits
from backcheck.conformance.truth.models import network
from backcheck.oracle.architectures import parameter_shapes, walk
from backcheck.oracle.mistakes import MISTAKES
from backcheck.oracle.mistakes.mistake import singly
from backcheck.oracle.models import Network

WRITTEN_OUT = ("linear", "residual")  # programs spell these out anew for each role in a block


def predict(trial: Trial, tensor: str, steps: int, only: list[str] | None) -> Answer:
    """By the number of each hypothesis: its cause, and the first gradient or the first losses."""
    causes, predicted, arrays = {}, {}, trial.reference.arrays
    for number, (cause, model, changes) in enumerate(_hypotheses(trial)):
        if only is not None and str(number) not in only:
            continue
        with if_it_fits():
            if steps:
                found = run_curve(model, arrays, "float64", steps, **(training(trial) | changes))
            else:
                found = model.trace(arrays, "float64")
            causes[str(number)], predicted[str(number)] = cause, found[tensor]
    return causes, predicted


def _roles(names: list[str]) -> dict[str, list[str]]:
    """Names that differ only in the number of their block."""
    roles: dict[str, list[str]] = {}
    for name in names:
        roles.setdefault(re.sub(r"^blocks\.\d+\.", "", name), []).append(name)
    return roles


def _hypotheses(trial: Trial) -> Iterator[tuple[str | dict[str, Any], Network, dict[str, Any]]]:
    """Each a cause or a convention, the model, and what changes in its training."""
    for name in dict.fromkeys(
        name for op in trial.ops if op in CATALOGUE for name in CATALOGUE[op].conventions
    ):
        for choice in CONVENTIONS[name].choices:
            if choice != trial.convention(name):
                other = replace(trial, settings=trial.settings.declaring({name: choice}))
                yield {name: choice}, network(other), training(other)

    right = network(trial)
    for op in trial.ops:
        names = [node.name for node in walk(trial.layers) if node.op == op]
        sites = {op: [op]} | (_roles(names) if op in WRITTEN_OUT else {})
        for site, layers in sites.items():
            for mistake in singly(MISTAKES.get(op, [])):
                wrong = replace(right, replaced=dict.fromkeys(layers, mistake.function(op)))
                yield f"{site}: {mistake.cause}", wrong, {}

    for role, names in _roles(list(parameter_shapes(trial.layers))).items():
        yield (
            f"{role} never moves: its gradient is zero, or its update is missing",
            right,
            {"frozen": names},
        )
        yield f"the gradient of {role} is not cleared between steps", right, {"uncleared": names}
    everything = list(parameter_shapes(trial.layers))
    yield "the gradients are not cleared between steps", right, {"uncleared": everything}
    optimizer, tokens = training(trial)["optimizer"], trial.reference.arrays["targets"].size
    for factor in dict.fromkeys((-1, 2, 0.5, 10, 0.1, tokens, 1 / tokens)):
        scaled = optimizer | {"maximize": factor < 0, "lr": optimizer["lr"] * abs(factor)}
        cause = (
            f"every step is off by a factor of {factor:.4g}, in the loss's gradient or the update"
        )
        yield cause, right, {"optimizer": scaled}
