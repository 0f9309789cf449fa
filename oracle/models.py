"""Runs a list of layers with autograd: one step, or a training curve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backcheck.oracle.architectures import Node, parameter_shapes, walk
from backcheck.oracle.evaluate import Computation, plain_pytorch, taking_known, to_torch
from backcheck.oracle.loop_rounding import LoopRounding
from backcheck.oracle.names import LOSS, Name, Shape, Tensors
from backcheck.oracle.optimizers import build_optimizer
from backcheck.oracle.precision import HALF, in_dtype, is_float
from backcheck.oracle.taps import Taps

Function = Callable[..., Any]
X, TARGETS = Name("input", "x"), Name("input", "targets")


def residual(x: Tensor, branch: Tensor) -> Tensor:
    return x + branch


@dataclass
class Network:
    layers: Sequence[Node]
    loss: Node
    references: Mapping[str, Function]  # by operation
    # A wrong formula for an operation, or for the layer of one name.
    replaced: Mapping[str, Function] = field(default_factory=dict)

    def call(self, node: Node, **arguments: Any) -> Tensor:
        function = self.replaced.get(node.name) or self.replaced.get(node.op)
        function = function or taking_known(self.references.get(node.op, residual))
        return function(**node.options, **node.formula, **arguments)

    def forward(
        self, layers: Sequence[Node], given: Mapping[Name, Tensor], x: Tensor, taps: Taps | None
    ) -> Tensor:
        for node in layers:
            x = taps.input(node.name, x) if taps else x
            if node.op == "residual":
                x = self.call(node, x=x, branch=self.forward(node.layers, given, x, taps))
            else:
                arrays = {a: given[Name("param", node.parameter(a))] for a in node.shapes}
                x = self.call(node, x=x, ids=x, **arrays)
            x = taps.output(node.name, x) if taps else x
        return x

    def loss_of(self, y: Tensor, targets: Tensor) -> Tensor:
        return self.call(self.loss, logits=y, targets=targets, prediction=y, target=targets)

    def computation(self, arrays: Tensors) -> Computation:
        """One step on `x`, `targets` and the parameters."""

        def forward(given: dict[Name, Tensor], taps: Taps) -> dict[Name, Tensor]:

            y = self.forward(self.layers, given, given[X], taps)
            return {LOSS: self.loss_of(taps.input("loss", y), given[TARGETS])}

        first = [X] if is_float(arrays[X]) else []
        return Computation(forward, (*(name for name in arrays if name.kind == "param"), *first))

    def output_shape(self, arrays: Tensors, most: int) -> Shape:
        """It raises before the layers' outputs grow far past `most` values."""
        given = {name: to_torch(in_dtype(array, "float32")) for name, array in arrays.items()}
        x, values = given[X], 0
        with plain_pytorch(), torch.no_grad():
            for node in self.layers:
                x = self.forward([node], given, x, None)
                values += x.numel() * len(list(walk([node])))
                if values > most:
                    raise ValueError(f"one step holds more than the limit of {most:,} values")
        return tuple(x.shape)

    def train(
        self,
        arrays: Tensors,
        dtype: str,
        optimizer: Mapping[str, Any],
        frozen: Sequence[str] = (),
        uncleared: Sequence[str] = (),
        rng: np.random.Generator | None = None,
    ) -> Iterator[tuple[float, dict[str, Tensor]]]:
        """Endless steps on one batch: the loss before each update and the weights after it.

        With `rng`, the loss is summed as a loop would. A half type means mixed precision: the
        layers get rounded copies of float32 weights, and the loss and the update are in float32.
        """
        master = "float32" if dtype in HALF else dtype
        given = {name: to_torch(in_dtype(array, master)).clone() for name, array in arrays.items()}

        def held(tensor: Tensor) -> Tensor:
            return tensor.to(getattr(torch, dtype)) if tensor.is_floating_point() else tensor

        def through(layers: Sequence[Node], x: Tensor) -> Tensor:
            return self.forward(layers, {n: held(t) for n, t in given.items()}, held(x), None)

        params = {name.of: tensor for name, tensor in given.items() if name.kind == "param"}
        moving = [param.requires_grad_() for name, param in params.items() if name not in frozen]
        update = build_optimizer(moving, **optimizer)
        x, layers = given[X], list(self.layers)
        while frozen and set(parameter_shapes(layers[:1])) <= set(frozen):
            x = through([layers.pop(0)], x)  # the same at every step
        while True:
            for name in params.keys() - set(uncleared):
                params[name].grad = None
            with plain_pytorch():
                y = through(layers, x).to(getattr(torch, master))
                with LoopRounding(rng) if rng else nullcontext():
                    loss = self.loss_of(y, given[TARGETS])
                loss.backward()
            update.step()
            yield loss.item(), params
