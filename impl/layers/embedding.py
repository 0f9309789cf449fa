"""A table of vectors, one for each token."""

import numpy as np

from backcheck.impl.arrays import Array, check_indices
from backcheck.impl.initializers import Initializer, normal
from backcheck.impl.layers.base import Layer
from backcheck.impl.parameter import Parameter


class Embedding(Layer):
    def __init__(
        self,
        vocab: int,
        width: int,
        rng: np.random.Generator | None = None,
        init: Initializer = normal,
    ) -> None:
        self.weight = Parameter(init((vocab, width), np.random.default_rng(rng)))

    # ids[...], W[V, D] -> y[..., D] = W[ids]
    def forward(self, ids: Array) -> Array:
        check_indices(ids, len(self.weight.data), "token id")
        self.ids = ids.astype(np.intp)
        return self.weight.data.take(self.ids, axis=0)

    # dW[v] = Σ dy over every position whose id is v
    # `grad[ids] += dy` would count a repeated id once. `add.at` is fastest on flat indices.
    def backward(self, dy: Array) -> None:
        width = self.weight.data.shape[1]
        cells = self.ids.reshape(-1, 1) * width + np.arange(width)
        np.add.at(self.weight.grad.reshape(-1), cells.ravel(), dy.ravel())
