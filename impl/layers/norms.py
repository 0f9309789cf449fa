"""Normalization over the features of one sample, or over the batch."""

import numpy as np

from backcheck.impl.arrays import Array, as_rows, column_sums, constant, from_planes, to_planes
from backcheck.impl.layers.base import Layer
from backcheck.impl.parameter import Parameter


class LayerNorm(Layer):
    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.weight = Parameter(np.ones(width, np.float32))
        self.bias = Parameter(np.zeros(width, np.float32))
        self.eps = float(eps)

    # x[..., D] -> y = x̂ w + b,  x̂ = (x - mean) / √(var + eps), over the last axis
    def forward(self, x: Array) -> Array:
        weight = self.weight.data
        rows = as_rows(x, weight.dtype)
        average = constant(len(weight), 1 / len(weight), weight.dtype)
        x_hat = rows - rows.dot(average)[:, None]
        y = x_hat * x_hat
        self.std = np.sqrt(y.dot(average) + self.eps)[:, None]
        x_hat /= self.std
        self.x_hat = x_hat
        np.multiply(x_hat, weight, out=y)
        y += self.bias.data
        return y.reshape(x.shape)

    # dw = Σ dy x̂,  db = Σ dy
    # dx = (dy w - mean(dy w) - x̂ mean(dy w x̂)) / √(var + eps)
    def backward(self, dy: Array) -> Array:
        weight, x_hat = self.weight.data, self.x_hat
        rows = as_rows(dy, weight.dtype)
        product = rows * x_hat
        self.weight.grad += column_sums(product)
        self.bias.grad += column_sums(rows)
        weighted_average = weight / len(weight)
        dx = rows * weight
        dx -= rows.dot(weighted_average)[:, None]
        dx -= np.multiply(x_hat, product.dot(weighted_average)[:, None], out=product)
        dx /= self.std
        return dx.reshape(dy.shape)


class RMSNorm(Layer):
    """LayerNorm with no mean and no bias (Zhang and Sennrich, 2019)."""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.weight = Parameter(np.ones(width, np.float32))
        self.eps = float(eps)

    # x[..., D] -> y = x̂ w,  x̂ = x / √(mean(x²) + eps), over the last axis
    def forward(self, x: Array) -> Array:
        weight = self.weight.data
        rows = as_rows(x, weight.dtype)
        self.rms = np.sqrt(np.vecdot(rows, rows) / len(weight) + self.eps)[:, None]
        self.x_hat = rows / self.rms
        return (self.x_hat * weight).reshape(x.shape)

    # dw = Σ dy x̂,  dx = (dy w - x̂ mean(dy w x̂)) / √(mean(x²) + eps)
    def backward(self, dy: Array) -> Array:
        weight = self.weight.data
        rows = as_rows(dy, weight.dtype)
        product = rows * self.x_hat
        self.weight.grad += column_sums(product)
        dx = rows * weight
        dx -= self.x_hat * product.dot(weight / len(weight))[:, None]
        dx /= self.rms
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
            self.centred = rows - mean[:, None]
            var = np.vecdot(self.centred, self.centred) / count
            self.running_mean += self.momentum * (mean - self.running_mean)
            self.running_var += self.momentum * (var * (count / (count - 1)) - self.running_var)
        else:
            self.centred, var = rows - self.running_mean[:, None], self.running_var
        self.inverse_std = 1 / np.sqrt(var + self.eps)
        y = self.centred * (self.weight.data * self.inverse_std)[:, None]
        y += self.bias.data[:, None]
        return from_planes(y.reshape(to_planes(x).shape))

    # dw = Σ dy x̂,  db = Σ dy
    # dx = (dy - db / M - x̂ dw / M) w / √(var + eps); running statistics leave only the first term
    def backward(self, dy: Array) -> Array:
        rows = self._channel_rows(dy)
        count = rows.shape[1]
        dweight = np.vecdot(rows, self.centred) * self.inverse_std
        dbias = rows.sum(axis=1)
        self.weight.grad += dweight
        self.bias.grad += dbias
        if self.used_batch_statistics:
            dx = self.centred * (dweight * self.inverse_std / -count)[:, None]
            dx += rows
            dx -= (dbias / count)[:, None]
        else:
            dx = rows.copy()
        dx *= (self.weight.data * self.inverse_std)[:, None]
        return from_planes(dx.reshape(to_planes(dy).shape))

    # [N, C, ...] -> [C, M], which is free for what Conv2D returns
    def _channel_rows(self, x: Array) -> Array:
        channels = len(self.weight.data)
        if x.ndim < 2 or x.shape[1] != channels:
            raise ValueError(f"BatchNorm expects shape [N, {channels}, ...], not {list(x.shape)}")
        return to_planes(np.asarray(x, self.weight.data.dtype)).reshape(channels, -1)
