"""The built-in adapter's functions for the audit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.conformance.engines.builtin.models import loaded
from backcheck.conformance.engines.builtin.operations import Arrays, views
from backcheck.impl import checkpoint, data

SHUFFLING = np.random.default_rng(0)


def init_glorot(fan_in: int, fan_out: int) -> np.ndarray:
    return impl.glorot((fan_out, fan_in), np.random.default_rng(0))


def init_he(fan_in: int, fan_out: int) -> np.ndarray:
    return impl.he((fan_out, fan_in), np.random.default_rng(0))


def init_linear(fan_in: int, fan_out: int, init: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    return impl.Linear(fan_in, fan_out, init=getattr(impl, init), rng=rng).weight.data


def train_with_loss(loss: str) -> None:
    criterion: Any = {"mse": impl.MSE, "accuracy": impl.Accuracy}[loss]()
    model, ones = impl.Linear(1, 1), np.ones((2, 1), np.float32)
    impl.TrainStep(model, criterion, impl.SGD(model.parameters(), 0.1))(ones, ones)


def batches(x: np.ndarray, y: np.ndarray, batch_size: int, shuffle: bool) -> Iterator[data.Batch]:
    return data.batches(x, y, batch_size, SHUFFLING if shuffle else None)


def read_idx(path: str) -> np.ndarray:
    return data.read_idx(path)


def save_model(params: Arrays, path: str) -> None:
    checkpoint.save_checkpoint(path, _mlp(params))


def load_model(params: Arrays, path: str) -> Arrays:
    model = _mlp(params)
    checkpoint.load_checkpoint(path, model)
    return views(model, "data")


def value_bytes() -> int:
    return impl.Linear(1, 1).weight.data.itemsize


def _mlp(params: Arrays) -> impl.Sequential:
    hidden, inputs = params["0.weight"].shape
    return loaded(impl.mlp([inputs, hidden, len(params["2.weight"])]), params)
