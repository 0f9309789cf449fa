"""Causes and facts that need no knowledge of the operation."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from conformance.diagnosis.evidence import Evidence
from conformance.judge import difference, reproduces
from conformance.spelling import nearest

FACTOR = "it is off by a constant factor"
BATCH_AXES = ("rows", "N", "B")


def general_causes(wrong: Sequence[Evidence], right: Sequence[Evidence]) -> list[str | None]:
    factors = [_factor(evidence) for evidence in wrong]
    scaled = [(e, factor) for e, factor in zip(wrong, factors, strict=True) if factor is not None]
    # One number is a multiple of any other, so a scalar needs the other cases to bear it out.
    proven = len(scaled) >= len([e for e in wrong if not e.extreme]) > 1
    named = _name_factor(scaled, right) if scaled else None
    causes = []
    for evidence, factor in zip(wrong, factors, strict=True):
        cause = _plain_cause(evidence, ordinary_cases_pass=all(e.extreme for e in wrong))
        if cause is None and factor is not None:
            if evidence.truth.size > 1:
                cause = named or f"{FACTOR}: {factor:.6g} times PyTorch's"
            elif proven:
                cause = named
        causes.append(cause)
    return causes


def _plain_cause(evidence: Evidence, ordinary_cases_pass: bool) -> str | None:
    name = evidence.tensor
    if name not in evidence.got:
        extra = [other for other in evidence.got if other not in evidence.expected]
        near = nearest(name, extra, cutoff=0.6)
        hint = f"; did you mean {_key(name)} where it says {_key(near)}?" if near else ""
        return f"the engine returns no {name.replace('grad.', 'gradient for ')}{hint}"
    got, truth, expected = evidence.wrong, evidence.truth, evidence.expected[name]
    if "earlier_dy" in evidence.arrays and reproduces(truth - evidence.arrays[name], got, expected):
        return "the second backward overwrites the gradient of the first; it should accumulate"
    if got.size and not got.any():
        return "it is all zeros: it is never computed, or never stored"
    if not np.isfinite(got).all():
        return "overflow: extreme inputs give NaN or infinity" if ordinary_cases_pass else None
    return next(
        (
            cause
            for cause, guess in _rearranged(truth, got.shape)
            if reproduces(guess, got, expected)
        ),
        None,
    )


def _key(tensor: str) -> str:
    return repr(tensor.removeprefix("grad."))


def _rearranged(truth: np.ndarray, shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    if truth.size == math.prod(shape):
        if shape != truth.shape[::-1]:
            yield "the values are right, but the shape is not", truth.reshape(shape)
        for axes in itertools.permutations(range(truth.ndim)):
            order = "" if truth.ndim == 2 else f" to the axis order {axes}"
            yield f"it is transposed{order}", truth.transpose(axes).reshape(shape)
        yield (
            "it is flipped in its last two axes",
            np.flip(truth, tuple(range(truth.ndim))[-2:]).reshape(shape),
        )
    elif len(shape) == truth.ndim and all(shape):
        cause = "its last rows or columns are cut off, as when a stride's remainder is lost"
        yield cause, truth[tuple(slice(size) for size in shape)]


def _factor(evidence: Evidence) -> float | None:
    if evidence.tensor not in evidence.got or evidence.wrong.shape != evidence.truth.shape:
        return None
    got, truth = evidence.wrong, evidence.truth
    if not (np.isfinite(got).all() and got.any() and truth.any()):
        return None
    expected = evidence.expected[evidence.tensor]
    if expected.ties is not None:
        got, truth = (difference(a, 0 * truth, expected.ties) for a in (got, truth))
    factor = float(np.vdot(got, truth) / np.vdot(truth, truth))
    fits = factor and not expected.max_budget.ndim and reproduces(factor * truth, got, expected)
    return factor if fits else None


def _name_factor(scaled: Sequence[tuple[Evidence, float]], right: Sequence[Evidence]) -> str | None:
    """A factor that is the same in every case, as a number or in terms of the case's sizes."""

    def holds(evidence: Evidence, factor: float) -> bool:
        return reproduces(
            factor * evidence.truth, evidence.wrong, evidence.expected[evidence.tensor]
        )

    median = float(np.median([factor for _, factor in scaled]))
    if all(holds(evidence, -1) for evidence, _ in scaled):
        return "the sign is flipped"
    if len(scaled) > 1 and all(holds(evidence, median) for evidence, _ in scaled):
        return f"{FACTOR}: {median:.6g} times PyTorch's"

    sizes = [_sizes(evidence) for evidence in [*(e for e, _ in scaled), *right]]
    axes = list(dict.fromkeys(axis for own in sizes[: len(scaled)] for axis in own))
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
    return None


def _sizes(evidence: Evidence) -> dict[str, int]:
    shapes = {name: array.shape for name, array in evidence.arrays.items()}
    if "output" in evidence.expected:
        shapes["output"] = evidence.expected["output"].truth.shape
    options = {k: v for k, v in evidence.options.items() if k in ("stride", "heads")}
    kernel = (
        dict.fromkeys(("kh", "kw"), evidence.options["kernel"])
        if "kernel" in evidence.options
        else {}
    )
    return evidence.operation.sizes(shapes) | kernel | options


def _in_words(axes: Sequence[str], power: float) -> str:
    product = "·".join("batch size" if axis in BATCH_AXES else axis for axis in axes)
    size = product if abs(power) == 1 else f"sqrt({product})"
    if power < 0:
        return f"it is divided by {size}: too small by that factor, as a mean is beside a sum"
    return f"it is multiplied by {size}: too large by that factor, as a sum is beside a mean"


def facts(evidence: Evidence) -> list[str]:
    """Where in the tensor the error lies."""
    if evidence.tensor not in evidence.got or evidence.wrong.shape != evidence.truth.shape:
        return []
    expected = evidence.expected[evidence.tensor]
    off = ~(
        np.abs(difference(evidence.wrong, evidence.truth, expected.ties)) <= expected.max_budget
    )
    if evidence.operation.form == "optimizer":
        step = int(off.reshape(len(off), -1).any(axis=1).argmax()) + 1
        return [f"it is right on step 1, and wrong from step {step}"] if step > 1 else []
    if off.ndim == 4 and min(off.shape[2:]) > 3 and off.any() and not off[:, :, 1:-1, 1:-1].any():
        return ["only the border of the last two axes is wrong"]
    for axis in range(off.ndim):
        places = np.flatnonzero(np.moveaxis(off, axis, 0).reshape(off.shape[axis], -1).any(axis=1))
        if (
            off.shape[axis] > 2
            and len(places)
            and 2 * (places[-1] - places[0] + 1) <= off.shape[axis]
        ):
            span = f"{places[0]}" + (f" to {places[-1]}" if len(places) > 1 else "")
            return [f"only index {span} of the {off.shape[axis]} along axis {axis} is wrong"]
    return []
