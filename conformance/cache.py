"""Keeps the oracle's answers on disk, so that a repeated check never imports torch."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from backcheck import conformance, oracle
from backcheck.conformance.engines import wire
from backcheck.conformance.judge import Tensors

LIMIT = 512 << 20  # bytes; beyond it, the entries that were used longest ago are removed
CHECK_EVERY = 32 << 20  # bytes written between two looks at the size

Answer = tuple[Any, Tensors]  # JSON data and arrays


def ask(question: str, *arguments: Any) -> Answer:
    """What `conformance.truth.MODULE.FUNCTION(*arguments)` gives, from the cache if it can."""
    text = json.dumps([fingerprint(), question, arguments], default=_as_data)
    key = hashlib.sha256(text.encode()).hexdigest()
    path = user_cache_path("backcheck") / f"{key}.answer"
    with contextlib.suppress(OSError):
        data = path.read_bytes()
        if data[:4] == _checksum(key, data[4:]):
            with contextlib.suppress(OSError):
                path.touch()
            return wire.unpack(data[4:])
    module, function = question.split(".")
    answer = getattr(importlib.import_module(f"backcheck.conformance.truth.{module}"), function)(
        *arguments
    )
    data = wire.pack(*answer)
    with contextlib.suppress(OSError):  # a folder that cannot be written only costs time
        _store(path, _checksum(key, data) + data)
    return wire.unpack(data)


@functools.cache
def fingerprint() -> str:
    """Of everything that an answer depends on besides its question: our code, torch and NumPy."""
    sources = [path for package in (oracle, conformance) for path in _sources(package.__path__[0])]
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin:
        sources.append(Path(torch.origin).with_name("version.py"))
    digest = hashlib.sha256(np.__version__.encode())
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _sources(folder: str) -> list[Path]:
    return sorted(Path(folder).rglob("*.py"))


def _as_data(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if hasattr(value, "cache_key"):
        return value.cache_key()
    if dataclasses.is_dataclass(value):
        return vars(value)
    if callable(value):  # a draw: the catalogue's source and the case's name determine it
        return None
    raise TypeError(f"{type(value).__name__} cannot be part of a cache key")


def _checksum(key: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4, "little")


_unchecked = CHECK_EVERY


def _store(path: Path, data: bytes) -> None:
    # A parallel run that reads half an entry finds the checksum wrong, and computes it too.
    global _unchecked
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    _unchecked += len(data)
    if _unchecked >= CHECK_EVERY:
        _unchecked = 0
        prune(path.parent, LIMIT - CHECK_EVERY)


def prune(folder: Path, limit: int) -> None:
    entries: list[tuple[os.stat_result, Path]] = []
    for path in folder.glob("*.answer"):
        with contextlib.suppress(FileNotFoundError):  # another run has just removed it
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > limit:
            path.unlink(missing_ok=True)
