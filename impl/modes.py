"""Using a model for prediction in the middle of training."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from backcheck.impl import Layer


@contextmanager
def eval_mode(layers: Iterable[Layer]) -> Iterator[None]:
    """Switch a model's `all_layers()` to eval mode, then give each its own mode back."""
    modes = [(layer, layer.training) for layer in layers]
    for layer, _ in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
