"""Builds a user's operation, by running the reference on the example to see what it does."""

import inspect
import itertools
import math
import pickle
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from backcheck.common.errors import InputError
from backcheck.conformance.cases.changes import Change, is_constant
from backcheck.conformance.cases.records import Case
from backcheck.conformance.cases.settings import VARY
from backcheck.conformance.engines import driver
from backcheck.conformance.references import modules
from backcheck.conformance.references.arguments import Arguments, own_random_state
from backcheck.conformance.references.axes import AxisFinder
from backcheck.conformance.references.operation import UserOperation
from backcheck.conformance.references.resizing import has_few_values, patterned_axes, sums_to_one
from backcheck.oracle import evaluate
from backcheck.oracle.names import Name, Tensors
from backcheck.oracle.operators import Trace
from backcheck.oracle.precision import is_float

MOST_EXAMPLES = 64  # combinations of the values that an example function lists
AXIS_SEARCH_WORK = 3e8  # spent at most on telling apart axes of the same size
WRITES_BY_INDEX = re.compile(r"scatter_?|index_(put|copy)_?|put_?")
READS_BY_INDEX = re.compile(r"embedding.*|gather|index|index_select|nll_loss.*|.*_add_?")
THRESHOLDS = re.compile(
    r"clamp.*|hard.*|where|threshold|maximum|minimum|.*shrink|.*l1_loss|huber.*"
)


def user_operation(
    name: str,
    reference: Callable[..., Any],
    example: Any,
    backward: bool = True,
    vary: Sequence[str] = VARY,
    weights: Mapping[str, torch.dtype] | None = None,
) -> UserOperation:
    """`weights` are those of a module that the kernel is given, with their types: by default, all."""
    if not callable(reference):
        raise TypeError(
            f"the reference must be a function or a module, not {type(reference).__name__}"
        )
    with own_random_state(0):
        cases = (
            _listed_cases(example, bool(vary))
            if callable(example)
            else [Case("example", is_example=True)]
        )
        values = _made(example, cases[0]) if callable(example) else example
        if not isinstance(values, tuple | list):
            raise TypeError(
                f"the example must be a tuple of arguments, such as (x,), not {type(values).__name__}"
            )
        arguments = Arguments.of(reference, values)
        drawn = arguments.drawn(values)
        operation = UserOperation(
            name,
            reference,
            cases,
            arrays=dict.fromkeys((own.of for own in drawn.arrays), ""),
            options=dict(drawn.options) if not callable(example) else dict.fromkeys(drawn.options),
            form="layer" if backward else "function",
            arguments=arguments,
            example=drawn,
            make_example=example if callable(example) else None,
        )
        operation = _with_weights(operation, weights)
        asked = {
            own
            for own, array in arguments.arrays_in(values).items()
            if getattr(array, "requires_grad", False)
        }
        operation, trace = _with_behaviour(operation, asked, backward, weights)
        return _with_variations(operation, trace, vary) if vary else operation


def _listed_cases(example: Callable[..., Any], every: bool) -> list[Case]:
    sizes, lists = {}, {}
    for parameter in driver.parameters(example):
        default = parameter.default
        if default is inspect.Parameter.empty:
            raise TypeError(f"the example's argument {parameter.name} needs a default")
        if type(default) is int and default > 0:
            sizes[parameter.name] = default
        elif isinstance(default, list):
            lists[parameter.name] = default
    if not 0 < math.prod(map(len, lists.values())) <= MOST_EXAMPLES:
        raise InputError(f"the example's lists must make from 1 to {MOST_EXAMPLES} combinations")
    cases = []
    for chosen in itertools.product(*map(enumerate, lists.values())):
        options = {name: value for name, (_, value) in zip(lists, chosen, strict=True)}
        words = [
            f"{name}-{value if isinstance(value, int | float | None) else number}"
            for name, (number, value) in zip(lists, chosen, strict=True)
            if number
        ]
        cases.append(Case("-".join(words) or "example", sizes, options, is_example=True))
    return cases if every else cases[:1]


def _made(example: Callable[..., Any], case: Case) -> Any:
    try:
        return example(**case.sizes, **case.options)
    except Exception as error:
        raise InputError(f"the example raises {type(error).__name__}: {error}") from error


def _with_weights(
    operation: UserOperation, dtypes: Mapping[str, torch.dtype] | None
) -> UserOperation:
    if not isinstance(operation.reference, torch.nn.Module):
        return operation
    own, params = modules.weights_of(operation.reference), {}
    for name, first in modules.first_names(operation.reference).items():
        tensor = own[name].detach().to((dtypes or {}).get(first, own[name].dtype))
        params[Name("param", first)] = evaluate.to_numpy(tensor)  # only ever read
    return replace(operation, params=params, further_arguments=("params", "tap"))


def _run(operation: UserOperation, arrays: Tensors, exact: bool = False) -> Tensors:
    computation = operation.computation(arrays | operation.params, operation.example.options)
    types = evaluate.in_float64 if exact else evaluate.as_written
    return evaluate.run(computation, arrays | operation.params, types(operation.dtype))


def _tried(operation: UserOperation, arrays: Tensors, how: str, exact: bool = False) -> Tensors:
    try:
        return _run(operation, arrays, exact)
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
        raise InputError(f"the reference raises {how}: {reason}") from error


def _runs(operation: UserOperation, arrays: Tensors) -> Tensors | None:
    try:
        return _run(operation, arrays)
    except Exception:  # it is the user's code, and may refuse in any way
        return None


def _same(first: Tensors, second: Tensors | None) -> bool:
    return second is not None and all(
        name in second and array.tobytes() == second[name].tobytes()
        for name, array in first.items()
    )


def _random_state() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


def _with_behaviour(
    operation: UserOperation, asked: set[Name], backward: bool, weights: Mapping[str, Any] | None
) -> tuple[UserOperation, Trace]:
    """What it returns, what it updates in place, and what has a gradient."""
    arrays, params = operation.example.arrays, operation.params
    buffers = _weights_that(operation, weights, learn=False)
    watching, before = replace(operation, updated=(*arrays, *buffers)), _random_state()
    with Trace() as trace:
        results = _tried(watching, arrays, "on the example")
    is_repeated = _same(results, _runs(watching, arrays))
    if not is_repeated or (before != _random_state() and any(np.size(a) for a in results.values())):
        raise InputError(
            "the reference is random, so nothing can be held against it; "
            "switch dropout off with .eval(), or pass its mask as an argument"
        )
    given = {name: (arrays | params)[name] for name in watching.updated}
    updated = [n for n, a in given.items() if not _same({n.as_kind("state"): a}, results)]
    outputs = {name: array.dtype.name for name, array in results.items() if name.kind == "output"}
    if not (outputs or updated):
        raise InputError("the reference returns no tensor, and updates none")
    operation = replace(operation, updated=tuple(updated), output_dtypes=outputs)

    wanted = [
        name for name, array in arrays.items() if is_float(array) and (name in asked or not asked)
    ]
    if backward:
        operation = _with_gradients(
            operation, wanted, _weights_that(operation, weights, learn=True)
        )
    upstream = {n.as_kind("dy"): np.ones_like(results[n]) for n in operation.differentiable_outputs}
    _tried(
        operation, arrays | upstream, "in backward (for forward alone, pass backward=False)"
    ) if upstream else None
    _tried(operation, arrays | upstream, "in float64, in which the truth is computed", exact=True)
    constants = tuple({name.of for name in arrays} - {name.of for name in operation.leaves})
    return replace(operation, constants=constants), trace


def _weights_that(
    operation: UserOperation, given: Mapping[str, Any] | None, learn: bool
) -> list[Name]:
    if not isinstance(operation.reference, torch.nn.Module):
        return []
    own = modules.weights_of(operation.reference)
    names = {
        Name("param", first): None
        for name, first in modules.first_names(operation.reference).items()
        if own[name].requires_grad == learn and own[name].is_floating_point()
        if given is None or first in given
    }
    return list(names)


def _with_gradients(
    operation: UserOperation, inputs: list[Name], params: list[Name]
) -> UserOperation:
    """PyTorch refuses to differentiate some arguments, such as running statistics."""
    arrays = operation.example.arrays | operation.params

    def outputs_with_gradient(leaves: Sequence[Name]) -> frozenset[Name] | None:
        computation = replace(operation, leaves=tuple(leaves)).computation(
            arrays, operation.example.options
        )
        found: set[Name] = set()

        def forward(*given: Any) -> dict[Name, torch.Tensor]:
            found.update(name for name, y in computation.forward(*given).items() if y.requires_grad)
            return {}

        try:
            evaluate.run(
                replace(computation, forward=forward), arrays, evaluate.as_written(operation.dtype)
            )
        except (RuntimeError, ValueError):
            return None
        return frozenset(found)

    if (outputs := outputs_with_gradient([*inputs, *params])) is None:
        inputs = [name for name in inputs if outputs_with_gradient([name]) is not None]
        outputs = outputs_with_gradient([*inputs, *params])
    if (
        not outputs
        and (inputs or params or outputs is None)
        and any("float" in dtype for dtype in operation.output_dtypes.values())
        and outputs is None
    ):
        raise InputError("PyTorch cannot differentiate the reference; pass backward=False")
    leaves = (*inputs, *params) if outputs else ()
    return replace(
        operation,
        leaves=leaves,
        differentiable_outputs=(outputs or frozenset()) if leaves else frozenset(),
    )


def _with_variations(operation: UserOperation, trace: Trace, vary: Sequence[str]) -> UserOperation:
    """What the explorer may do to the example without leaving what the kernel is meant for."""
    arrays, names = operation.example.arrays, trace.names
    floats = {name: array.astype(np.float64) for name, array in arrays.items() if is_float(array)}
    integers = [name for name, array in arrays.items() if array.dtype.kind in "iu" and array.size]
    writes = any(map(WRITES_BY_INDEX.fullmatch, names))
    reads = not writes and any(map(READS_BY_INDEX.fullmatch, names))
    fixed = [
        name.of
        for name, array in arrays.items()
        if patterned_axes(array)
        or (name in floats and has_few_values(array))
        or (
            name in floats
            and is_constant(array)
            and array.ndim > 1
            and name not in operation.leaves
        )
    ]
    forward = replace(operation, leaves=())
    unread = dict(_unread(forward, floats, integers))
    is_softmax = any("softmax" in own or own == "logsumexp" for own in names) or (
        "exp" in names and bool({"amax", "max"} & names)
    )
    operation = replace(
        operation,
        fixed=tuple(fixed),
        steady=tuple(
            name.of
            for name, x in floats.items()
            if sums_to_one(x) or (name in unread and not unread[name].amount)
        ),
        positive=tuple(name.of for name, x in floats.items() if x.size and (x > 0).all()),
        masked=tuple(
            name.of
            for name, x in floats.items()
            if is_softmax and x.ndim and _takes_mask(forward, name)
        ),
        indices={name.of: "" for name in integers if reads and name.of not in fixed},
        special_values=[
            *unread.values(),
            *(
                Change("holds", name, index)
                for name in integers
                for index in sorted(trace.special_indices)
            ),
            *[Change("perturbed")]
            * any(
                name.kind == "param" and is_constant(operation.params[name])
                for name in operation.leaves
            ),
        ],
        has_thresholds=any(map(THRESHOLDS.fullmatch, names)),
    )
    if operation.make_example or "sizes" not in vary:
        return operation
    whole = [name for name, change in unread.items() if not change.amount]
    tries = min(int(AXIS_SEARCH_WORK / (6 * trace.work + 1)), 400)
    finder = AxisFinder(arrays, lambda given: _runs(forward, given) is not None, whole, tries)
    axes = finder.find(distinct=writes)
    return replace(
        operation, found_axes=axes, cases=[replace(operation.cases[0], sizes=axes.sizes)]
    )


def _takes_mask(operation: UserOperation, name: Name) -> bool:
    masked = Change("masked-end", name).applied(operation.example.arrays, np.random.default_rng(0))
    results = _runs(operation, masked)
    return results is not None and not any(
        np.isnan(a.astype(float)).any() for a in results.values()
    )


def _unread(
    operation: UserOperation, floats: Tensors, integers: list[Name]
) -> Iterator[tuple[Name, Change]]:
    """Whole inputs, or the end of an axis. Which rows an index skips is chance, and does not count."""
    arrays, rng = operation.example.arrays, np.random.default_rng(0)
    results = _run(operation, arrays)

    def is_unread(change: Change) -> bool:
        # A NaN alone proves little, since `where` and comparisons can swallow it.
        spoilt = change.applied(arrays, rng)
        name = change.target
        assert name is not None
        others = [
            np.nan_to_num(spoilt[name].astype(float), nan=value).astype(arrays[name].dtype)
            for value in (1e4, -1e4)
        ]
        return all(
            _same(results, _runs(operation, spoilt | {name: a})) for a in (spoilt[name], *others)
        )

    for name, x in floats.items():
        if x.size and is_unread(whole := Change("unread-nan", name)):
            yield name, whole
            continue
        for axis, size in enumerate(x.shape if not integers else ()):
            if size > 1 and is_unread(tail := Change("unread-nan", name, size - 1, axis)):
                yield name, tail
                break
