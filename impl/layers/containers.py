"""Layers made of other layers."""

from collections.abc import Mapping
from typing import Any

from backcheck.impl.arrays import Array
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.cache import KeyValueCache


class Sequential(Layer):
    """Layers applied in order. Those given by position are named "0", "1" and so on."""

    def __init__(self, *layers: Layer, **named_layers: Layer) -> None:
        self.layers = {str(index): layer for index, layer in enumerate(layers)} | named_layers
        if len({id(layer) for layer in self.layers.values()}) < len(self.layers):
            raise ValueError("a layer remembers only its last input, so it can appear only once")

    def forward(self, x: Array) -> Array:
        for layer in self.layers.values():
            x = layer.forward(x)
        return x

    def backward(self, dy: Array) -> Any:
        for layer in reversed(self.layers.values()):
            dy = layer.backward(dy)
        return dy

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        for layer in self.layers.values():
            x = layer.extend(x, cache)
        return x

    def _members(self) -> Mapping[str, object]:
        return self.layers | {name: item for name, item in vars(self).items() if name != "layers"}


class Residual(Sequential):
    """y = x + layers(x). Pre-norm has the norm inside; post-norm has it afterwards."""

    def forward(self, x: Array) -> Array:
        return x + super().forward(x)

    def backward(self, dy: Array) -> Array:
        return dy + super().backward(dy)

    def extend(self, x: Array, cache: KeyValueCache) -> Array:
        return x + super().extend(x, cache)
