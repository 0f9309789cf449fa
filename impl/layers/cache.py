"""The keys and values of past positions, so that decoding does not compute them again."""

import numpy as np

from backcheck.impl.arrays import Array


class KeyValueCache:
    """Room for `capacity` positions in each attention layer, of which `length` are filled."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._stores: dict[object, Array] = {}

    def append(self, layer: object, k: Array, v: Array) -> tuple[Array, Array]:
        """Store a layer's new k and v [B, H, t, d], and return all so far [B, H, length + t, d]."""
        batch, heads, count, depth = k.shape
        if layer not in self._stores:
            self._stores[layer] = np.empty((2, batch, heads, self.capacity, depth), k.dtype)
        keys, values = self._stores[layer][:, :, :, : self.length + count]
        if len(keys) != batch:
            raise ValueError(f"the cache holds {len(keys)} sequences, not {batch}")
        keys[:, :, self.length :] = k
        values[:, :, self.length :] = v
        return keys, values
