"""A JSON header and named arrays as bytes, for the worker's socket and for the cache.

The worker loads this file in the user's interpreter, so it needs only NumPy and Python 3.8.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

PREFIX = 8  # bytes that hold a length


def pack(header: Any, arrays: dict[str, np.ndarray]) -> bytes:
    index = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps([header, index]).encode()
    return framed(text) + b"".join(array.tobytes() for array in arrays.values())


def unpack(data: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    start = PREFIX + int.from_bytes(data[:PREFIX], "little")
    header, index = json.loads(data[PREFIX:start])
    arrays = {}
    for name, dtype, shape in index:
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy()
        start += arrays[name].nbytes
    return header, arrays


def framed(data: bytes) -> bytes:
    return len(data).to_bytes(PREFIX, "little") + data
