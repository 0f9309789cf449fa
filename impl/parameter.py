"""A trainable array with its gradient, and many of them packed into one."""

from collections.abc import Iterable

import numpy as np

from backcheck.impl.arrays import Array


class Parameter:
    """Values and their gradient. Both may move into a flat buffer, so keep no alias of either."""

    def __init__(self, data: Array) -> None:
        self.data = np.asarray(data, order="C")
        self.grad = np.zeros(data.shape, data.dtype)


class ParameterPack:
    """Parameters laid end to end, so that one NumPy call reaches all of them."""

    def __init__(self, params: Iterable[Parameter]) -> None:
        self.params = list(dict.fromkeys(params))
        if not self.params:
            raise ValueError("there are no parameters to train")
        self._pack()

    def flat(self) -> Parameter:
        """All parameters as one vector, of which each is a view."""
        data, grad = self._flat.data, self._flat.grad
        for param in self.params:
            # `astype`, a deep copy or a second optimizer moves a parameter elsewhere.
            if param.data.base is not data or param.grad.base is not grad:
                self._pack()
                break
        return self._flat

    def views(self, vector: Array) -> list[Array]:
        """Cut a vector laid out like `flat()` into one view for each parameter."""
        ends = np.cumsum([param.data.size for param in self.params])
        pieces = np.split(vector, ends[:-1])
        return [piece.reshape(p.data.shape) for piece, p in zip(pieces, self.params, strict=True)]

    def _pack(self) -> None:
        flat = Parameter(np.concatenate([p.data.ravel() for p in self.params], casting="no"))
        views = zip(self.params, self.views(flat.data), self.views(flat.grad), strict=True)
        for param, data, grad in views:
            grad[...] = param.grad
            param.data, param.grad = data, grad
        self._flat = flat
