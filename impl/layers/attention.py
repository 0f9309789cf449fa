"""Scaled dot-product attention, and the multi-head layer around it."""

from functools import lru_cache

import numpy as np

from impl.arrays import Array
from impl.initializers import Initializer, glorot
from impl.layers.activations import softmax_in_place
from impl.layers.base import Layer
from impl.layers.cache import KeyValueCache
from impl.layers.linear import Linear

QUERY_BLOCK = 64


class Attention(Layer):
    """y = softmax(q kᵀ / √d) v, for q[B, H, Tq, d] and k, v[B, H, Tk, d].

    Queries are taken a block at a time. A block's scores stay in the processor's cache, and a
    causal block skips the keys that none of its queries may see.
    """

    def __init__(self, causal: bool = False) -> None:
        self.causal = causal

    def forward(  # type: ignore[override]
        self, q: Array, k: Array, v: Array, mask: Array | None = None, start: int = 0
    ) -> Array:
        """`mask` is True where a query may see a key. `start` is the first query's position."""
        queries, keys = q.shape[2], k.shape[2]
        if mask is not None:
            if mask.dtype != bool:
                raise TypeError(f"the attention mask must be boolean, not {mask.dtype}")
            hidden = np.broadcast_to(~mask, (*q.shape[:3], keys)).transpose(3, 0, 1, 2)
        self.scale = q.shape[3] ** -0.5
        self.q, self.k, self.v = q * self.scale, k, v
        self.blocks = []
        y = np.empty_like(q, shape=(*q.shape[:3], v.shape[3]))
        for first in range(0, queries, QUERY_BLOCK):
            rows = slice(first, min(first + QUERY_BLOCK, queries))
            seen = slice(start + rows.stop if self.causal else keys)
            scores = _dot_products(k[:, :, seen], self.q[:, :, rows])
            if self.causal:
                diagonal = scores[start + first :]
                diagonal += _causal_bias(len(diagonal), rows.stop - first, q.dtype)
            if mask is not None:
                np.copyto(scores, -np.inf, where=hidden[seen, :, :, rows])
            p = softmax_in_place(scores, axis=0)
            np.matmul(p.transpose(1, 2, 3, 0), v[:, :, seen], out=y[:, :, rows])
            self.blocks.append((rows, seen, p))
        return y

    # dv = pᵀ dy,  dp = dy vᵀ,  ds = p (dp - Σ dp p),  dq = ds k / √d,  dk = dsᵀ q / √d
    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        q, k, v = self.q, self.k, self.v
        dq, dk, dv = np.empty_like(q), np.zeros(k.shape, k.dtype), np.zeros(v.shape, v.dtype)
        for rows, seen, p in self.blocks:
            dv[:, :, seen] += p.transpose(1, 2, 0, 3) @ dy[:, :, rows]
            ds = _dot_products(v[:, :, seen], dy[:, :, rows])
            ds -= np.einsum("kbhq,kbhq->bhq", ds, p)
            ds *= p
            np.matmul(ds.transpose(1, 2, 3, 0), k[:, :, seen], out=dq[:, :, rows])
            dk[:, :, seen] += ds.transpose(1, 2, 0, 3) @ q[:, :, rows]
        dq *= self.scale
        return dq, dk, dv


# keys[B, H, Tk, d], queries[B, H, Tq, d] -> [Tk, B, H, Tq]
# With the keys outermost, softmax works on long contiguous rows however short the sequence is.
def _dot_products(keys: Array, queries: Array) -> Array:
    products = np.empty((keys.shape[2], *queries.shape[:3]), keys.dtype)
    np.matmul(keys, queries.swapaxes(2, 3), out=products.transpose(1, 2, 0, 3))
    return products


# [Tk, 1, 1, Tq]: -∞ where the key comes after the query, else 0
@lru_cache(maxsize=16)
def _causal_bias(keys: int, queries: int, dtype: np.dtype) -> Array:
    return np.tril(np.full((keys, queries), -np.inf, dtype), -1)[:, None, None]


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
        self.attention = Attention(causal)
        self.out = Linear(width, width, bias, init, rng)

    def forward(self, x: Array, mask: Array | None = None) -> Array:
        q, k, v = self._split_heads(self.qkv.forward(x), parts=3)
        return self.out.forward(self._merge_heads(self.attention.forward(q, k, v, mask)))

    def backward(self, dy: Array) -> Array:
        (dheads,) = self._split_heads(self.out.backward(dy), parts=1)
        dqkv = np.concatenate([d.swapaxes(1, 2) for d in self.attention.backward(dheads)], axis=2)
        return self.qkv.backward(dqkv.reshape(*dy.shape[:2], -1))

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        q, k, v = self._split_heads(self.qkv.forward(x), parts=3)
        k, v = cache.append(self, k, v)
        y = self.attention.forward(q, k, v, start=cache.length)
        return self.out.forward(self._merge_heads(y))

    # [B, T, parts·H·d] -> [parts, B, H, T, d]
    def _split_heads(self, x: Array, parts: int) -> Array:
        batch, length, _ = x.shape
        return x.reshape(batch, length, parts, self.heads, -1).transpose(2, 0, 3, 1, 4)

    # [B, H, T, d] -> [B, T, H·d]
    def _merge_heads(self, y: Array) -> Array:
        batch, _, length, _ = y.shape
        return y.swapaxes(1, 2).reshape(batch, length, -1)
