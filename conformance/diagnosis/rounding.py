"""Finds the tightest declaration that accepts an engine which only rounds more than usual."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.conformance.diagnosis import half
from backcheck.conformance.diagnosis.lab import Lab, failure_of
from backcheck.conformance.diagnosis.randomness import LARGE_MOVE, has_random_errors
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import measure, relative_error
from backcheck.conformance.judge.results import Failure
from backcheck.oracle.precision import HALF, Precision, in_dtype

COARSEST = 0.05  # no rounding of ordinary values gives a larger relative error
FACTORS = (2, 3, 5, 10, 20, 30, 50, 100)
LARGEST_HALF_FACTOR = 10
LONG = 255  # an axis
FUNCTION_ERRORS = (3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)


def only_rounding(lab: Lab) -> tuple[Failure, Lab] | None:
    precision = lab.trial.precision
    ordinary = [
        own for own in lab.failing if not own.finding.extreme and not own.trial.case.promise
    ]
    if any(own.cause or any(wrong.problem for wrong in own.finding.wrong) for own in ordinary):
        return None
    errors = [
        relative_error(own.got[wrong.name], own.problem.expected[wrong.name])
        for own in ordinary
        for wrong in own.finding.wrong
        if not own.problem.expected[wrong.name].is_zero(precision)
    ]
    if not errors or not np.median(errors) < COARSEST or not np.isfinite(errors).all():
        return None
    by_share = sorted(ordinary, key=lambda own: own.finding.share or 0)
    samples = list(
        {id(own): own for own in (by_share[-1], by_share[len(by_share) // 2], by_share[0])}.values()
    )
    if precision.storage in HALF and _is_a_bug_in_half(lab, ordinary, samples[0]):
        return None
    is_random = has_random_errors(lab, samples)
    if not (is_random or has_random_errors(lab, samples, LARGE_MOVE)):
        return None

    share = max(lab.with_full_budgets(own).finding.share or 0 for own in by_share[-8:])
    held = _half_types_holding(samples) if is_random and precision.storage not in HALF else []
    likeliest = [{"intermediates": dtype} for dtype in held[-1:]]
    for choices in [*likeliest, *_declarations(precision, share, is_random)]:
        if Lab(lab.engine, samples).declaring(choices).failing:
            continue
        declared = lab.declaring(choices)
        verdicts = {own.finding.id: own.finding.verdict for own in declared.observations}
        passing = [verdicts[own.finding.id] == "pass" for own in ordinary]
        if (
            not any(verdicts[own.finding.id] in ("fail", "error") for own in ordinary)
            and np.mean(passing) > 0.5
        ):
            mended = [own for own in lab.failing if verdicts[own.finding.id] != "fail"]
            cause = (
                f"the formula fits, and it rounds more than usual: up to {share:.3g} times the "
                f"budget, with a typical relative error of {np.median(errors):.1g}"
            )
            return failure_of(mended, cause=cause, declare=choices), declared
    return None


def _half_types_holding(failing: Sequence[Observation]) -> list[str]:
    """Results that all fit a half type have been through it. A table may leave large values out."""
    got = np.concatenate([own.got[own.finding.wrong[0].name].ravel() for own in failing])
    return [dtype for dtype in HALF if np.mean(in_dtype(got, dtype) == got) > 0.9]


def _is_a_bug_in_half(lab: Lab, failing: Sequence[Observation], worst: Observation) -> bool:
    """Some bugs have errors that look random too."""
    is_long = [max(own.trial.case.sizes.values(), default=0) >= LONG for own in failing]
    if all(is_long) and any(own.finding.verdict == "pass" for own in lab.observations):
        return True  # no factor covers an error that grows with the length of a sum
    # A slope can fail while it is still smaller than the noise.
    name = worst.finding.wrong[0].name
    but_for_the_slope = replace(worst.problem.expected[name], slope_budget=np.inf)
    if measure(name, worst.got[name], but_for_the_slope).passed:
        return True
    return half.cause_of(lab, failing, name) is not None


def _declarations(precision: Precision, share: float, is_random: bool) -> Iterator[dict[str, Any]]:
    """From the tightest up. A factor keeps half as much again in hand, for other seeds."""
    factors = [factor for factor in FACTORS if factor >= 1.5 * share] if is_random else []
    if precision.storage in HALF:
        if is_random and precision.inner not in HALF:
            yield {"intermediates": precision.storage}
        declared = (factor * precision.budget_factor for factor in factors)
        yield from ({"budget_factor": own} for own in declared if own <= LARGEST_HALF_FACTOR)
        return
    yield from ({"budget_factor": factor} for factor in factors[:1] if factor <= 30)
    yield from ({"function_error": error} for error in FUNCTION_ERRORS[: 4 if is_random else None])
    if is_random:
        yield from ({"budget_factor": factor} for factor in factors)
        yield {"products": "tf32"}
        yield from ({"intermediates": dtype} for dtype in ("float32", "float16", "bfloat16"))
