"""Adds the rounding of half precision to a run in wider types.

float32 stands in for the half type, and float64 for what the reference itself computes in float32.
So nothing overflows, and sums accumulate as good as exactly: a half-precision accumulator is a bug.
"""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backcheck.oracle.budget import SAFETY, TINY
from backcheck.oracle.evaluate import HALF_TYPES
from backcheck.oracle.loop_rounding import SOFTMAXES
from backcheck.oracle.operators import (
    DECOMPOSITIONS,
    FUNCTIONS,
    PRODUCTS,
    OperatorMode,
    aten,
    has_floats,
    name_of,
    tensors_in,
)
from backcheck.oracle.precision import HALF, Precision, epsilon, limits
from backcheck.oracle.retyping import Retyped

# Copies and selections make no new values.
EXACT = re.compile(
    r"(clone|copy|cat|stack|index|index_select|gather|scatter|embedding|where|masked_fill|neg|abs"
    r"|relu|threshold|threshold_backward|a?max|a?min|maximum|minimum|clamp.*|hardtanh.*|sort|topk"
    r"|max_pool.*|tri[lu]|flip|roll|repeat|.*pad_nd|(slice|select)_(backward|scatter)|sgn|sign"
    r"|_unsafe_view|.*(zeros?|ones|empty|fill).*|lift_fresh.*|index_put)_?"
)
ARITHMETIC = re.compile(r"r?(add|sub|mul|div)_?")  # their Python constants are rounded too


def standing_in(precision: Precision) -> Retyped:
    """The types of a run."""
    written = getattr(torch, precision.storage)
    if precision.inner not in HALF:  # as if the reference began with `.float()`
        actual = dict.fromkeys([*HALF_TYPES, torch.float32], torch.float64)
        return Retyped(actual, {torch.float64: written}, torch.float64)
    if precision.storage not in HALF:  # every value inside is in the half type
        actual = dict.fromkeys([*HALF_TYPES, torch.float64], torch.float32)
        return Retyped(actual, {torch.float32: written}, torch.float32)
    actual = dict.fromkeys(HALF_TYPES, torch.float32) | {torch.float32: torch.float64}
    return Retyped(actual, {torch.float32: written, torch.float64: torch.float32}, torch.float64)


class HalfRounding(OperatorMode):
    def __init__(self, precision: Precision, rng: np.random.Generator) -> None:
        super().__init__()
        self.precision, self.rng = precision, rng
        self.eps, self.tiny = precision.eps, float(limits(precision.coarsest).tiny)

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(func)
        if func is aten._softmax_backward_data.default:
            return self.spelled_out(func, self.softmax_backward, args, kwargs)
        if func in SOFTMAXES and args[0].dtype == torch.float32:
            args = [self.with_ties(args[0]), *args[1:]]
        if func in DECOMPOSITIONS and has_floats(args[0]) and not name.startswith("gelu"):
            return self.spelled_out(func, DECOMPOSITIONS[func], args, kwargs)
        if func in PRODUCTS:  # tensor cores take their factors in the half type
            args = [
                self.moved(a) if i in PRODUCTS[func] and a.dtype == torch.float64 else a
                for i, a in enumerate(args)
            ]
        elif ARITHMETIC.fullmatch(name) and getattr(args[0], "dtype", None) == torch.float32:
            args = [self.constant(a) if type(a) is float else a for a in args]
        result = func(*args, **kwargs)
        if func.is_view or EXACT.fullmatch(name) or torch.Tag.inplace_view in func.tags:
            return result
        for y in filter(has_floats, tensors_in(result)):
            if y.dtype == torch.float32:
                y.copy_(self.moved(y))
            elif name != "_to_copy":
                y.mul_(1 + SAFETY * epsilon("float32") * self.uniform(y))
            if func in FUNCTIONS and self.precision.function_error > self.eps / 8:
                y.mul_(1 + 2 * self.precision.function_error * self.uniform(y))
        return result

    def uniform(self, like: Tensor) -> Tensor:
        """From -½ to ½."""
        values = self.rng.random(like.numel(), np.float32)
        return torch.from_numpy(values).sub_(0.5).to(like.device, like.dtype).view(like.shape)

    def moved(self, x: Tensor) -> Tensor:
        """By as much as rounding could. Below `tiny` the steps get no finer, and zero is exact."""
        step: Tensor | float = self.eps  # relative to x
        if self.tiny > TINY:  # bfloat16's subnormals are below every budget
            step = (self.eps * self.tiny / x.abs()).clamp_(self.eps, 2)
        return self.uniform(x).mul_(step).add_(1).mul_(x)

    def with_ties(self, scores: Tensor) -> Tensor:
        """Rounding makes large scores equal, which noise never does, and softmax then splits."""
        held = scores.to(getattr(torch, self.precision.coarsest)).float()
        return torch.where((self.eps * scores.abs() > 1) & held.isfinite(), held, scores)

    def constant(self, value: float) -> float:
        """By half of what rounding could: five deviations of that already cover the whole."""
        held = torch.tensor(value, dtype=torch.float64).to(getattr(torch, self.precision.coarsest))
        return (
            value if held.item() == value else value * (1 + self.eps * self.rng.uniform(-1, 1) / 4)
        )

    def softmax_backward(self, dy: Tensor, y: Tensor, dim: int, *_: Any) -> Tensor:
        """FlashAttention takes Σ dy·y from its output, which is stored in the half type."""
        size = ((y * dy) ** 2).sum(dim, keepdim=True).sqrt()
        return y * (dy - (y * dy).sum(dim, keepdim=True) + self.eps * size * self.uniform(size))
