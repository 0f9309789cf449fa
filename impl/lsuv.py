"""Layer-sequential unit-variance initialization (Mishkin and Matas, 2016)."""

import copy

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.initializers import orthogonal
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.conv import Conv2D
from backcheck.impl.layers.linear import Linear


def lsuv(model: Layer, x: Array, rng: np.random.Generator) -> None:
    """Give each Linear and Conv2D orthogonal weights, scaled to unit output variance on x."""
    # The work is done on a copy, so the model's running statistics and random streams stay put.
    probe = copy.deepcopy(model)
    for layer in probe.all_layers():
        if isinstance(layer, Linear | Conv2D):
            _calibrate_on_next_forward(layer, rng)
    probe.forward(x)
    for param, calibrated in zip(model.parameters(), probe.parameters(), strict=True):
        param.data[...] = calibrated.data


def _calibrate_on_next_forward(layer: Linear | Conv2D, rng: np.random.Generator) -> None:
    layer.weight.data[...] = orthogonal(layer.weight.data.shape, rng)
    if layer.bias is not None:
        layer.bias.data[...] = 0

    def calibrate(x: Array) -> Array:
        del layer.forward
        # With no bias the output is proportional to the weights, so one division is exact.
        std = layer.forward(x).std()
        if not 0 < std < np.inf:
            raise ValueError(f"LSUV needs outputs that vary, but their deviation on x is {std}")
        layer.weight.data /= std
        return layer.forward(x)

    vars(layer)["forward"] = calibrate
