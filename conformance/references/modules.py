"""An `nn.Module` as a function of its parameters, with the output of each submodule tapped."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from backcheck.oracle.names import Name, Shape
from backcheck.oracle.taps import Taps

COMPILED = "_orig_mod."  # what torch.compile puts in front of each name


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """Its parameters, and the buffers that it saves. One that is shared stands under each name."""
    saved = module.state_dict(keep_vars=True).items()
    return {name: tensor for name, tensor in saved if isinstance(tensor, Tensor)}


def first_names(module: nn.Module) -> dict[str, str]:
    """For each of its weights, the name under which it is judged: the first that it has."""
    first: dict[int, str] = {}
    return {n: first.setdefault(id(t), plain_name(n)) for n, t in weights_of(module).items()}


def plain_name(name: str) -> str:
    return (name + ".").replace(COMPILED, "")[:-1]


def with_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    """A copy, so that nothing that a run stores in it reaches the caller's module."""
    with torch._C.DisableTorchFunction():
        own = weights_of(module)
        others = [
            t for part in module.modules() for t in vars(part).values() if isinstance(t, Tensor)
        ]
        memo: dict[int, Any] = {id(tensor): tensor for tensor in [*others, *module.buffers()]}
        memo |= {id(own[name]): weights[first] for name, first in first_names(module).items()}
        return copy.deepcopy(module, memo)


@contextlib.contextmanager
def hooked(
    module: nn.Module, layers: Iterable[str], before: Callable[..., Any], after: Callable[..., Any]
) -> Iterator[None]:
    """Each gets a layer's name and the first float tensor that goes in or comes out."""

    def on_first(tap: Callable[..., Any], name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return tap(name, value) if value.is_floating_point() else value
        if type(value) is tuple and value:
            return on_first(tap, name, value[0]), *value[1:]
        return value

    wanted = set(layers)
    with contextlib.ExitStack() as stack:
        for full_name, layer in module.named_modules():
            if (name := plain_name(full_name)) in wanted:
                wanted.remove(name)
                hooks = (
                    layer.register_forward_pre_hook(lambda _, x, n=name: on_first(before, n, x)),
                    layer.register_forward_hook(lambda _, __, y, n=name: on_first(after, n, y)),
                )
                for hook in hooks:
                    stack.callback(hook.remove)
        yield


def tapped(module: nn.Module, layers: Iterable[str], taps: Taps) -> Any:
    return hooked(module, layers, taps.input, taps.output)


def layer_shapes(module: nn.Module, arguments: tuple[Any, ...]) -> dict[Name, Shape]:
    """Of the inputs and the outputs of the submodules that run exactly once, in their order."""
    shapes: dict[Name, Shape] = {}
    calls: Counter[str] = Counter()

    def before(name: str, x: Tensor) -> Tensor:
        shapes[Name("layer_input", name)] = tuple(x.shape)
        return x

    def after(name: str, y: Tensor) -> Tensor:
        shapes[Name("activation", name)] = tuple(y.shape)
        calls[name] += 1
        return y

    names = filter(None, (plain_name(name) for name, _ in module.named_modules()))
    with hooked(module, names, before, after):
        module(*arguments)
    return {name: shape for name, shape in shapes.items() if calls[name.of] == 1}
