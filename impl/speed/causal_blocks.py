"""Causal attention on long sequences, without the scores that the mask would discard."""

from dataclasses import dataclass

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.attention import Attention

QUERIES_PER_BLOCK = 64


@dataclass
class Block:
    queries: slice
    keys: slice
    attention: Attention


class CausalAttentionInBlocks(Attention):
    """Runs a plain Attention for each block of queries, on the keys up to its last query.

    That nearly halves the work and the memory, and a block's scores fit the processor's cache.
    """

    def __init__(self) -> None:
        super().__init__(causal=True)

    def forward(  # type: ignore[override]
        self, q: Array, k: Array, v: Array, mask: Array | None = None, start: int = 0
    ) -> Array:
        self.blocks: list[Block] = []
        if q.shape[2] <= QUERIES_PER_BLOCK or mask is not None:
            return super().forward(q, k, v, mask, start)
        self.q, self.k, self.v = q, k, v
        outputs = []
        for first in range(0, q.shape[2], QUERIES_PER_BLOCK):
            last = first + QUERIES_PER_BLOCK
            block = Block(slice(first, last), slice(start + last), Attention(causal=True))
            inputs = q[:, :, block.queries], k[:, :, block.keys], v[:, :, block.keys]
            outputs.append(block.attention.forward(*inputs, None, start + first))
            self.blocks.append(block)
        return np.concatenate(outputs, axis=2)

    def backward(self, dy: Array) -> tuple[Array, Array, Array]:
        if not self.blocks:
            return super().backward(dy)
        dq, dk, dv = (np.zeros(x.shape, x.dtype) for x in (self.q, self.k, self.v))
        for block in self.blocks:
            block_dq, block_dk, block_dv = block.attention.backward(dy[:, :, block.queries])
            dq[:, :, block.queries] = block_dq
            dk[:, :, block.keys] += block_dk
            dv[:, :, block.keys] += block_dv
        return dq, dk, dv
