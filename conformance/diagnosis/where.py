"""Which elements of a tensor are wrong."""

from collections.abc import Sequence

import numpy as np

from backcheck.conformance.cases.changes import Change
from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import errors_and_shares
from backcheck.conformance.judge.results import Picture
from backcheck.oracle.names import Name

CLEARLY = 4  # budgets off; nearer than this, which elements cross the line is chance
PICTURE_SIDE = 256


def telling_case(lab: Lab, failing: Sequence[Observation], name: Name) -> Observation | None:
    """One in which a pattern can show: small, but with several rows and columns."""
    comparable = [
        own for own in failing if (found := own.finding.measure(name)) and not found.problem
    ]

    def rank(own: Observation) -> tuple[bool, int, int]:
        return (
            own.got[name].size < 12,
            sum(size < 3 for size in own.got[name].shape),
            own.finding.size,
        )

    return lab.with_full_budgets(min(comparable, key=rank)) if comparable else None


def where(lab: Lab, observation: Observation, name: Name) -> str | None:
    got, expected = observation.got[name], observation.problem.expected[name]
    shares = errors_and_shares(got, expected)[1]
    wrong = shares > 1
    if got.size < 2 or shares.max() < CLEARLY:
        return None
    if expected.is_by_step:
        step = int(wrong.reshape(len(wrong), -1).any(axis=1).argmax()) + 1
        inside = _pattern(np.asarray(wrong.any(axis=0))) if wrong.ndim > 1 else None
        return f"from step {step} on" + (f"; {inside}" if inside else "")
    place = _pattern(wrong)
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


def _along(wrong: np.ndarray, axis: int) -> str | None:
    size = wrong.shape[axis]
    hit = np.moveaxis(wrong, axis, 0).reshape(size, -1)
    places = np.flatnonzero(hit.any(axis=1))
    # A few scattered errors miss some indices by chance.
    if len(places) == size or (
        (len(places) / size) ** wrong.sum() > 0.02 and not hit[places].all()
    ):
        return None
    is_last, is_matrix = axis == wrong.ndim - 1, wrong.ndim == 2
    what = (
        "elements"
        if wrong.ndim == 1
        else "columns"
        if is_last
        else "rows"
        if is_matrix
        else f"places along axis {axis}"
    )
    count, steps = len(places), set(np.diff(places))
    if steps <= {1} and places[-1] == size - 1:
        return (
            f"the {what} after the first"
            if count == size - 1 > 1
            else f"the last {count} of {size} {what}"
        )
    if steps <= {1} and places[0] == 0:
        return f"the first {count} of {size} {what}"
    if steps <= {1}:
        return f"index {places[0]}" + f" to {places[-1]}" * (count > 1) + f" of {size} {what}"
    if len(steps) == 1 and count > 2:
        return f"{what} {places[0]}, {places[1]}, ... {places[-1]} of {size}"
    return None


def _is_never_written(lab: Lab, observation: Observation, name: Name, wrong: np.ndarray) -> bool:
    """Then they stay NaN in a buffer that starts as NaN, while the others are filled."""
    dirty = lab.run(observation.trial.case, change=Change("dirty-buffers"))
    if dirty is None or name not in dirty.got or dirty.got[name].shape != wrong.shape:
        return False
    left = np.isnan(dirty.got[name].astype(np.float64))
    is_zero = observation.got[name].astype(np.float64) == 0
    return bool(left[wrong].all() and is_zero[left].all())


def picture(lab: Lab, observation: Observation, name: Name, symptom: Symptom) -> Picture:
    shares = errors_and_shares(observation.got[name], observation.problem.expected[name])[1]
    matrix = shares.reshape(-1, (shares.shape or [1])[-1])[:PICTURE_SIDE, -PICTURE_SIDE:]
    sizes: dict[str, set[tuple[int, bool]]] = {}
    for own in [*lab.observations, *lab.experiments.values()]:
        fails = shows(own, symptom)
        if own and fails is not None and own.trial.case.change == observation.trial.case.change:
            for axis, size in own.trial.case.sizes.items():
                sizes.setdefault(axis, set()).add((size, fails))
    title = f"{name}{list(shares.shape)} of {observation.finding.id}"
    return Picture(title, matrix, {axis: sorted(own) for axis, own in sizes.items()})
