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
    Case,
    Operation,
    case,
    example,
    scales,
)
from backcheck.oracle.lazy import F, torch
from backcheck.oracle.names import Shape

if TYPE_CHECKING:
    from torch import Tensor

USUAL_THRESHOLD = 20.0  # of softplus


def gelu(x: Tensor, *, gelu_form: str = "erf") -> Tensor:
    return F.gelu(x, approximate="tanh" if gelu_form == "tanh" else "none")


def softplus(x: Tensor, beta: float, threshold: float, *, exact: bool = False) -> Tensor:
    """Past the usual threshold, x is within 2e-9 of the `exact` function, so either is right."""
    if exact and threshold >= USUAL_THRESHOLD:
        return torch.logaddexp(beta * x, torch.zeros_like(x)) / beta
    return F.softplus(x, beta, threshold)


def gate_and_value(x: Tensor, gate_half: str) -> tuple[Tensor, Tensor]:
    first, second = x.unflatten(-1, (2, -1)).unbind(-2)
    return (first, second) if gate_half == "first" else (second, first)


def swiglu(x: Tensor, *, gate_half: str = "first") -> Tensor:
    gate, value = gate_and_value(x, gate_half)
    return F.silu(gate) * value


def geglu(x: Tensor, *, gate_half: str = "first", gelu_form: str = "erf") -> Tensor:
    gate, value = gate_and_value(x, gate_half)
    return gelu(gate, gelu_form=gelu_form) * value


def softmax(x: Tensor, dim: int = -1, *, softmax_backward: str = "jacobian") -> Tensor:
    y = F.softmax(x, dim=dim)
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


def columns_apart(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rows_around(1e3, -1e3, 0)(rng, shape[::-1]).T


NEVER_ZERO = spanning(0.1, 1, 3)  # so that a zero in the result is a dropped value


def elementwise(
    name: str, reference: Callable[..., Tensor], *own: Case, **fields: Any
) -> Operation:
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
            *own,
        ],
    )


def gated(
    name: str, reference: Callable[..., Tensor], *conventions: str, **fields: Any
) -> Operation:
    return Operation(
        name,
        reference,
        arrays={"x": "... 2D"},
        output="... D",
        tied={"2D": lambda n: 2 * n["D"]},
        conventions=("gate_half", *conventions),
        may_be_helper=True,
        **fields,
        cases=[
            example("plain", lead=(2,), D=5, x=spanning(0.3, 1, 2)),
            case("square", lead=(4,), D=2),
            case("rank-3", lead=(2, 3), D=7),
            case("wide-range", lead=(37,), D=67, x=normal(3)),
            case("at-zero", lead=(4,), D=9, x=with_zeros(spanning(0.3, 1))),
            *scales(lead=(3,), D=7),
            case("saturated", lead=(37,), D=67, x=uniform(-30, 30), extreme=True),
            case("huge", lead=(4,), D=9, x=spanning(0.5, 120, 1e3), extreme=True),
        ],
    )


def over_an_axis(name: str, reference: Callable[..., Tensor], **fields: Any) -> Operation:
    return Operation(
        name,
        reference,
        arrays={"x": "... D"},
        output="... D",
        options={"dim": -1},
        masked=("x",),
        **fields,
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
            example("first-axis", lead=(4,), D=3, dim=0),
            case("first-axis-square", lead=(4,), D=4, dim=0),
            case("middle-axis", lead=(2, 3, 4), D=5, dim=1),
            case("negative-axis", lead=(3, 3), D=3, dim=-2),
            case("huge-first-axis", lead=(4,), D=6, dim=0, x=columns_apart, extreme=True),
        ],
    )


OPERATIONS = [
    elementwise("relu", lambda x: F.relu(x)),
    elementwise("tanh", lambda x: torch.tanh(x)),
    elementwise("sigmoid", lambda x: torch.sigmoid(x)),
    elementwise("gelu", gelu, conventions=("gelu_form",)),
    elementwise("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
    elementwise("silu", lambda x: F.silu(x), may_be_helper=True),
    elementwise(
        "leaky_relu",
        lambda x, negative_slope: F.leaky_relu(x, negative_slope),
        case("other-slope", lead=(3,), D=7, negative_slope=0.2),
        case("slope-0", lead=(3,), D=7, negative_slope=0.0),
        case("slope-over-1", lead=(3,), D=7, negative_slope=1.5),  # max(x, slope·x) is wrong here
        options={"negative_slope": 0.01},
        may_be_helper=True,
    ),
    elementwise(
        "elu",
        lambda x, alpha: F.elu(x, alpha),
        case("other-alpha", lead=(3,), D=7, alpha=0.4),
        case("alpha-over-1", lead=(3,), D=7, alpha=2.5),
        options={"alpha": 1.0},
        may_be_helper=True,
    ),
    elementwise("selu", lambda x: F.selu(x), may_be_helper=True),
    elementwise(
        "softplus",
        softplus,
        case("other-beta", lead=(3,), D=7, beta=2.5),
        # The threshold is for beta·x, and not for x.
        case("small-beta", lead=(4,), D=9, beta=0.1, x=spanning(1, 30, 300)),
        case("large-beta", lead=(4,), D=9, beta=50.0, x=spanning(0.02, 0.1, 10)),
        case("other-threshold", lead=(4,), D=9, threshold=3.0, x=spanning(1, 2, 5)),
        options={"beta": 1.0, "threshold": USUAL_THRESHOLD},
        also_right=({"exact": True},),
        may_be_helper=True,
    ),
    gated("swiglu", swiglu),
    gated("geglu", geglu, "gelu_form"),
    over_an_axis("softmax", softmax, conventions=("softmax_backward",), opt_in=("dim",)),
    over_an_axis("log_softmax", lambda x, dim: F.log_softmax(x, dim), may_be_helper=True),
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
