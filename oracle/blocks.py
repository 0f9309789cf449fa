"""Goes through large arrays in blocks, which stay in the processor's cache and take no memory."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

BLOCK = 1 << 15  # values


class Magnitude(NamedTuple):
    largest: float  # NaN if any value is
    rms: float


def in_blocks(*arrays: np.ndarray | float) -> Iterator[list[np.ndarray]]:
    """As float64, in row-major order. Each has the shape of the first, or is one number."""
    flat = [np.asarray(array).reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, BLOCK):
        pieces = (own if own.size == 1 else own[start : start + BLOCK] for own in flat)
        yield [piece.astype(np.float64, copy=False) for piece in pieces]


def magnitude_of(blocks: Iterable[np.ndarray]) -> Magnitude:
    largest, norm, count = 0.0, 0.0, 0
    for block in blocks:
        top = float(np.abs(block).max())
        largest = top if top > largest or math.isnan(top) else largest
        norm = math.hypot(norm, rms(block) * math.sqrt(block.size))
        count += block.size
    return Magnitude(largest, norm / math.sqrt(count or 1))


def rms(values: np.ndarray) -> float:
    flat = np.asarray(values, np.float64).ravel()
    squares = float(np.einsum("i,i", flat, flat))
    if 1e-280 < squares < 1e280:
        return math.sqrt(squares / flat.size)
    top = float(np.abs(flat).max(initial=0))  # the squares have left float64's range
    return top * rms(flat / top) if 0 < top < math.inf else top
