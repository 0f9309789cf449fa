"""Causes and facts that need no knowledge of the operation."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from backcheck.common.spelling import nearest
from backcheck.conformance.diagnosis.evidence import Evidence, is_witness
from backcheck.conformance.judge import difference, measure, reproduces

FACTOR = "it is off by a constant factor"
BATCH_AXES = ("rows", "N", "B")


def general_causes(wrong: Sequence[Evidence], right: Sequence[Evidence]) -> list[str | None]:
    """One pattern that every witness shows, for each of the cases that show it."""
    witnesses = [is_witness(evidence, wrong) for evidence in wrong]
    only_extreme = all(evidence.extreme for evidence in wrong)
    causes = [_plain_cause(evidence, only_extreme) for evidence in wrong]
    common = set(itertools.compress(causes, witnesses))
    if len(common) == 1 and None not in common:
        return [cause if cause in common else None for cause in causes]

    factors = [_factor(evidence) for evidence in wrong]
    scaled = [
        (e, f) for e, f in itertools.compress(zip(wrong, factors, strict=True), witnesses) if f
    ]
    # One number is a multiple of any other, so a scalar needs other cases to bear it out.
    telling = len(scaled) == sum(witnesses) and (len(scaled) > 1 or scaled[0][0].truth.size > 1)
    named = _name_factor(scaled, right) if telling else None
    return [named if factor else None for factor in factors]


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
        cause = (
            "its last rows or columns are cut off: a size is wrong, or a stride's remainder lost"
        )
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
    return None if right else constant


def _times(factor: float) -> str:
    return f"{factor:.{6 if abs(factor - 1) > 1e-4 else 9}g} times PyTorch's"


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
    if evidence.truth.size > 1 and (factor := _factor(evidence)):
        return [f"in this case, every value is {_times(factor)}"]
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
