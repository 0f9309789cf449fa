"""The layouts, values and memory that an example is tried with."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backcheck.conformance.cases.changes import Change
from backcheck.conformance.cases.records import ROWS
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.forms import form_of
from backcheck.oracle.names import Name, Tensors, of_kind
from backcheck.oracle.precision import is_float, limits

# Beyond these, the cube of a value or the digits of a shift no longer fit the type.
SCALES = {"float16": (1e-3, 1e-2, 8, 100, 1e3)}
USUAL_SCALES = (1e-4, 1e-2, 8, 100, 1e4, 1e6)
SHIFTS = {"float16": (20, 300), "bfloat16": (20, 100)}
USUAL_SHIFTS = (20, 2e4)


def changes_of(trial: Trial, every: bool, vary: Sequence[str], max_input: float) -> list[Change]:
    problem = form_of(trial).problem(trial, thorough=False)
    arrays = of_kind(problem.inputs, "input", "dy")
    changes: list[Change] = []
    if "layouts" in vary:
        changes += _layouts(trial, arrays) if every else []
        changes += [Change(kind) for kind in form_of(trial).memory_changes[: None if every else 1]]
    if "values" in vary:
        only_selects = bool(problem.expected) and _only_selects(problem.inputs, problem.expected)
        changes += _values(trial, arrays, every, max_input, only_selects)
        changes += trial.operation.special_values
    return changes


def _layouts(trial: Trial, arrays: Tensors) -> Iterator[Change]:
    for name, array in arrays.items():
        if array.size < 2 or name.of in trial.operation.state or name.of in ("params", "grads"):
            continue
        is_matrix = sum(size > 1 for size in array.shape) > 1
        kinds = ["strided", *["transposed", "sliced"] * is_matrix]
        is_first = name == next(iter(arrays))
        kinds += ["offset"] * (is_first or trial.operation.is_users)
        can_repeat = (
            is_matrix
            and len(array) > 1
            and trial.operation.is_users
            and _may_vary(trial, name, array)
        )
        kinds += ["broadcast"] * (name.kind == "dy" or can_repeat)
        yield from (Change(kind, name) for kind in kinds)


def _may_vary(trial: Trial, name: Name, array: np.ndarray) -> bool:
    """What gets no gradient, such as a table or a target, may have to be just as it is."""
    operation = trial.operation
    kept = [*operation.fixed, *operation.steady, *operation.state]
    kept += operation.constants if operation.form == "layer" else ()
    return name.kind == "input" and is_float(array) and array.size > 0 and name.of not in kept


def _values(
    trial: Trial, arrays: Tensors, every: bool, max_input: float, only_selects: bool
) -> Iterator[Change]:
    """The first input gets every change of its values, as does any of a user's that is as large."""
    operation = trial.operation
    scales = SCALES.get(trial.precision.coarsest, USUAL_SCALES)
    free = [n for n, array in arrays.items() if _may_vary(trial, n, array) and n.of != "params"]
    for name in free if every else free[:1]:
        array = arrays[name]
        is_main = name == free[0] or (operation.is_users and array.size >= arrays[free[0]].size)
        yield from (Change("times", name, own) for own in (scales if is_main else (scales[0], 100)))
        if is_main:
            yield from _far_values(trial, name, array, max_input, only_selects)
        if every and array.size > 2:
            yield from _patterns(trial, name, array, is_main)
        if name.of in operation.masked:
            yield from (Change(kind, name) for kind in ("masked-start", "masked-end"))
    for name, array in arrays.items() if every else ():
        if name.kind == "dy" and array.ndim:
            yield from (Change("times", name, scale) for scale in (scales[0], 100))
            yield Change("zeros", name)
        elif name.of in operation.indices and array.size > 1:
            yield Change("repeated", name)


def _far_values(
    trial: Trial, name: Name, array: np.ndarray, max_input: float, only_selects: bool
) -> Iterator[Change]:
    dtype, is_positive = trial.precision.coarsest, name.of in trial.operation.positive
    may_be_probabilities = is_positive and array.max() <= 1
    for shift in () if may_be_probabilities else SHIFTS.get(dtype, USUAL_SHIFTS):
        yield Change("plus", name, shift)
        if not is_positive:
            yield Change("plus", name, -shift)
    if only_selects and not is_positive:  # nothing is computed that could overflow
        yield Change("below", name, float(f"{float(limits(dtype).max) / 100:.0e}"))
    if math.isfinite(max_input):
        yield Change("up-to", name, max_input)


def _patterns(trial: Trial, name: Name, array: np.ndarray, is_main: bool) -> Iterator[Change]:
    is_positive = name.of in trial.operation.positive
    yield Change("signs" if is_positive else "zeros", name)
    if is_main and not trial.operation.returns_indices:
        yield Change("ties", name)
    if is_main and not is_positive and array.ndim > 1:
        yield Change("zero-row", name)


def _only_selects(inputs: Tensors, expected: dict[Name, Any]) -> bool:
    """Whether each value that comes out is one that went in, as in max pooling."""
    given = np.concatenate(
        [[0.0], *(a.astype(float).ravel() for a in of_kind(inputs, "input").values())]
    )
    outputs = [own.truth for name, own in expected.items() if name.kind == "output"]
    return bool(outputs) and all(np.isin(truth, given).all() for truth in outputs)


def changes_at_odd_sizes(changes: Sequence[Change]) -> list[Change]:
    """Some bugs need a partial tile as well: its padding must meet a large value, or a NaN."""
    first = next((change.target for change in changes if change.kind == "plus"), None)
    return [
        change
        for change in changes
        if change.is_mask
        or change.kind == "dirty-buffers"
        or (change.kind == "unread-nan" and not change.amount)
        or (change.kind == "plus" and change.target == first and abs(change.amount) == 20)
    ]


def unbatched(trial: Trial) -> list[tuple[str, dict[str, Any]]]:
    axis = trial.operation.batch_axis
    if axis not in trial.case.sizes or trial.operation.is_users:
        return []
    lead = {"lead": ()} if axis == ROWS else {}
    return [("unbatched", {"without": axis, "change": Change("unbatched"), **lead})]
