"""A small engine in another tradition: [in, out] weights, NHWC images, a summed loss, float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray


class Layer:
    def __init__(self, **params: Array) -> None:
        self.params = params
        self.grads = {name: np.zeros_like(values) for name, values in params.items()}


class Dense(Layer):
    def forward(self, x: Array) -> Array:
        self.x = x
        return x @ self.params["weight"] + self.params["bias"]

    def backward(self, dy: Array) -> Array:
        rows, drows = self.x.reshape(-1, self.x.shape[-1]), dy.reshape(-1, dy.shape[-1])
        self.grads["weight"] += rows.T @ drows
        self.grads["bias"] += drows.sum(axis=0)
        return dy @ self.params["weight"].T


class Relu(Layer):
    def forward(self, x: Array) -> Array:
        self.open = x > 0
        return x * self.open

    def backward(self, dy: Array) -> Array:
        return dy * self.open


class Flatten(Layer):
    def forward(self, x: Array) -> Array:
        self.shape = x.shape
        return x.reshape(len(x), -1)

    def backward(self, dy: Array) -> Array:
        return dy.reshape(self.shape)


class Conv(Layer):
    """x[N, H, W, C] and weight[kh, kw, C, O], with no padding."""

    def __init__(self, stride: int, **params: Array) -> None:
        super().__init__(**params)
        self.stride = stride

    def forward(self, x: Array) -> Array:
        weight, step = self.params["weight"], self.stride
        self.shape = x.shape
        self.windows = sliding_window_view(x, weight.shape[:2], axis=(1, 2))[:, ::step, ::step]
        return np.einsum("nhwcij,ijco->nhwo", self.windows, weight) + self.params["bias"]

    def backward(self, dy: Array) -> Array:
        weight, step = self.params["weight"], self.stride
        self.grads["weight"] += np.einsum("nhwcij,nhwo->ijco", self.windows, dy)
        self.grads["bias"] += dy.sum(axis=(0, 1, 2))
        dx, (_, height, width, _) = np.zeros(self.shape), dy.shape
        for i, j in np.ndindex(weight.shape[:2]):
            dx[:, i::step, j::step][:, :height, :width] += dy @ weight[i, j].T
        return dx


class MaxPool(Layer):
    """Windows that do not overlap. Tied cells share the gradient evenly."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Array) -> Array:
        k, (n, height, width, c) = self.size, x.shape
        self.shape = x.shape
        windows = x[:, : height // k * k, : width // k * k].reshape(n, height // k, k, -1, k, c)
        y = windows.max(axis=(2, 4), keepdims=True)
        winners = windows == y
        self.share = winners / winners.sum(axis=(2, 4), keepdims=True)
        return y[:, :, 0, :, 0]

    def backward(self, dy: Array) -> Array:
        n, height, width, c = dy.shape
        dx, k = np.zeros(self.shape), self.size
        cells = self.share * dy[:, :, None, :, None]
        dx[:, : height * k, : width * k] = cells.reshape(n, height * k, width * k, c)
        return dx


def softmax_loss(logits: Array, labels: Array) -> tuple[float, Array]:
    """The summed cross-entropy, and its gradient."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    one_hot = labels[:, None] == np.arange(logits.shape[1])
    return -log_p[one_hot].sum(), np.exp(log_p) - one_hot
