"""Checkpoints: safetensors files, written atomically and checked when read.

Format 1 holds the tensors "model.NAME" and "optimizer.NAME", and one header entry, "backcheck":
the JSON object {"format": 1, "crc32": ..., "metadata": {...}}. Equal state gives equal bytes.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.impl import Layer, Optimizer

FORMAT = 1
HEADER_KEY = "backcheck"

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Tensors
    metadata: dict[str, Any]

    def restore(self, model: Layer, optimizer: Optimizer | None = None) -> None:
        """Copy the state into `model` and `optimizer`. If either does not fit, neither changes."""
        if optimizer is None:
            return self._load("model", model)
        before = optimizer.state_dict()
        self._load("optimizer", optimizer)
        try:
            self._load("model", model)
        except InputError:
            optimizer.load_state_dict(before)
            raise

    def _load(self, role: str, owner: Layer | Optimizer) -> None:
        state = {
            name.removeprefix(f"{role}."): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(f"{role}.")
        }
        try:
            owner.load_state_dict(state)
        except InputError as error:
            raise InputError(f"{self.path}: does not fit the {role}: {error}") from None


def save_checkpoint(
    path: str | Path,
    model: Layer,
    optimizer: Optimizer | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write parameters, running statistics, optimizer state and `metadata`, which is JSON data."""
    from safetensors.numpy import save

    tensors = {
        f"{role}.{name}": np.asarray(tensor, order="C")  # safetensors ignores strides
        for role, owner in (("model", model), ("optimizer", optimizer))
        if owner is not None
        for name, tensor in owner.state_dict().items()
    }
    stored = json.loads(json.dumps(dict(metadata or {})))  # as a reader will see it
    header = {"format": FORMAT, "crc32": _checksum(tensors, stored), "metadata": stored}
    write_atomically(path, save(tensors, {HEADER_KEY: json.dumps(header)}))


def load_checkpoint(
    path: str | Path, model: Layer, optimizer: Optimizer | None = None
) -> dict[str, Any]:
    """Restore `model` and `optimizer` from a file, and return its metadata."""
    checkpoint = read_checkpoint(path)
    checkpoint.restore(model, optimizer)
    return checkpoint.metadata


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read and verify a checkpoint, for when its metadata decides which model to build."""
    tensors, entries = read_safetensors(Path(path))
    if HEADER_KEY not in entries:
        raise InputError(f"{path}: a safetensors file, but not a checkpoint written by backcheck")
    try:
        header = json.loads(entries[HEADER_KEY])
        version = header["format"]
        intact = version == FORMAT and header["crc32"] == _checksum(tensors, header["metadata"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: corrupt checkpoint: its header is damaged") from None
    if version != FORMAT:
        raise InputError(
            f"{path}: checkpoint format {version!r}, but this release reads format {FORMAT}; "
            "upgrade backcheck"
        )
    if not intact:
        raise InputError(f"{path}: corrupt checkpoint: its contents do not match their checksum")
    return Checkpoint(Path(path), tensors, header["metadata"])


def read_safetensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """The tensors and the header entries of any safetensors file."""
    import ml_dtypes  # noqa: F401 (gives NumPy the type bfloat16)
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path}: corrupt, or not a safetensors file ({error})") from None
    except (TypeError, AttributeError) as error:  # float8
        raise InputError(f"{path}: holds a number type that NumPy lacks ({error})") from None


def _checksum(tensors: Tensors, metadata: Any) -> int:
    crc = zlib.crc32(json.dumps(metadata).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(json.dumps([name, tensor.dtype.name, tensor.shape]).encode(), crc)
        crc = zlib.crc32(tensor.data, crc)
    return crc
