"""Sees what goes into and comes out of each layer of a model, forward and backward.

Given an engine's own activations and gradients, it goes on with those. Each layer of the reference
then gets the very input that the engine's layer had, so no error is inherited, and a ReLU takes the
branch that the engine's took.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.names import Name


class Through(torch.autograd.Function):
    """Forward gives `value` in place of x. Backward passes the gradient through `on_gradient`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, on_gradient: Callable[..., Tensor]) -> Tensor:
        ctx.on_gradient = on_gradient
        return value.to(x.dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.on_gradient(gradient), None, None


class Taps:
    def __init__(self, given: dict[Name, Tensor]) -> None:
        self.given = given
        self.outputs: dict[str, Tensor] = {}
        self.gradients: dict[str, Tensor] = {}
        self.surroundings: dict[Name, Tensor] = {}  # each layer's input and dy

    def input(self, layer: str, x: Tensor) -> Tensor:
        """The x to go on with, whose gradient is this layer's share alone."""
        self.surroundings[Name("layer_input", layer)] = x.detach()

        def on_gradient(gradient: Tensor) -> Tensor:
            self.gradients[layer] = gradient
            return self.given.get(Name("layer_grad", layer), gradient).to(gradient.dtype)

        value = x.detach() + self.given.get(Name("layer_input", layer), 0)  # see `oracle.kinks`
        return Through.apply(x, value, on_gradient) if x.requires_grad else x

    def output(self, layer: str, y: Tensor) -> Tensor:
        """The y to go on with. It is a copy, since the next layer may work in place."""
        self.outputs[layer] = y.detach()

        def on_gradient(gradient: Tensor) -> Tensor:
            self.surroundings[Name("layer_dy", layer)] = gradient
            return gradient

        return Through.apply(y, self.given.get(Name("activation", layer), y.detach()), on_gradient)

    def activations(self) -> dict[Name, Tensor]:
        return {Name("activation", layer): y for layer, y in self.outputs.items()}

    def in_backward_order(self, grads: dict[Name, Tensor]) -> dict[Name, Tensor]:
        """From the last layer to the first: its parameters' gradients, then its input's."""
        ordered: dict[Name, Tensor] = {}
        for layer in ["loss", *reversed(self.outputs)]:
            ordered |= {n: g for n, g in grads.items() if n.of.rpartition(".")[0] == layer}
            if layer in self.gradients:
                ordered[Name("layer_grad", layer)] = self.gradients[layer]
        return ordered | grads
