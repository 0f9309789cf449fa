"""Translates a trial into the layouts of an engine, and the engine's answer back."""

import re
from typing import Any

import numpy as np

from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.conventions import laid_out
from backcheck.conformance.engines.base import Call
from backcheck.conformance.judge import Tensors
from backcheck.conformance.trial import Trial
from backcheck.oracle.architectures import Node


def to_engine(trial: Trial, extra: Tensors | None = None, **changed: Any) -> Call:
    """The case as the engine gets it, in its own layouts."""
    arrays = trial.reference.arrays | (extra or {})
    arrays = {name: laid_out(array, _layout(trial, name)) for name, array in arrays.items()}
    options = trial.options | changed
    if "layers" in options:
        options["layers"] = [_described(node) for node in trial.layers]
    if _layout(trial, "momentum") == "old":
        options["momentum"] = 1 - options["momentum"]
    if "cross_entropy" in trial.ops and trial.convention("targets", "cross_entropy") == "one_hot":
        one_hot = arrays["targets"][..., None] == np.arange(trial.reference.classes)
        arrays["targets"] = one_hot.astype(trial.dtype)
    shapes = {
        name: laid_out(tensor.truth, _layout(trial, name)).shape
        for name, tensor in trial.reference.expected.items()
    }
    operation = trial.operation
    if "earlier_dy" in arrays:  # only some of its tensors are judged, but all are computed
        gradients = {
            f"grad.{name}": arrays[name].shape
            for name in operation.differentiable
            if name in arrays
        }
        shapes = {"output": arrays["dy"].shape, **gradients}
        shapes |= {name: arrays[name].shape for name in operation.state}
    return Call(
        operation.name,
        operation.form,
        trial.dtype,
        arrays,
        options,
        shapes,
        operation.state,
        trial.steps,
    )


def from_engine(trial: Trial, reply: Tensors) -> Tensors:
    """The engine's tensors in PyTorch's layouts."""
    return {name: laid_out(array, _layout(trial, name), undo=True) for name, array in reply.items()}


def _layout(trial: Trial, name: str) -> str | None:
    """How the engine holds the tensor of this name."""
    stem = re.sub(r"^(changed\.|pin\.)?(grad\.|param\.|step\d+\.|earlier_)?", "", name)
    if trial.operation.form != "model":
        convention = trial.operation.layouts.get("output" if stem == "dy" else stem)
        return trial.convention(convention) if convention else None
    layer, _, array = stem.rpartition(".")
    if (node := trial.nodes.get(layer)) and array in node.shapes:
        convention = CATALOGUE[node.op].layouts.get(array)
        return trial.convention(convention, node.op) if convention else None
    return str(trial.convention("image_layout", "conv2d"))  # it bears on four axes only


def _described(node: Node) -> dict[str, Any]:
    inner = {"layers": [_described(child) for child in node.layers]} if node.layers else {}
    return {"name": node.name, "op": node.op, **node.options, **inner}
