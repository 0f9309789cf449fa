"""Notes a half-precision result that is within its budget, but always errs to the same side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backcheck.conformance.cases.changes import VALUES
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.names import Name
from backcheck.oracle.precision import HALF, in_dtype

ENOUGH_ELEMENTS = 20  # that rounding to nearest would have moved away from zero
MOST_ELEMENTS = 4096
ENOUGH_CASES = 3
MOST_CASES = 0.75


def is_truncated(got: np.ndarray, truth: np.ndarray) -> bool:
    """Whether it is the truth with its last bits cut off, in nine elements of ten."""
    if got.dtype.name not in HALF or got.shape != truth.shape or truth.dtype.kind != "f":
        return False
    got, truth = got.ravel()[:MOST_ELEMENTS], truth.ravel()[:MOST_ELEMENTS]
    truth, first = np.unique(truth, return_index=True)  # equal values are rounded alike
    got, nearest = got[first], in_dtype(truth, got.dtype.name)
    goes_up = np.abs(nearest.astype(np.float64)) > np.abs(truth)
    cut = (nearest.view(np.int16) - goes_up.astype(np.int16)).view(got.dtype)
    same = got == cut
    return bool(goes_up.sum() >= ENOUGH_ELEMENTS and min(same.mean(), same[goes_up].mean()) > 0.9)


def with_truncation_noted(observations: Sequence[Observation]) -> list[Observation]:
    """Of all the cases of one operation. A rounded constant can do it too, so it is no failure."""
    first, *others = observations
    dtype = first.trial.precision.storage
    if dtype not in HALF or any(own.finding.bad for own in observations):
        return [first, *others]
    # Other layouts repeat the same values, and so are no further evidence.
    distinct = [
        own
        for own in observations
        if not own.finding.extreme and not own.trial.case.promise
        if own.trial.case.change is None or own.trial.case.change.kind in VALUES
    ]
    names = dict.fromkeys(m.name for m in first.finding.measures if m.name in first.got)
    cut = [n for n in names if _is_mostly_cut(distinct, n)]
    drifting = [n for n in names if n not in cut and _drifts_down(distinct, n)]
    notes = list(first.finding.notes)
    if cut:
        notes.append(
            f"truncation in {', '.join(map(str, cut))}: it is cut to {dtype} towards zero, and not "
            "rounded to nearest. That is within the budget, but the errors do not cancel"
        )
    if drifting:
        notes.append(
            f"a drift towards zero in {', '.join(map(str, drifting))}: it is within the budget, "
            "but too small in most cases. Truncation does that, and so can a rounded constant"
        )
    return [replace(first, finding=replace(first.finding, notes=notes)), *others]


def _is_mostly_cut(observations: Sequence[Observation], name: Name) -> bool:
    """In a single case, a factor that was rounded to nearest can look the same."""
    verdicts = [
        is_truncated(own.got[name], own.problem.expected[name].truth)
        for own in observations
        if own.finding.measure(name) and name in own.problem.expected
        if own.got[name].size >= 3 * ENOUGH_ELEMENTS
    ]
    return 2 * sum(verdicts) > len(verdicts)


def _drifts_down(observations: Sequence[Observation], name: Name) -> bool:
    """Only a case that has enough elements to show a slope of ε/3 has a say."""
    drifts = [
        measure.drift
        for own in observations
        if (measure := own.finding.measure(name)) and name in own.problem.expected
        if own.problem.expected[name].usual_slope < own.trial.precision.eps / 3
    ]
    return len(drifts) >= ENOUGH_CASES and bool(np.mean(np.less(drifts, -1)) >= MOST_CASES)
