"""Single edits of a reference, each told by the line that it changes.

An edit belongs to a place in the reference's source, so it means the same at every size.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.formulas import FORMULAS
from backcheck.oracle.retyping import Retyped
from backcheck.oracle.sites import Site

Arguments = dict[int | str, Any]  # by position or keyword

MOST_SITES = 40
BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
REDUCTIONS = ("sum", "mean")
PRODUCTS = ("matmul", "mm", "bmm", "linear")
ALONG_AN_AXIS = (*REDUCTIONS, "softmax", "log_softmax", "amax", "cumsum", "var", "std", "logsumexp")
ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "rdiv", "pow")
NO_ARITHMETIC = ("to", "float", "double", "half", "bfloat16", "type_as", "contiguous", "clone")
NO_OPTIONS = ("dim", "keepdim", "dtype", "inplace", "_stacklevel")
SPELLINGS = {"radd": "add", "rmul": "mul", "truediv": "div", "rtruediv": "rdiv"}
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
# What is written by mistake for each function.
SWAPS = {
    "add": ("sub", "mul"),
    "sub": ("add",),
    "mul": ("div", "add"),
    "div": ("mul",),
    "sqrt": ("rsqrt",),
    "rsqrt": ("sqrt", "reciprocal"),
    "exp": ("exp2",),
    "log": ("log2", "log10"),
    "sin": ("cos",),
    "cos": ("sin",),
    "tanh": ("sigmoid",),
    "sigmoid": ("tanh",),
    "square": ("abs",),
    "amax": ("amin",),
    "maximum": ("minimum",),
    "minimum": ("maximum",),
}
GRADIENT_FACTORS = {0: "is missing", -1: "has the wrong sign", 2: "is doubled", 0.5: "is halved"}

# Which terms of a sum are kept, as (first, end) from their number n and a block size k.
PARTS = {
    "leaves out the last term": lambda n, k: (0, n - 1),
    "leaves out the first term": lambda n, k: (1, n),
    "keeps only the last term": lambda n, k: (n - 1, n),
    "keeps only the first term": lambda n, k: (0, 1),
    "takes only the first {} terms": lambda n, k: (0, k),
    "takes only whole blocks of {} terms, and loses the rest": lambda n, k: (0, n - n % k),
    "takes only whole blocks of {} terms once it has one, and loses the rest": (
        lambda n, k: (0, n - n % k or n)
    ),
    "keeps only its last block of {} terms": lambda n, k: ((n - 1) // k * k, n),
}


@dataclass(frozen=True)
class Edit:
    site: Site
    kind: str
    argument: int | str = 0  # by position or keyword
    value: float = 0
    choice: str = ""  # one of PARTS, or of SWAPS
    label: str = ""  # of the argument, for a reader
    within: Site | None = None  # the call of a compound function whose formula holds `site`

    @property
    def is_forward(self) -> bool:
        return not self.kind.startswith("gradient")

    def __str__(self) -> str:
        site = self.site.words + (f" inside {self.within.words}" if self.within else "")
        function, choice = self.site.function, self.choice.format(int(self.value))
        path = f"the gradient through {site}" + f" to {self.label}" * bool(self.label)
        rest = f", and only {self.label} goes on" * bool(self.label)
        swap = f"{SIGNS.get(choice, choice)} in place of {SIGNS.get(function, function)}"
        return {
            "skipped": f"in {site}, the {SIGNS.get(function, function)} is left out{rest}",
            "swapped": f"{site} has {swap}",
            "reversed": f"in {site}, the two operands have changed places",
            "ignored": f"in {site}, the option {self.argument} is ignored",
            "axis": f"{site} runs along axis {self.value:g}",
            "constant": f"in {site}, {self.label} is {self.value:g}",
            "exponent": f"in {site}, the exponent is {self.value:g}",
            "summed": f"{site} is a sum, and is not divided by the count",
            "averaged": f"{site} is divided by the count, as a mean is",
            "unbiased": f"{site} divides by n - 1, not by n",
            "part": f"the sum behind {site} {choice}",
            "gradient": f"{path} {GRADIENT_FACTORS.get(self.value)}",
            "gradient passed": f"{path} is passed on unchanged, without the derivative",
            "gradient rows": f"the sum over rows for {path} {choice}",
            "gradient columns": f"the sum along the last axis for {path} {choice}",
            "gradient averaged": f"{path} is averaged over the rows, not summed",
        }[self.kind]

    def as_fields(self) -> tuple[Any, ...]:
        """As plain data, which can be read back without importing torch."""
        return tuple(tuple(own) if isinstance(own, Site) else own for own in vars(self).values())

    @classmethod
    def from_fields(cls, fields: tuple[Any, ...]) -> "Edit":
        values: list[Any] = [Site(*own) if isinstance(own, tuple) else own for own in fields]
        return cls(*values)


class Editing(Retyped):
    """With an edit, it makes it. With none, it lists those that could be made."""

    edit: Edit | None = None
    opens_formulas = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.possible: dict[Site, list[Edit]] = {}

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        function = SPELLINGS.get(name.strip("_"), name.strip("_"))
        is_in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        if is_in_place or function in (*NO_ARITHMETIC, "detach", "get"):
            return func(*args, **kwargs)
        given: Arguments = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        if self.edit is None:
            result = func(*args, **kwargs)
            self._list(Site.of_caller(function), given, result)
            return result
        wanted = self.edit.within or self.edit.site
        if wanted.function != function or wanted != Site.of_caller(function):
            return func(*args, **kwargs)
        if self.edit.within:
            return _through_formula(function, given, replace(self.edit, within=None))[0]
        return (_forward if self.edit.is_forward else _backward)(self.edit, func, given)

    def _list(self, site: Site, given: Arguments, y: Any) -> None:
        if site in self.possible or len(self.possible) == MOST_SITES:
            return
        if not _is_float(y) or (y._is_view() and site.function not in PRODUCTS):
            return
        self.possible[site] = [*_of_forward(site, given, y), *_of_operands(site, given, y)]
        if self.opens_formulas and site.function in FORMULAS:
            with contextlib.suppress(TypeError):  # it is called in a way that the formula lacks
                result, inner = _through_formula(site.function, given, None)
                steps = (own for own in inner.possible if own.function != site.function)
                found = [edit for own in steps for edit in inner.possible[own] if _is_float(result)]
                self.possible[site] += [replace(edit, within=site) for edit in found]


def _through_formula(function: str, given: Arguments, edit: Edit | None) -> tuple[Any, Editing]:
    inner = Editing({}, {})
    inner.edit, inner.opens_formulas = edit, False
    inner.adopt([*given.values()])
    with inner:
        return _called(FORMULAS[function], given), inner


def _called(func: Any, given: Arguments) -> Any:
    keywords = {key: value for key, value in given.items() if isinstance(key, str)}
    return func(*(value for key, value in given.items() if key not in keywords), **keywords)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _parts(edit: Edit, terms: int) -> Iterator[Edit]:
    for part in PARTS if terms > 1 else ():
        for block in (k for k in BLOCKS if k < 2 * terms) if "{}" in part else [0]:
            yield replace(edit, value=block, choice=part)


def _of_forward(site: Site, given: Arguments, y: Tensor) -> Iterator[Edit]:
    function, x = site.function, given.get(0)
    for key, value in given.items():
        if type(value) is float or (type(value) is int and function in ARITHMETIC):
            named = f"{key}, which should be {value:g},"
            label = f"the constant {value:g}" if isinstance(key, int) else named
            yield Edit(site, "constant", key, value, label=label)
            # A power of a negative number cannot be fitted in small steps.
            others = (value - 1, value + 1) if function == "pow" else ()
            yield from (Edit(site, "exponent", key, other) for other in others)
        if isinstance(key, str) and value is not None and key not in NO_OPTIONS:
            yield Edit(site, "ignored", key)
    if not isinstance(x, Tensor):
        return
    yield from (Edit(site, "swapped", choice=other) for other in SWAPS.get(function, ()))
    if function in ("sub", "div"):
        yield Edit(site, "reversed")
    if function in ALONG_AN_AXIS:
        yield from (Edit(site, "axis", value=axis) for axis in range(x.ndim))
    if function in REDUCTIONS:
        kinds = ["summed", "unbiased"] if function == "mean" else ["averaged"]
        yield from (Edit(site, kind) for kind in kinds)
        yield from _parts(Edit(site, "part"), x.numel() // max(y.numel(), 1))
    elif function in PRODUCTS:
        yield from _parts(Edit(site, "part"), x.shape[-1])


def _of_operands(site: Site, given: Arguments, y: Tensor) -> Iterator[Edit]:
    tensors = {key: value for key, value in given.items() if _is_float(value)}
    is_product = site.function in PRODUCTS
    for key, x in tensors.items():
        edit = Edit(site, "skipped", key, label=site.operand(key) if len(tensors) > 1 else "")
        if x.shape == y.shape:
            yield edit
        if not x.requires_grad:
            continue
        yield from (replace(edit, kind="gradient", value=factor) for factor in GRADIENT_FACTORS)
        if x.shape == y.shape and site.function not in ("add", "sub"):
            yield replace(edit, kind="gradient passed")
        if not y.ndim or not (x.numel() < y.numel() or is_product):
            continue
        if (key == 0) if is_product else (x.shape[-1:] == (1,)):  # it has values for each row
            yield from _parts(replace(edit, kind="gradient columns"), y.shape[-1])
        else:
            yield from _parts(replace(edit, kind="gradient rows"), y.numel() // y.shape[-1])
            yield replace(edit, kind="gradient averaged")


def _kept(edit: Edit, terms: int, like: Tensor) -> Tensor:
    first, end = PARTS[edit.choice](terms, int(edit.value))
    index = torch.arange(terms, device=like.device)
    return ((index >= first) & (index < end)).to(like.dtype)


def _forward(edit: Edit, func: Any, given: Arguments) -> Any:
    key, x = edit.argument, given[edit.argument]
    match edit.kind:
        case "skipped":
            return x + 0
        case "swapped":
            return _called(getattr(torch, edit.choice), given)
        case "reversed":
            return given[1] - x if edit.site.function == "sub" else given[1] / x
        case "ignored":
            return _called(func, {own: value for own, value in given.items() if own != key})
        case "constant" | "exponent":
            return _called(func, given | {key: edit.value})
        case "axis":
            return _called(func, given | {"dim" if "dim" in given else 1: int(edit.value)})
        case "part":
            axes = -1 if edit.site.function in PRODUCTS else given.get("dim", given.get(1))
            axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
            summed = {axis % x.ndim for axis in axes}
            shape = torch.Size(size if i in summed else 1 for i, size in enumerate(x.shape))
            return _called(func, given | {0: x * _kept(edit, shape.numel(), x).view(shape)})
    y = _called(func, given)
    n = x.numel() // y.numel()
    return y * {"summed": n, "averaged": 1 / n, "unbiased": n / max(n - 1, 1)}[edit.kind]


def _backward(edit: Edit, func: Any, given: Arguments) -> Tensor:
    """The output stays right. `alone` is zero, and carries the gradient for the one argument."""
    key, x = edit.argument, given[edit.argument]
    detached = {own: value.detach() for own, value in given.items() if _is_float(value)}
    y = _called(func, given | {key: x.detach()})
    alone = x if edit.kind == "gradient passed" else _called(func, given | detached | {key: x})
    alone, rows = alone - alone.detach(), y.numel() // max(y.shape[-1:].numel(), 1)
    match edit.kind:
        case "gradient":
            return y + edit.value * alone
        case "gradient rows":
            return y + _kept(edit, rows, y).view(*y.shape[:-1], 1) * alone
        case "gradient columns":
            return y + _kept(edit, y.shape[-1], y) * alone
        case "gradient averaged":
            return y + alone / rows
    return y + alone
