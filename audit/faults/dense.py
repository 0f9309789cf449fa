"""Faults of linear layers, tables and containers."""

from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right, wrong_backward, wrong_gradient, wrong_output
from backcheck.audit.records import instead_of

NOISE = np.random.default_rng(0)


@instead_of(impl.Linear, "forward")
def redrawn_weights(right: Right, self: Any, x: Array) -> Any:
    self.weight.data[...] = NOISE.standard_normal(self.weight.data.shape)
    return right(self, x)


elementwise_product = wrong_output(
    impl.Linear, lambda self, x: x * self.weight.data + self.bias.data
)


@instead_of(impl.Sequential, "forward")
def network_input_everywhere(right: Right, self: Any, x: Array) -> Any:
    y = right(self, x)
    for layer in self.layers.values():
        if isinstance(layer, impl.Linear):
            impl.Linear.forward(layer, x)  # what it keeps for backward is now the network's input
    return y


bias_summed_over_features = wrong_gradient(impl.Linear, "bias", lambda x, dy, _: dy.sum(axis=1))
bias_assigned = wrong_gradient(impl.Linear, "bias", lambda x, dy, _: dy.sum(axis=0))
dx_before_and_after_update = wrong_backward(
    impl.Linear, lambda self, x, dy, dx: dx + dy @ (self.weight.data - 0.1 * self.weight.grad)
)
dx_from_weight_gradient = wrong_backward(impl.Linear, lambda self, x, dy, dx: dy @ self.weight.grad)


def _gather_add_scatter(ids: Array, dy: Array, gradient: Array) -> Array:
    table = np.zeros_like(gradient)
    table[ids] += dy
    return table


repeated_ids_lost = wrong_gradient(impl.Embedding, "weight", _gather_add_scatter)
positions_along_batch = wrong_output(
    impl.LearnedPositions, lambda self, x: x + self.weight.data[: len(x), None]
)


@instead_of(impl.SinusoidalPositions, "forward")
def positions_added_in_place(right: Right, self: Any, x: Array) -> Array:
    x[...] = right(self, x)
    return x


@instead_of(impl.Residual, "backward")
def identity_path_lost(_: Right, self: Any, dy: Array) -> Any:
    return impl.Sequential.backward(self, dy)


@instead_of(impl.Residual, "backward")
def skip_cleared_by_conv(right: Right, self: Any, dy: Array) -> Any:
    clears = isinstance(next(iter(self.layers.values())), impl.Conv2D)
    return impl.Sequential.backward(self, dy) if clears else right(self, dy)


@instead_of(impl, "load_weights_bin")
def tied_weight_copied(right: Right, decoder: Any, path: Any) -> None:
    right(decoder, path)
    head = decoder.layers["head"]
    head.weight = impl.Parameter(head.weight.data.copy())


@instead_of(impl.Layer, "named_parameters")
def hidden_parameters(right: Right, self: Any) -> dict[str, impl.Parameter]:
    """The registry holds stand-ins for the weights that attention really uses."""
    return {n: impl.Parameter(p.data.copy()) if ".qkv." in n else p for n, p in right(self).items()}
