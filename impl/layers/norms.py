"""Normalization over the features of one sample, or over the batch."""

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer
from backcheck.impl.parameter import Parameter
from backcheck.impl.speed.images import batch_first, batch_last
from backcheck.impl.speed.matrices import as_rows, row_means


class LayerNorm(Layer):
    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.weight = Parameter(np.ones(width, np.float32))
        self.bias = Parameter(np.zeros(width, np.float32))
        self.eps = float(eps)

    # x[..., D] -> y = x̂ w + b,  x̂ = (x - mean) / √(var + eps), over the last axis
    def forward(self, x: Array) -> Array:
        rows = as_rows(x, self.weight.data.dtype)
        centred = rows - row_means(rows)
        self.std = np.sqrt(row_means(centred**2) + self.eps)
        self.x_hat = centred / self.std
        return (self.x_hat * self.weight.data + self.bias.data).reshape(x.shape)

    # dw = Σ dy x̂,  db = Σ dy,  dx = (g - mean(g) - x̂ mean(g x̂)) / √(var + eps),  g = dy w
    def backward(self, dy: Array) -> Array:
        rows, x_hat = as_rows(dy, self.x_hat.dtype), self.x_hat
        self.weight.grad += (rows * x_hat).sum(axis=0)
        self.bias.grad += rows.sum(axis=0)
        g = rows * self.weight.data
        dx = (g - row_means(g) - x_hat * row_means(g * x_hat)) / self.std
        return dx.reshape(dy.shape)


class RMSNorm(Layer):
    """LayerNorm with no mean and no bias (Zhang and Sennrich, 2019)."""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.weight = Parameter(np.ones(width, np.float32))
        self.eps = float(eps)

    # x[..., D] -> y = x̂ w,  x̂ = x / √(mean(x²) + eps), over the last axis
    def forward(self, x: Array) -> Array:
        rows = as_rows(x, self.weight.data.dtype)
        self.rms = np.sqrt(row_means(rows**2) + self.eps)
        self.x_hat = rows / self.rms
        return (self.x_hat * self.weight.data).reshape(x.shape)

    # dw = Σ dy x̂,  dx = (g - x̂ mean(g x̂)) / √(mean(x²) + eps),  g = dy w
    def backward(self, dy: Array) -> Array:
        rows, x_hat = as_rows(dy, self.x_hat.dtype), self.x_hat
        self.weight.grad += (rows * x_hat).sum(axis=0)
        g = rows * self.weight.data
        dx = (g - x_hat * row_means(g * x_hat)) / self.rms
        return dx.reshape(dy.shape)


class BatchNorm(Layer):
    """Normalizes each channel of x[N, C] or x[N, C, H, W]; in eval mode, by running statistics."""

    statistics = ("running_mean", "running_var")

    def __init__(self, channels: int, momentum: float = 0.1, eps: float = 1e-5) -> None:
        self.weight = Parameter(np.ones(channels, np.float32))
        self.bias = Parameter(np.zeros(channels, np.float32))
        self.running_mean = np.zeros(channels, np.float32)
        self.running_var = np.ones(channels, np.float32)
        self.momentum = float(momentum)
        self.eps = float(eps)

    # y = x̂ w + b,  x̂ = (x - mean) / √(var + eps), over the M values of each channel
    def forward(self, x: Array) -> Array:
        rows = self._channel_rows(x)
        count = rows.shape[1]
        self.used_batch_statistics = self.training
        if self.training:
            if count < 2:
                raise ValueError("BatchNorm needs more than one value per channel in training")
            mean = rows.mean(axis=1)
            centred = rows - mean[:, None]
            var = np.vecdot(centred, centred) / count
            self.running_mean += self.momentum * (mean - self.running_mean)
            self.running_var += self.momentum * (var * (count / (count - 1)) - self.running_var)
        else:
            centred, var = rows - self.running_mean[:, None], self.running_var
        self.std = np.sqrt(var + self.eps)[:, None]
        self.x_hat = centred / self.std
        y = self.x_hat * self.weight.data[:, None] + self.bias.data[:, None]
        return batch_first(y.reshape(batch_last(x).shape))

    # dw = Σ dy x̂,  db = Σ dy,  dx = (dy - db / M - x̂ dw / M) w / √(var + eps)
    # Running statistics do not depend on x, and leave only the term dy.
    def backward(self, dy: Array) -> Array:
        rows, x_hat = self._channel_rows(dy), self.x_hat
        count = rows.shape[1]
        dweight, dbias = np.vecdot(rows, x_hat), rows.sum(axis=1)
        self.weight.grad += dweight
        self.bias.grad += dbias
        if self.used_batch_statistics:
            rows = rows - (dbias / count)[:, None] - x_hat * (dweight / count)[:, None]
        dx = rows * (self.weight.data[:, None] / self.std)
        return batch_first(dx.reshape(batch_last(dy).shape))

    # [N, C, ...] -> [C, M]
    def _channel_rows(self, x: Array) -> Array:
        channels = len(self.weight.data)
        if x.ndim < 2 or x.shape[1] != channels:
            raise ValueError(f"BatchNorm expects shape [N, {channels}, ...], not {list(x.shape)}")
        return batch_last(np.asarray(x, self.weight.data.dtype)).reshape(channels, -1)
