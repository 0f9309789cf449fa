"""Runs any reference in float64, but for one step that is done in the half type."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.evaluate import Computation, in_float64, run, to_numpy, to_torch
from backcheck.oracle.loop_rounding import MEANS, SUMS
from backcheck.oracle.names import Tensors
from backcheck.oracle.operators import (
    DECOMPOSITIONS,
    PRODUCTS,
    OperatorMode,
    aten,
    has_floats,
    name_of,
)
from backcheck.oracle.precision import dtype_named, limits

BLOCKS = (1, 8, 16, 32, 64, 128, 256)  # terms that are summed exactly between two roundings
MOST_PARTIAL_SUMS, LONGEST_LOOP = 20_000_000, 10_000
MATRIX_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default)
VARIANCES = (aten.var_mean.correction, aten.var_mean.dim)
TURNS = re.compile(r"sin|cos|polar")
MULTIPLIES = re.compile(r"mul|div|b?mm")


@dataclass(frozen=True)
class Mistake:
    """Steps are numbered in the order in which the reference's operators run."""

    accumulates: tuple[int, ...] = ()  # steps whose sum is rounded after each block of terms
    block: int = 1
    exact_terms: bool = False  # a block is not rounded before it is added
    overflows: tuple[int, ...] = ()  # steps whose result is infinite beyond the type's range
    undivided: bool = False  # and of a mean, it is the sum that overflows
    indices: bool = False  # ranges and integer inputs are rounded
    operands: tuple[int, ...] = ()  # steps whose operands are rounded


@dataclass(frozen=True)
class Step:
    name: str
    terms: int  # of each sum in it
    largest: float  # result


class Mistaken(OperatorMode):
    def __init__(self, mistake: Mistake, dtype: str) -> None:
        super().__init__()
        self.mistake, self.dtype = mistake, getattr(torch, dtype)
        self.steps: list[Step] = []

    def low(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).to(x.dtype)

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func in DECOMPOSITIONS and has_floats(args[0]):
            return self.spelled_out(func, DECOMPOSITIONS[func], args, kwargs)
        if func in VARIANCES:
            return self.spelled_out(func, _variance_and_mean, args, kwargs)
        number, mistake = len(self.steps), self.mistake
        if number in mistake.operands:
            args = [self.low(a) if has_floats(a) else a for a in args]
        y = func(*args, **kwargs)
        if mistake.indices and name_of(func) == "arange":
            y = self.low(y)
        if func.is_view or not isinstance(y, Tensor) or not y.numel() or y.dtype == torch.bool:
            return y
        terms = _terms(func, args, y)
        self.steps.append(Step(name_of(func), terms, float(y.abs().nan_to_num(0, 0, 0).max())))
        if number in mistake.accumulates and terms > 1:
            y.copy_(self.accumulated(func, args, y))
        if number in mistake.overflows and has_floats(y):
            held = self.low(y * terms if mistake.undivided else y)
            y.copy_(torch.where(held.isinf(), held, y))
        return y

    def accumulated(self, func: Any, args: Any, y: Tensor) -> Tensor:
        block = self.mistake.block
        if func is aten.cumsum.default:
            return self.running(args[0], args[1])
        if func in MATRIX_PRODUCTS:
            a, b = (args[i] for i in PRODUCTS[func])  # [..., M, K] and [..., K, N]
            if y.numel() * a.shape[-1] / block > MOST_PARTIAL_SUMS:
                raise ValueError("too many partial sums")
            parts = torch.einsum("...mpk,...npk->...mnp", _blocks(a, block), _blocks(b.mT, block))
            return y - a @ b + self.total(parts)
        x = args[0]
        axes = sorted(a % x.ndim for a in (args[1] if len(args) > 1 else ()) or range(x.ndim))
        terms = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        total = self.total(_blocks(terms, block).sum(-1))
        return total.reshape(y.shape) / (terms.shape[-1] if func in MEANS else 1)

    def total(self, parts: Tensor) -> Tensor:
        """Over the last axis."""
        if not self.mistake.exact_terms:
            return self.running(parts, -1)[..., -1]
        cell = to_numpy(parts.new_zeros(parts.shape[:-1], dtype=self.dtype))
        with np.errstate(all="ignore"):
            for part in np.moveaxis(to_numpy(parts), -1, 0):
                cell[...] = cell + np.asarray(part)
        return to_torch(cell).to(parts).reshape(cell.shape)

    def running(self, terms: Tensor, dim: int) -> Tensor:
        with np.errstate(all="ignore"):
            sums = np.add.accumulate(to_numpy(terms.to(self.dtype)), dim)
        return to_torch(sums).to(terms)


def _blocks(x: Tensor, block: int) -> Tensor:
    """[..., n] -> [..., ceil(n / block), block]"""
    return F.pad(x, (0, -x.shape[-1] % block)).unflatten(-1, (-1, block))


def _terms(func: Any, args: Any, y: Tensor) -> int:
    if not has_floats(y):
        return 1
    if func in SUMS or func in MEANS:
        return args[0].numel() // y.numel()
    if func in MATRIX_PRODUCTS:
        return args[PRODUCTS[func][0]].shape[-1]
    return args[0].shape[args[1]] if func is aten.cumsum.default and y.ndim else 1


def _variance_and_mean(x: Tensor, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
    mean = x.mean(dim, keepdim=True)
    correction = kwargs.get("correction", args[0] if args else kwargs.get("unbiased"))
    count = x.numel() / mean.numel()
    bessel = count / max(count - (1 if correction is None else correction), 1)
    return (x - mean).square().mean(dim) * bessel, mean


def run_with(
    mistake: Mistake, computation: Computation, arrays: Tensors, dtype: str
) -> tuple[Tensors, list[Step]]:
    if mistake.indices:
        integers = {n: a for n, a in arrays.items() if a.dtype.kind in "iu"}
        with np.errstate(all="ignore"):
            rounded = {n: a.astype(dtype_named(dtype)).astype(a.dtype) for n, a in integers.items()}
        arrays = arrays | rounded
    with Mistaken(mistake, dtype) as mode:
        return run(computation, arrays, in_float64(dtype)), mode.steps


def sums_in(steps: list[Step]) -> tuple[int, ...]:
    return tuple(number for number, step in enumerate(steps) if step.terms > 2)


def possible(steps: list[Step], dtype: str) -> Iterator[Mistake]:
    """Those that could change the result of this run, the simplest of each kind first."""
    top, sums = float(limits(dtype).max), sums_in(steps)
    for number, step in enumerate(steps):
        if top < step.largest < math.inf:
            yield Mistake(overflows=(number,))
        if step.name == "mean" and step.largest * step.terms > top:
            yield Mistake(overflows=(number,), undivided=True)

    yield Mistake(indices=True)
    if turns := tuple(n for n, step in enumerate(steps) if TURNS.fullmatch(step.name)):
        # angle = position × frequency is the last product before the first sine or cosine.
        product = tuple(n for n in range(turns[0]) if MULTIPLIES.fullmatch(steps[n].name))[-1:]
        for rounded in (turns, product, product + turns, (*range(turns[0]), *turns)):
            yield from (Mistake(indices=also, operands=rounded) for also in (False, True))

    longest = sorted(sums, key=lambda number: -steps[number].terms)[:6]
    for chosen in dict.fromkeys([*((number,) for number in longest), sums]):
        terms = max((steps[number].terms for number in chosen), default=0)
        for block in (block for block in BLOCKS if 2 * block < terms):
            yield Mistake(chosen, block)
            yield from [Mistake(chosen, block, exact_terms=True)] * (terms < block * LONGEST_LOOP)
