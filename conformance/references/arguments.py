"""A user's positional arguments as named NumPy arrays and options, and back."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from backcheck.conformance.cases.changes import Strides
from backcheck.conformance.cases.records import Drawn
from backcheck.conformance.engines import driver
from backcheck.oracle.evaluate import to_numpy
from backcheck.oracle.names import Name

FLOATS = ("float32", "float64", "bfloat16", "float16")


def library_of(value: Any) -> str | None:
    """Of an array."""
    if isinstance(value, torch.Tensor):
        return "torch"
    if isinstance(value, np.ndarray):
        return "numpy"
    is_jax = type(value).__module__.startswith("jax") and hasattr(value, "__array__")
    return "jax" if is_jax and not isinstance(value, type) else None


@dataclass(frozen=True)
class Arguments:
    """What stays the same from one draw of the example to the next."""

    names: tuple[str, ...]  # as the reference calls them
    tuples: frozenset[str]  # those that are a tuple of arrays, and not a list
    libraries: Mapping[str, str]  # of each array
    devices: Mapping[str, Any]

    @classmethod
    def of(cls, reference: Callable[..., Any], values: Sequence[Any]) -> "Arguments":
        function = reference.forward if isinstance(reference, torch.nn.Module) else reference
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        known = [p.name for p in driver.parameters(function) if p.kind in kinds]
        names = tuple(known[i] if i < len(known) else f"arg{i}" for i in range(len(values)))
        return cls.named(names, values)

    @classmethod
    def named(cls, names: tuple[str, ...], values: Sequence[Any]) -> "Arguments":
        given = dict(zip(names, values, strict=True))
        firsts = {name: own[0] for name, value in given.items() if (own := _arrays_in(name, value))}
        return cls(
            names,
            frozenset(name for name in firsts if isinstance(given[name], tuple)),
            {name: str(library_of(array)) for name, array in firsts.items()},
            {name: getattr(array, "device", None) for name, array in firsts.items()},
        )

    @property
    def library(self) -> str:
        """That of the kernel. It may take a NumPy array beside its own."""
        return next((own for own in ("torch", "jax") if own in self.libraries.values()), "numpy")

    def arrays_in(self, values: Sequence[Any]) -> dict[Name, Any]:
        if len(values) != len(self.names):
            raise ValueError("the example does not always give the same number of arguments")
        return {
            Name("input", name, None if library_of(value) else number): array
            for name, value in zip(self.names, values, strict=True)
            for number, array in enumerate(_arrays_in(name, value))
        }

    def drawn(self, values: Sequence[Any]) -> Drawn:
        given = self.arrays_in(values)
        arrays = {name: _as_numpy(name, array) for name, array in given.items()}
        strides = {name: own for name, array in given.items() if (own := _strides(array))}
        taken = {name.of for name in given}
        options = {n: v for n, v in zip(self.names, values, strict=True) if n not in taken}
        return Drawn(arrays, options, strides)

    def positional(self, named: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(tuple(named[n]) if n in self.tuples else named[n] for n in self.names)


def _arrays_in(name: str, value: Any) -> list[Any]:
    """Those of an argument that is an array, or a list of arrays."""
    if library_of(value):
        return [value]
    if isinstance(value, list | tuple) and value and all(map(library_of, value)):
        return list(value)
    if any(getattr(item, "is_floating_point", bool)() for item in _nested(value)):
        raise TypeError(f"{name} holds float tensors among other things; pass each by itself")
    return []


def _nested(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _nested(item)
    else:
        yield value


def _as_numpy(name: Name, array: Any) -> np.ndarray:
    dtype = str(array.dtype).removeprefix("torch.")
    if not (dtype in FLOATS or dtype.startswith(("int", "uint", "bool"))):
        raise TypeError(f"{name} is {dtype}; an array can be {', '.join(FLOATS)}, integer or bool")
    if not isinstance(array, torch.Tensor):
        return np.array(array, order="C")
    if array.layout != torch.strided or array.is_meta or array.is_nested:
        raise TypeError(f"{name} is no dense tensor")
    return np.array(to_numpy(array), order="C")


def _strides(array: Any) -> Strides | None:
    if isinstance(array, torch.Tensor) and not array.is_contiguous():
        return Strides(int(array.storage_offset()), array.stride())
    if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
        return Strides(0, tuple(abs(step) // array.itemsize for step in array.strides))
    return None


@contextlib.contextmanager
def own_random_state(seed: int | None = None) -> Iterator[None]:
    """The global generators of Python, NumPy and torch are put back afterwards."""
    in_use = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=in_use):
            if seed is not None:
                random.seed(seed)
                np.random.seed(seed)
                torch.default_generator.manual_seed(seed)
                for device in in_use:
                    torch.cuda.default_generators[device].manual_seed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
