"""Scaled dot-product attention, and the multi-head layer around it."""

from functools import lru_cache

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.initializers import Initializer, glorot
from backcheck.impl.layers.activations import softmax_in_place
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.layers.linear import Linear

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
        (batch, heads, queries, depth), keys = q.shape, k.shape[2]
        if mask is not None:
            if mask.dtype != bool:
                raise TypeError(f"the attention mask must be boolean, not {mask.dtype}")
            hidden = np.broadcast_to(~mask, (batch, heads, queries, keys))
        self.tiny = batch * heads >= 64 and queries * keys * depth <= 256
        if self.tiny:
            q, k, v = map(np.asfortranarray, (q, k, v))
        self.scale = np.array(depth**-0.5, q.dtype)
        self.q, self.k, self.v = q, k, v
        self.blocks = []
        y = np.empty_like(q, shape=(batch, heads, queries, v.shape[3]))
        for first in range(0, queries, QUERY_BLOCK):
            rows = slice(first, first + QUERY_BLOCK)
            seen = slice(start + rows.stop if self.causal and rows.stop < queries else keys)
            # q kᵀ as (k qᵀ)ᵀ: NumPy reduces across rows of memory faster than along short ones.
            scores = self._product(k[:, :, seen], q[:, :, rows].mT).mT
            scores *= self.scale
            if self.causal:
                diagonal = scores[..., start + first :]
                diagonal += _causal_bias(diagonal.shape[2:], q.dtype)
            if mask is not None:
                np.copyto(scores, -np.inf, where=hidden[:, :, rows, seen])
            p = softmax_in_place(scores)
            self._product(p, v[:, :, seen], out=y[:, :, rows])
            self.blocks.append((rows, seen, p))
        return y

    # dv = pᵀ dy,  dp = dy vᵀ,  ds = p (dp - Σ dp p) / √d,  dq = ds k,  dk = dsᵀ q
    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        q, k, v = self.q, self.k, self.v
        dy = np.asarray(dy, q.dtype, "F" if self.tiny else "K")
        dq, dk, dv = np.empty_like(q), np.empty_like(k), np.empty_like(v)
        for rows, seen, p in reversed(self.blocks):
            ds = self._product(v[:, :, seen], dy[:, :, rows].mT).mT
            ds -= np.einsum("bhqk,bhqk->bhq", ds, p)[..., None]
            ds *= p
            ds *= self.scale
            self._product(ds, k[:, :, seen], out=dq[:, :, rows])
            if rows.stop >= q.shape[2]:  # the last block saw every key, so it starts the sums
                self._product(ds.mT, q[:, :, rows], out=dk)
                self._product(p.mT, dy[:, :, rows], out=dv)
            else:
                dk[:, :, seen] += self._product(ds.mT, q[:, :, rows])
                dv[:, :, seen] += self._product(p.mT, dy[:, :, rows])
        return dq, dk, dv

    # a[B, H, i, j] b[B, H, j, k]. `matmul` makes one BLAS call for each of the B·H matrices. Many
    # tiny ones are kept in Fortran order instead, where einsum's inner loop runs along the batch.
    def _product(self, a: Array, b: Array, out: Array | None = None) -> Array:
        if self.tiny:
            return np.einsum("bhij,bhjk->bhik", a, b, out=out, order="F")
        return np.matmul(a, b, out=out)


# [Tq, Tk]: -∞ where the key comes after the query, else 0
@lru_cache(maxsize=16)
def _causal_bias(shape: tuple[int, int], dtype: np.dtype) -> Array:
    return np.asfortranarray(np.triu(np.full(shape, -np.inf, dtype), 1))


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
