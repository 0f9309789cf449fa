"""Tells more rounding from a wrong formula, and finds the tightest declaration that accepts it.

Move the inputs by a few percent. The error of a wrong formula stays much the same, while rounding
errors are drawn anew.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from backcheck.conformance.cases.changes import Change
from backcheck.conformance.diagnosis.lab import Lab, failure_of
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import relative_error
from backcheck.conformance.judge.results import Failure
from backcheck.oracle.budget import error_of, finite, rms

COARSEST = 0.05  # no rounding of ordinary values gives a larger relative error
SMALL_MOVE, LARGE_MOVE = 0.03, 0.3  # the error of an approximate exp takes the larger to change
SAME_ERROR = 0.45  # a correlation from which the error is the formula's
ENOUGH_ERRORS, MOST_DRAWS = 100, 24
FACTORS = (2, 3, 5, 10, 20, 30, 50, 100)
FUNCTION_ERRORS = (3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)


def only_rounding(lab: Lab) -> tuple[Failure, Lab] | None:
    ordinary = [
        own for own in lab.failing if not own.finding.extreme and not own.trial.case.promise
    ]
    if not ordinary or (
        lab.trial.precision.storage != "float32" and lab.trial.precision.storage != "float64"
    ):
        return None
    if any(own.cause or any(measure.problem for measure in own.finding.wrong) for own in ordinary):
        return None
    errors = [
        relative_error(own.got[measure.name], own.problem.expected[measure.name])
        for own in ordinary
        for measure in own.finding.wrong
        if not own.problem.expected[measure.name].is_zero(lab.trial.precision)
    ]
    if not errors or not np.median(errors) < COARSEST or not np.isfinite(errors).all():
        return None
    by_share = sorted(ordinary, key=lambda own: own.finding.share or 0)
    samples = list(
        {id(own): own for own in (by_share[-1], by_share[len(by_share) // 2], by_share[0])}.values()
    )
    is_random = all(_correlation(lab, own, SMALL_MOVE) < SAME_ERROR for own in samples)
    if not (is_random or all(_correlation(lab, own, LARGE_MOVE) < SAME_ERROR for own in samples)):
        return None

    share = max(lab.with_full_budgets(own).finding.share or 0 for own in by_share[-8:])
    for choices in _declarations(share, is_random):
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


def _declarations(share: float, is_random: bool) -> Iterator[dict[str, Any]]:
    """From the tightest up. A factor keeps half as much again in hand, for other seeds."""
    factors = [factor for factor in FACTORS if factor >= 1.5 * share] if is_random else []
    yield from ({"budget_factor": factor} for factor in factors[:1] if factor <= 30)
    yield from ({"function_error": error} for error in FUNCTION_ERRORS[: 4 if is_random else None])
    if is_random:
        yield from ({"budget_factor": factor} for factor in factors)
        yield {"products": "tf32"}
        yield from ({"intermediates": dtype} for dtype in ("float32", "float16", "bfloat16"))


def _correlation(lab: Lab, observation: Observation, move: float) -> float:
    """Of its errors on nearby inputs. NaN where that cannot be told."""
    name, case = observation.finding.wrong[0].name, observation.trial.case
    if case.change:  # what it takes to fail may be lost with the change
        case = case.derived(change=None)
    pairs = []
    for number in range(MOST_DRAWS):
        runs = [
            lab.run(case, change=own, draw_number=number)
            for own in (None, Change("moved", amount=move))
        ]
        if not all(run and name in run.got and run.finding.measure(name) for run in runs):
            break
        errors = [
            finite(error_of(run.got[name], run.problem.expected[name].truth)).ravel()
            for run in runs
            if run
        ]
        if max(run.finding.measure(name).share for run in runs if run) > 0.3:  # type: ignore[union-attr]
            pairs.append(np.stack(errors) / (rms(np.stack(errors)) or 1))
        if sum(pair.shape[1] for pair in pairs) >= ENOUGH_ERRORS:
            break
    if sum(pair.shape[1] for pair in pairs) < MOST_DRAWS / 2:
        return math.nan
    before, after = np.concatenate(pairs, axis=1)
    # An error that sits in a few elements is a bug that comes and goes, and no rounding.
    is_spread = np.mean(np.abs(before) > 0.1 * rms(before)) > 0.15
    return (
        float(abs(np.mean(before * after)) / (rms(before) * rms(after) or 1))
        if is_spread
        else math.nan
    )
