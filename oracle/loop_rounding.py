"""Makes PyTorch round as a right hand-written engine does, in float32 or float64.

PyTorch sums in blocks, which rounds far less than a loop that adds one term after another. Each
replacement here starts from the stock operator's result, so no argument can be lost.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backcheck.oracle.operators import (
    DECOMPOSITIONS,
    FUNCTIONS,
    PRODUCTS,
    OperatorMode,
    aten,
    has_floats,
)

SUMS = (aten.sum.default, aten.sum.dim_IntList)
MEANS = (aten.mean.default, aten.mean.dim)
VARIANCES = (aten.var.correction, aten.var_mean.correction, aten.std.correction)
SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
ONE_ADDITION = 0.21  # the RMS rounding error of a sum s, in units of ε·s
TF32_LOST_BITS = 13
MOST_DRAWS = 100_003  # for one tensor; then they repeat. It is prime, so no row repeats another


class LoopRounding(OperatorMode):
    """`shuffled` takes the terms of a sum in random order, softmax by way of log-sum-exp, and
    sigmoid by way of tanh.

    exp and the like are off by `function_error`, times `function_sign` or else at random. `tf32`
    is how the factors of a product are cut: "nearest", "towards zero", or not at all.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        shuffled: bool = False,
        function_error: float = 0.0,
        function_sign: int = 0,
        tf32: str | None = None,
    ) -> None:
        super().__init__()
        self.rng, self.shuffled, self.tf32 = rng, shuffled, tf32
        self.function_error, self.function_sign = function_error, function_sign

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not (args and has_floats(args[0]) and args[0].element_size() >= 4):
            return func(*args, **kwargs)
        if func in SUMS or func in MEANS:
            return self.sum(func, args, kwargs)
        if func in PRODUCTS:
            return self.product(func, args, kwargs)
        if func in FUNCTIONS:
            y = func(*args)
            if self.shuffled and func is aten.sigmoid.default:
                # As ½ + ½·tanh(x/2), it is exact near 0 only in absolute terms.
                y += (y / 2).clamp(max=torch.finfo(y.dtype).eps / 4) * self.uniform(y) * (y < 0.5)
            error = self.function_error * (self.function_sign or self.uniform(y))
            return y.mul_(1 + error * (y.abs() != 1))  # at ±1 it has saturated, which is exact
        if func is aten.cumsum.default and args[0].ndim and not kwargs.get("dtype"):
            return func(*args).copy_(torch.from_numpy(np.cumsum(_values(args[0]), args[1])))
        if func is aten._softmax_backward_data.default:
            return self.spelled_out(func, self.softmax_backward, args, kwargs)
        if func is aten.var_mean.dim:  # as the decompositions of the norms call it
            with self:
                return func.decompose(*args, **kwargs)
        if func in VARIANCES:
            steps = _deviation if func is aten.std.correction else _variance_and_mean
            return self.spelled_out(func, steps, args, kwargs)
        if self.shuffled and func in SOFTMAXES:
            return self.spelled_out(func, self.softmax, args, kwargs)
        if self.shuffled and func is aten._log_softmax.default:
            return self.spelled_out(func, _log_softmax, args, kwargs)
        if func is aten.silu_backward.default:
            return self.spelled_out(func, _silu_backward, args, kwargs)
        if func in DECOMPOSITIONS:
            return self.spelled_out(func, DECOMPOSITIONS[func], args, kwargs)
        return func(*args, **kwargs)

    def uniform(self, like: Tensor) -> Tensor:
        """From -1 to 1."""
        values = 2 * self.rng.random(min(like.numel(), MOST_DRAWS), np.float32) - 1
        values = np.resize(values, like.numel()) if like.numel() > MOST_DRAWS else values
        return torch.from_numpy(values).to(like.device, like.dtype).view(like.shape)

    def sum(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        result: Tensor = func(*args, **kwargs)
        if not (args[0].ndim and result.dtype in (torch.float32, torch.float64)):
            return result
        total = self.total(args[0].to(result.dtype), args[1] if len(args) > 1 else None)
        count = args[0].numel() // result.numel() if func in MEANS else 1
        return result.copy_(total.view(result.shape) / count)

    def total(self, x: Tensor, dim: Sequence[int] | None) -> Tensor:
        axes = sorted(axis % x.ndim for axis in dim or range(x.ndim))
        terms = np.moveaxis(_values(x), axes, range(len(axes)))
        terms = terms.reshape(math.prod(terms.shape[: len(axes)]), -1)
        if self.shuffled:
            terms = terms[self.rng.permutation(len(terms))]
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.cumsum(terms, axis=0)[-1].copy()).to(x.device)

    def product(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Looping over a matrix product is too slow, so the error of that loop is added instead."""
        factors = PRODUCTS[func]
        args = [self.cut(a) if i in factors else a for i, a in enumerate(args)]
        result = func(*args, **kwargs)
        # The same operator on the squared factors, with no bias, gives each Σ term².
        squared = [
            a.square() if i in factors else torch.zeros_like(a) if isinstance(a, Tensor) else a
            for i, a in enumerate(args)
        ]
        squares = func(*squared, **{key: value**2 for key, value in kwargs.items()})
        if func is aten.convolution.default:
            weight, transposed, groups = args[1], args[6], args[8]
            channels = len(weight) // groups if transposed else weight.shape[1]
            return self.with_loop_error(result, squares, channels * math.prod(weight.shape[2:]))
        if func is not aten.convolution_backward.default:
            return self.with_loop_error(result, squares, args[factors[0]].shape[-1])
        dy, weight, (dx, dweight, dbias) = args[0], args[2], result
        if dx is not None:
            self.with_loop_error(dx, squares[0], weight.numel() // max(dx.shape[1], 1))
        if dweight is not None:
            self.with_loop_error(dweight, squares[1], dy.numel() // dy.shape[1])
        if dbias is not None:
            dbias.copy_(self.total(dy, [0, *range(2, dy.ndim)]))
        return result

    def with_loop_error(self, total: Tensor, squares: Tensor, terms: int) -> Tensor:
        # Each addition rounds a partial sum. Over n terms in random order, the squares of the
        # partial sums add up to n·(total²/3 + Σ term²/6).
        partial = squares.abs_().div_(6).addcmul_(total, total, value=1 / 3).sqrt_()
        deviation = ONE_ADDITION * torch.finfo(total.dtype).eps * math.sqrt(terms)
        width = math.sqrt(3) * deviation  # of a uniform error
        return total.addcmul_(partial.nan_to_num_(0, 0, 0), self.uniform(total), value=width)

    def cut(self, x: Tensor) -> Tensor:
        if not self.tf32 or x.dtype != torch.float32:
            return x
        half_step = 1 << (TF32_LOST_BITS - 1) if self.tf32 == "nearest" else 0
        return ((x.view(torch.int32) + half_step) & -(1 << TF32_LOST_BITS)).view(torch.float32)

    def softmax(self, x: Tensor, dim: int, *_: Any) -> Tensor:
        """FlashAttention computes the scores anew in backward, so they miss their log-sum-exp."""
        top = x.amax(dim, keepdim=True).nan_to_num(0, 0, 0)
        return (_log_softmax(x, dim) + torch.finfo(x.dtype).eps / 2 * top * self.uniform(top)).exp()

    def softmax_backward(self, dy: Tensor, y: Tensor, dim: int, *_: Any) -> Tensor:
        """FlashAttention takes Σ dy·y from its stored output, so it never cancels dy exactly."""
        eps = 2.0**-10 if self.tf32 else torch.finfo(y.dtype).eps
        size = (y * dy.abs()).sum(dim, keepdim=True)
        return y * (dy - (y * dy).sum(dim, keepdim=True) + eps * size * self.uniform(size))


def _values(x: Tensor) -> np.ndarray:
    return x.numpy(force=True)


def _variance_and_mean(
    x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = x.mean(dim, keepdim=True)
    count = x.numel() / mean.numel() - (1 if correction is None else correction)
    return (x - mean).square().sum(dim) / max(count, 0), mean


def _silu_backward(dy: Tensor, x: Tensor) -> Tensor:
    """Not every version of PyTorch decomposes it into a sigmoid."""
    s = torch.sigmoid(x)
    return dy * s * (1 + x * (1 - s))


def _deviation(*args: Any, **kwargs: Any) -> Tensor:
    return _variance_and_mean(*args, **kwargs)[0].sqrt()


def _log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    top = x.amax(dim, keepdim=True)
    log_sum = top + (x - top).exp().sum(dim, keepdim=True).log()
    return x - log_sum.nan_to_num(nan=0)  # a fully masked row stays at -∞
