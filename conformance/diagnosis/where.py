"""Which elements of a tensor are wrong."""

from collections.abc import Sequence

import numpy as np

from backcheck.conformance.cases.changes import Change
from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import shares_of
from backcheck.conformance.judge.results import Picture
from backcheck.oracle.names import Name

LEAST_SHARE = 4  # budgets off; nearer than this, which elements cross the line is chance
CHANCE = 0.005  # a pattern that scattered errors would show more often than this is not said
COMPARED = 5  # cases, of which the most typical is described
PICTURE_SIDE = 256


def typical_case(lab: Lab, failing: Sequence[Observation], name: Name) -> Observation | None:
    """Of the small ones with several rows and columns, that with the median share of errors."""
    measures = ((own, own.finding.measure(name)) for own in failing)
    comparable = [own for own, found in measures if found and not found.problem]
    if not comparable:
        return None

    def flatness(own: Observation) -> tuple[bool, int]:
        return own.got[name].size < 12, sum(size < 3 for size in own.got[name].shape)

    least = min(map(flatness, comparable))
    fullest = [own for own in comparable if flatness(own) == least]
    small = sorted(fullest, key=lambda own: own.finding.size)[:COMPARED]
    small.sort(key=lambda own: (_shares(own, name) > 1).mean())
    return lab.with_full_budgets(small[len(small) // 2])


def _shares(observation: Observation, name: Name) -> np.ndarray:
    """Each element's error over its budget."""
    return shares_of(observation.got[name], observation.problem.expected[name])


def where(lab: Lab, observation: Observation, name: Name) -> str | None:
    got, expected = observation.got[name], observation.problem.expected[name]
    shares = _shares(observation, name)
    wrong = shares > 1
    if got.size < 2 or shares.max() < LEAST_SHARE:
        return None
    if expected.is_by_step:
        step = int(wrong.reshape(len(wrong), -1).any(axis=1).argmax()) + 1
        inside = _pattern(np.asarray(wrong.any(axis=0))) if wrong.ndim > 1 else None
        return f"from step {step} on" + (f"; {inside}" if inside else "")
    place = _pattern(wrong) or _by_value(observation, wrong)
    values = got[wrong].astype(np.float64)
    if np.isnan(values).all():
        value = "NaN"
    elif not values.any():
        value = "never written" if _is_never_written(lab, observation, name, wrong) else "zero"
    else:
        value = "" if np.isfinite(values).any() else "NaN or infinite"
    place = place or (f"{wrong.sum()} of {wrong.size} elements" if value else None)
    return f"{place}; those are {value}" if value else place


def _pattern(wrong: np.ndarray) -> str | None:
    if wrong.all():
        return "every element"
    if wrong.mean() > 0.95 and not any(_along(wrong, axis) for axis in range(wrong.ndim)):
        return f"all but {(~wrong).sum()} of {wrong.size} elements"
    is_image = wrong.ndim == 4 and min(wrong.shape[2:]) > 3 and wrong.sum() > 8
    if is_image and not (wrong[:, :, 1:-1, 1:-1].any() or _along(wrong, 2) or _along(wrong, 3)):
        return "only on the border of the last two axes"
    if places := [words for axis in range(wrong.ndim) if (words := _along(wrong, axis))]:
        return "only in " + ", and in ".join(places)
    first = int(wrong.ravel().argmax())
    if wrong.ravel()[first:].all():
        return f"the last {wrong.size - first} of {wrong.size} elements, in row-major order"
    return None


def _by_value(observation: Observation, wrong: np.ndarray) -> str | None:
    """Where they all lie on one side of zero in an input of the same shape."""
    for name, x in observation.problem.inputs.items():
        if x.shape != wrong.shape:
            continue
        for words, side in (("> 0", x > 0), ("< 0", x < 0), ("is 0", x == 0)):
            if side[wrong].all() and side.mean() ** wrong.sum() < CHANCE:
                return f"only where {name} {words}"
    return None


def _along(wrong: np.ndarray, axis: int) -> str | None:
    size = wrong.shape[axis]
    hit = np.moveaxis(wrong, axis, 0).reshape(size, -1)
    places = np.flatnonzero(hit.any(axis=1))
    count, steps = len(places), set(np.diff(places))
    # A few scattered errors miss some indices by chance.
    may_be_chance = (count / size) ** wrong.sum() > CHANCE and not hit[places].all()
    if count == size or may_be_chance:
        return None
    names = {1: ["elements"], 2: ["rows", "columns"]}.get(wrong.ndim)
    what = (names or [*(f"places along axis {i}" for i in range(wrong.ndim - 1)), "columns"])[axis]
    if not steps <= {1}:
        is_regular = len(steps) == 1 and count > 3
        return (
            f"{what} {places[0]}, {places[1]}, ... {places[-1]} of {size}" if is_regular else None
        )
    if places[0] == 1 and count == size - 1 > 1:
        return f"the {what} after the first"
    if places[0] == 0 or places[-1] == size - 1:
        end = "last" if places[0] else "first"
        return f"the {end}{f' {count}' * (count > 1)} of {size} {what}"
    return f"index {places[0]}" + f" to {places[-1]}" * (count > 1) + f" of {size} {what}"


def _is_never_written(lab: Lab, observation: Observation, name: Name, wrong: np.ndarray) -> bool:
    """Then they stay NaN in a buffer that starts as NaN, while the others are filled."""
    dirty = lab.run(observation.trial.case, change=Change("dirty-buffers"))
    if dirty is None or name not in dirty.got or dirty.got[name].shape != wrong.shape:
        return False
    left = np.isnan(dirty.got[name].astype(np.float64))
    is_zero = observation.got[name].astype(np.float64) == 0
    return bool(left[wrong].all() and is_zero[left].all())


def picture(lab: Lab, observation: Observation, name: Name, symptom: Symptom) -> Picture:
    shares = _shares(observation, name)
    matrix = shares.reshape(-1, (shares.shape or [1])[-1])[:PICTURE_SIDE, -PICTURE_SIDE:]
    sizes: dict[str, set[tuple[int, bool]]] = {}
    for own in lab.seen:
        fails = shows(own, symptom)
        if fails is not None and own.trial.case.change == observation.trial.case.change:
            for axis, size in own.trial.case.sizes.items():
                sizes.setdefault(axis, set()).add((size, fails))
    title = f"{name}{list(shares.shape)} of {observation.finding.id}"
    return Picture(title, matrix, {axis: sorted(own) for axis, own in sizes.items()})
