"""Array helpers that several layers and losses share."""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

Array = np.ndarray

# NumPy pays for every run of memory that it starts, so a tall, narrow matrix is kept by columns.
TALL, NARROW = 512, 32


@lru_cache(maxsize=64)
def constant(length: int, value: float, dtype: DTypeLike) -> Array:
    """A read-only vector of one value. BLAS multiplies by it faster than NumPy sums an axis."""
    vector = np.full(length, value, dtype)
    vector.flags.writeable = False
    return vector


def as_rows(x: Array, dtype: DTypeLike) -> Array:
    """[..., D] -> [N, D]"""
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) >= TALL and rows.shape[1] <= NARROW:
        return np.asfortranarray(rows, dtype)
    return rows if rows.dtype is dtype else rows.astype(dtype, copy=False)


def matmul(a: Array, b: Array) -> Array:
    """a[M, K] b[K, N], by the quickest call for its size."""
    rows, columns = len(a), b.shape[1]
    # `dot` starts in half the time, and has BLAS do an outer product too, but clears its output.
    if (rows < TALL and rows * columns <= 8192) or len(b) == 1:
        return a.dot(b)
    return np.matmul(a, b, order="F" if rows >= TALL and columns <= NARROW else "C")


def column_sums(rows: Array) -> Array:
    """[N, D] -> [D]"""
    return constant(len(rows), 1, rows.dtype).dot(rows)


def to_planes(x: Array) -> Array:
    """View x[N, C, ...] in the order that the image layers keep in memory.

    That is [C, 1, ..., N]: with the batch innermost, any slice of the picture is made of long runs.
    A batch too small for that is laid out as [C, N, ..., 1].
    """
    grouped = x[None] if len(x) >= 12 else x[:, None]
    return grouped.transpose(2, 0, *range(3, grouped.ndim), 1)


def from_planes(planes: Array) -> Array:
    """The reverse of `to_planes`, also a view."""
    grouped = planes.transpose(1, -1, 0, *range(2, planes.ndim - 1))
    return grouped.reshape(-1, *grouped.shape[2:])


def check_floats(x: Array) -> None:
    """Refuse integers where they would silently wrap around or be truncated."""
    if x.dtype.kind != "f":
        raise TypeError(f"expected floating-point values, not {x.dtype}")


def check_indices(indices: Array, size: int, what: str) -> None:
    """Refuse anything but integers in 0..size-1: NumPy would count a negative one from the end."""
    if indices.dtype.kind not in "iu":
        raise TypeError(f"each {what} must be an integer, not {indices.dtype}")
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        raise ValueError(f"{what} {outside[0]} is outside 0..{size - 1}")
