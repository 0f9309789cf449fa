"""The records that the catalogue is made of: an operation and its cases."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from backcheck.conformance.draws import Draw, Shape, normal
from backcheck.oracle.architectures import Node

# How an adapter's function is called, and so how it is judged.
Form = Literal["layer", "function", "optimizer", "dropout", "model"]

REQUIRED = "required"  # in place of the default of an option that has none


@dataclass(frozen=True)
class SameAs:
    """The default of an option that follows another option."""

    option: str


@dataclass(frozen=True)
class Case:
    name: str
    # By name: a draw for an array, a value for an option, a size for an axis (`lead` for "...").
    values: Mapping[str, Any]
    extreme: bool = False  # values far outside the ordinary range
    needs: tuple[str, ...] = ()  # options that the engine must take, even at their default
    promise: tuple[str, str] | None = None  # runs only where this convention is declared
    refuses: str | None = None  # the right answer is to refuse this input


def case(name: str, *, extreme: bool = False, needs: tuple[str, ...] = (), **values: Any) -> Case:
    return Case(name, values, extreme, needs)


def scales(array: str = "x", **values: Any) -> list[Case]:
    """The same case with tiny values, and with a huge upstream gradient."""
    return [
        case("small-values", **{**values, array: normal(1e-3), "dy": normal(1e-6)}),
        case("large-gradient", **values, dy=normal(1e4)),
    ]


def two_backwards(**values: Any) -> Case:
    return Case("two-backwards", values, promise=("gradients", "accumulated"))


def refusal(name: str, what: str, **values: Any) -> Case:
    return Case(name, values, promise=("bad_input", "refused"), refuses=what)


@dataclass(frozen=True)
class Operation:
    """Its name is that of the adapter's function, and of the function in `oracle.operations`."""

    name: str
    cases: Sequence[Case]
    arrays: Mapping[str, str] = field(default_factory=dict)  # name: axes, such as "... D"
    output: str = ""  # its axes
    options: Mapping[str, Any] = field(default_factory=dict)  # name: default
    form: Form = "layer"
    draws: Mapping[str, Draw] = field(default_factory=dict)  # where not standard normal
    constants: tuple[str, ...] = ()  # arrays that get no gradient
    state: tuple[str, ...] = ()  # arrays that are updated in place
    conventions: tuple[str, ...] = ()  # those that change its formula
    # For an argument or the output, the convention on the form in which it is handed over.
    layouts: Mapping[str, str] = field(default_factory=dict)
    ties: Callable[[Mapping[str, Any]], Any] | None = None  # labels for the first gradient's kinks
    also_right: tuple[Mapping[str, Any], ...] = ()  # keywords of the oracle that count as noise
    layer: Callable[..., Any] | None = None  # builds the built-in engine's layer from the arguments
    architecture: Callable[..., list[Node]] | None = None  # a model's layers, from its options

    @property
    def differentiable(self) -> list[str]:
        skipped = (*self.constants, *self.state)
        return [name for name in self.arrays if self.form == "layer" and name not in skipped]

    @property
    def parameters(self) -> list[str]:
        """The differentiable arrays that belong to the layer, and not to the batch."""
        return [name for name in self.differentiable if name not in ("x", "q", "k", "v")]

    def shape(self, array: str, case: Case) -> Shape:
        sizes: list[int | None] = []  # an axis that the case gives no size is left out
        for axis in self.arrays[array].split():
            sizes += case.values.get("lead", ()) if axis == "..." else [case.values.get(axis)]
        return tuple(size for size in sizes if size is not None)

    def sizes(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """The size of each named axis, read off the arrays. Those under "..." make up `rows`."""
        sizes: dict[str, int] = {}
        for name, signature in {**self.arrays, "output": self.output}.items():
            axes, shape = signature.split(), shapes.get(name, ())
            if axes[:1] == ["..."] and name in shapes:
                lead = len(shape) - len(axes) + 1
                sizes["rows"] = math.prod(shape[:lead])
                axes, shape = axes[1:], shape[lead:]
            sizes |= dict(zip(axes, shape, strict=False))
        return sizes
