"""An operation with its reference, and its cases."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from backcheck.conformance.cases.changes import Change, Strides
from backcheck.conformance.cases.conventions import CONVENTIONS
from backcheck.conformance.cases.draws import Draw, indices, normal
from backcheck.oracle.architectures import Node
from backcheck.oracle.lazy import evaluate, models
from backcheck.oracle.names import Name, Shape, Tensors
from backcheck.oracle.precision import in_dtype

# How an adapter's function is called, and so how it is judged.
FormName = Literal["layer", "function", "optimizer", "dropout", "model"]

REQUIRED = "required"  # in place of the default of an option that has none
ROWS = "rows"  # the axes under "...", taken together


@dataclass(frozen=True)
class SameAs:
    """The default of an option that follows another option."""

    option: str


@dataclass(frozen=True)
class Batch:
    """What a model is given."""

    shape: Shape
    style: str = "pytorch"  # of its weights: see `oracle.weights.STYLES`
    data: Callable[[np.random.Generator, Shape], tuple[np.ndarray, np.ndarray]] | None = None
    is_whole_run: bool = False  # of a trainer: beside the curve, its first gradients and last state


@dataclass(frozen=True)
class Case:
    name: str
    sizes: Mapping[str, int] = field(default_factory=dict)  # by axis
    options: Mapping[str, Any] = field(default_factory=dict)
    draws: Mapping[str, Draw] = field(default_factory=dict)  # by array
    lead: Shape | None = None  # the axes under "...", where they are not the one axis `rows`
    shapes: Sequence[Shape] | None = None  # of the arrays in a list, where not one of `size`
    batch: Batch | None = None
    extreme: bool = False  # its values are far outside the ordinary range
    needs: tuple[str, ...] = ()  # options that the engine must take, even at their default
    promise: tuple[str, str] | None = None  # it runs only where this convention is declared
    refuses: str | None = None  # the right answer is to refuse this input
    is_example: bool = False  # the explorer derives further cases from it

    # Of a derived case:
    base: Case | None = None
    change: Change | None = None
    draw_number: int = 0  # the same case with other random values

    @property
    def steps(self) -> int:
        return self.sizes.get("steps", 0)

    def derived(self, name: str = "", **fields: Any) -> Case:
        """With other `sizes` for some axes, `without` one, or with other fields."""
        without = fields.pop("without", None)
        new = {k: n for k, n in fields.pop("sizes", {}).items() if n != self.sizes.get(k)}
        base, change = self.base or self, fields.get("change", self.change)
        own: dict[str, Any] = {
            "name": name or self.name,
            "sizes": {axis: n for axis, n in {**self.sizes, **new}.items() if axis != without},
            "lead": None if ROWS in new else self.lead,
            "shapes": None if "size" in new else self.shapes,
            "extreme": base.extreme or (change is not None and change.is_extreme),
        }
        return replace(self, **own | fields, base=base, is_example=False)


def case(name: str, **values: Any) -> Case:
    """Each keyword is a field of `Case`, a draw for an array, an option or the size of an axis."""
    listed = Case.__annotations__.keys() - {"base"}  # that is an option of `rope`
    fields = {key: values.pop(key) for key in list(values) if key in listed}
    if not isinstance(fields.get("sizes", {}), dict):  # an option of `mlp`
        values["sizes"] = fields.pop("sizes")
    if lead := fields.get("lead"):
        fields |= {"sizes": {ROWS: math.prod(lead)}, "lead": lead if len(lead) > 1 else None}
    if shapes := fields.get("shapes"):
        fields["sizes"] = {"size": max(map(math.prod, shapes))}
    draws = {key: values.pop(key) for key in list(values) if callable(values[key])}
    return Case(name, options=values, draws=draws, **fields)


def example(name: str, **values: Any) -> Case:
    return case(name, is_example=True, **values)


def scales(array: str = "x", **values: Any) -> list[Case]:
    """The same case with tiny values, and with a huge upstream gradient."""
    return [
        case("small-values", **{**values, array: normal(1e-3), "dy": normal(1e-6)}),
        case("large-gradient", **values, dy=normal(1e4)),
    ]


def two_backwards(**values: Any) -> Case:
    return case("two-backwards", **values, promise=("gradients", "accumulated"))


def refusal(name: str, what: str, **values: Any) -> Case:
    return case(name, **values, promise=("bad_input", "refused"), refuses=what)


@dataclass(frozen=True)
class Drawn:
    """The arguments of one case."""

    arrays: Tensors
    options: Mapping[str, Any] = field(default_factory=dict)  # where the draw decides them
    strides: Mapping[Name, Strides] = field(default_factory=dict)  # where not contiguous


@dataclass(frozen=True, eq=False)
class Operation:
    """`reference` takes the arrays, the options and the conventions that it names, by keyword."""

    name: str  # also that of the adapter's function
    reference: Callable[..., Any]
    cases: Sequence[Case]
    arrays: Mapping[str, str] = field(
        default_factory=dict
    )  # name: axes, such as "... D", or "list"
    output: str = ""  # its axes
    options: Mapping[str, Any] = field(default_factory=dict)  # name: default
    form: FormName = "layer"
    draws: Mapping[str, Draw] = field(default_factory=dict)  # where not standard normal
    constants: tuple[str, ...] = ()  # arrays that get no gradient
    state: tuple[str, ...] = ()  # arrays that are updated in place
    conventions: tuple[str, ...] = ()  # those that change its formula or its cases
    # For an argument or the output, the convention on the form in which it is handed over.
    layouts: Mapping[str, str] = field(default_factory=dict)
    also_right: tuple[Mapping[str, Any], ...] = ()  # keywords of the reference that count as noise
    architecture: Callable[..., list[Node]] | None = None  # a model's layers, from its options
    # Axes whose size follows from the other sizes and the options, unless the case gives one.
    tied: Mapping[str, Callable[[Mapping[str, Any]], int]] = field(default_factory=dict)

    # So that an adapter stays right when the catalogue grows:
    opt_in: tuple[str, ...] = ()  # options that a function gets only by name, never by **kwargs
    may_be_helper: bool = False  # a function of this name with other arguments is left alone

    # What the explorer must know beyond the axes:
    indices: Mapping[str, str] = field(default_factory=dict)  # array: the axis that it points into
    masked: tuple[str, ...] = ()  # arrays in which -inf means "left out"
    positive: tuple[str, ...] = ()  # arrays that it may need to be above 0
    fixed: tuple[str, ...] = ()  # arrays whose values must keep their pattern
    steady: tuple[str, ...] = ()  # arrays that may be drawn anew, but not scaled or shifted
    special_values: Sequence[
        Change
    ] = ()  # that only this operation knows, such as an ignored index
    has_thresholds: bool = False  # its formula changes at some size of value, as at a clamp
    longest: Mapping[str, int] = field(default_factory=dict)  # for axes that are never long
    batch_axis: str = ROWS  # it may be left out

    is_users: ClassVar[bool] = False
    further_arguments: tuple[str, ...] = ()  # that an adapter's function may take

    def __post_init__(self) -> None:
        """`case` cannot tell a size from an option."""
        axes = {*self.output.split(), *" ".join(self.arrays.values()).split(), "steps"}
        axes |= self.longest.keys()

        def sorted_out(own: Case) -> Case:
            sizes = {key: size for key, size in own.options.items() if key in axes}
            options = {key: value for key, value in own.options.items() if key not in axes}
            return replace(own, sizes={**own.sizes, **sizes}, options=options)

        object.__setattr__(self, "cases", [sorted_out(own) for own in self.cases])

    @property
    def dtype(self) -> str:
        """Unless another is declared."""
        return "float32"

    @property
    def returns_indices(self) -> bool:
        """Among equal values, any index would be right."""
        return False

    @property
    def differentiable(self) -> list[str]:
        skipped = (*self.constants, *self.state)
        return [name for name in self.arrays if self.form == "layer" and name not in skipped]

    @property
    def parameters(self) -> list[str]:
        """The differentiable arrays that belong to the layer, and not to the batch."""
        of_the_batch = ("x", "q", "k", "v", *self.options)
        return [name for name in self.differentiable if name not in of_the_batch]

    @property
    def all_conventions(self) -> list[str]:
        return list(dict.fromkeys([*self.layouts.values(), *self.conventions]))

    def option_set_by(self, convention: str) -> str | None:
        """The option whose default this convention is: one that it names, or its namesake."""
        option = CONVENTIONS[convention].default_of or convention
        return option if convention in self.conventions and option in self.options else None

    def left_out(self, options: Mapping[str, Any]) -> list[str]:
        """The arrays that it does not have under these options."""
        is_plain = "affine" in self.options and not options.get("affine", True)
        return self.parameters if is_plain else []

    def in_a_model(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """A model may pass a layer's options on with **, so those it may not know are left out."""
        unusual = (*self.opt_in, *self.arrays)
        return {k: v for k, v in options.items() if k not in unusual or v != self.options[k]}

    def axes(self, array: str, own: Case) -> list[str]:
        """Their names. An axis that the case gives no size is left out."""
        names: list[str] = []
        for axis in (self.output if array == "output" else self.arrays.get(array, "")).split():
            if axis == "...":
                names += [ROWS] * (ROWS in own.sizes) if own.lead is None else [""] * len(own.lead)
            elif axis in own.sizes or axis in self.tied or array == "output":
                names.append(axis)
        return names

    def shape(self, array: str, own: Case) -> Shape:
        lead = iter(own.lead or ())
        known = {**self.options, **own.options, **own.sizes}
        sizes = {**{axis: size(known) for axis, size in self.tied.items()}, **own.sizes}
        return tuple(sizes[axis] if axis else next(lead) for axis in self.axes(array, own))

    def draw(self, own: Case, rng: np.random.Generator, dtype: str | None) -> Drawn:
        """`dtype` is the declared one, if there is any."""
        arrays = {}
        for name, axes in self.arrays.items():
            if name in self.options and name not in own.draws:  # such as a mask
                continue
            if name in self.left_out(own.options):
                continue
            draw = own.draws.get(name) or self.draws.get(name) or normal()
            if own.base and name in self.indices:
                draw = indices(own.sizes[self.indices[name]])
            if axes != "list":
                arrays[Name("input", name)] = draw(rng, self.shape(name, own))
                continue
            steps = (own.steps,) if name == "grads" and own.steps else ()
            for number, shape in enumerate(own.shapes or [(own.sizes["size"],)]):
                arrays[Name("input", name, number)] = draw(rng, (*steps, *shape))
        return Drawn({name: in_dtype(a, dtype or self.dtype) for name, a in arrays.items()})

    def computation(
        self,
        arrays: Tensors,
        options: Mapping[str, Any],
        reference: Callable[..., Any] | None = None,
    ) -> evaluate.Computation:
        """`reference` stands in for its own."""
        function = evaluate.taking_known(reference) if reference else self.function
        given = [name for name in arrays if name.kind == "input"]
        fixed = (*self.constants, *self.state)
        return evaluate.Computation(
            lambda tensors, _: evaluate.named_outputs(
                function(**{**options, **evaluate.arguments_in(tensors)})
            ),
            tuple(name for name in given if self.form == "layer" and name.of not in fixed),
            tuple(name for name in given if name.of in self.state),
        )

    @property
    def function(self) -> Callable[..., Any]:
        return evaluate.taking_known(self.reference)

    def tapped(self, arrays: Tensors, options: Mapping[str, Any]) -> evaluate.Computation:
        """With each of its layers tapped, if it has any."""
        return self.computation(arrays, options)

    def taps(self, arrays: Tensors, options: Mapping[str, Any]) -> dict[Name, Shape]:
        return {}

    def model(self, options: Mapping[str, Any], taps: Iterable[Name]) -> models.Model:
        """Of a user's module that is trained."""
        raise NotImplementedError

    def gets_gradient(self, output: Name) -> bool:
        return self.form == "layer"

    def result_dtype(self, name: Name, declared: str | None) -> str | None:
        return declared or self.dtype
