"""Losses. Each is a mean, and gives its gradient with respect to the prediction."""

from abc import ABC, abstractmethod

import numpy as np

from backcheck.impl.arrays import Array, check_indices
from backcheck.impl.layers.activations import sigmoid


class Loss(ABC):
    @abstractmethod
    def forward(self, prediction: Array, target: Array) -> np.floating:
        """The mean loss, in the prediction's dtype."""

    @abstractmethod
    def backward(self) -> Array:
        """The gradient of the last `forward`."""

    def count(self, target: Array) -> int:
        """How many terms the mean is taken over: this batch's weight among others."""
        return target.size


def _matching(target: Array, prediction: Array) -> Array:
    """The target in the prediction's dtype. Shapes [N, 1] and [N] would broadcast to [N, N]."""
    if target.shape != prediction.shape:
        raise ValueError(f"the prediction has shape {prediction.shape}, the target {target.shape}")
    return target.astype(prediction.dtype, casting="same_kind", copy=False)


class MSE(Loss):
    # mean (p - t)²
    def forward(self, prediction: Array, target: Array) -> np.floating:
        self.error = prediction - _matching(target, prediction)
        return np.mean(self.error * self.error)

    # 2 (p - t) / N
    def backward(self) -> Array:
        return self.error * (2 / self.error.size)


class MAE(Loss):
    # mean |p - t|
    def forward(self, prediction: Array, target: Array) -> np.floating:
        self.error = prediction - _matching(target, prediction)
        return np.mean(np.abs(self.error))

    # sign(p - t) / N
    def backward(self) -> Array:
        return np.sign(self.error) / self.error.size


class BCEWithLogits(Loss):
    # mean (max(x, 0) - x t + log(1 + exp(-|x|))), which never takes the log of a rounded 0
    def forward(self, prediction: Array, target: Array) -> np.floating:
        self.logits, self.target = x, t = prediction, _matching(target, prediction)
        return np.mean(np.maximum(x, 0) - x * t + np.log1p(np.exp(-np.abs(x))))

    # (sigmoid(x) - t) / N
    def backward(self) -> Array:
        return (sigmoid(self.logits) - self.target) / self.logits.size


class CrossEntropy(Loss):
    """Softmax and negative log-likelihood in one, for logits[..., C] and class indices[...].

    Targets equal to `ignore_index` do not count. If none counts, the loss is NaN and the gradient
    is zero, as in PyTorch.
    """

    def __init__(self, ignore_index: int = -100) -> None:
        self.ignore_index = ignore_index

    # mean (log Σ exp(z) - z[target]),  z = x - max x
    def forward(self, prediction: Array, target: Array) -> np.floating:
        if target.shape != prediction.shape[:-1]:
            raise ValueError(f"the logits have shape {prediction.shape}, the target {target.shape}")
        self.shape = prediction.shape
        logits, target = prediction.reshape(-1, self.shape[-1]), target.ravel()
        self.counted = target != self.ignore_index
        (rows,) = self.counted.nonzero()
        self.answers = rows, target[rows]
        check_indices(self.answers[1], logits.shape[1], "target")
        shifted = logits - logits.max(axis=1, keepdims=True)
        self.exp = np.exp(shifted)
        self.total = self.exp.sum(axis=1)
        if not len(rows):
            return logits.dtype.type(np.nan)
        return (np.log(self.total[rows]) - shifted[self.answers]).sum() / len(rows)

    # (softmax(x) - one_hot(target)) / N on the N rows that count, 0 on the others
    def backward(self) -> Array:
        count = max(len(self.answers[0]), 1)
        dx = self.exp * (self.counted / (self.total * count))[:, None]
        dx[self.answers] -= 1 / count
        return dx.reshape(self.shape)

    def count(self, target: Array) -> int:
        return int(np.count_nonzero(target != self.ignore_index))
