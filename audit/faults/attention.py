from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right
from backcheck.audit.records import instead_of


@instead_of(impl.Attention, "forward")
def scaled_by_model_width(right: Right, self: Any, q: Array, *others: Any) -> Any:
    return right(self, q * q.shape[1] ** -0.5, *others)


@instead_of(impl.Attention, "forward")
def heads_merged_by_reshape(right: Right, self: Any, *inputs: Any) -> Any:
    y = right(self, *inputs)
    batch, heads, length, size = y.shape
    return y.reshape(batch, length, heads, size).swapaxes(
        1, 2
    )  # the layer's own swap undoes this one


@instead_of(impl.Attention, "forward")
def masked_row_is_nan(
    right: Right, self: Any, q: Array, k: Array, v: Array, mask: Any = None, start: int = 0
) -> Any:
    y = right(self, q, k, v, mask, start)
    return y if mask is None else np.where(mask.any(axis=-1, keepdims=True), y, np.nan)
