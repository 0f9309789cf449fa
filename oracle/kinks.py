"""Finds the results that hang on a kink: abs, clamp, max, where, sort or any other branch.

At a kink, or within rounding of one, either branch is right. The inputs are moved a little, in
float64. A result that is smooth there moves along a straight line, and one at a kink jumps.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from backcheck.oracle.blocks import rms
from backcheck.oracle.budget import (
    ALONE,
    FREE,
    SAFETY,
    Expected,
    error_of,
    finite,
    slope_of,
)
from backcheck.oracle.names import Name, Tensors
from backcheck.oracle.operators import OperatorMode, Trace, has_floats, name_of
from backcheck.oracle.precision import Precision, largest

REACH, HALF_REACH = 64, 2  # how far the inputs are moved, in rounding errors
TIE_BREAK = 1e-13
SMALLEST_JUMP = 1e-11  # beside the largest element; anything less may be float64's own rounding
MOST_SLOPE = 1e-3  # that rounding alone is taken to give in a large float32 model
COMPARISONS = ("lt", "le", "gt", "ge")
DIRECTIONS, DIRECTIONS_AT_A_KINK = 2, 6


@dataclass
class Jumps:
    """Of one tensor."""

    found: np.ndarray  # which elements jump
    seen: list[np.ndarray] = field(default_factory=list)  # how far each element did, in each run


class ShiftedComparisons(OperatorMode):
    """A value from inside, such as a running sum, can be near a threshold that no input moves."""

    def __init__(self, shift: float) -> None:
        super().__init__()
        self.shift = shift

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name_of(func) in COMPARISONS and has_floats(args[0]):
            x, threshold = args  # one that was picked from x itself is met exactly by any engine
            args = x.where(x == threshold, x * (1 + self.shift)), threshold
        return func(*args, **kwargs)


def find_jumps(
    exact: Callable[[Tensors], Tensors],
    arrays: Tensors,
    moving: Tensors,
    truth: Tensors,
    precision: Precision,
    rng: np.random.Generator,
    trace: Trace,
) -> dict[Name, Jumps]:
    """The zeros that a ReLU leaves do not move with the inputs, so each layer's move too."""
    reach = (HALF_REACH if precision.half else REACH) * precision.eps

    def errors_along(steps: Tensors, distance: float) -> Tensors:
        moved = dict(arrays)
        for name, step in steps.items():
            if name.kind == "layer_input":
                moved[name.as_kind("tie_break")] = TIE_BREAK * distance * step
            else:
                moved[name] = moving[name].astype(np.float64) + reach * distance * step
        compares = not trace.names.isdisjoint(COMPARISONS)
        with ShiftedComparisons(reach * distance) if compares else contextlib.nullcontext():
            results = exact(moved)
        return {
            name: finite(error_of(results.pop(name), value))
            for name, value in truth.items()
            if results[name].shape == value.shape and name.kind != "layer_input"
        }

    # An engine may rank probabilities in place of logits. They tie once the logits are within ε.
    ranks = "_softmax" in trace.names and not trace.names.isdisjoint(("sort", "topk"))
    jumps: dict[Name, Jumps] = {}
    for number in range(DIRECTIONS_AT_A_KINK):
        if number == DIRECTIONS and (trace.is_large or not jumps):
            break
        steps = {
            name: _sizes(x, float(ranks and name.kind == "input"))
            * rng.standard_normal(x.shape, np.float32)
            for name, x in moving.items()
        }
        with contextlib.suppress(RuntimeError, ValueError):  # the step has left the domain
            runs = [errors_along(steps, distance) for distance in (1, -1, 0.5)]
            for name in (name for name in truth if all(name in run for run in runs)):
                _note(jumps, name, truth[name], [run.pop(name) for run in runs], precision)
    for own in jumps.values() if ranks else ():  # keeping both of a tie rescales the whole row
        own.found = own.found | own.found.any(-1, keepdims=True) if own.found.ndim else own.found
    return jumps


def _sizes(x: np.ndarray, least: float) -> np.ndarray:
    """Zeros move too, by as much as a usual value."""
    sizes = np.abs(finite(x.astype(np.float64)))
    return np.where(x == 0, rms(sizes) or 1, np.maximum(sizes, least))


def _note(
    jumps: dict[Name, Jumps],
    name: Name,
    truth: np.ndarray,
    errors: list[np.ndarray],
    precision: Precision,
) -> None:
    ahead, back, halfway = errors
    bend = np.maximum(np.abs(ahead + back), np.abs(ahead - 2 * halfway))  # 0 on a straight line
    rounding = max(precision.eps, SMALLEST_JUMP) * largest(truth) if truth.dtype.kind == "f" else 0
    found = bend > np.maximum(0.3 * np.maximum(np.abs(ahead), np.abs(back)), rounding)
    if found.any():
        own = jumps.setdefault(name, Jumps(found))
        own.found = own.found | found
        own.seen += [ahead * found, back * found]


def labels_for(jumps: Jumps, truth: np.ndarray, x: np.ndarray | None) -> np.ndarray | None:
    """Which elements are left out, or compared by their sum. None if too little would remain.

    `x` is the input that this is the gradient of. Where equal values of it are tied for a maximum,
    they may share their gradient in any way, so long as none of it is lost or doubled.
    """
    labels = np.where(jumps.found, FREE, ALONE)
    if x is not None and x.ndim:
        values = np.unique(x.astype(np.float64), return_inverse=True)[1].reshape(x.shape)
        for axes in range(x.ndim - 1, -1, -1):  # within each row, each plane, ... the whole array
            blocks = np.arange(np.prod(x.shape[:axes], dtype=int))
            blocks = blocks.reshape(*x.shape[:axes], *[1] * (x.ndim - axes))
            groups = np.unique(blocks * x.size + values, return_inverse=True)[1].ravel()
            moved = np.bincount(groups, np.abs(jumps.seen).sum(0).ravel())
            lost = sum(np.abs(np.bincount(groups, seen.ravel())) for seen in jumps.seen)
            # At the kink of abs, jumps may cancel by chance, but there is no gradient to share.
            held = np.bincount(groups, (np.abs(finite(truth)) * jumps.found).ravel())
            shared = ((held > 0) & (lost < 0.05 * moved))[groups].reshape(x.shape)
            if shared.any() and (axes == 0 or shared[jumps.found].all()):
                labels = np.where(shared, groups.reshape(x.shape), labels)
                break
    small = rms(np.array(jumps.seen)) < 0.05 * rms(finite(truth))
    return None if small and np.mean(labels == FREE) > 0.5 else labels


def blurred(expected: Expected, jumps: Jumps, in_every_run: bool) -> Expected:
    """Where a changed branch reaches most elements, the budgets make room for twice its effect.

    That effect is no multiple of the truth, so the slope keeps a tight budget. If branches change
    `in_every_run`, even the calmest one says little of the rounding, and its part is capped.
    """
    slopes = [abs(slope_of(seen, expected.truth, expected.scale)) for seen in jumps.seen]
    rounding = min(expected.resolution, MOST_SLOPE) if in_every_run else expected.resolution
    slope = rounding + SAFETY / 2 * max(slopes)
    return replace(
        expected,
        max_budget=np.asarray(expected.max_budget + 2 * max(map(largest, jumps.seen))),
        rms_budget=expected.rms_budget + 2 * max(rms(seen / expected.scale) for seen in jumps.seen),
        slope_budget=slope,
        blurred=True,
    )
