"""Leaving out the gradient of the data, which is half of a first layer's backward."""

from collections.abc import Iterator
from contextlib import contextmanager

from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.containers import Sequential
from backcheck.impl.layers.conv import Conv2D
from backcheck.impl.layers.linear import Linear


@contextmanager
def skipping_dx_of_data(model: Layer) -> Iterator[None]:
    """Inside, a Sequential that starts with a Linear or a Conv2D returns None from `backward`."""
    # Exact types, because a subclass such as Residual goes on to use dx.
    first = next(iter(model.layers.values()), None) if type(model) is Sequential else None
    if type(first) is not Linear and type(first) is not Conv2D:
        yield
        return
    first.needs_dx = False
    try:
        yield
    finally:
        first.needs_dx = True
