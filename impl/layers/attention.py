"""Scaled dot-product attention."""

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.activations import softmax, softmax_gradient
from backcheck.impl.layers.base import Layer
from backcheck.impl.speed.matrices import batched_matmul


class Attention(Layer):
    """y = softmax(q kᵀ / √d) v, for q[B, H, Tq, d] and k, v[B, H_kv, Tk, d].

    Each key/value head serves a group of H / H_kv consecutive query heads (Ainslie et al., 2023).
    """

    def __init__(self, causal: bool = False) -> None:
        self.causal = causal

    def forward(  # type: ignore[override]
        self, q: Array, k: Array, v: Array, mask: Array | None = None, start: int = 0
    ) -> Array:
        """`mask` is True where a query may see a key. `start` is the first query's position."""
        if mask is not None and mask.dtype != bool:
            raise TypeError(f"the attention mask must be boolean, not {mask.dtype}")
        self.group, leftover = divmod(q.shape[1], k.shape[1])
        if leftover:
            raise ValueError(f"{q.shape[1]} heads cannot share {k.shape[1]} key/value heads")
        k, v = _repeat_heads(k, self.group), _repeat_heads(v, self.group)
        self.q, self.k, self.v = q, k, v
        self.scale = q.shape[3] ** -0.5
        scores = batched_matmul(q, k.mT) * self.scale  # [B, H, Tq, Tk]
        if self.causal:
            key_is_later = np.arange(k.shape[2]) > start + np.arange(q.shape[2])[:, None]
            np.copyto(scores, -np.inf, where=key_is_later)
        if mask is not None:
            np.copyto(scores, -np.inf, where=~mask)
        self.p = softmax(scores)
        return batched_matmul(self.p, v)

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        dy = np.asarray(dy, self.p.dtype)
        dv = batched_matmul(self.p.mT, dy)
        dp = batched_matmul(dy, self.v.mT)
        dscores = softmax_gradient(self.p, dp) * self.scale
        dq = batched_matmul(dscores, self.k)
        dk = batched_matmul(dscores.mT, self.q)
        return dq, _sum_groups(dk, self.group), _sum_groups(dv, self.group)


# [B, H_kv, T, d] -> [B, H, T, d]
def _repeat_heads(x: Array, group: int) -> Array:
    return x if group == 1 else x.repeat(group, axis=1)


# [B, H, T, d] -> [B, H_kv, T, d]
def _sum_groups(dx: Array, group: int) -> Array:
    return dx if group == 1 else dx.reshape(len(dx), -1, group, *dx.shape[2:]).sum(axis=2)
