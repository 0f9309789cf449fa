"""What every layer has: two passes, a mode, and named parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from backcheck.impl.arrays import Array
from backcheck.impl.layers.cache import KeyValueCache
from backcheck.impl.parameter import Parameter
from backcheck.impl.state import copy_state


class Layer(ABC):
    """A function with a hand-written derivative.

    `forward` keeps what `backward` needs. Neither writes into an array that it was given or has
    returned. Parameters and child layers are found among the attributes, and in lists and dicts.
    """

    training = True
    statistics: tuple[str, ...] = ()  # attributes that are saved with the model but not trained

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """Compute y."""

    @abstractmethod
    def backward(self, dy: Array) -> Any:
        """Add to the gradient of each parameter, and return dx (None where x holds integers)."""

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        """`forward` for positions that follow those in the cache. Most layers need no history."""
        return self.forward(x)

    def train(self, training: bool = True) -> Self:
        for layer in self.all_layers():
            layer.training = training
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self) -> None:
        for param in self.parameters():
            param.grad.fill(0)

    def parameters(self) -> list[Parameter]:
        return list(self.named_parameters().values())

    def named_parameters(self) -> dict[str, Parameter]:
        """Every parameter by its dotted name. A tied one appears once, under its first name."""
        names: dict[Parameter, str] = {}
        for name, member in self._walk():
            if isinstance(member, Parameter):
                names.setdefault(member, name)
        return {name: param for param, name in names.items()}

    def named_layers(self) -> dict[str, "Layer"]:
        """Every descendant by its dotted name, parents first."""
        return {name: member for name, member in self._walk() if isinstance(member, Layer)}

    def all_layers(self) -> list["Layer"]:
        """This layer and every descendant."""
        return [self, *self.named_layers().values()]

    def state_dict(self) -> dict[str, Array]:
        """A copy of the parameters and running statistics."""
        return {name: array.copy() for name, array in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        copy_state(state, self._state())

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the parameters and running statistics to float32 or float64."""
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"layers compute in float32 or float64, not {np.dtype(dtype)}")
        for param in self.parameters():
            param.data = param.data.astype(dtype, copy=False)
            param.grad = param.grad.astype(dtype, copy=False)
        for layer in self.all_layers():
            for name in layer.statistics:
                setattr(layer, name, getattr(layer, name).astype(dtype))
        return self

    def _state(self) -> dict[str, Array]:
        state = {name: param.data for name, param in self.named_parameters().items()}
        for path, layer in {"": self, **self.named_layers()}.items():
            for name in layer.statistics:
                state[f"{path}.{name}" if path else name] = getattr(layer, name)
        return state

    def _members(self) -> Mapping[str, object]:
        return vars(self)

    def _walk(self) -> Iterator[tuple[str, object]]:
        for name, member in self._members().items():
            yield from _descend(name, member)


def _descend(path: str, member: object) -> Iterator[tuple[str, object]]:
    """`member` and all that it holds, depth first, by dotted path."""
    yield path, member
    if isinstance(member, Layer):
        member = member._members()
    elif isinstance(member, list | tuple):
        member = dict(enumerate(member))
    if isinstance(member, dict):
        for name, child in member.items():
            yield from _descend(f"{path}.{name}", child)
