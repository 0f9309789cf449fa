"""Whole models.

A model's reference is made of those of its layers. A case with `steps` is a training curve, and one
without is a single step, in which each layer is judged.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backcheck.conformance.cases.records import REQUIRED, Batch, Case, Operation, case
from backcheck.oracle import architectures
from backcheck.oracle.architectures import Node, conv, linear, norm, residual, self_attention
from backcheck.oracle.names import Shape

STEPS = 50
MAX_ACTIVATIONS = 50_000_000  # values that one step of a user's model may hold
TRAINING = {"lr": 0.01, "optimizer": "sgd"}

# The reference trainer's model.
DECODER = {
    "vocab": 256,
    "context": 16,
    "blocks": 4,
    "width": 32,
    "heads": 4,
    "hidden": 128,
    "positions": "none",
    "activation": "relu",
    "bias": False,
    "tied": False,
}
SMALL: dict[str, Any] = {
    "vocab": 11,
    "context": 9,
    "blocks": 2,
    "width": 12,
    "heads": 3,
    "hidden": 20,
}
GPT2: dict[str, Any] = {
    "positions": "learned",
    "activation": "gelu_tanh",
    "bias": True,
    "tied": True,
}


def counting(_: np.random.Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Tokens 1, 2, 3, ..., each with the next as its target."""
    tokens = np.arange(1, shape[1] + 1)[None]
    return tokens, tokens + 1


def sign_of_sum(rng: np.random.Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=shape)
    return x, (x.sum(axis=(1, 2))[:, None] > 0) * 1.0


def cnn(image_size: int, channels: Sequence[int], hidden: int) -> list[Node]:
    layers, side = [], image_size
    for block, (inputs, outputs) in enumerate(zip([1, *channels], channels, strict=False)):
        first, side = 4 * block, (side - 4) // 2
        layers += [
            Node(str(first), "conv2d", {"weight": (outputs, inputs, 5, 5)}),
            norm(str(first + 1), outputs, "batch_norm"),
            Node(str(first + 2), "relu"),
            Node(str(first + 3), "max_pool2d", options={"kernel": 2}),
        ]
    dense = [linear("9", channels[-1] * side * side, hidden), Node("10", "relu")]
    return [*layers, Node("8", "flatten"), *dense, linear("11", hidden, 10)]


def model(
    name: str, architecture: Callable[..., list[Node]], cases: list[Case], **options: Any
) -> Operation:
    return Operation(
        name,
        architecture,
        cases,
        form="model",
        options=options | TRAINING,
        architecture=architecture,
    )


def stack(name: str, layers: list[Node], **values: Any) -> list[Case]:
    return [
        case(name, layers=layers, **values),
        case(f"{name}-curve", layers=layers, steps=STEPS, **values),
    ]


DENSE = [
    linear("0", 6, 6),
    Node("1", "tanh"),
    linear("2", 6, 6),
    Node("3", "relu"),
    linear("4", 6, 6),
]
STRIDED = [
    conv("0", 2, 3, (3, 2), stride=2, padding=1),
    Node("1", "relu"),
    Node("2", "avg_pool2d", options={"kernel": 2}),
    Node("3", "flatten"),
    linear("4", 18, 4),
]
SKIP_CONV = [
    conv("0", 2, 3, (1, 1)),
    residual("1", conv("1.0", 3, 3, (3, 3), padding=1), Node("1.1", "sigmoid")),
    Node("2", "flatten"),
    linear("3", 60, 4),
]
PRE_AND_POST_NORM = [
    linear("0", 5, 6),
    residual("1", norm("1.0", 6), linear("1.1", 6, 9), Node("1.2", "gelu"), linear("1.3", 9, 6)),
    residual("2", self_attention("2.0", 6, heads=2, causal=False, bias=False)),
    norm("3", 6),
    linear("4", 6, 3),
]

OPERATIONS = [
    model(
        "mlp",
        architectures.mlp,
        sizes=[784, 128, 64, 10],
        activation="relu",
        loss="cross_entropy",
        cases=[
            case("gradients", batch=Batch((7, 784))),
            case("curve", batch=Batch((16, 784)), steps=STEPS, lr=0.05),
            case("tanh", batch=Batch((5, 4)), sizes=[4, 8, 8, 2], activation="tanh", loss="mse"),
            case(
                "tanh-adam-curve",
                batch=Batch((16, 4)),
                sizes=[4, 8, 8, 2],
                activation="tanh",
                loss="mse",
                optimizer="adam",
                steps=STEPS,
            ),
        ],
    ),
    model(
        "cnn",
        cnn,
        image_size=28,
        channels=[16, 32],
        hidden=128,
        loss="cross_entropy",
        cases=[
            case("gradients", batch=Batch((2, 1, 28, 28))),
            case(
                "curve",
                batch=Batch((5, 1, 16, 16)),
                image_size=16,
                channels=[3, 4],
                hidden=12,
                steps=STEPS,
            ),
        ],
    ),
    model(
        "decoder",
        architectures.decoder,
        **DECODER,
        loss="cross_entropy",
        cases=[
            case("gradients", batch=Batch((1, 16), data=counting)),
            case("small-weights", batch=Batch((1, 16), data=counting, style="small")),
            case("sharp-batch", batch=Batch((3, 7), style="sharp")),
            case("gpt2-style", batch=Batch((3, 7)), **SMALL, **GPT2),
            case(
                "sinusoidal-gelu",
                batch=Batch((3, 9)),
                **SMALL,
                positions="sinusoidal",
                activation="gelu",
            ),
            case("curve", batch=Batch((1, 16), data=counting), steps=STEPS),
            case("gpt2-style-curve", batch=Batch((3, 7)), **SMALL, **GPT2, steps=STEPS, lr=0.05),
        ],
    ),
    model(
        "encoder",
        architectures.encoder,
        blocks=2,
        width=8,
        heads=2,
        hidden=32,
        head_only=False,
        loss="bce_with_logits",
        cases=[
            case("gradients", batch=Batch((6, 5, 8), data=sign_of_sum, style="sharp")),
            case(
                "head-only-curve",
                batch=Batch((500, 5, 8), data=sign_of_sum),
                steps=STEPS,
                head_only=True,
            ),
            case("curve", batch=Batch((500, 5, 8), data=sign_of_sum), steps=STEPS, lr=0.1),
        ],
    ),
    model(
        "sequential",
        lambda layers: layers,
        layers=REQUIRED,
        loss="cross_entropy",
        cases=[
            *stack("dense", DENSE, batch=Batch((6, 6)), lr=0.1),
            case("strided-conv", layers=STRIDED, batch=Batch((3, 2, 8, 11))),
            case("skip-conv", layers=SKIP_CONV, batch=Batch((3, 2, 4, 5))),
            case("pre-and-post-norm", layers=PRE_AND_POST_NORM, batch=Batch((2, 4, 5)), loss="mse"),
        ],
    ),
]
