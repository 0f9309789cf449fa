"""An operation whose reference and inputs are the user's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from backcheck.conformance.cases.changes import is_constant
from backcheck.conformance.cases.records import Case, Drawn, Operation
from backcheck.conformance.references import modules
from backcheck.conformance.references.arguments import Arguments, own_random_state
from backcheck.conformance.references.resizing import Axes
from backcheck.oracle import evaluate
from backcheck.oracle.names import Name, Shape, Tensors, of_kind
from backcheck.oracle.precision import epsilon, in_dtype, is_float
from backcheck.oracle.taps import Taps


@dataclass(frozen=True, eq=False, kw_only=True)
class UserOperation(Operation):
    is_users: ClassVar[bool] = True

    arguments: Arguments
    example: Drawn
    make_example: Callable[..., Any] | None  # if the example is a function of its sizes
    found_axes: Axes = field(default_factory=Axes)  # if it is not
    params: Tensors = field(default_factory=dict)  # of a module
    leaves: tuple[Name, ...] = ()  # that get a gradient
    updated: tuple[Name, ...] = ()  # by the reference, in place
    output_dtypes: Mapping[Name, str] = field(default_factory=dict)
    differentiable_outputs: frozenset[Name] = frozenset()

    def __post_init__(self) -> None:
        """Its cases already tell sizes from options."""

    @property
    def dtype(self) -> str:
        """The coarsest of its example."""
        for arrays in (self.example.arrays, self.params):
            if dtypes := {array.dtype.name for array in arrays.values() if is_float(array)}:
                return max(dtypes, key=epsilon)
        return "float32"

    @property
    def device(self) -> str:
        """For the truth. It needs float64, which only some devices have."""
        devices = [str(own) for own in self.arguments.devices.values()]
        return (
            next((own for own in devices if own.startswith("cuda")), "cpu")
            if self.arguments.library == "torch"
            else "cpu"
        )

    @property
    def returns_indices(self) -> bool:
        return any("float" not in dtype for dtype in self.output_dtypes.values())

    def axes(self, array: str, own: Case) -> list[str]:
        return []

    def draw(self, own: Case, rng: np.random.Generator, dtype: str | None) -> Drawn:
        example = self.example
        if self.make_example:
            with own_random_state(int(rng.integers(1 << 31))):
                drawn = self.arguments.drawn(self.make_example(**own.sizes, **own.options))
        elif own.base:
            sizes = own.sizes
            drawn = Drawn(
                self.found_axes.resized(example.arrays, sizes, self.fixed, rng), example.options
            )
        else:
            drawn = example
        arrays = drawn.arrays | self.params
        if own.change and own.change.target in drawn.strides:
            drawn = replace(drawn, strides={})
        return replace(
            drawn, arrays={n: in_dtype(a, dtype) if dtype else a for n, a in arrays.items()}
        )

    def run(self, arrays: Tensors, exact: bool = False) -> Tensors:
        """With the example's options: as it is written, or in float64."""
        computation = self.computation(arrays | self.params, self.example.options)
        types = evaluate.in_float64 if exact else evaluate.as_written
        return evaluate.run(computation, arrays | self.params, types(self.dtype))

    def tried(self, arrays: Tensors) -> Tensors | None:
        try:
            return self.run(arrays)
        except Exception:  # it is the user's code, and may refuse in any way
            return None

    def computation(
        self,
        arrays: Tensors,
        options: Mapping[str, Any],
        reference: Callable[..., Any] | None = None,
    ) -> evaluate.Computation:
        return self._computation(arrays, options, ())

    def tapped(self, arrays: Tensors, options: Mapping[str, Any]) -> evaluate.Computation:
        return self._computation(arrays, options, [name.of for name in self.taps(arrays, options)])

    def _computation(
        self, arrays: Tensors, options: Mapping[str, Any], layers: Any
    ) -> evaluate.Computation:
        def forward(given: dict[Name, Tensor], taps: Taps) -> dict[Name, Tensor]:
            return evaluate.named_outputs(self.result(given, options, layers, taps))

        def own(names: tuple[Name, ...]) -> tuple[Name, ...]:  # a list may have another length
            wanted = {name._replace(number=None) for name in names}
            return tuple(name for name in arrays if name._replace(number=None) in wanted)

        return evaluate.Computation(forward, own(self.leaves), own(self.updated), self.device)

    def result(
        self, given: dict[Name, Tensor], options: Mapping[str, Any], layers: Any, taps: Taps | None
    ) -> Any:
        """What the reference returns, with these layers tapped."""
        function, arguments = self._bound(given, options)
        with (
            modules.tapped(function, layers, taps) if layers and taps else contextlib.nullcontext()
        ):
            return function(*arguments)

    def _bound(self, given: dict[Name, Tensor], options: Mapping[str, Any]) -> tuple[Any, Any]:
        if self.arguments.library == "jax":  # its integers are int32, and PyTorch indexes by int64
            given = {n: t.long() if t.dtype == torch.int32 else t for n, t in given.items()}
        arguments = self.arguments.positional({**options, **evaluate.arguments_in(given)})
        arguments = self.arguments_of_reference(arguments)
        if not isinstance(self.reference, nn.Module):
            return self.reference, arguments
        weights = {name.of: tensor for name, tensor in given.items() if name.kind == "param"}
        return modules.with_weights(self.reference, weights), arguments

    def arguments_of_reference(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return arguments

    def taps(self, arrays: Tensors, options: Mapping[str, Any]) -> dict[Name, Shape]:
        """In the order of forward. Each gradient stands beside the tensor that it belongs to."""
        if not (isinstance(self.reference, nn.Module) and list(self.reference.children())):
            return {}
        shapes: dict[Name, Shape] = {}

        def forward(given: dict[Name, Tensor], _: Taps) -> dict[Name, Tensor]:
            for name, shape in modules.layer_shapes(*self._bound(given, options)).items():
                gradient = name.as_kind("layer_dy" if name.kind == "activation" else "layer_grad")
                shapes.update({name: shape} | ({gradient: shape} if self.leaves else {}))
            return {}

        computation = evaluate.Computation(forward, device=self.device)
        evaluate.run(
            computation, of_kind(arrays, "input", "param"), evaluate.as_written(self.dtype)
        )
        return shapes

    @property
    def has_constant_parameters(self) -> bool:
        """Such as a norm's weights of one, which hide every term that they are in."""
        return any(is_constant(self.params[name]) for name in self.leaves if name.kind == "param")

    def gets_gradient(self, output: Name) -> bool:
        return output in self.differentiable_outputs

    def result_dtype(self, name: Name, declared: str | None) -> str | None:
        if name.kind == "output":
            own = self.output_dtypes.get(name)
        else:
            arrays = self.example.arrays | self.params
            source = arrays.get(name.as_kind("input"), arrays.get(name.as_kind("param")))
            own = None if source is None else source.dtype.name
        return (declared or own) if own and "float" in own else None


def same_bits(first: Tensors, second: Tensors | None) -> bool:
    return second is not None and all(
        name in second and array.tobytes() == second[name].tobytes()
        for name, array in first.items()
    )
