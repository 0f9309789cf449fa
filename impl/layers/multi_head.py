"""Self-attention with several heads: the projections around Attention."""

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.initializers import Initializer, glorot
from backcheck.impl.layers.attention import Attention
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.layers.linear import Linear
from backcheck.impl.speed.causal_blocks import CausalAttentionInBlocks


class MultiHeadAttention(Layer):
    """Self-attention on x[B, T, D]. The rows of `qkv.weight` are all of Wq, then Wk, then Wv."""

    def __init__(
        self,
        width: int,
        heads: int,
        causal: bool = False,
        bias: bool = False,
        rng: np.random.Generator | None = None,
        init: Initializer = glorot,
    ) -> None:
        if heads < 1 or width % heads:
            raise ValueError(f"a width of {width} cannot be divided among {heads} heads")
        self.heads = heads
        self.qkv = Linear(width, 3 * width, bias, init, rng)
        self.attention = CausalAttentionInBlocks() if causal else Attention()
        self.out = Linear(width, width, bias, init, rng)

    def forward(self, x: Array, mask: Array | None = None) -> Array:
        self.projected = self.qkv.forward(x)
        q, k, v = self._split_heads(self.projected, parts=3)
        return self.out.forward(self._merge_heads(self.attention.forward(q, k, v, mask)))

    def backward(self, dy: Array) -> Array:
        dheads = self._split_heads(self.out.backward(dy), parts=1)[0]
        dprojected = np.empty_like(self.projected)
        parts = self._split_heads(dprojected, parts=3)
        parts[0], parts[1], parts[2] = self.attention.backward(dheads)
        return self.qkv.backward(dprojected)

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        q, k, v = self._split_heads(self.qkv.forward(x), parts=3)
        k, v = cache.append(self, k, v)
        y = self.attention.forward(q, k, v, start=cache.length)
        return self.out.forward(self._merge_heads(y))

    # [B, T, parts·H·d] -> [parts, B, H, T, d], as a view
    def _split_heads(self, x: Array, parts: int) -> Array:
        batch, length, _ = x.shape
        return x.reshape(batch, length, parts, self.heads, -1).transpose(2, 0, 3, 1, 4)

    # [B, H, T, d] -> [B, T, H·d]
    def _merge_heads(self, y: Array) -> Array:
        batch, _, length, _ = y.shape
        return y.swapaxes(1, 2).reshape(batch, length, -1)
