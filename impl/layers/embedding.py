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
        self.ids = ids
        return self.weight.data[ids]

    # dW[v] = Σ dy over every position whose id is v. `grad[ids] += dy` would count an id only once.
    def backward(self, dy: Array) -> None:
        np.add.at(self.weight.grad, self.ids, dy)
