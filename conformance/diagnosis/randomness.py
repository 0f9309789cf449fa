"""Tells the errors of rounding from those of a wrong formula.

Move the inputs by a few percent. The error of a wrong formula stays much the same, while rounding
errors are drawn anew.
"""

import math
from collections.abc import Sequence

import numpy as np

from backcheck.conformance.cases.changes import Change
from backcheck.conformance.diagnosis.lab import Lab
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.blocks import rms
from backcheck.oracle.budget import error_of, finite

SMALL_MOVE, LARGE_MOVE = 0.03, 0.3  # the error of an approximate exp takes the larger to change
SAME_ERROR = 0.45  # a correlation from which the error is the formula's
ENOUGH_ERRORS, MOST_DRAWS = 100, 24


def has_random_errors(lab: Lab, failing: Sequence[Observation], move: float = SMALL_MOVE) -> bool:
    return all(_correlation(lab, own, move) < SAME_ERROR for own in failing)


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
