"""Keeps the oracle's answers on disk, so that a repeated check never imports torch.

Only what is made of our own code is kept. A user's reference may read anything, so no key could
tell when its answer has gone stale.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import inspect
import os
import pickle
import types
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
from platformdirs import user_cache_path

from backcheck import conformance, oracle
from backcheck.conformance.cases.records import Operation
from backcheck.oracle.lazy import evaluate

LIMIT = 1 << 30  # bytes; beyond it, the entries that were used longest ago are removed
CHECK_EVERY = 64 << 20  # bytes written between two looks at the size
LARGEST_SHARE = 1 / 4  # of the limit; a larger entry would push out too many others

P = ParamSpec("P")
T = TypeVar("T")


class NotOurs(Exception):
    """An argument holds code or objects that the fingerprint does not cover."""


def cached(function: Callable[P, T]) -> Callable[P, T]:
    """For a function whose result depends on its arguments alone."""

    @functools.wraps(function)
    def from_cache(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            key, path = _entry(function, args, kwargs)
        except NotOurs:
            return function(*args, **kwargs)
        with contextlib.suppress(OSError):
            data = memoryview(path.read_bytes())
            if data[:4] == _checksum(key, data[4:]):
                with contextlib.suppress(OSError):
                    path.touch()
                return pickle.loads(data[4:])
        with evaluate.on_one_thread():  # so that the same question always gets the same digits
            answer = function(*args, **kwargs)
        with contextlib.suppress(OSError):  # a folder that cannot be written only costs time
            _store(path, key, pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
        return answer

    return from_cache


def is_cached(function: Callable[..., Any], *args: Any) -> bool:
    return _entry(inspect.unwrap(function), args, {})[1].exists()


def _entry(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[str, Path]:
    text = fingerprint() + spelled([function, args, kwargs])
    key = hashlib.sha256(text.encode()).hexdigest()
    return key, user_cache_path("backcheck") / f"{key}.answer"


def spelled(value: Any) -> str:
    """Text that is equal only for equal values."""
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, Mapping):
        return spelled(list(value.items()))
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, Operation):
        if type(value) is not Operation:
            raise NotOurs
        return _spelled_operation(value)
    if hasattr(value, "cache_key"):
        return spelled(value.cache_key())
    if dataclasses.is_dataclass(value):
        return spelled([type(value).__name__, [*vars(value).values()]])
    if isinstance(value, types.FunctionType) and value.__module__.startswith("backcheck."):
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        place = [value.__module__, code.co_qualname, code.co_firstlineno, code.co_linetable.hex()]
        return spelled([place, cells, value.__defaults__])
    raise NotOurs


@functools.cache
def _spelled_operation(operation: Operation) -> str:
    fields = {name: value for name, value in vars(operation).items() if name != "cases"}
    return hashlib.sha256(spelled(fields).encode()).hexdigest()


@functools.cache
def fingerprint() -> str:
    """Of everything that an answer depends on besides its question: our code, torch and NumPy."""
    folders = [Path(package.__path__[0]) for package in (oracle, conformance)]
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin:
        sources.append(Path(torch.origin).with_name("version.py"))
    digest = hashlib.sha256(np.__version__.encode())
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4, "little")


_unchecked = CHECK_EVERY


def _store(path: Path, key: str, data: bytes) -> None:
    # A parallel run that reads half an entry finds the checksum wrong, and computes it too.
    global _unchecked
    if len(data) > LARGEST_SHARE * LIMIT:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(_checksum(key, data) + data)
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
