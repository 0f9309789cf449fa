from collections.abc import Callable
from typing import Any

from backcheck import impl
from backcheck.conformance.cases import Operation, case, scales
from backcheck.conformance.draws import (
    normal,
    rows_around,
    rows_scaled,
    spanning,
    uniform,
    with_zeros,
)
from backcheck.conformance.ties import free_where


def elementwise(name: str, layer: Callable[[], impl.Layer], **fields: Any) -> Operation:
    return Operation(
        name,
        arrays={"x": "... D"},
        output="... D",
        layer=layer,
        **fields,
        cases=[
            case("plain", lead=(2,), D=5, x=spanning(0.3, 1, 2)),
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
    elementwise("relu", impl.ReLU, ties=lambda arrays: free_where(arrays["x"] == 0)),
    elementwise("tanh", impl.Tanh),
    elementwise("sigmoid", impl.Sigmoid),
    elementwise("gelu", impl.GELU, conventions=("gelu_form",)),
    elementwise("gelu_tanh", lambda: impl.GELU("tanh")),
    Operation(
        "softmax",
        arrays={"x": "... D"},
        output="... D",
        conventions=("softmax_backward",),
        layer=impl.Softmax,
        cases=[
            case("plain", lead=(2,), D=3),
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
        form="dropout",
        arrays={"x": "... D"},
        output="... D",
        options={"p": 0.5, "training": True},
        conventions=("dropout_scaling",),
        cases=[
            case("half", lead=(192,), D=256),
            case("p-0.2", lead=(256,), D=192, p=0.2),
            case("p-0.75-rank-3", lead=(24, 32), D=64, p=0.75),
            case("p-0.1", lead=(256,), D=384, p=0.1),
            case("zeros", lead=(192,), D=256, zero_rows=64),
            case("p-0", lead=(4,), D=5, p=0.0),
            case("eval", lead=(4,), D=5, training=False),
            case("train-eval-train", lead=(192,), D=256, needs=("training",), interlude=True),
        ],
    ),
]
