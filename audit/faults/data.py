"""Faults of batches, readers, checkpoints and packaging."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from backcheck import impl
from backcheck.audit.behaviour import packaging
from backcheck.audit.faults.tools import Array, Right
from backcheck.audit.records import instead_of
from backcheck.impl import checkpoint, data


@instead_of(data, "batches")
def whole_set_each_time(right: Right, x: Array, y: Array, *options: Any) -> Iterator[Any]:
    return ((x, y) for _ in right(x, y, *options))


@instead_of(data, "batches")
def starts_count_elements(_: Right, x: Array, y: Array, size: int) -> Iterator[Any]:
    return ((x[start : start + size], y[start : start + size]) for start in range(0, x.size, size))


@instead_of(data, "batches")
def all_batches_up_front(right: Right, *arguments: Any) -> list[Any]:
    return list(right(*arguments))


@instead_of(data, "read_idx")
def images_transposed(right: Right, path: Path) -> Any:
    return right(path).swapaxes(1, 2)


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


@instead_of(data, "normalize")
def double_precision(_: Right, images: Array) -> Array:
    return images / 255


@instead_of(checkpoint, "load_checkpoint")
def biases_not_loaded(right: Right, path: Path, model: impl.Layer, optimizer: Any) -> None:
    before = model.state_dict()
    right(path, model, optimizer)
    model.load_state_dict(
        model.state_dict() | {n: a for n, a in before.items() if n.endswith("bias")}
    )


@instead_of(checkpoint, "load_checkpoint")
def statistics_not_loaded(right: Right, path: Path, model: impl.Layer, optimizer: Any) -> None:
    before = model.state_dict()
    right(path, model, optimizer)
    model.load_state_dict(before | {name: p.data for name, p in model.named_parameters().items()})


@instead_of(checkpoint, "load_checkpoint")
def optimizer_not_loaded(right: Right, path: Path, model: impl.Layer, _: Any) -> None:
    right(path, model)


@instead_of(packaging, "shipped_files")
def developers_path(right: Right) -> Iterator[tuple[str, str]]:
    line = f"sys.path.append('{PurePosixPath('/', 'Users', 'someone', 'lib')}')\n"
    return ((name, text + line * (name == "impl/__init__.py")) for name, text in right())
