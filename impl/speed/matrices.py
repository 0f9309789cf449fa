"""Reshapes, products and means that give NumPy's results sooner when rows are short.

NumPy pays a fixed cost for each run of consecutive values. Where the rows are short and many, an
array stored by columns (Fortran order) has a few long runs instead.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from backcheck.impl.arrays import Array


def as_rows(x: Array, dtype: DTypeLike) -> Array:
    """[..., D] -> [N, D]"""
    rows = x.reshape(-1, x.shape[-1])
    return np.asarray(rows, dtype, order="F" if _is_tall_and_narrow(*rows.shape) else "K")


def matmul(a: Array, b: Array) -> Array:
    """a[M, K] @ b[K, N]"""
    return np.matmul(a, b, order="F") if _is_tall_and_narrow(len(a), b.shape[1]) else a @ b


def row_means(rows: Array) -> Array:
    """rows[N, D].mean(axis=1, keepdims=True), as a product with a column of 1 / D."""
    return rows.dot(_averaging_column(rows.shape[1], rows.dtype))


def batched_matmul(a: Array, b: Array) -> Array:
    """a[B, H, M, K] @ b[B, H, K, N]

    `@` makes one BLAS call for each matrix. For many tiny ones, einsum along the batch is faster.
    """
    batch, heads, rows, inner = a.shape
    if batch * heads >= 64 and rows * inner * b.shape[3] <= 256:
        return np.einsum("bhmk,bhkn->bhmn", _batch_innermost(a), _batch_innermost(b), order="F")
    return a @ b


def _is_tall_and_narrow(rows: int, columns: int) -> bool:
    return rows >= 512 and columns <= 32


def _batch_innermost(x: Array) -> Array:
    return x if x.strides[0] == x.itemsize else np.asfortranarray(x)


@lru_cache(maxsize=64)
def _averaging_column(length: int, dtype: np.dtype) -> Array:
    return np.full((length, 1), 1 / length, dtype)
