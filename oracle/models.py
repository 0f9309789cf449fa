"""Runs a list of layers with autograd: one traced step, or a training curve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.architectures import Node, parameter_shapes
from backcheck.oracle.evaluate import Arrays, Function, stock, to_numpy, to_torch
from backcheck.oracle.optimizers import build_optimizer

Watch = Callable[[Node, Tensor, Tensor], None]  # sees each layer, its input and its output

# What the loss functions call their two arrays.
LOSS_ARGUMENTS = (("logits", "targets"), ("prediction", "target"))


@dataclass
class Network:
    layers: Sequence[Node]
    loss_name: str
    conventions: Mapping[str, Mapping[str, Any]]  # operation: its non-default keywords
    # A wrong formula for an operation, or for the layer of one name.
    replaced: Mapping[str, Function] = field(default_factory=dict)

    def call(self, op: str, layer: str, **arguments: Any) -> Tensor:
        function = self.replaced.get(layer) or self.replaced.get(op) or stock(op)
        return function(**{**self.conventions.get(op, {}), **arguments})

    def forward(
        self, layers: Sequence[Node], params: Mapping[str, Tensor], x: Tensor, watch: Watch | None
    ) -> Tensor:
        for node in layers:
            if watch:  # a view of its own, whose gradient is this layer's share alone
                x = x.view_as(x)
            if node.op == "residual":
                branch = self.forward(node.layers, params, x, watch)
                y = self.call(node.op, node.name, x=x, branch=branch)
            else:
                arrays = {array: params[node.parameter(array)] for array in node.shapes}
                y = self.call(node.op, node.name, x=x, ids=x, **arrays, **node.options)
            if watch:
                watch(node, x, y)
            x = y
        return x

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        arguments: dict[str, Tensor] = {}
        for first, second in LOSS_ARGUMENTS:
            arguments |= {first: output, second: targets}
        return self.call(self.loss_name, "loss", **arguments)

    def trace(self, arrays: Arrays, dtype: str) -> Arrays:
        """One step on `x`, `targets` and `param.NAME`. For each layer NAME, in data-flow order:
        NAME.output, NAME.grad.x and grad.NAME.weight, and also what went in, NAME.x and NAME.dy.
        """
        x, targets, params = _unpack(arrays, dtype)
        seen: list[tuple[Node, Tensor, Tensor]] = []
        x.requires_grad_(x.is_floating_point())
        output = self.forward(self.layers, params, x, lambda *layer: seen.append(layer))
        loss = self.loss(output, targets)

        wanted = {"loss.grad.x": output}
        for node, x, y in reversed(seen):
            wanted[f"{node.name}.dy"] = y
            for name in map(node.parameter, node.shapes if node.owner is None else ()):
                wanted[f"grad.{name}"] = params[name]
            if x.requires_grad:
                wanted[f"{node.name}.grad.x"] = x
        grads = torch.autograd.grad(loss, list(wanted.values()), materialize_grads=True)

        results: dict[str, Tensor] = {}
        for node, x, y in seen:
            results |= {f"{node.name}.x": x, f"{node.name}.output": y}
        return to_numpy({**results, "loss": loss, **dict(zip(wanted, grads, strict=True))})

    def train(
        self,
        arrays: Arrays,
        dtype: str,
        optimizer: Mapping[str, Any],
        frozen: Sequence[str] = (),
        watch: Watch | None = None,
        loss_sums: Callable[[], AbstractContextManager[Any]] = nullcontext,
        uncleared: Sequence[str] = (),
    ) -> Iterator[tuple[float, dict[str, Tensor]]]:
        """Endless steps on one batch: the loss before each update and the weights after it."""
        x, targets, params = _unpack(arrays, dtype)
        for name in frozen:
            params[name].requires_grad_(False)
        moving = [param for param in params.values() if param.requires_grad]
        update = build_optimizer(moving, **optimizer)
        layers = list(self.layers)
        while frozen and set(parameter_shapes(layers[:1])) <= set(frozen):
            x = self.forward([layers.pop(0)], params, x, watch)  # the same at every step
        while True:
            for name in params.keys() - set(uncleared):
                params[name].grad = None
            output = self.forward(layers, params, x, watch)
            with loss_sums():
                loss = self.loss(output, targets)
            loss.backward()
            update.step()
            yield loss.item(), params


def _unpack(arrays: Arrays, dtype: str) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    tensors = to_torch(arrays, dtype)
    x, targets = tensors.pop("x"), tensors.pop("targets")
    return x, targets, {n.removeprefix("param."): t.requires_grad_() for n, t in tensors.items()}
