"""What the explorer may do to an example, without leaving what its kernel is meant for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from backcheck.conformance.cases.changes import Change, is_constant
from backcheck.conformance.references.axes import AxisFinder
from backcheck.conformance.references.operation import UserOperation, same_bits
from backcheck.conformance.references.resizing import has_few_values, patterned_axes, sums_to_one
from backcheck.oracle.names import Name
from backcheck.oracle.operators import Trace
from backcheck.oracle.precision import is_float

AXIS_SEARCH_WORK = 3e8  # spent at most on telling apart axes of the same size
MOST_AXIS_TRIES = 400

# Names of operators.
WRITES_BY_INDEX = re.compile(r"scatter_?|index_(put|copy)_?|put_?")
READS_BY_INDEX = re.compile(r"embedding.*|gather|index|index_select|nll_loss.*|.*_add_?")
THRESHOLDS = re.compile(r"clamp.*|hard.*|where|threshold|m..imum|.*shrink|.*l1_loss|huber.*")
SOFTMAXES = re.compile(r".*softmax|logsumexp")


def with_contract(operation: UserOperation, trace: Trace, vary: Sequence[str]) -> UserOperation:
    """`trace` is that of the reference's forward on the example."""

    def runs(operators: re.Pattern[str]) -> bool:
        return any(map(operators.fullmatch, trace.names))

    arrays, forward = operation.example.arrays, replace(operation, leaves=())
    floats = {name: array.astype(np.float64) for name, array in arrays.items() if is_float(array)}
    integers = [name for name, array in arrays.items() if array.dtype.kind in "iu" and array.size]
    fixed = [name for name in arrays if _must_keep_its_values(operation, name)]
    unread = list(_unread(forward, list(floats), look_for_tails=not integers))
    unused = [change.target for change in unread if change.target and not change.amount]
    special = [Change("holds", name, i) for name in integers for i in sorted(trace.special_indices)]
    if operation.has_constant_parameters:
        special.append(Change("perturbed"))
    has_softmax = runs(SOFTMAXES) or ("exp" in trace.names and {"amax", "max"} & trace.names)
    has_indices = runs(READS_BY_INDEX) and not runs(WRITES_BY_INDEX)

    operation = replace(
        operation,
        fixed=tuple(name.of for name in fixed),
        steady=tuple(name.of for name, x in floats.items() if sums_to_one(x) or name in unused),
        positive=tuple(name.of for name, x in floats.items() if x.size and (x > 0).all()),
        masked=tuple(name.of for name in floats if has_softmax and _takes_mask(forward, name)),
        indices={name.of: "" for name in integers if has_indices and name not in fixed},
        special_values=[*unread, *special],
        has_thresholds=runs(THRESHOLDS),
    )
    if operation.make_example or "sizes" not in vary:
        return operation
    tries = min(int(AXIS_SEARCH_WORK / (6 * trace.work + 1)), MOST_AXIS_TRIES)
    finder = AxisFinder(arrays, lambda given: forward.tried(given) is not None, unused, tries)
    axes = finder.find(distinct=runs(WRITES_BY_INDEX))
    return replace(
        operation, found_axes=axes, cases=[replace(operation.cases[0], sizes=axes.sizes)]
    )


def _must_keep_its_values(operation: UserOperation, name: Name) -> bool:
    """A pattern, labels of 0 and 1, or a float mask of ones."""
    array = operation.example.arrays[name]
    is_plain_mask = is_constant(array) and array.ndim > 1 and name not in operation.leaves
    return bool(patterned_axes(array)) or (
        is_float(array) and (has_few_values(array) or is_plain_mask)
    )


def _takes_mask(operation: UserOperation, name: Name) -> bool:
    arrays = operation.example.arrays
    if not arrays[name].ndim:
        return False
    results = operation.tried(Change("masked-end", name).applied(arrays, np.random.default_rng(0)))
    return results is not None and not any(
        np.isnan(a.astype(float)).any() for a in results.values()
    )


def _unread(operation: UserOperation, names: list[Name], look_for_tails: bool) -> Iterator[Change]:
    """Whole inputs, or the end of an axis. With indices, what is skipped is only chance."""
    arrays, rng = operation.example.arrays, np.random.default_rng(0)
    results = operation.run(arrays)

    def is_unread(name: Name, change: Change) -> bool:
        spoilt = change.applied(arrays, rng)[name].astype(np.float64)
        # NaN alone proves little, since `where` and comparisons can swallow it.
        tries = (np.where(np.isnan(spoilt), value, spoilt) for value in (np.nan, 1e4, -1e4))
        given = (arrays | {name: array.astype(arrays[name].dtype)} for array in tries)
        return all(same_bits(results, operation.tried(own)) for own in given)

    for name in (name for name in names if arrays[name].size):
        axes = enumerate(arrays[name].shape if look_for_tails else ())
        tails = [Change("unread-nan", name, size - 1, axis) for axis, size in axes if size > 1]
        unread = (own for own in [Change("unread-nan", name), *tails] if is_unread(name, own))
        if change := next(unread, None):
            yield change
