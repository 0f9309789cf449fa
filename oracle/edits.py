"""Single edits of a reference, each told by the line that it changes.

An edit belongs to a place in the reference's source, so it means the same at every size.
"""

import linecache
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from backcheck.oracle.retyping import Retyped

NOT_THE_REFERENCE = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
MOST_SITES = 40
BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
REDUCTIONS = ("sum", "mean")
PRODUCTS = ("matmul", "mm", "bmm", "linear")
ALONG_AN_AXIS = (*REDUCTIONS, "softmax", "log_softmax", "amax", "cumsum", "var", "std", "logsumexp")
ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "truediv", "rtruediv", "rdiv", "pow")
SWAPS: dict[str, Any] = {
    "add": torch.sub,
    "sub": torch.add,
    "mul": torch.div,
    "div": torch.mul,
    "truediv": torch.mul,
}
NO_ARITHMETIC = (
    "to",
    "float",
    "double",
    "half",
    "bfloat16",
    "type_as",
    "contiguous",
    "clone",
    "detach",
)
GRADIENT_FACTORS = {0: "is missing", -1: "has the wrong sign", 2: "is doubled", 0.5: "is halved"}

# Which terms of a sum are kept, as (first, end) from their number n and a block size k.
PARTS = {
    "leaves out the last term": lambda n, k: (0, n - 1),
    "leaves out the first term": lambda n, k: (1, n),
    "keeps only the last term": lambda n, k: (n - 1, n),
    "keeps only the first term": lambda n, k: (0, 1),
    "takes only the first {} terms": lambda n, k: (0, k),
    "takes only whole blocks of {} terms, and loses the rest": lambda n, k: (0, n - n % k),
    "keeps only its last block of {} terms": lambda n, k: ((n - 1) // k * k, n),
}


@dataclass(frozen=True)
class Site:
    function: str
    file: str
    position: tuple[int | None, ...]  # its first and last line, and its first and last column

    @property
    def words(self) -> str:
        line, end, left, right = self.position
        source = linecache.getline(self.file, line or 0).encode()
        if (
            "references" in Path(self.file).parts[-2:] or not source
        ):  # the reference is stock PyTorch
            return f"`{self.function}`"
        text = source[left : right if line == end else None].decode(errors="replace").strip()
        text = text if len(text) <= 70 else f"{text[:32]} ... {text[-32:]}"
        is_ours = Path(self.file).parent.name == "catalogue"
        return f"`{text}`" + ("" if is_ours else f" ({Path(self.file).name}:{line})")


@dataclass(frozen=True)
class Edit:
    site: Site
    kind: str
    argument: int | str = 0  # by position or keyword
    value: float = 0
    part: str = ""  # one of PARTS
    label: str = ""  # of the argument, for a reader

    @property
    def is_forward(self) -> bool:
        return not self.kind.startswith("gradient")

    def __str__(self) -> str:
        site, function, part = (
            self.site.words,
            self.site.function,
            self.part.format(int(self.value)),
        )
        operand = self.label or (
            "its first operand" if self.argument == 0 else "its second operand"
        )
        path = f"the gradient through {site} to {operand}"
        return {
            "skipped": f"in {site}, the {function} is left out, and only {operand} goes on",
            "swapped": f"in {site}, the {function} is done the other way round (+ for -, or * for /)",
            "ignored": f"in {site}, the option {self.argument} is ignored",
            "axis": f"{site} runs along axis {self.value:g}",
            "constant": f"in {site}, {self.label} is {self.value:g}",
            "summed": f"{site} is a sum, and is not divided by the count",
            "averaged": f"{site} is divided by the count, as a mean is",
            "unbiased": f"{site} divides by n - 1, not by n",
            "part": f"the sum behind {site} {part}",
            "gradient": f"{path} {GRADIENT_FACTORS.get(self.value)}",
            "gradient passed": f"backward passes the gradient through the {function} in {site} unchanged",
            "gradient rows": f"the sum over rows for {path} {part}",
            "gradient columns": f"the sum along the last axis for {path} {part}",
            "gradient averaged": f"{path} is averaged over the rows, not summed",
        }[self.kind]


class Editing(Retyped):
    """With an edit, it makes it. With none, it lists those that could be made."""

    edit: Edit | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.possible: dict[Site, list[Edit]] = {}
        self.labels: dict[int, str] = {}  # of the reference's arguments, by id

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        function = (
            name.strip("_").removeprefix("r")
            if name in ("__radd__", "__rmul__")
            else name.strip("_")
        )
        is_in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        if is_in_place or function in NO_ARITHMETIC or function == "get":
            return func(*args, **kwargs)
        if self.edit and self.edit.site.function != function:
            return func(*args, **kwargs)
        site = _site(function)
        if self.edit and self.edit.site == site:
            return _edited(self.edit, func, args, kwargs)
        result = func(*args, **kwargs)
        is_new = site not in self.possible and len(self.possible) < MOST_SITES
        if not self.edit and is_new and _is_float(result) and not result._is_view():
            self.possible[site] = [
                replace(
                    edit,
                    label=edit.label
                    or self.labels.get(id(_given(args, kwargs)[edit.argument]), ""),
                )
                for edit in _possible(site, args, kwargs, result)
            ]
        return result


def _site(function: str) -> Site:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(NOT_THE_REFERENCE):
        frame = frame.f_back
    position = list(frame.f_code.co_positions())[frame.f_lasti // 2]
    return Site(function, frame.f_code.co_filename, position)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int | str, Any]:
    return {0: None, **dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]


def _parts(site: Site, kind: str, argument: int | str, terms: int) -> Iterator[Edit]:
    for part in PARTS if terms > 1 else ():
        for block in (k for k in BLOCKS if k < 2 * terms) if "{}" in part else [0]:
            yield Edit(site, kind, argument, block, part)


def _possible(
    site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], y: Tensor
) -> Iterator[Edit]:
    function, given = site.function, _given(args, kwargs)
    tensors = {key: value for key, value in given.items() if _is_float(value)}
    for key, value in given.items():
        if type(value) is float or (type(value) is int and function in ARITHMETIC):
            label = (
                f"the constant {value:g}"
                if isinstance(key, int)
                else f"{key}, which should be {value:g},"
            )
            yield Edit(site, "constant", key, value, label=label)
        if (
            isinstance(key, str)
            and value is not None
            and key not in ("dim", "keepdim", "dtype", "inplace")
        ):
            yield Edit(site, "ignored", key)
    if function in SWAPS and len(args) == 2:
        yield Edit(site, "swapped")
    if function in ALONG_AN_AXIS and 0 in tensors:
        yield from (Edit(site, "axis", value=axis) for axis in range(args[0].ndim))
    if function in REDUCTIONS and 0 in tensors:
        yield from (
            Edit(site, kind)
            for kind in (["summed", "unbiased"] if function == "mean" else ["averaged"])
        )
        yield from _parts(site, "part", 0, args[0].numel() // max(y.numel(), 1))
    elif function in PRODUCTS:
        yield from _parts(site, "part", 0, args[0].shape[-1])

    for key, x in tensors.items():
        if x.shape == y.shape:
            yield Edit(site, "skipped", key)
        if not x.requires_grad:
            continue
        yield from (Edit(site, "gradient", key, factor) for factor in GRADIENT_FACTORS)
        if x.shape == y.shape and function not in ("add", "sub"):
            yield Edit(site, "gradient passed", key)
        if y.ndim and (x.numel() < y.numel() or function in PRODUCTS):
            is_one_for_each_row = x.shape[-1:] == (1,) or (function in PRODUCTS and key == 0)
            if is_one_for_each_row:
                yield from _parts(site, "gradient columns", key, y.shape[-1])
            else:
                yield from _parts(site, "gradient rows", key, y.numel() // y.shape[-1])
                yield Edit(site, "gradient averaged", key)


def _kept(edit: Edit, terms: int, like: Tensor) -> Tensor:
    first, end = PARTS[edit.part](terms, int(edit.value))
    index = torch.arange(terms, device=like.device)
    return ((index >= first) & (index < end)).to(like.dtype)


def _edited(edit: Edit, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def called(changed: dict[int | str, Any], without: Any = None) -> Any:
        keywords = {key: changed.get(key, value) for key, value in kwargs.items() if key != without}
        return func(*(changed.get(i, value) for i, value in enumerate(args)), **keywords)

    given, key = _given(args, kwargs), edit.argument
    x = given[key]
    match edit.kind:
        case "skipped":
            return x + 0
        case "swapped":
            return SWAPS[edit.site.function](*args)
        case "ignored":
            return called({}, without=key)
        case "constant":
            return called({key: edit.value})
        case "axis":
            return called({"dim" if "dim" in kwargs else 1: int(edit.value)})
        case "summed" | "averaged" | "unbiased":
            y = called({})
            n = x.numel() // y.numel()
            return y * {"summed": n, "averaged": 1 / n, "unbiased": n / max(n - 1, 1)}[edit.kind]
        case "part":
            axes = -1 if edit.site.function in PRODUCTS else given.get("dim", given.get(1))
            axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
            shape = [
                size if any(i == a % x.ndim for a in axes) else 1 for i, size in enumerate(x.shape)
            ]
            return called({0: x * _kept(edit, torch.Size(shape).numel(), x).view(shape)})

    # The output stays right. `alone` is zero, and carries the gradient for this one argument.
    others = {
        own: value.detach() for own, value in given.items() if _is_float(value) and own != key
    }
    y, alone = called({key: x.detach()}), x if edit.kind == "gradient passed" else called(others)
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


def as_fields(edit: Edit) -> tuple[Any, ...]:
    """As plain data, which can be read back without importing torch."""
    return astuple(edit)


def from_fields(fields: tuple[Any, ...]) -> Edit:
    return Edit(Site(*fields[0]), *fields[1:])
