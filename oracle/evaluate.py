"""Runs an operation on NumPy arrays and names what comes out: `output`, `grad.x`, ..."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backcheck.oracle import operations

Arrays = dict[str, np.ndarray]
Function = Callable[..., Any]

# The tensors are small, and one thread always sums in the same order.
torch.set_num_threads(1)


def to_torch(arrays: Mapping[str, np.ndarray], dtype: str) -> dict[str, Tensor]:
    return {
        name: torch.from_numpy(np.array(array, dtype if array.dtype.kind == "f" else None))
        for name, array in arrays.items()
    }


def to_numpy(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


@functools.cache
def stock(op: str) -> Function:
    """The operation's function, which takes from its keywords only those that it knows."""
    function = getattr(operations, op)
    known = inspect.signature(function).parameters
    return lambda **given: function(**{name: given[name] for name in given if name in known})


def gather_lists(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """`grads.0`, `grads.1`, ... become the one list `grads`."""
    arguments: dict[str, Any] = {}
    for name, tensor in tensors.items():
        stem, _, index = name.partition(".")
        if index.isdigit():
            arguments.setdefault(stem, []).append(tensor)
        else:
            arguments[name] = tensor
    return arguments


def run(
    function: Function,
    arrays: Mapping[str, np.ndarray],
    options: Mapping[str, Any],
    dtype: str,
    differentiable: Sequence[str] = (),
    state: Sequence[str] = (),
) -> Arrays:
    """Forward, and backward if `arrays` holds a `dy` that fits the output."""
    tensors = to_torch(arrays, dtype)
    leaves = [tensors[name].requires_grad_() for name in differentiable]
    output = function(**{**options, **gather_lists(tensors)}, dtype=getattr(torch, dtype))
    if isinstance(output, list):
        return to_numpy({f"output.{i}": item for i, item in enumerate(output)})
    results = {"output": output, **{name: tensors[name] for name in state}}
    if "dy" in tensors and tensors["dy"].shape == output.shape and output.requires_grad:
        grads = torch.autograd.grad(output, leaves, tensors["dy"], materialize_grads=True)
        results |= {f"grad.{name}": grad for name, grad in zip(differentiable, grads, strict=True)}
    return to_numpy(results)
