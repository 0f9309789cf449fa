"""Activations, softmax and dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from backcheck.conformance.cases.draws import (
    normal,
    rows_around,
    rows_scaled,
    spanning,
    uniform,
    with_zeros,
)
from backcheck.conformance.cases.records import (
    Operation,
    case,
    example,
    scales,
)
from backcheck.oracle.lazy import F, torch
from backcheck.oracle.names import Shape

if TYPE_CHECKING:
    from torch import Tensor


def gelu(x: Tensor, *, gelu_form: str = "erf") -> Tensor:
    return F.gelu(x, approximate="tanh" if gelu_form == "tanh" else "none")


def softmax(x: Tensor, *, softmax_backward: str = "jacobian") -> Tensor:
    y = F.softmax(x, dim=-1)
    if softmax_backward == "fused":  # the loss has done the work, so dy passes through
        return y.detach() + (x - x.detach())
    return y


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Its mask is random, so it is judged by its properties: see `forms.dropout`."""
    return F.dropout(x, p, training)


def first_third_zero(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    values = NEVER_ZERO(rng, shape)
    values[: len(values) // 3] = 0
    return values


NEVER_ZERO = spanning(0.1, 1, 3)  # so that a zero in the result is a dropped value


def elementwise(name: str, reference: Callable[..., Tensor], **fields: Any) -> Operation:
    return Operation(
        name,
        reference,
        arrays={"x": "... D"},
        output="... D",
        **fields,
        cases=[
            example("plain", lead=(2,), D=5, x=spanning(0.3, 1, 2)),
            case("square", lead=(4,), D=4),
            case("rank-3", lead=(2, 3), D=7),
            case("all-negative", lead=(3,), D=7, x=uniform(-2, -0.1)),
            case("wide-range", lead=(37,), D=67, x=normal(3)),
            # Beside zero, sigmoid is 0.5 and tanh is x: an engine may lose digits of neither.
            case("small-values", lead=(3,), D=7, x=spanning(1e-4, 1e-2, 1), dy=normal(1e-6)),
            case("at-zero", lead=(4,), D=9, x=with_zeros(spanning(1e-20, 1e-8, 1))),
            case("large-gradient", lead=(3,), D=7, dy=normal(1e4)),
            # With no gaps, since each formula and dtype loses its digits somewhere else.
            case("saturated", lead=(37,), D=67, x=uniform(-30, 30), extreme=True),
            case("huge", lead=(4,), D=9, x=spanning(0.5, 120, 1e3), extreme=True),
        ],
    )


OPERATIONS = [
    elementwise("relu", lambda x: F.relu(x)),
    elementwise("tanh", lambda x: torch.tanh(x)),
    elementwise("sigmoid", lambda x: torch.sigmoid(x)),
    elementwise("gelu", gelu, conventions=("gelu_form",)),
    elementwise("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
    Operation(
        "softmax",
        softmax,
        arrays={"x": "... D"},
        output="... D",
        conventions=("softmax_backward",),
        masked=("x",),
        cases=[
            example("plain", lead=(2,), D=3),
            case("square", lead=(4,), D=4),
            case("rank-3", lead=(2, 3), D=5),
            case("rank-3-square", lead=(3, 3), D=3),
            case("rank-4", lead=(2, 3, 4), D=5),
            case("batch-of-1", lead=(1,), D=6),
            case("long-row", lead=(3,), D=2053),
            *scales(lead=(3,), D=5),
            case("huge", lead=(4,), D=5, x=rows_around(1e3, -1e3, 0, 150), extreme=True),
            case("huge-positive", lead=(4,), D=5, x=rows_around(1e3), extreme=True),
            case("huge-negative", lead=(4,), D=5, x=rows_around(-1e3), extreme=True),
            case("saturated", lead=(6,), D=5, x=rows_scaled(1, 30, 500), extreme=True),
        ],
    ),
    Operation(
        "dropout",
        dropout,
        form="dropout",
        arrays={"x": "... D"},
        output="... D",
        options={"p": 0.5, "training": True},
        draws={"x": NEVER_ZERO},
        conventions=("dropout_scaling", "eval_backward"),
        cases=[
            case("half", lead=(192,), D=256),
            case("p-0.2", lead=(256,), D=192, p=0.2),
            case("p-0.75-rank-3", lead=(24, 32), D=64, p=0.75),
            case("p-0.1", lead=(256,), D=384, p=0.1),
            case("zeros", lead=(192,), D=256, x=first_third_zero),
            case("odd-sizes", lead=(1543,), D=31),
            case("p-0", lead=(4,), D=5, p=0.0),
            case("eval", lead=(4,), D=5, training=False),
            case("train-eval-train", lead=(192,), D=256, needs=("training",)),
        ],
    ),
]
