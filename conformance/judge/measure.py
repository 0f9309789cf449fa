"""The rule that every tensor is judged by. No tolerance here depends on the operation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from backcheck.oracle.blocks import BLOCK, magnitude_of, rms
from backcheck.oracle.budget import (
    ALONE,
    SAFETY,
    TINY,
    Expected,
    error_blocks,
    error_of,
    finite,
    pooled,
    slope_of,
)
from backcheck.oracle.names import Name, Tensors


@dataclass(frozen=True)
class Measure:
    """How one tensor did."""

    name: Name
    share: float  # its error over its budget: it passes up to 1
    problem: str | None = None  # where there are no two numbers to set side by side
    index: tuple[int, ...] = ()  # of the worst element
    got: float = 0.0
    want: float = 0.0
    tied: int = 0  # where the two numbers are sums over tied elements: how many
    drift: float = 0.0  # its slope over what rounding to nearest usually gives

    @property
    def passed(self) -> bool:
        return self.share <= 1


def judge(got: Tensors, expected: Mapping[Name, Expected]) -> list[Measure]:
    return [
        measure(name, got.get(name), tensor)
        for name, tensor in expected.items()
        if (name in got or not tensor.optional) and tensor.is_judged
    ]


def measure(name: Name, got: np.ndarray | None, expected: Expected) -> Measure:
    truth = expected.truth
    if got is None:
        return Measure(name, math.inf, "it is missing")
    if got.shape != truth.shape:
        return Measure(name, math.inf, f"its shape is {list(got.shape)}, not {list(truth.shape)}")
    worst, share, typical = _worst_and_typical(got, expected)
    slope = 0.0
    if math.isfinite(share):
        share = max(share, typical / expected.rms_budget)
        if math.isfinite(expected.slope_budget):
            slope = slope_of(pooled(error_of(got, truth), expected.labels), truth, expected.scale)
            share = max(share, abs(slope) / expected.slope_budget)
    if expected.is_by_step and share > 1:  # the first step that breaks its bound says most
        worst = int((shares_of(got, expected) > 1).argmax())
    index = tuple(int(i) for i in np.unravel_index(worst, truth.shape))
    if expected.labels is not None and expected.labels[index] > ALONE:
        tied = expected.labels == expected.labels[index]
        sums = float(got[tied].astype(np.float64).sum()), float(truth[tied].sum())
        return Measure(name, share, None, index, *sums, tied=int(tied.sum()))
    drift = slope / expected.usual_slope
    return Measure(name, share, None, index, float(got[index]), float(truth[index]), drift=drift)


def _worst_and_typical(got: np.ndarray, expected: Expected) -> tuple[int, float, float]:
    """The place of the worst element, its share of the budget, and rms(error / scale)."""
    place, share, norm = 0, 0.0, 0.0
    budget, scale = (np.asarray(own) for own in (expected.max_budget, expected.scale))
    blocks = error_blocks(got, expected.truth, expected.labels, budget, scale)
    with np.errstate(over="ignore", invalid="ignore"):
        for number, (error, budget, scale) in enumerate(blocks):
            shares = np.abs(error) / budget
            worst = int(shares.argmax())  # a NaN counts as the largest
            if not shares[worst] <= share and share < math.inf:
                place, share = number * BLOCK + worst, float(np.fmin(shares[worst], math.inf))
            norm = math.hypot(norm, rms(error / scale) * math.sqrt(error.size))
    return place, share, norm / math.sqrt(got.size)


def shares_of(got: np.ndarray, expected: Expected) -> np.ndarray:
    """Each element's error over its budget."""
    error = pooled(error_of(got, expected.truth), expected.labels)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.fmin(np.abs(error) / expected.max_budget, np.inf)


def relative_error(got: np.ndarray, expected: Expected) -> float:
    """Beside the size of what is compared. Where only kinks give it a size, they are compared."""
    if expected.labels is None:
        blocks = error_blocks(got, expected.truth, None)
        return magnitude_of(error for (error,) in blocks).rms / (expected.size or math.inf)
    error, truth = error_of(got, expected.truth), finite(expected.truth)
    if size := rms(pooled(truth, expected.labels)):
        return min(rms(pooled(error, expected.labels)) / size, rms(error) / rms(truth))
    return rms(error) / (rms(truth) or math.inf)


def reproduces(predicted: np.ndarray, got: np.ndarray | None, expected: Expected) -> bool:
    """Whether a hypothesis gives the engine's numbers, with NaN and infinity in the same places."""
    if got is None or got.shape != predicted.shape or not got.size:
        return False
    got, known = got.astype(np.float64), np.isfinite(predicted)
    if not np.array_equal(known, np.isfinite(got)):
        return False
    return measure(Name("output"), finite(got), _around(expected, finite(predicted))).passed


def _around(expected: Expected, other: np.ndarray) -> Expected:
    """The same relative budget around another value."""
    same_shape = other.shape == expected.truth.shape
    if expected.is_by_step and same_shape:
        distance = np.maximum.accumulate(np.abs(other - expected.truth))
        return Expected(other, expected.max_budget + 1e-4 * distance)
    typical = expected.rms_budget * rms(np.asarray(expected.scale))
    factor = rms(other) / expected.size if expected.size > typical else 1.0
    largest = np.asarray(expected.max_budget.max(initial=0) * factor + SAFETY * TINY)
    around = Expected(other, largest, typical * factor + SAFETY * TINY)
    return replace(around, labels=expected.labels) if same_shape else around
