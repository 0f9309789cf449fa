"""The smallest sizes at which a case still fails in the same way."""

import math

from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.judge.examine import Observation

# In rising order, with the first size past each tile, so that an edge is met from below.
STOPS = (1, 2, 3, 4, 5, 6, 8, 9, *(2**power + past for power in range(4, 17) for past in (0, 1)))
MOST_IN_ONE_AXIS = 600  # the work may grow with its square


def shrunk(lab: Lab, failing: Observation, symptom: Symptom) -> Observation:
    if not lab.may_vary("sizes"):
        return failing
    for _ in range(2):  # one axis may have to shrink before another can
        before = failing
        for axis in sorted(failing.trial.case.sizes, key=lambda own: failing.trial.case.sizes[own]):
            failing = _along(lab, failing, axis, symptom)
        if failing is before:
            break
    return _in_one_axis(lab, failing, symptom)


def _in_one_axis(lab: Lab, failing: Observation, symptom: Symptom) -> Observation:
    """Where it is the number of values that counts, 1 × 9 fails although 2 × 4 does not."""
    sizes = failing.trial.case.sizes
    long = [axis for axis in sizes if sizes[axis] > 1]
    for axis in long[::-1] if len(long) > 1 else ():
        fewer = dict.fromkeys(long, 1) | {axis: math.prod(sizes.values()) - 1}
        seen = lab.run(failing.trial.case, sizes=fewer) if fewer[axis] <= MOST_IN_ONE_AXIS else None
        if seen and shows(seen, symptom) and _is_as_clear(seen, failing):
            return _along(lab, seen, axis, symptom)
    return failing


def _is_as_clear(smaller: Observation, failing: Observation) -> bool:
    """It is wrong in the same way, and not by a hair where the larger case is plainly wrong."""
    new, old = smaller.finding.wrong[0], failing.finding.wrong[0]
    return bool(new.problem) == bool(old.problem) and new.share > min(2, old.share / 2)


def _along(lab: Lab, failing: Observation, axis: str, symptom: Symptom) -> Observation:
    case, low = failing.trial.case, 0

    def fails_at(size: int) -> bool:
        nonlocal failing
        seen = lab.run(case, sizes={axis: size})
        if seen and shows(seen, symptom) and _is_as_clear(seen, failing):
            failing = seen
        return failing is seen

    for size in (size for size in STOPS if size < case.sizes[axis]):
        if fails_at(size):
            break
        low = size
    while (high := failing.trial.case.sizes[axis]) - low > 1:
        if not fails_at(middle := (low + high) // 2):
            low = middle
    return failing
