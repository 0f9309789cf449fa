"""The truth of one traced step of a model: each layer's output and gradients."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from backcheck.common.errors import InputError
from backcheck.conformance.cache import Answer
from backcheck.conformance.catalogue.models import MAX_ACTIVATIONS
from backcheck.conformance.judge import SAFETY, Tensors, within_noise
from backcheck.conformance.reference import Reference
from backcheck.conformance.ties import equal_in_each_plane
from backcheck.conformance.trial import Trial
from backcheck.conformance.truth.drawing import KINK_MARGIN, bluntness, first_sound, in_dtype
from backcheck.oracle.architectures import Node, walk
from backcheck.oracle.evaluate import to_torch
from backcheck.oracle.kinks import distance_to_kink
from backcheck.oracle.models import Network
from backcheck.oracle.noise import noise_runs
from backcheck.oracle.weights import draw_weights

FINEST = (
    5e-5  # a relative error of twice this, in any gradient of the catalogue's models, must show
)


def network(trial: Trial) -> Network:
    return Network(trial.layers, trial.options["loss"], {op: trial.formula(op) for op in trial.ops})


def draw_model(trial: Trial, rng: np.random.Generator) -> tuple[Tensors, int]:
    """`x`, `targets` and each `param.NAME`; and the size of the output's last axis."""
    values, first = trial.case.values, trial.layers[0]
    weights = draw_weights(trial.layers, values.get("style", "pytorch"), rng)
    targets = None
    if "tokens" in values:
        x, targets = np.array(values["tokens"]), np.array(values["targets"])
    elif "data" in values:
        x, targets = values["data"](rng, values["input"])
    elif first.op == "embedding":  # some ids repeat, and most rows of a large table stay unused
        x = rng.choice(rng.integers(first.shapes["weight"][0], size=9), values["input"])
    else:
        x = rng.normal(size=values["input"])
    sizes = []

    def count(_: Node, __: Tensor, y: Tensor) -> None:
        sizes.append(y.numel())
        if sum(sizes) > MAX_ACTIVATIONS:
            raise ValueError(f"one step holds more than the limit of {MAX_ACTIVATIONS:,} values")

    try:
        tensors = to_torch({"x": x, **weights}, "float64")
        shape = network(trial).forward(trial.layers, tensors, tensors["x"], count).shape
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"the layers of {trial.id} do not fit its input: {error}") from None
    if targets is None and trial.options["loss"] == "cross_entropy":
        targets = rng.integers(shape[-1], size=shape[:-1])
    elif targets is None:
        binary = trial.options["loss"] == "bce_with_logits"
        targets = rng.integers(2, size=shape) * 1.0 if binary else rng.normal(size=shape)
    arrays = {"x": x, "targets": targets} | {f"param.{name}": w for name, w in weights.items()}
    return {name: in_dtype(array, trial.dtype) for name, array in arrays.items()}, shape[-1]


def reference(trial: Trial) -> Answer:
    return first_sound(trial, lambda rng: traced(trial, *draw_model(trial, rng), rng))


def traced(trial: Trial, arrays: Tensors, classes: int, rng: np.random.Generator) -> Reference:
    model = network(trial)
    truth = model.trace(arrays, "float64")
    pools = [node.name for node in walk(trial.layers) if node.op == "max_pool2d"]
    ties = {f"{name}.grad.x": equal_in_each_plane(truth[f"{name}.x"]) for name in pools}
    runs = noise_runs(model.trace, arrays, trial.dtype, rng)
    everything = within_noise(truth, runs, trial.dtype, ties)

    inputs = {f"{node.name}.{part}" for node in walk(trial.layers) for part in ("x", "dy")}
    expected = {
        name: replace(tensor, optional=name != "loss" and not name.startswith("grad."))
        for name, tensor in everything.items()
        if name not in inputs
    }
    gradients = {name: tensor for name, tensor in expected.items() if name.startswith("grad.")}
    finest = FINEST if trial.case in trial.operation.cases else 0.5
    flaw = bluntness(expected, trial.dtype) or bluntness(gradients, trial.dtype, finest)
    for node in walk(trial.layers):
        x = everything[f"{node.name}.x"]
        distance = distance_to_kink(node, torch.from_numpy(x.truth))
        if math.isfinite(distance) and distance < KINK_MARGIN * x.rms_budget / SAFETY:
            flaw = f"layer {node.name} has a value within rounding of a kink; try a smaller input"
    return Reference(arrays, expected, classes, flaw)


def layer_inputs(trial: Trial) -> Answer:
    """What goes into each layer, forward (NAME.x) and backward (NAME.dy)."""
    truth = network(trial).trace(trial.reference.arrays, "float64")
    return None, {name: a for name, a in truth.items() if name not in trial.reference.expected}
