"""Arrays of other sizes that are like those of an example."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from backcheck.conformance.cases.changes import is_constant
from backcheck.conformance.cases.draws import indices
from backcheck.oracle.names import Name, Shape, Tensors
from backcheck.oracle.precision import is_float

Place = tuple[Name, int]  # an axis of one array


@dataclass(frozen=True)
class Axes:
    """Those that were found in an example."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    places: Mapping[Place, tuple[str, int]] = field(default_factory=dict)  # its axis, times what
    indices: Mapping[Name, str] = field(default_factory=dict)  # the axis that an array points into
    distinct: bool = False  # the reference writes by index, so indices must not start to repeat

    def shape(self, name: Name, shape: Shape, sizes: Mapping[str, int]) -> Shape:
        own = (self.places.get((name, position)) for position in range(len(shape)))
        return tuple(sizes[p[0]] * p[1] if p else size for p, size in zip(own, shape, strict=True))

    def resized(
        self,
        arrays: Tensors,
        sizes: Mapping[str, int],
        fixed: tuple[str, ...],
        rng: np.random.Generator,
    ) -> Tensors:
        drawn = {}
        for name, array in arrays.items():
            shape = self.shape(name, array.shape, sizes)
            if name.of in fixed or not array.size:
                values = tiled(array, shape)
            elif is_float(array):
                values = _floats_like(array.astype(np.float64), shape, rng)
            elif array.dtype == bool:
                values = _mask_like(array, shape, rng)
            else:
                values = self._integers_like(name, array, shape, sizes, rng)
            drawn[name] = np.asarray(values).astype(array.dtype)
        return drawn

    def _integers_like(
        self,
        name: Name,
        array: np.ndarray,
        shape: Shape,
        sizes: Mapping[str, int],
        rng: np.random.Generator,
    ) -> np.ndarray:
        if name in self.indices and self.distinct:
            order = rng.random((*shape[:-1], sizes[self.indices[name]])).argsort()
            return order[..., : (shape or [1])[-1]].reshape(shape)
        if name in self.indices:
            return indices(sizes[self.indices[name]])(rng, shape)
        # It may hold lengths or positions, so it stays within each axis that it was within.
        top = int(array.max())
        within = [sizes[axis] - (top < size) for axis, size in self.sizes.items() if top <= size]
        ceiling = max(min([top, *within]), min(int(array.min()), 1))
        return np.minimum(rng.choice(array.ravel(), shape), ceiling)


def tiled(array: np.ndarray, shape: Shape) -> np.ndarray:
    for axis, size in enumerate(shape):
        array = array if array.shape[axis] == size else array.take(range(size), axis, mode="wrap")
    return array


def _floats_like(x: np.ndarray, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    if is_constant(x):  # a weight of ones would hide every term that it is in
        centre = float(x.flat[0])
        return centre * rng.uniform(0.5, 1.5, shape) if centre else rng.normal(size=shape)
    if x.size < 2:
        return x.flat[0] * rng.uniform(0.9, 1, shape)
    known = x[np.isfinite(x)]
    ordered = np.sort(known[:: max(known.size // 4096, 1)])
    values = np.interp(rng.uniform(0, ordered.size - 1, shape), range(ordered.size), ordered)
    return values / values.sum(-1, keepdims=True) if sums_to_one(x) else values


def _mask_like(mask: np.ndarray, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """No row is all of one value, unless a row of the example is."""
    values = np.array(rng.random(shape) < mask.mean())
    for value, place in ((False, -1), (True, 0)):
        if mask.ndim and (mask == value).any(-1).all():
            values[..., place] = value
    return values


def sums_to_one(x: np.ndarray) -> bool:
    return x.size > 1 and bool((x >= 0).all()) and np.allclose(x.sum(-1), 1, atol=0.01)


def patterned_axes(array: np.ndarray) -> int:
    """How many of its last axes hold a pattern that a kernel may rely on.

    Such as a triangle, a symmetric matrix, a rotary table with two equal halves, or offsets.
    """
    if array.size < 4 or is_constant(array):
        return 0
    x = array.astype(np.float64)
    if array.dtype.kind in "iu":
        return int(x.ndim == 1 and x[0] == 0 and bool((np.diff(x) > 0).all()))
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1:
        below = np.tril(np.ones(x.shape[-2:], bool), -1)
        halves = x[..., below], x.mT[..., below]
        if np.array_equal(*halves) or any(is_constant(h) and h.size > 2 for h in halves):
            return 2
    if x.shape[-1] % 2 or x.shape[-1] < 4 or array.dtype == bool:
        return 0
    first, second = np.split(x, 2, -1)
    return int(np.array_equal(first, second) or np.array_equal(x[..., ::2], x[..., 1::2]))


def has_few_values(array: np.ndarray) -> bool:
    """As labels of 0 and 1 have, or an additive mask."""
    return array.size > 5 and 1 < len(np.unique(array.ravel()[:4096].astype(np.float64))) <= 2
