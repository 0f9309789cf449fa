"""The rule that every tensor is judged by. No tolerance here depends on the operation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from backcheck.conformance.ties import pooled

Tensors = dict[str, np.ndarray]

SAFETY = 8  # an error may be this many times the noise
TINY = 1e-37  # so that flushing a denormal to zero is no error


@dataclass(frozen=True)
class Expected:
    truth: np.ndarray
    max_budget: np.ndarray  # for every element, or for each
    rms_budget: float = math.inf
    ties: np.ndarray | None = None  # labels: see `conformance.ties`
    optional: bool = False  # an engine need not report it

    def written_with(self, last_digit: np.ndarray) -> "Expected":
        """With room for the rounding of a number that was written to a file."""
        max_budget = np.maximum(self.max_budget + last_digit / 2, last_digit)
        return replace(self, max_budget=max_budget, rms_budget=self.rms_budget + rms(last_digit))

    def around(self, other: np.ndarray) -> "Expected":
        """The same relative budget around another value, which a hypothesis predicts."""
        if self.max_budget.ndim and other.shape == self.truth.shape:  # one bound for each element
            distance = np.abs(np.where(np.isfinite(other), other - self.truth, 0))
            return Expected(other, self.max_budget + 1e-4 * np.maximum.accumulate(distance))
        own, new = rms(self.truth), rms(other[np.isfinite(other)])
        scale = new / own if own > self.rms_budget else 1.0
        ties = self.ties if other.shape == self.truth.shape else None
        budget = np.asarray(self.max_budget.max() * scale + SAFETY * TINY)
        return Expected(other, budget, self.rms_budget * scale + SAFETY * TINY, ties)


@dataclass(frozen=True)
class Measure:
    """How one tensor did."""

    name: str
    share: float  # its error over its budget: it passes up to 1
    problem: str | None = None  # where there are no two numbers to set side by side
    index: tuple[int, ...] = ()  # of the worst element
    got: float = 0.0
    want: float = 0.0

    @property
    def passed(self) -> bool:
        return self.share <= 1


def rms(values: np.ndarray) -> float:
    largest = float(np.abs(values).max(initial=0))
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.mean(np.square(values / largest)))


def difference(got: np.ndarray, truth: np.ndarray, ties: np.ndarray | None) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        error = got.astype(np.float64) - truth
    return error if ties is None else pooled(error, ties)


def within_noise(
    truth: Tensors, runs: Iterable[Tensors], dtype: str, ties: Mapping[str, np.ndarray]
) -> dict[str, Expected]:
    """Each tensor's budget, from the largest error of the oracle's own runs in `dtype`."""
    eps = float(np.finfo(dtype).eps)
    noise = {name: eps * np.array([np.abs(t).max(), rms(t)]) for name, t in truth.items()}
    for run in runs:
        for name in truth:
            error = difference(run[name], truth[name], ties.get(name))
            noise[name] = np.maximum(noise[name], [np.abs(error).max(), rms(error)])
    budgets = {name: SAFETY * (norms + TINY) for name, norms in noise.items()}
    return {
        name: Expected(truth[name], np.asarray(largest), float(typical), ties.get(name))
        for name, (largest, typical) in budgets.items()
    }


def resolution(expected: Expected, dtype: str) -> float:
    """The smallest relative error that is sure to be caught. From 1 up, even zeros would pass.

    It is 0 for a tensor that is zero by its formula, whose truth is only float64 rounding.
    """
    if not (np.isfinite(expected.truth).all() and np.isfinite(expected.max_budget).all()):
        return math.inf
    size = rms(expected.truth)
    if size <= 100 * expected.rms_budget * np.finfo(np.float64).eps / np.finfo(dtype).eps:
        return 0.0
    return expected.rms_budget / size


def measure(name: str, got: np.ndarray | None, expected: Expected) -> Measure:
    truth = expected.truth
    if got is None:
        return Measure(name, math.inf, "it is missing")
    if got.shape != truth.shape:
        return Measure(name, math.inf, f"its shape is {list(got.shape)}, not {list(truth.shape)}")
    error = difference(got, truth, expected.ties)
    with np.errstate(over="ignore"):
        shares = np.where(np.isfinite(error), np.abs(error) / expected.max_budget, np.inf)
    share = max(float(shares.max()), rms(error) / expected.rms_budget)
    # Where each step has its own bound, the first one that is broken says most.
    worst = (shares > 1).argmax() if expected.max_budget.ndim and share > 1 else shares.argmax()
    index = tuple(int(i) for i in np.unravel_index(worst, truth.shape))
    return Measure(name, share, None, index, float(got[index]), float(truth[index]))


def judge(got: Tensors, expected: Mapping[str, Expected]) -> list[Measure]:
    return [
        measure(name, got.get(name), tensor)
        for name, tensor in expected.items()
        if name in got or not tensor.optional
    ]


def reproduces(predicted: np.ndarray, got: np.ndarray | None, expected: Expected) -> bool:
    """Whether a hypothesis gives the engine's numbers, with NaN and infinity in the same places."""
    if got is None or got.shape != predicted.shape:
        return False
    finite = np.isfinite(predicted)
    if not np.array_equal(finite, np.isfinite(got)):
        return False
    around = replace(expected.around(predicted), truth=np.where(finite, predicted, 0))
    return measure("", np.where(finite, got, 0), around).passed
