"""How far from the truth a right result may lie, worked out from the noise runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backcheck.oracle.blocks import Magnitude, in_blocks, magnitude_of, rms
from backcheck.oracle.precision import HALF, Precision, epsilon, limits

SAFETY = 8  # an error may be this many times the noise
TINY = 1e-37  # so that flushing a denormal to zero is no error
BLUNT = 0.5  # a budget that lets this relative error pass cannot tell right from wrong

# Labels for the elements of a tensor. Those that share a label from 0 up are compared by their sum.
ALONE, FREE = -1, -2  # compared as it is; need only be finite


@dataclass(frozen=True)
class Expected:
    """A result with the error e passes if it keeps to all three budgets."""

    truth: np.ndarray
    max_budget: np.ndarray  # for |e|: one for all elements, or one for each
    rms_budget: float = math.inf  # for rms(e / scale)
    slope_budget: float = math.inf  # for the part of e that is a multiple of the truth
    scale: np.ndarray | float = 1.0
    labels: np.ndarray | None = None  # where kinks make more than one result right
    optional: bool = False  # an engine need not report it
    blurred: bool = False  # the budgets allow for branches that rounding could send either way
    usual_slope: float = math.inf  # rounding to nearest seldom gives more

    def times(self, factor: float) -> "Expected":
        return replace(
            self,
            max_budget=np.asarray(self.max_budget * factor),
            rms_budget=self.rms_budget * factor,
            slope_budget=self.slope_budget * factor,
        )

    def plus(self, other: "Expected") -> "Expected":
        """For the sum of two results."""
        larger = np.maximum(self.scale, other.scale)
        budgets = np.asarray(self.max_budget + other.max_budget), self.rms_budget + other.rms_budget
        return Expected(self.truth + other.truth, *budgets, scale=larger)

    def unjudged(self) -> "Expected":
        """Only its shape is still of use, to ask the engine for it."""
        return Expected(np.broadcast_to(np.nan, self.truth.shape), np.asarray(np.inf))

    @property
    def is_judged(self) -> bool:
        return bool(self.truth.size and np.isfinite(self.max_budget).all())

    @property
    def is_by_step(self) -> bool:
        """Whether it has a bound for each step of training, and no other budget."""
        return self.max_budget.ndim > 0 and math.isinf(self.rms_budget)

    def written_with(self, last_digit: np.ndarray) -> "Expected":
        """With room for the rounding of a number that was written to a file."""
        return replace(
            self,
            max_budget=np.maximum(self.max_budget + last_digit / 2, last_digit),
            rms_budget=self.rms_budget + rms(last_digit / self.scale),
        )

    @cached_property
    def magnitude(self) -> Magnitude:
        return _magnitude(self.truth)

    @property
    def size(self) -> float:
        return self.magnitude.rms

    @property
    def resolution(self) -> float:
        """The smallest uniform relative error that is caught. From 1 up, even zeros would pass."""
        truth = self.truth if self.labels is None else pooled(finite(self.truth), self.labels)

        def over(divisor: np.ndarray | float) -> Magnitude:
            if self.labels is None and not np.ndim(divisor):
                return Magnitude(*(size / float(divisor) for size in self.magnitude))
            with np.errstate(over="ignore"):
                return _magnitude(truth / divisor)

        typical = over(self.scale).rms
        signal = max(
            typical / self.rms_budget, 1 / self.slope_budget, over(self.max_budget).largest
        )
        return 1 / signal if signal and typical else math.inf

    def is_zero(self, precision: Precision) -> bool:
        """Whether it is zero by its formula, so that its truth is only float64's rounding."""
        noise = self.rms_budget * rms(np.asarray(self.scale))
        ratio = min(100 * epsilon("float64") / precision.eps, 1)
        return self.size <= (noise * ratio if math.isfinite(noise) else 0)

    def is_blunt(self, precision: Precision, finest: float = BLUNT) -> bool:
        if not np.isfinite(self.max_budget).all():
            return True
        return self.resolution > finest and not self.is_zero(precision)


def finite(values: np.ndarray) -> np.ndarray:
    """With zeros for NaN and infinity."""
    return values if np.isfinite(values).all() else np.where(np.isfinite(values), values, 0)


def _magnitude(values: np.ndarray) -> Magnitude:
    return magnitude_of(finite(block) for (block,) in in_blocks(values))


def pooled(values: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """With what an element may trade with others taken out."""
    if labels is None:
        return values
    groups = (labels - FREE).ravel()
    with np.errstate(invalid="ignore"):
        means = np.bincount(groups, values.ravel()) / np.bincount(groups)
        return np.select(
            [labels == ALONE, labels == FREE], [values, 0 * values], means[labels - FREE]
        )


def error_of(got: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """An infinite truth must be met exactly. Where the truth is NaN, anything is right."""
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.subtract(got, truth, dtype=np.float64)
    if np.isfinite(truth).all():
        return np.asarray(error)
    return np.where(np.isnan(truth) | (got == truth), 0, error)


def slope_of(error: np.ndarray, truth: np.ndarray, scale: np.ndarray | float = 1.0) -> float:
    """b in the least-squares fit error ≈ b·truth."""
    signal = finite(truth) / scale
    size = rms(signal)
    with np.errstate(all="ignore"):
        return float(np.mean(error / scale * (signal / size)) / size) if size else 0.0


def error_blocks(
    got: np.ndarray, truth: np.ndarray, labels: np.ndarray | None, *others: np.ndarray | float
) -> Iterator[list[np.ndarray]]:
    """The error in blocks, each with its part of the other arrays."""
    if labels is not None:
        return in_blocks(pooled(error_of(got, truth), labels), *others)
    return ([error_of(a, b), *rest] for a, b, *rest in in_blocks(got, truth, *others))


class Noise:
    """Collects how far the runs of one tensor land from its truth."""

    def __init__(
        self, truth: np.ndarray, precision: Precision, labels: np.ndarray | None = None
    ) -> None:
        self.truth, self.precision, self.labels = truth, precision, labels
        self.errors: list[np.ndarray] = []  # only half precision needs each element's
        self.magnitudes: list[Magnitude] = []

    def add(self, run: np.ndarray) -> None:
        if run.shape != self.truth.shape:  # it can hang on a branch, as that of `nonzero` does
            return
        if self.precision.half:
            self.errors.append(pooled(error_of(run, self.truth), self.labels))
        else:
            blocks = error_blocks(run, self.truth, self.labels)
            self.magnitudes.append(magnitude_of(error for (error,) in blocks))

    def keep_the_calmest_run(self) -> None:
        self.magnitudes = sorted(self.magnitudes, key=lambda own: own.rms)[:1]

    def expected(self, floor: float = 0.0) -> Expected:
        """`floor` is an error that counts as noise however small the truth is."""
        truth, precision = self.truth, self.precision
        if truth.dtype.kind != "f":  # indices and masks are exact
            return Expected(truth.astype(np.float64), np.asarray(TINY), TINY, labels=self.labels)
        if precision.half:
            expected = _by_element(truth, self.errors, precision, floor)
        else:
            rounding = [precision.eps * size for size in _magnitude(truth)]
            worst, typical = zip(rounding, (floor, floor), *self.magnitudes, strict=True)
            largest = SAFETY * (np.max(worst) + TINY)  # a NaN stays
            expected = Expected(truth, np.asarray(largest), SAFETY * (max(typical) + TINY))
        return replace(expected, labels=self.labels).times(precision.budget_factor)


def within_noise(truth: np.ndarray, runs: Sequence[np.ndarray], precision: Precision) -> Expected:
    noise = Noise(truth, precision)
    for run in runs:
        noise.add(run)
    return noise.expected()


def _by_element(
    truth: np.ndarray, errors: list[np.ndarray], precision: Precision, floor: float
) -> Expected:
    """Eight times the noise of half precision would hide most bugs, so each element gets its σ."""
    eps, tiny = precision.eps, float(limits(precision.coarsest).tiny)
    sigma = np.maximum(0.29 * eps * np.maximum(np.abs(finite(truth)), tiny), max(floor, TINY))
    if errors:  # 0.29 is the deviation of a rounding error, in units of the last place
        sigma = np.maximum(sigma, np.sqrt(sum(error**2 for error in errors) / len(errors)))
    typical = rms(sigma)
    scale = np.maximum(sigma, typical / 4)
    worst_run = max([1, *(rms(error / scale) for error in errors)])
    # Rounding the result alone gives a slope too, which matters where there are few elements.
    own = 0.29 * eps / math.sqrt(int(np.count_nonzero(truth)) or 1)
    slope = max(rms(np.array([slope_of(error, truth, scale) for error in errors])), own)
    constants = eps / 2 if precision.inner in HALF else eps / 8
    return Expected(
        truth,
        np.asarray(12 * np.maximum(sigma, typical)),
        rms_budget=2 * worst_run,
        slope_budget=5 * slope + constants if rms(finite(truth) / scale) > 1 else math.inf,
        scale=scale,
        usual_slope=3 * slope + eps / 8,
    )
