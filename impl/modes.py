"""Using a model for prediction in the middle of training."""

from collections.abc import Iterator
from contextlib import contextmanager

from impl import Layer


@contextmanager
def eval_mode(model: Layer) -> Iterator[None]:
    """Switch to eval mode, then give each layer its own mode back (some may be frozen)."""
    modes = [(layer, layer.training) for layer in model.all_layers()]
    model.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
