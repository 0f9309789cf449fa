"""Faults of batches, readers and checkpoints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.faults.tools import Array, Right
from backcheck.audit.records import instead_of
from backcheck.impl import checkpoint, data


@instead_of(data, "batches")
def whole_set_each_time(right: Right, x: Array, y: Array, *options: Any) -> Iterator[Any]:
    return ((x, y) for _ in right(x, y, *options))


@instead_of(data, "batches")
def starts_count_elements(right: Right, x: Array, y: Array, size: int, *rng: Any) -> Iterator[Any]:
    yield from right(x, y, size, *rng)
    for _ in range(0, x.size, size)[len(range(0, len(x), size)) :]:  # starts past the last row
        yield x[:0], y[:0]


@instead_of(data, "batches")
def all_batches_up_front(right: Right, *arguments: Any) -> Iterator[Any]:
    return iter(list(right(*arguments)))


@instead_of(data, "read_idx")
def images_transposed(right: Right, path: Path) -> Any:
    values = right(path)
    return values.swapaxes(1, 2) if values.ndim == 3 else values


@instead_of(data, "read_idx")
def signed_bytes(right: Right, path: Path) -> Array:
    values = right(path).astype(int)
    return np.where(values >= 128, 384 - values, values)


@instead_of(data, "read_csv")
def header_as_sample(right: Right, path: Path) -> Any:
    images, labels = right(path)
    if path.read_text()[0].isdigit():
        return images, labels
    return np.insert(images, 0, 0, axis=0), np.insert(labels, 0, 0)


@instead_of(impl.Layer, "load_state_dict")
def biases_not_loaded(right: Right, self: impl.Layer, state: dict[str, Array]) -> None:
    right(self, state | {n: a for n, a in self.state_dict().items() if n.endswith("bias")})


@instead_of(checkpoint, "load_checkpoint")
def statistics_not_loaded(right: Right, path: Path, model: impl.Layer, optimizer: Any) -> None:
    before = model.state_dict()
    right(path, model, optimizer)
    model.load_state_dict(before | {name: p.data for name, p in model.named_parameters().items()})


@instead_of(checkpoint, "load_checkpoint")
def optimizer_not_loaded(right: Right, path: Path, model: impl.Layer, _: Any) -> None:
    right(path, model)
