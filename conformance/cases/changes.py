"""The ways in which the explorer changes a case, other than in its sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backcheck.oracle.names import Name, Shape, Tensors
from backcheck.oracle.precision import is_float, largest


class Strides(NamedTuple):
    """Where an array lies in its buffer, counted in elements."""

    offset: int
    steps: tuple[int, ...]


# For each kind of change: how a failure that needs it is put in words.
LAYOUTS = {
    "strided": "{} is not contiguous (every second value of a larger array)",
    "transposed": "{} is not contiguous (its axes lie in reverse order)",
    "sliced": "{} is not contiguous (a slice of longer rows)",
    "offset": "{} starts one value into its buffer",
    "broadcast": "{} is broadcast (a stride of 0)",
}
MEMORY = {
    "unread-nan": "{} holds NaN where the reference never reads it",
    "dirty-buffers": "the buffers that it gets or allocates hold NaN",
    "second-call": "another call is made before the results are used",
    "reused-gradients": "the caller writes each step's gradients into the same arrays",
}
VALUES = {
    "times": "{} is scaled by {:g}",
    "plus": "{} is shifted by {:g}",
    "up-to": "{} reaches {:g}",
    "below": "{} is near -{:g}",
    "signs": "{} holds negative values",
    "zeros": "{} holds zeros",
    "zero-row": "a row of {} is all zeros",
    "ties": "{} holds equal values",
    "masked-start": "the first three quarters of each row of {} are -inf",
    "masked-end": "the last three quarters of each row of {} are -inf",
    "holds": "{} holds {:g}",
    "repeated": "{} holds repeated indices",
    "moved": "every input is moved by a few percent",
    "unbatched": "there is no batch axis",
    "perturbed": "parameters that start as constants have other values",
}


@dataclass(frozen=True)
class Change:
    kind: str
    target: Name | None = None
    amount: float = 0.0
    axis: int = 0  # of "unread-nan", which starts at the index `amount`

    @property
    def subject(self) -> str:
        if self.target is None:
            return ""
        return str(self.target) if self.target.kind == "dy" else self.target.label

    @property
    def name(self) -> str:
        """As a part of a case's id."""
        amount = f"{self.amount:g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
        numbered = self.kind in ("times", "plus", "up-to", "below", "holds")
        words = "-".join(filter(None, [self.subject, self.kind, amount * numbered]))
        return words.replace("plus--", "minus-").replace("--", "-minus-")

    @property
    def words(self) -> str:
        return (LAYOUTS | MEMORY | VALUES)[self.kind].format(self.subject, self.amount)

    @property
    def is_extreme(self) -> bool:
        large = self.kind in ("plus", "up-to", "below") or (
            self.kind == "times" and self.amount > 1
        )
        return (large and self.target is not None and self.target.kind != "dy") or self.is_mask

    @property
    def is_mask(self) -> bool:
        return self.kind in ("masked-start", "masked-end")

    def applied(self, arrays: Tensors, rng: np.random.Generator) -> Tensors:
        """With the values that this change calls for, in the arrays' own types."""
        if self.kind == "perturbed":
            constant = {n: a for n, a in arrays.items() if n.kind == "param" and is_constant(a)}
            new = {n: a + rng.uniform(-0.4, 0.4, a.shape) for n, a in constant.items()}
        elif self.kind == "moved":
            floats = {n: a for n, a in arrays.items() if n.kind == "input" and is_float(a)}
            new = {
                n: a * (1 + self.amount * rng.uniform(-1, 1, a.shape)) for n, a in floats.items()
            }
        elif self.target in arrays:
            new = {self.target: self._values(arrays[self.target].astype(np.float64), rng)}
        else:
            return arrays
        with np.errstate(over="ignore"):
            return arrays | {n: np.asarray(a).astype(arrays[n].dtype) for n, a in new.items()}

    def _values(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        third = rng.permutation(np.arange(x.size) % 3 == 0).reshape(x.shape)
        match self.kind:
            case "times":
                return x * self.amount
            case "plus":
                return x + self.amount
            case "up-to":
                return x * (0.99 * self.amount / (largest(x) or 1))
            case "below":
                return -self.amount * (1 + rng.random(x.shape))
            case "signs":
                return np.where(third, -x, x)
            case "zeros" | "holds":
                return np.where(third, self.amount, x)
            case "ties" | "repeated":
                return rng.choice(rng.choice(x.ravel(), 3), x.shape)
            case "broadcast":  # a dy after `.sum()` is one value; an input is one row
                is_dy = self.target is not None and self.target.kind == "dy"
                return np.broadcast_to(x.flat[0] if is_dy else x[:1], x.shape)
            case "zero-row":
                x[(-1,) * (x.ndim - 1)] = 0
            case "masked-start":
                x[..., : 3 * x.shape[-1] // 4] = -np.inf
            case "masked-end":
                x[..., math.ceil(x.shape[-1] / 4) :] = -np.inf
            case "unread-nan":
                np.moveaxis(np.atleast_1d(x), self.axis, 0)[int(self.amount) :] = np.nan
        return x

    def strides(self, shape: Shape) -> Strides | None:
        match self.kind:
            case "strided":
                return Strides(0, tuple(2 * step for step in _packed(shape)))
            case "transposed":
                return Strides(0, _packed(shape[::-1])[::-1])
            case "sliced":
                return Strides(0, _packed((*shape[:-1], shape[-1] + 16)))
            case "offset":
                return Strides(1, _packed(shape))
            case "broadcast" if self.target and self.target.kind == "dy":
                return Strides(0, (0,) * len(shape))
            case "broadcast":
                return Strides(0, (0, *_packed(shape)[1:]))
        return None


def is_constant(array: np.ndarray) -> bool:
    return array.size > 1 and bool((array == array.flat[0]).all())


def _packed(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
