"""What many faults share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.audit.records import Patch, instead_of

Array = np.ndarray
Right = Callable[..., Any]  # the method or function that is being replaced


def wrong_output(layer: type, formula: Callable[..., Any]) -> list[Patch]:
    """Forward returns `formula(layer, *inputs)`. Backward is left as it is."""

    @instead_of(layer, "forward")
    def forward(right: Right, self: Any, *inputs: Any) -> Any:
        right(self, *inputs)
        return formula(self, *inputs)

    return [forward]


def wrong_backward(layer: type, formula: Callable[[Any, Array, Array, Array], Any]) -> list[Patch]:
    """Backward returns `formula(layer, x, dy, right dx)`."""

    @instead_of(layer, "forward")
    def forward(right: Right, self: Any, x: Array) -> Any:
        self.fault_input = x
        return right(self, x)

    @instead_of(layer, "backward")
    def backward(right: Right, self: Any, dy: Array) -> Any:
        return formula(self, self.fault_input, dy, right(self, dy))

    return [forward, backward]


def wrong_gradient(
    layer: type, name: str, formula: Callable[[Array, Array, Array], Any]
) -> list[Patch]:
    """The gradient of the parameter `name` becomes `formula(x, dy, right gradient)`."""

    def spoil(self: Any, x: Array, dy: Array, dx: Array) -> Array:
        if parameter := getattr(self, name):
            parameter.grad[...] = formula(x, dy, parameter.grad)
        return dx

    return wrong_backward(layer, spoil)
