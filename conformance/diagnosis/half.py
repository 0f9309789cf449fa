"""The causes that only half precision has. Each is named only if an experiment bears it out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from backcheck.conformance.cache import cached
from backcheck.conformance.diagnosis.causes import Cause
from backcheck.conformance.diagnosis.evidence import Evidence, Given
from backcheck.conformance.diagnosis.lab import Lab
from backcheck.conformance.diagnosis.randomness import has_random_errors
from backcheck.conformance.forms import form_of
from backcheck.conformance.forms.layouts import laid_out
from backcheck.conformance.judge.examine import Observation, examine
from backcheck.conformance.judge.measure import measure, reproduces
from backcheck.conformance.judge.truncation import is_truncated
from backcheck.oracle.blocks import rms
from backcheck.oracle.budget import finite
from backcheck.oracle.lazy import half_mistakes
from backcheck.oracle.names import Name, Tensors
from backcheck.oracle.precision import HALF, epsilon, limits

WITNESSES, REFUTERS = 4, 8  # cases that a mistake is tried on
CLEAR = 3  # times the budget
ENOUGH_VALUES = 16
LEFT_OVER = 0.5  # of the engine's error, once that of a mistake is taken off
STEPS = {
    "sum": "a sum",
    "mean": "a mean",
    "pow": "a power",
    "mul": "a product",
    "exp": "an exponential",
    **dict.fromkeys(("mm", "bmm", "addmm"), "a matrix product"),
}


def cause_of(lab: Lab, group: Sequence[Observation], name: Name) -> tuple[Cause, set[str]] | None:
    """With the cases on which it was established."""
    if lab.trial.precision.storage not in HALF or not form_of(lab.trial).has_quick_budgets:
        return None
    usable = [
        own
        for own in group
        if name in own.got and not own.trial.case.promise
        if (found := own.finding.measure(name)) and not found.passed and not found.problem
    ]
    by_share = sorted(usable, key=lambda own: -_share(own, name))
    witnesses = [lab.with_full_budgets(own) for own in by_share[:WITNESSES]]
    witnesses = [own for own in witnesses if _share(own, name) > 1]
    if not witnesses:
        return None
    for number in range(1, 2 * WITNESSES) if lab.may_vary("values") else ():
        if not _are_enough(witnesses, name):
            fresh = lab.run(witnesses[0].trial.case, draw_number=number)
            witnesses += [fresh] if fresh and name in fresh.got and _share(fresh, name) > 1 else []
    wrong = [Evidence.of(own, name) for own in witnesses]
    cause = (
        _truncation(wrong)
        or (_reproduced(lab, wrong) if _are_enough(witnesses, name) else None)
        or _range(lab, witnesses, name)
        or _like_an_accumulator(lab, [*witnesses, lab.with_full_budgets(by_share[-1])], name)
    )
    return (cause, {own.id for own in wrong}) if cause else None


def _are_enough(witnesses: Sequence[Observation], name: Name) -> bool:
    """A few numbers could fit one of the mistakes by chance."""
    return len(witnesses) >= 3 or sum(own.got[name].size for own in witnesses) >= ENOUGH_VALUES


def _share(observation: Observation, name: Name) -> float:
    own = observation.finding.measure(name)
    return own.share if own else 0


def _truncation(wrong: Sequence[Evidence]) -> Cause | None:
    dtype = wrong[0].given.precision.storage

    def fits(own: Evidence) -> bool:
        return own.tensor in own.got and is_truncated(own.got[own.tensor], own.truth)

    words = f"truncation: results are cut to {dtype} towards zero, and not rounded to nearest"
    return Cause(words, fits) if all(map(fits, wrong)) else None


@cached
def _run(given: Given, mistake: half_mistakes.Mistake) -> tuple[Tensors, list[half_mistakes.Step]]:
    computation = given.operation.computation(given.arrays, given.options)
    try:
        return half_mistakes.run_with(mistake, computation, given.arrays, given.precision.storage)
    except Exception:  # a rounded index may be out of range, and a reference may refuse in any way
        return {}, []


def _predicted(evidence: Evidence, mistake: half_mistakes.Mistake) -> np.ndarray | None:
    found, name = _run(evidence.given, mistake)[0], evidence.tensor
    if name not in found or name not in evidence.got:
        return None
    predicted = laid_out(found[name], evidence.layouts.get(name))
    return predicted if predicted.shape == evidence.wrong.shape else None


def _distance(evidence: Evidence, one: np.ndarray, other: np.ndarray) -> float:
    """In units of the noise. Infinite unless NaN and infinity are in the same places."""
    if not np.array_equal(np.isfinite(one), np.isfinite(other)):
        return math.inf
    return rms((finite(one) - finite(other)) / evidence.expected[evidence.tensor].scale)


def _left_over(evidence: Evidence, mistake: half_mistakes.Mistake) -> float:
    """The share of the engine's error that the mistake does not account for.

    A chain of roundings seldom repeats to the last bit, so this asks less than `reproduces` does.
    """
    predicted, got = _predicted(evidence, mistake), evidence.wrong
    if predicted is None:
        return math.inf
    if not np.isfinite(got).all():
        return 0 if reproduces(predicted, got, evidence.expected[evidence.tensor]) else math.inf
    return _distance(evidence, got, predicted) / (_distance(evidence, got, evidence.truth) or 1e-9)


def _reproduced(lab: Lab, wrong: Sequence[Evidence]) -> Cause | None:
    """The mistake that fits the first case best, among those that predict the other cases."""
    first, dtype = wrong[0], wrong[0].given.precision.storage
    steps = _run(first.given, half_mistakes.Mistake())[1]
    left = {own: _left_over(first, own) for own in half_mistakes.possible(steps, dtype)}
    fitting = [
        mistake
        for mistake in sorted(left, key=lambda own: round(min(left[own], 1), 1))
        if left[mistake] < LEFT_OVER
        if all(_left_over(own, mistake) < LEFT_OVER for own in wrong[1:])
        if not _is_refuted(lab, first.tensor, mistake)
    ]
    if not fitting:
        return None
    words = [_in_words(own, steps, dtype) for own in fitting]
    if all(own.overflows for own in fitting) and len(set(words)) > 1:
        words = [_overflow_of("a value", dtype)]
    return Cause(words[0], lambda other: _left_over(other, fitting[0]) < LEFT_OVER)


def _is_refuted(lab: Lab, name: Name, mistake: half_mistakes.Mistake) -> bool:
    """By a case in which it would give a clear error, and the engine has another or none.

    Overflows differ in the value at which they begin, and the rest show best at large sizes.
    """
    others = [
        own
        for own in lab.observations
        if own.finding.measure(name) and name in own.got and not own.trial.case.promise
        if own.finding.extreme == bool(mistake.overflows)
    ]
    if mistake.overflows:
        others = [own for own in others if own.finding.verdict == "pass"]
    elif mistake.accumulates:  # a long sum may take another path, in other blocks
        return False
    for seen in sorted(others, key=lambda own: -own.finding.size)[:REFUTERS]:
        evidence = Evidence.of(seen, name)
        predicted = _predicted(evidence, mistake)
        share = 0 if predicted is None else measure(name, predicted, evidence.expected[name]).share
        if share > CLEAR and not _left_over(evidence, mistake) < LEFT_OVER:
            return True
    return False


def _overflow_of(what: str, dtype: str) -> str:
    return f"overflow inside: {what} is held in {dtype}, which ends at {limits(dtype).max:.5g}"


def _in_words(mistake: half_mistakes.Mistake, steps: list[half_mistakes.Step], dtype: str) -> str:
    if mistake.overflows:
        step = "sum" if mistake.undivided else steps[mistake.overflows[0]].name
        return _overflow_of(STEPS.get(step, "a value"), dtype)
    if mistake.accumulates:
        each = "term" if mistake.block == 1 else f"{mistake.block} terms"
        return f"an accumulator in {dtype}: a sum is rounded after every {each}. Keep it in float32"
    if mistake.operands:
        what = "the argument of sin and cos, or a factor of it, is rounded"
        return f"angles in {dtype}: {what}. Compute it in float32"
    exact = f"which holds every whole number only up to {2 / epsilon(dtype):g}"
    return f"indices in {dtype}: a position or an index is rounded to that type, {exact}"


def _range(lab: Lab, witnesses: Sequence[Observation], name: Name) -> Cause | None:
    """For an overflow in a step that the reference does not have."""

    def is_lost(got: np.ndarray, truth: np.ndarray) -> bool:
        vanished = (got == 0) & (np.abs(truth) > rms(finite(truth)))
        return bool(np.any(vanished | (np.isfinite(truth) & ~np.isfinite(got))))

    def fits(own: Evidence) -> bool:
        return own.extreme and own.tensor in own.got and is_lost(own.wrong, own.truth)

    if lab.trial.precision.storage != "float16":
        return None
    if not all(fits(Evidence.of(own, name)) for own in witnesses):
        return None
    wider = [examine(lab.engine, own.trial.declaring({"dtype": "bfloat16"})) for own in witnesses]
    passing = [own for own in wider if (again := own.finding.measure(name)) and again.passed]
    words = (
        "overflow or underflow inside: it gives NaN, infinity or zeros in float16 on values that "
        "pass in bfloat16, which is coarser but has float32's range"
    )
    return Cause(words, fits) if passing else None


def _like_an_accumulator(lab: Lab, witnesses: Sequence[Observation], name: Name) -> Cause | None:
    """For a sum in an order that we have not tried, whose errors cannot be reproduced."""

    def fits(own: Evidence) -> bool:
        steps = _run(own.given, half_mistakes.Mistake())[1]
        predicted = _predicted(own, half_mistakes.Mistake(half_mistakes.sums_in(steps)))
        if predicted is None or not np.isfinite(own.wrong).all():
            return False
        return _distance(own, own.wrong, own.truth) < 2 * _distance(own, predicted, own.truth)

    dtype, shares = lab.trial.precision.storage, [_share(own, name) for own in witnesses]
    judged = [own for own in lab.observations if own.finding.measure(name)]
    grows = max(shares) > 2 and 2 * sum(_share(own, name) > 1 for own in judged) < len(judged)
    if not grows or witnesses[0].trial.case.change:
        return None
    if not all(fits(Evidence.of(own, name)) for own in witnesses):
        return None
    words = (
        f"probably an accumulator in {dtype}: the errors are those of rounding, they come with "
        "some sizes only, and rounding each sum after every term gives errors as large"
    )
    widest = max(witnesses, key=lambda own: own.got[name].size)
    return Cause(words, fits) if has_random_errors(lab, [widest]) else None
