"""Image classifiers. Both return logits."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.layers.activations import ReLU
from backcheck.impl.layers.base import Layer
from backcheck.impl.layers.containers import Sequential
from backcheck.impl.layers.conv import Conv2D
from backcheck.impl.layers.linear import Linear
from backcheck.impl.layers.norms import BatchNorm
from backcheck.impl.layers.pooling import Flatten, MaxPool


def mlp(
    sizes: Sequence[int] = (784, 128, 64, 10),
    activation: Callable[[], Layer] = ReLU,
    rng: np.random.Generator | None = None,
) -> Sequential:
    """x[N, sizes[0]] -> [N, sizes[-1]]: Linear layers with an activation between each two."""
    layers: list[Layer] = []
    for inputs, outputs in pairwise(sizes):
        layers += [Linear(inputs, outputs, rng=rng), activation()]
    return Sequential(*layers[:-1])


def cnn(
    image_size: int | tuple[int, int] = 28,
    classes: int = 10,
    rng: np.random.Generator | None = None,
    channels: tuple[int, int] = (16, 32),
    hidden: int = 128,
) -> Sequential:
    """x[N, 1, H, W] -> [N, classes]: two 5×5 convolution stages, then two Linear layers."""
    # Each stage loses 4 pixels to its kernel, then half of the rest to pooling.
    height, width = (((int(side) - 4) // 2 - 4) // 2 for side in np.broadcast_to(image_size, 2))
    if min(height, width) < 1:
        raise InputError(f"the CNN needs images of at least 16 by 16 pixels, not {image_size}")
    layers: list[Layer] = []
    for inputs, outputs in pairwise((1, *channels)):
        # BatchNorm subtracts the mean, so a bias before it would do nothing.
        convolution = Conv2D(inputs, outputs, 5, bias=False, rng=rng)
        layers += [convolution, BatchNorm(outputs), ReLU(), MaxPool(2)]
    head = mlp((channels[-1] * height * width, hidden, classes), rng=rng)
    return Sequential(*layers, Flatten(), *head.layers.values())
