"""The oracle's side of a model: a list of the catalogue's layers, or a user's module."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.conformance.cases.trial import Trial, resolved
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.catalogue.models import MAX_ACTIVATIONS
from backcheck.conformance.forms.base import FOR_CHANGES, Problem
from backcheck.oracle.architectures import Node, parameter_shapes
from backcheck.oracle.lazy import models
from backcheck.oracle.names import Name, of_kind
from backcheck.oracle.precision import HALF, in_dtype
from backcheck.oracle.weights import draw_weights

X, TARGETS = Name("input", "x"), Name("input", "targets")


def layers_of(trial: Trial) -> list[Node]:
    """Each with all of its options and conventions. Other operations have none."""
    return [_filled(trial, node, node is trial.layers[-1]) for node in trial.layers]


def _filled(trial: Trial, node: Node, is_last: bool = False) -> Node:
    if node.op == "residual":
        return replace(node, layers=tuple(_filled(trial, inner) for inner in node.layers))
    formula = trial.formula(CATALOGUE[node.op])
    if node.op == "softmax" and not (is_last and trial.options["loss"] == "cross_entropy"):
        formula["softmax_backward"] = "jacobian"  # only cross-entropy can do a softmax's work
    options = resolved(trial.defaults(CATALOGUE[node.op]) | node.options)
    return replace(node, options=options, formula=formula)


def loss_of(trial: Trial) -> Node:
    return _filled(trial, Node("loss", trial.options["loss"]))


def operations_in(trial: Trial) -> list[str]:
    loss = [trial.options["loss"]] if trial.layers else []
    own = [*trial.layer_operations.values(), *loss, trial.options["optimizer"]]
    return [op for op in dict.fromkeys(own) if op != "residual"]


def network_of(trial: Trial) -> models.Network:
    references = {op: CATALOGUE[op].reference for op in operations_in(trial)}
    return models.Network(layers_of(trial), loss_of(trial), references)


def model_of(trial: Trial, taps: Iterable[Name] = ()) -> models.Model:
    """Every layer of a network is tapped, and of a module those that are named."""
    return network_of(trial) if trial.layers else trial.operation.model(trial.options, taps)


def optimizer_options(trial: Trial) -> dict[str, Any]:
    """Those that the case sets."""
    known = CATALOGUE[trial.options["optimizer"]].options
    given = {**trial.case.options, **trial.options}
    return {name: value for name, value in given.items() if name in known}


def training_of(trial: Trial) -> dict[str, Any]:
    """The keywords of `Model.train`."""
    operation = CATALOGUE[trial.options["optimizer"]]
    optimizer = trial.defaults(operation) | optimizer_options(trial) | trial.formula(operation)
    frozen = parameter_shapes(layers_of(trial)[:-1]) if trial.options.get("head_only") else {}
    return {
        "optimizer": optimizer | {"name": operation.name, "lr": trial.options["lr"]},
        "frozen": list(frozen),
    }


def described(layers: Sequence[Node]) -> list[dict[str, Any]]:
    """As an adapter gets them."""
    return [
        {"name": node.name, "op": node.op, **_shown_options(node)}
        | ({"layers": described(node.layers)} if node.layers else {})
        for node in layers
    ]


def _shown_options(node: Node) -> dict[str, Any]:
    return CATALOGUE[node.op].in_a_model(node.options) if node.op != "residual" else {}


def draw_model(trial: Trial, rng: np.random.Generator) -> Problem:
    """Its inputs, `targets` and the parameters."""
    if not trial.layers:
        arrays = trial.operation.draw(trial.case, rng, _master_dtype(trial)).arrays
        if trial.case.change:
            arrays = trial.case.change.applied(arrays, trial.generator(FOR_CHANGES))
        inputs = {
            n: in_dtype(a, trial.precision.storage) for n, a in of_kind(arrays, "input").items()
        }
        return Problem(arrays | inputs, {}, trial.options)
    batch, layers, targets = trial.case.batch, layers_of(trial), None
    assert batch is not None
    weights = draw_weights(layers, batch.style, rng)
    if batch.data:
        x, targets = batch.data(rng, batch.shape)
    elif layers[0].op == "embedding":  # some ids repeat, and most rows of a large table stay unused
        x = rng.choice(rng.integers(layers[0].shapes["weight"][0], size=9), batch.shape)
    else:
        x = rng.normal(size=batch.shape)
    params = {Name("param", name): values for name, values in weights.items()}
    shape = _output_shape(trial, {X: x, **params})
    if targets is None and trial.options["loss"] == "cross_entropy":
        targets = rng.integers(shape[-1], size=shape[:-1])
    elif targets is None:
        binary = trial.options["loss"] == "bce_with_logits"
        targets = rng.integers(2, size=shape) * 1.0 if binary else rng.normal(size=shape)
    storage = trial.precision.storage
    arrays = {X: in_dtype(x, storage), TARGETS: in_dtype(targets, storage)}
    arrays |= {name: in_dtype(array, _master_dtype(trial)) for name, array in params.items()}
    return Problem(arrays, {}, trial.options | optimizer_options(trial), classes=shape[-1])


def _master_dtype(trial: Trial) -> str:
    """Training in mixed precision starts from float32 weights, which its optimizer keeps."""
    storage = trial.precision.storage
    return "float32" if storage in HALF and trial.case.steps else storage


def _output_shape(trial: Trial, arrays: dict[Name, np.ndarray]) -> tuple[int, ...]:
    try:
        return network_of(trial).output_shape(arrays, MAX_ACTIVATIONS)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"the layers of {trial.id} do not fit its input: {error}") from None
