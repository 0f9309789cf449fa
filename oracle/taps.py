"""Sees what goes into and comes out of each layer of a model, forward and backward.

To *tap* a tensor is to report it from inside the model. Given the tensors that an engine has
tapped, the reference goes on with those. Each of its layers then gets the very input that the
engine's layer had, so no error is inherited, and a ReLU takes the branch that the engine's took.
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
        return value.to(x.dtype, copy=True)  # a copy, since the next step may work in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.on_gradient(gradient), None, None


class Taps:
    def __init__(self, given: dict[Name, Tensor]) -> None:
        self.given = given
        # Both in the order in which they come into being.
        self.forward: dict[Name, Tensor] = {}
        self.backward: dict[Name, Tensor] = {}

    def input(self, layer: str, x: Tensor) -> Tensor:
        """The x to go on with, whose gradient is this layer's share alone."""
        tie_break = self.given.get(Name("tie_break", layer))  # see `oracle.kinks`
        return self._through(Name("layer_input", layer), Name("layer_grad", layer), x, tie_break)

    def output(self, layer: str, y: Tensor) -> Tensor:
        """The y to go on with."""
        return self._through(Name("activation", layer), Name("layer_dy", layer), y)

    def _through(self, name: Name, grad: Name, x: Tensor, shift: Tensor | None = None) -> Tensor:
        self.forward[name] = x.detach()
        value = self.given.get(name, x.detach())

        def on_gradient(gradient: Tensor) -> Tensor:
            self.backward[grad] = gradient
            return self.given.get(grad, gradient).to(gradient.dtype)

        return Through.apply(x, value if shift is None else value.to(x.dtype) + shift, on_gradient)

    def in_backward_order(self, grads: dict[Name, Tensor]) -> dict[Name, Tensor]:
        """From the last layer to the first: its dy, its parameters' gradients, then its input's."""
        by_layer: dict[str, dict[Name, Tensor]] = {}
        for name, grad in grads.items():
            by_layer.setdefault(name.of.rpartition(".")[0], {})[name] = grad
        ordered: dict[Name, Tensor] = {}
        layers = [name.of for name in reversed(self.forward) if name.kind == "activation"]
        for layer in ["loss", *layers]:
            dy, dx = Name("layer_dy", layer), Name("layer_grad", layer)
            ordered |= {dy: self.backward[dy]} if dy in self.backward else {}
            ordered |= by_layer.get(layer, {})
            ordered |= {dx: self.backward[dx]} if dx in self.backward else {}
        return ordered | grads
