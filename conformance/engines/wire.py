"""A JSON header and named arrays as bytes, between the harness and its worker.

The worker loads this file in the user's interpreter, so it needs only NumPy and Python 3.8.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

PREFIX = 8  # bytes that hold a length
GREETING = b"backcheck worker\n"  # whatever a launcher prints comes before it


def send(stream: IO[bytes], header: Any, arrays: Mapping[Any, np.ndarray]) -> None:
    index = [[name, array.dtype.name, array.shape] for name, array in arrays.items()]
    text = json.dumps([header, index]).encode()
    stream.write(len(text).to_bytes(PREFIX, "little") + text)
    for array in arrays.values():
        stream.write(array.astype(array.dtype.newbyteorder("="), copy=False).tobytes())
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[Any, dict[Any, np.ndarray]]:
    """Raises EOFError once the other side is gone."""
    header, index = json.loads(_read(stream, int.from_bytes(_read(stream, PREFIX), "little")))
    arrays = {}
    for name, dtype, shape in index:
        if dtype == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy that name)
        data = _read(stream, math.prod(shape) * np.dtype(dtype).itemsize)
        key = tuple(name) if isinstance(name, list) else name
        arrays[key] = np.frombuffer(data, dtype).reshape(shape)
    return header, arrays


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data
