"""Runs a reference forward and backward on NumPy arrays, and names what comes out."""

import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from backcheck.oracle.names import LOSS, TAPS, Name, Tensors
from backcheck.oracle.precision import dtype_named
from backcheck.oracle.retyping import Retyped
from backcheck.oracle.taps import Taps

HALF_TYPES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Computation:
    """A reference, with everything but its tensors filled in."""

    forward: Callable[[dict[Name, Tensor], Taps], dict[Name, Tensor]]
    differentiable: tuple[Name, ...] = ()
    state: tuple[Name, ...] = ()  # inputs that it updates in place
    device: str = "cpu"


def as_written(storage: str) -> Retyped:
    return Retyped({}, {}, default=torch.float64 if storage == "float64" else None)


def in_float64(storage: str, mode: type[Retyped] = Retyped) -> Retyped:
    actual = dict.fromkeys([*HALF_TYPES, torch.float32], torch.float64)
    return mode(actual, {torch.float64: getattr(torch, storage)}, default=torch.float64)


def in_float32() -> Retyped:
    return Retyped({torch.float64: torch.float32}, {torch.float32: torch.float64}, torch.float32)


def to_torch(array: np.ndarray) -> Tensor:
    """It shares the array's memory where it can."""
    array = np.require(array, requirements=["C", "W"])
    if array.dtype.kind not in "fiub":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return tensor.cpu().view(torch.int16).numpy().view(dtype_named("bfloat16"))
    return tensor.numpy(force=True)


@functools.lru_cache(maxsize=256)
def taking_known(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to skip the keywords that it does not know."""
    known = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        return function
    return lambda **given: function(**{name: given[name] for name in given if name in known})


def arguments_in(tensors: Mapping[Name, Tensor]) -> dict[str, Any]:
    """The inputs by name, with the numbered ones gathered into lists."""
    arguments: dict[str, Any] = {}
    for name, tensor in tensors.items():
        if name.kind == "input" and name.number is None:
            arguments[name.of] = tensor
        elif name.kind == "input":
            arguments.setdefault(name.of, []).append(tensor)
    return arguments


def named_outputs(result: Any, key: str = "") -> dict[Name, Tensor]:
    """The tensors of a tensor, a tuple or a dict. A complex one gets a last axis of two."""
    if isinstance(result, Tensor):
        result = result.to_dense() if result.layout != torch.strided else result
        real = torch.view_as_real(result.resolve_conj()) if result.is_complex() else result
        return {Name("output", key): real}
    if not isinstance(result, Mapping | tuple | list):
        return {}
    outputs: dict[Name, Tensor] = {}
    for own, item in result.items() if isinstance(result, Mapping) else enumerate(result):
        outputs |= named_outputs(item, f"{key}.{own}" if key else str(own))
    return outputs


def uncompiled() -> contextlib.AbstractContextManager[Any]:
    """`torch.compile` would try to compile our own modes. If it is not loaded, nothing uses it."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    if torch.__version__ >= "2.13":
        return torch.compiler.set_stance("force_eager")
    # In 2.7, each call of that drops a reference to None, which in time aborts Python 3.11.
    frames = sys.modules["torch._dynamo.eval_frame"]
    return mock.patch.object(frames, "_stance", frames.DynamoStance("force_eager"))


@contextlib.contextmanager
def plain_pytorch(default: torch.dtype | None = None) -> Iterator[None]:
    """Whatever the caller has switched on or off, which is put back afterwards."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(default or before)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            uncompiled(),
            sdpa_kernel(SDPBackend.MATH),  # fused attention would hide its sums from the noise
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    if before > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if before > 1:
            torch.set_num_threads(before)


def run(computation: Computation, arrays: Tensors, types: Retyped) -> Tensors:
    """Forward, and backward from the loss or from each output that `arrays` has a dy for.

    A tapped tensor in `arrays` takes the place of the reference's own.
    """
    return run_on(computation, tensors_for(computation, arrays, types), types)


def tensors_for(computation: Computation, arrays: Tensors, types: Retyped) -> dict[Name, Tensor]:
    with torch.inference_mode(False):
        return {
            name: types.adopt(to_torch(array).to(computation.device))  # it is only read
            if name.kind in (*TAPS, "tie_break")
            else types.made_from(to_torch(array), computation.device)
            for name, array in arrays.items()
        }


def run_on(computation: Computation, given: dict[Name, Tensor], types: Retyped) -> Tensors:
    with plain_pytorch(types.default):
        leaves = {name: given[name].requires_grad_() for name in computation.differentiable}
        # Autograd lets a reference work in place on the copy of a leaf, but not on the leaf.
        given |= {n: types.adopt(t.clone()) for n, t in leaves.items() if n.kind == "input"}
        taps = Taps(given)
        with types:
            outputs = computation.forward(given, taps)
        results = taps.forward | outputs
        results |= {name.as_kind("state"): given[name] for name in computation.state}
        results |= _gradients(outputs, leaves, given, taps)
        return {name: to_numpy(tensor) for name, tensor in results.items()}


def _gradients(
    outputs: dict[Name, Tensor], leaves: dict[Name, Tensor], given: dict[Name, Tensor], taps: Taps
) -> dict[Name, Tensor]:
    upstream = {
        name: torch.ones_like(y) if name == LOSS else given.get(name.as_kind("dy"))
        for name, y in outputs.items()
        if y.requires_grad and name.kind in ("output", "loss")
    }
    pairs = [
        (outputs[name], dy.to(outputs[name].dtype))
        for name, dy in upstream.items()
        if dy is not None and dy.shape == outputs[name].shape
    ]
    if not (pairs and leaves):
        return {}
    ends, dys = zip(*pairs, strict=True)
    finished: list[str] = []  # the layers, as backward is done with their parameters
    for name, leaf in leaves.items():
        if name.kind == "param":
            leaf.register_hook(lambda _, n=name: finished.append(n.of.rpartition(".")[0]))
    # The graph is kept, since the reference may close over a part of the caller's.
    found = torch.autograd.grad(ends, [*leaves.values()], dys, retain_graph=True, allow_unused=True)
    grads = {
        name.as_kind("grad"): torch.zeros_like(leaf) if grad is None else grad.to_dense()
        for (name, leaf), grad in zip(leaves.items(), found, strict=True)
    }
    places = {layer: place for place, layer in enumerate(finished)}
    ordered = sorted(grads, key=lambda name: places.get(name.of.rpartition(".")[0], len(finished)))
    return taps.in_backward_order({name: grads[name] for name in ordered})
