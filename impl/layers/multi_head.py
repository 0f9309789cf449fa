"""Self-attention with several heads: the projections around Attention."""

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.initializers import Initializer, glorot
from backcheck.impl.layers.attention import Attention
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.layers.linear import Linear
from backcheck.impl.layers.rope import RoPE
from backcheck.impl.speed.causal_blocks import CausalAttentionInBlocks


class MultiHeadAttention(Layer):
    """Self-attention on x[B, T, D]. The rows of `qkv.weight` are all of Wq, then Wk, then Wv.

    With `kv_heads`, groups of query heads share their keys and values. With `rope_base`, queries
    and keys are rotated by their positions.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        causal: bool = False,
        bias: bool = False,
        rng: np.random.Generator | None = None,
        init: Initializer = glorot,
        kv_heads: int | None = None,
        rope_base: float | None = None,
    ) -> None:
        if heads < 1 or width % heads:
            raise ValueError(f"a width of {width} cannot be divided among {heads} heads")
        kv_heads = heads if kv_heads is None else kv_heads
        if kv_heads < 1 or heads % kv_heads:
            raise ValueError(f"{heads} heads cannot be divided among {kv_heads} key/value heads")
        self.heads, self.kv_heads, self.depth = heads, kv_heads, width // heads
        self.qkv = Linear(width, (heads + 2 * kv_heads) * self.depth, bias, init, rng)
        self.rope_q = None if rope_base is None else RoPE(rope_base)
        self.rope_k = None if rope_base is None else RoPE(rope_base)
        self.attention = CausalAttentionInBlocks() if causal else Attention()
        self.out = Linear(width, width, bias, init, rng)

    def forward(self, x: Array, mask: Array | None = None) -> Array:
        q, k, v = self._project(x, start=0)
        return self.out.forward(self._merge_heads(self.attention.forward(q, k, v, mask)))

    def backward(self, dy: Array) -> Array:
        dq, dk, dv = self.attention.backward(self._split_heads(self.out.backward(dy)))
        if self.rope_q and self.rope_k:
            dq, dk = self.rope_q.backward(dq), self.rope_k.backward(dk)
        return self.qkv.backward(self._merge_heads(dq, dk, dv))

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        q, k, v = self._project(x, start=cache.length)
        k, v = cache.append(self, k, v)
        y = self.attention.forward(q, k, v, start=cache.length)
        return self.out.forward(self._merge_heads(y))

    # x[B, T, D] -> q[B, H, T, d], and k, v[B, H_kv, T, d]
    def _project(self, x: Array, start: int) -> tuple[Array, Array, Array]:
        heads = self._split_heads(self.qkv.forward(x))
        first_k, first_v = self.heads, self.heads + self.kv_heads
        q, k, v = heads[:, :first_k], heads[:, first_k:first_v], heads[:, first_v:]
        if self.rope_q and self.rope_k:
            q, k = self.rope_q.forward(q, start), self.rope_k.forward(k, start)
        return q, k, v

    # [B, T, H·d] -> [B, H, T, d]
    def _split_heads(self, x: Array) -> Array:
        batch, length, _ = x.shape
        return x.reshape(batch, length, -1, self.depth).swapaxes(1, 2)

    # [B, H, T, d] -> [B, T, H·d], with the heads of several arrays side by side
    def _merge_heads(self, *parts: Array) -> Array:
        batch, _, length, _ = parts[0].shape
        return np.concatenate(parts, axis=1).swapaxes(1, 2).reshape(batch, length, -1)
