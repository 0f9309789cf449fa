"""Builds a user's operation, by running the reference on the example to see what it does."""

import inspect
import itertools
import math
import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from backcheck.common.errors import InputError, first_line
from backcheck.conformance.cases.records import Case
from backcheck.conformance.cases.settings import VARY
from backcheck.conformance.engines import driver
from backcheck.conformance.references import modules
from backcheck.conformance.references.arguments import Arguments, own_random_state
from backcheck.conformance.references.contract import with_contract
from backcheck.conformance.references.operation import UserOperation, same_bits
from backcheck.oracle import evaluate
from backcheck.oracle.names import Name, Tensors, of_kind
from backcheck.oracle.operators import Trace
from backcheck.oracle.precision import is_float

MOST_EXAMPLES = 64  # combinations of the values that an example function lists


def user_operation(
    name: str,
    reference: Callable[..., Any],
    example: Any,
    backward: bool = True,
    vary: Sequence[str] = VARY,
    shared: Mapping[str, torch.dtype] | None = None,
) -> UserOperation:
    """`shared` are the weights of a module that the kernel gets, with their types; None is all."""
    if not callable(reference):
        raise TypeError(f"the reference must be a function or a module, not {reference!r}")
    with own_random_state(0):
        operation, wanted = _from_example(name, reference, example, backward, bool(vary))
        operation = _with_weights(operation, shared)
        operation = _with_results(operation, _weights(reference, shared, learnt=False))
        arrays = operation.example.arrays
        with Trace() as trace:
            _required(operation, arrays, "in float64, in which the truth is computed", exact=True)
        if backward:
            operation = _with_gradients(operation, wanted, _weights(reference, shared, learnt=True))
        constants = [own for own in operation.arrays if all(own != n.of for n in operation.leaves)]
        operation = replace(operation, constants=tuple(constants))
        return with_contract(operation, trace, vary) if vary else operation


def _from_example(
    name: str, reference: Callable[..., Any], example: Any, backward: bool, every: bool
) -> tuple[UserOperation, list[Name]]:
    """With the inputs that are to get a gradient."""
    make = example if callable(example) else None
    cases = _listed_cases(make, every) if make else [Case("example", is_example=True)]
    values = first_values(example)
    if not isinstance(values, tuple | list):
        kind = type(values).__name__
        raise TypeError(f"the example must be a tuple of arguments, such as (x,), not {kind}")
    arguments = Arguments.of(reference, values)
    drawn, given = arguments.drawn(values), arguments.arrays_in(values)
    operation = UserOperation(
        name,
        reference,
        cases,
        arrays=dict.fromkeys((own.of for own in drawn.arrays), ""),
        options=dict(drawn.options),
        form="layer" if backward else "function",
        arguments=arguments,
        example=drawn,
        make_example=make,
    )
    floats = [own for own, array in drawn.arrays.items() if is_float(array)]
    return operation, [
        own for own in floats if getattr(given[own], "requires_grad", False)
    ] or floats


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


def first_values(example: Any) -> Any:
    """The example itself or, of a function, what it gives for its first values."""
    if not callable(example):
        return example
    (case,) = _listed_cases(example, every=False)
    try:
        return example(**case.sizes, **case.options)
    except Exception as error:
        raise InputError(f"the example raises {first_line(error)}") from error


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


def _required(operation: UserOperation, arrays: Tensors, how: str, exact: bool = False) -> Tensors:
    try:
        return operation.run(arrays, exact)
    except Exception as error:
        raise InputError(f"the reference raises {how}: {first_line(error)}") from error


def _random_state() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


def _with_results(operation: UserOperation, buffers: list[Name]) -> UserOperation:
    """What it returns, and what it updates in place."""
    arrays, before = operation.example.arrays, _random_state()
    watching = replace(operation, updated=(*arrays, *buffers))
    results = _required(watching, arrays, "on the example")
    if not same_bits(results, watching.tried(arrays)) or before != _random_state():
        raise InputError(
            "the reference is random, so nothing can be held against it; "
            "switch dropout off with .eval(), or pass its mask as an argument"
        )
    given = arrays | operation.params
    updated = [
        n for n in watching.updated if not same_bits({n.as_kind("state"): given[n]}, results)
    ]
    outputs = {name: array.dtype.name for name, array in of_kind(results, "output").items()}
    if not (outputs or updated):
        raise InputError("the reference returns no tensor, and updates none")
    return replace(operation, updated=tuple(updated), output_dtypes=outputs)


def _weights(reference: Any, shared: Mapping[str, Any] | None, learnt: bool) -> list[Name]:
    """A module's float weights that the kernel is given: those that learn, or the others."""
    if not isinstance(reference, torch.nn.Module):
        return []
    own = modules.weights_of(reference)
    names = (
        Name("param", first)
        for name, first in modules.first_names(reference).items()
        if own[name].requires_grad == learnt and own[name].is_floating_point()
        if shared is None or first in shared
    )
    return list(dict.fromkeys(names))


def _with_gradients(
    operation: UserOperation, inputs: list[Name], params: list[Name]
) -> UserOperation:
    """PyTorch refuses to differentiate some arguments, such as running statistics."""
    if (outputs := _outputs_with_gradient(operation, [*inputs, *params])) is None:
        inputs = [name for name in inputs if _outputs_with_gradient(operation, [name]) is not None]
        outputs = _outputs_with_gradient(operation, [*inputs, *params])
    if outputs is None:
        raise InputError("PyTorch cannot differentiate the reference; pass backward=False")
    if not (outputs and [*inputs, *params]):
        return operation
    operation = replace(
        operation, leaves=(*inputs, *params), differentiable_outputs=frozenset(outputs)
    )
    upstream = {name.as_kind("dy"): np.ones_like(array) for name, array in outputs.items()}
    how = "in backward (for forward alone, pass backward=False)"
    _required(operation, operation.example.arrays | upstream, how)
    return operation


def _outputs_with_gradient(operation: UserOperation, leaves: Sequence[Name]) -> Tensors | None:
    arrays = operation.example.arrays | operation.params
    whole = replace(operation, leaves=tuple(leaves), updated=()).computation(
        arrays, operation.example.options
    )

    def forward(*given: Any) -> dict[Name, torch.Tensor]:
        return {name: y for name, y in whole.forward(*given).items() if y.requires_grad}

    try:
        return evaluate.run(
            replace(whole, forward=forward), arrays, evaluate.as_written(operation.dtype)
        )
    except (RuntimeError, ValueError):
        return None
