"""Causes that need no knowledge of the operation."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from backcheck.common.spelling import nearest
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.judge.measure import measure, reproduces
from backcheck.oracle.budget import pooled

FACTOR, OVERFLOW = "it is off by a constant factor", "overflow"
BY_A_SIZE = ("it is divided", "it is multiplied")
VAGUE = (FACTOR, OVERFLOW, "the sign", *BY_A_SIZE)
BATCH_AXES = ("rows", "N", "B")


def general_cause(wrong: Sequence[Evidence], right: Sequence[Evidence]) -> str | None:
    """One pattern that every wrong case shows."""
    common = set.intersection(*(set(_plain_causes(evidence)) for evidence in wrong))
    if common:
        return next(cause for cause in _plain_causes(wrong[0]) if cause in common)
    scaled = [(evidence, factor) for evidence in wrong if (factor := _factor(evidence))]
    # One number is a multiple of any other, so a scalar needs other cases to bear it out.
    is_telling = len(scaled) == len(wrong) and (len(scaled) > 1 or scaled[0][0].truth.size > 1)
    return _name_factor(scaled, right) if is_telling else None


def _plain_causes(evidence: Evidence) -> Iterator[str]:
    name = evidence.tensor
    if name not in evidence.got:
        near = nearest(str(name), evidence.unknown, cutoff=0.6)
        hint = (
            f"; did you mean {name.label!r} where it says {near.partition('.')[2]!r}?"
            if near and name.of
            else ""
        )
        yield f"it returns no {f'gradient for {name.label}' if name.kind == 'grad' else name}{hint}"
        return
    got, truth, expected = evidence.wrong, evidence.truth, evidence.expected[name]
    if got.size and not got.any():
        yield "it is all zeros"
    elif not np.isfinite(got).all():
        if (
            evidence.extreme
            and np.isfinite(
                np.concatenate([a.astype(float).ravel() for a in evidence.given.arrays.values()])
            ).all()
        ):
            yield f"{OVERFLOW} or underflow inside gives NaN or infinity"
    else:
        yield from (
            cause
            for cause, guess in _rearranged(truth, got.shape)
            if reproduces(guess, got, expected)
        )


def _rearranged(truth: np.ndarray, shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    if truth.size == math.prod(shape):
        if shape != truth.shape[::-1]:
            yield "the values are right, but the shape is not", truth.reshape(shape)
        for axes in itertools.permutations(range(truth.ndim)) if truth.ndim < 6 else ():
            order = "" if truth.ndim == 2 else f" to the axis order {axes}"
            yield f"it is transposed{order}", truth.transpose(axes).reshape(shape)
        yield (
            "it is flipped in its last two axes",
            np.flip(truth, tuple(range(truth.ndim))[-2:]).reshape(shape),
        )
    elif len(shape) == truth.ndim and all(shape):
        cause = "its last rows or columns are cut off: a wrong size, or a remainder that is lost"
        yield cause, truth[tuple(slice(size) for size in shape)]


def _factor(evidence: Evidence) -> float | None:
    if evidence.tensor not in evidence.got or evidence.wrong.shape != evidence.truth.shape:
        return None
    got, truth = evidence.wrong, evidence.truth
    if not (np.isfinite(got).all() and got.any() and truth.any()):
        return None
    expected = evidence.expected[evidence.tensor]
    if expected.labels is not None:
        got, truth = (pooled(a, expected.labels) for a in (got, truth))
    factor = float(np.vdot(got, truth) / (np.vdot(truth, truth) or math.inf))
    fits = factor and not expected.is_by_step and reproduces(factor * truth, got, expected)
    return factor if fits else None


def _name_factor(scaled: Sequence[tuple[Evidence, float]], right: Sequence[Evidence]) -> str | None:
    """A factor that is the same in every case, as a number or in terms of the case's sizes."""

    # Only the passing cases in which this factor would have shown can speak against it.
    tensor, fitted = scaled[0][0].tensor, scaled[0][1]
    others = [(e, e.expected[tensor]) for e in right if tensor in e.expected]
    right = [e for e, own in others if not measure(tensor, fitted * own.truth, own).passed]

    def holds(evidence: Evidence, factor: float) -> bool:
        return reproduces(
            factor * evidence.truth, evidence.wrong, evidence.expected[evidence.tensor]
        )

    median = sorted(factor for _, factor in scaled)[len(scaled) // 2]
    if all(holds(evidence, -1) for evidence, _ in scaled):
        return "the sign is flipped"
    constant = f"{FACTOR}: {_times(median)}" if all(holds(e, median) for e, _ in scaled) else None
    if constant and len(scaled) > 1 and not right:
        return constant

    sizes = [evidence.sizes for evidence in [*(e for e, _ in scaled), *right]]
    axes = list(dict.fromkeys(axis for own in sizes[: len(scaled)] for axis in own))[:12]
    for count, power in itertools.product((1, 2, 3, 4), (-1, 1, -0.5, 0.5)):
        for chosen in itertools.combinations(axes, count):
            factors = [math.prod(own.get(axis, 1) for axis in chosen) ** power for own in sizes]
            pairs = zip(scaled, factors, strict=False)
            near = all(
                math.isclose(fit, factor, rel_tol=0.01) and holds(e, factor)
                for (e, fit), factor in pairs
            )
            if near and all(factor == 1 for factor in factors[len(scaled) :]):
                return _in_words(chosen, power)
    return None if right else constant


def _times(factor: float) -> str:
    return f"{factor:.{6 if abs(factor - 1) > 1e-4 else 9}g} times PyTorch's"


def _in_words(axes: Sequence[str], power: float) -> str:
    product = "·".join("batch size" if axis in BATCH_AXES else axis for axis in axes)
    size = product if abs(power) == 1 else f"sqrt({product})"
    if power < 0:
        return f"it is divided by {size}: too small by that factor, as a mean is beside a sum"
    return f"it is multiplied by {size}: too large by that factor, as a sum is beside a mean"
