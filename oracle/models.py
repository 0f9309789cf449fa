"""Runs a whole model with autograd: one step, or a training curve."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backcheck.oracle.architectures import Node, walk
from backcheck.oracle.evaluate import Computation, plain_pytorch, taking_known, to_torch
from backcheck.oracle.loop_rounding import LoopRounding
from backcheck.oracle.names import LOSS, Kind, Name, Shape, Tensors, of_kind
from backcheck.oracle.optimizers import build_optimizer
from backcheck.oracle.precision import HALF, in_dtype, is_float
from backcheck.oracle.taps import Taps

Function = Callable[..., Any]
X, TARGETS = Name("input", "x"), Name("input", "targets")
MOMENTS: dict[Kind, str] = {"m": "exp_avg", "v": "exp_avg_sq"}  # as PyTorch's Adam calls them


def residual(x: Tensor, branch: Tensor) -> Tensor:
    return x + branch


class Model(ABC):
    """Its arrays are its inputs, `targets` and its parameters."""

    @abstractmethod
    def output(self, given: dict[Name, Tensor], taps: Taps | None) -> Any: ...

    @abstractmethod
    def loss_of(self, y: Any, targets: Tensor) -> Tensor: ...

    def learning(self, names: Sequence[Name]) -> list[Name]:
        """Those that get a gradient."""
        return [name for name in names if name.kind == "param"]

    def typed(self, dtype: str, given: dict[Name, Tensor]) -> AbstractContextManager[Any]:
        """What makes it compute in that type, beyond getting its tensors in it."""
        return nullcontext()

    def computation(self, arrays: Tensors) -> Computation:
        """One step."""

        def forward(given: dict[Name, Tensor], taps: Taps) -> dict[Name, Tensor]:
            return {LOSS: self.loss_of(self.output(given, taps), given[TARGETS])}

        inputs = [n for n, a in of_kind(arrays, "input").items() if is_float(a) and n != TARGETS]
        return Computation(forward, (*self.learning(list(arrays)), *inputs))

    def train(
        self,
        arrays: Tensors,
        dtype: str,
        optimizer: Mapping[str, Any],
        frozen: Sequence[str] = (),
        uncleared: Sequence[str] = (),
        rng: np.random.Generator | None = None,
    ) -> Iterator[tuple[float, dict[Name, Tensor]]]:
        """Endless steps on one batch: the loss before each update, and the state after it.

        With `rng`, the loss is summed as a loop would. A half type means mixed precision: the
        layers get rounded copies of float32 weights, and the loss and the update are in float32.
        """
        master = "float32" if dtype in HALF else dtype
        with plain_pytorch():
            given = {n: to_torch(in_dtype(array, master)).clone() for n, array in arrays.items()}
        params = {name.of: given[name] for name in self.learning(list(arrays))}
        moving = [param.requires_grad_() for name, param in params.items() if name not in frozen]
        update = build_optimizer(moving, **optimizer)

        def in_type(value: Any, name: str) -> Any:
            is_float = isinstance(value, Tensor) and value.is_floating_point()
            return value.to(getattr(torch, name)) if is_float else value

        while True:
            for name in params.keys() - set(uncleared):
                params[name].grad = None
            with plain_pytorch(torch.float64 if dtype == "float64" else None):
                held = {n: t if n == TARGETS else in_type(t, dtype) for n, t in given.items()}
                with self.typed(dtype, held):
                    y = self.output(held, None)
                    with LoopRounding(rng) if rng else nullcontext():
                        loss = self.loss_of(in_type(y, master), held[TARGETS])
                loss.backward()
                update.step()
            state = {Name("weights", name): param for name, param in params.items()}
            for kind, key in MOMENTS.items():
                moments = ((name, update.state[param].get(key)) for name, param in params.items())
                state |= {Name(kind, name): own for name, own in moments if own is not None}
            yield loss.item(), state


@dataclass
class Network(Model):
    """A list of layers, each an operation of the catalogue."""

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

    def output(self, given: dict[Name, Tensor], taps: Taps | None) -> Tensor:
        y = self.forward(self.layers, given, given[X], taps)
        return taps.input("loss", y) if taps else y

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
