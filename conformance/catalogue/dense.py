"""Linear layers, tables, positions and reshaping."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from backcheck.conformance.cases.draws import (
    dealt,
    integers,
    normal,
)
from backcheck.conformance.cases.records import (
    REQUIRED,
    Operation,
    case,
    example,
    scales,
    two_backwards,
)
from backcheck.oracle.lazy import F, torch

if TYPE_CHECKING:
    from torch import Tensor


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(x, weight, bias)


def embedding(ids: Tensor, weight: Tensor) -> Tensor:
    return F.embedding(ids, weight)


def learned_positions(x: Tensor, weight: Tensor) -> Tensor:
    return x + F.embedding(torch.arange(x.shape[1]), weight)


def sinusoidal_positions(
    length: int,
    width: int,
    dtype: torch.dtype | None = None,
    *,
    position_layout: str = "interleaved",
) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    frequency = torch.exp(torch.arange(0, width, 2, dtype=dtype) * (-math.log(10000) / width))
    angle = torch.arange(length, dtype=dtype)[:, None] * frequency
    pairs = torch.stack(
        [angle.sin(), angle.cos()], dim=2 if position_layout == "interleaved" else 1
    )
    return pairs.flatten(1)[:, :width]


def add_positions(x: Tensor, *, position_layout: str = "interleaved") -> Tensor:
    length, width = x.shape[-2:]
    return x + sinusoidal_positions(length, width, x.dtype, position_layout=position_layout)


def flatten(x: Tensor, *, image_layout: str = "NCHW") -> Tensor:
    return (x.movedim(1, -1) if image_layout == "NHWC" and x.ndim == 4 else x).flatten(1)


def mean_pool(x: Tensor) -> Tensor:
    return x.mean(dim=1)


OPERATIONS = [
    Operation(
        "linear",
        linear,
        arrays={"x": "... I", "weight": "O I", "bias": "O"},
        output="... O",
        conventions=("biases",),
        layouts={"weight": "weight_layout"},
        cases=[
            example("plain", lead=(2,), I=3, O=4),
            case("square", lead=(4,), I=4, O=4),
            case("square-weight", lead=(3,), I=5, O=5),
            case("rank-3", lead=(2, 3), I=5, O=4),
            case("rank-3-square", lead=(3, 3), I=3, O=3),
            case("rank-4", lead=(2, 3, 4), I=5, O=6),
            case("batch-of-1", lead=(1,), I=5, O=4),
            case("one-output", lead=(9,), I=5, O=1),
            case("one-input", lead=(9,), I=1, O=5),
            case("odd-sizes", lead=(37,), I=131, O=67),
            case("long-batch", lead=(4099,), I=3, O=2),
            case("long-row", lead=(3,), I=2053, O=2),
            *scales(lead=(3,), I=5, O=4, bias=normal(1e-3)),
            two_backwards(lead=(3,), I=5, O=4),
        ],
    ),
    Operation(
        "embedding",
        embedding,
        arrays={"ids": "...", "weight": "V D"},
        output="... D",
        constants=("ids",),
        indices={"ids": "V"},
        cases=[
            case("distinct-ids", lead=(4,), V=7, D=3, ids=dealt(0, 2, 3, 6)),
            case("repeated-ids", lead=(7,), V=5, D=3, ids=dealt(0, 1, 4)),
            example("batch", lead=(3, 6), V=7, D=4, ids=dealt(0, 1, 2, 4, 6)),
            case("square", lead=(4, 4), V=4, D=4, ids=integers(4)),
            case("large-vocabulary", lead=(2, 40), V=311, D=35, ids=dealt(0, 127, 128, 256, 310)),
            case("ids-over-16-bits", lead=(6,), V=65_600, D=1, ids=dealt(3, 32_768, 65_599)),
            case("long-batch", lead=(8, 512), V=3, D=2, ids=integers(3)),
            *scales("weight", lead=(2, 5), V=6, D=3, ids=integers(6)),
            two_backwards(lead=(2, 5), V=6, D=3, ids=integers(6)),
        ],
    ),
    Operation(
        "learned_positions",
        learned_positions,
        arrays={"x": "B T D", "weight": "context D"},
        output="B T D",
        cases=[
            example("plain", B=2, T=5, D=3, context=5),
            case("square", B=4, T=4, D=4, context=4),
            case("short-sequence", B=3, T=4, D=5, context=9),
            case("batch-of-1", B=1, T=4, D=3, context=6),
            two_backwards(B=2, T=5, D=3, context=5),
        ],
    ),
    Operation(
        "sinusoidal_positions",
        sinusoidal_positions,
        form="function",
        options={"length": REQUIRED, "width": REQUIRED},
        output="length width",
        conventions=("position_layout",),
        cases=[
            example("plain", length=5, width=8),
            case("square", length=6, width=6),
            case("tiny-width", length=7, width=2),
            case("long", length=300, width=64),
        ],
    ),
    Operation(
        "add_positions",
        add_positions,
        arrays={"x": "B T D"},
        output="B T D",
        conventions=("position_layout",),
        cases=[
            example("plain", B=2, T=5, D=8),
            case("square", B=4, T=4, D=4),
            case("odd-width", B=2, T=6, D=5),
        ],
    ),
    Operation(
        "flatten",
        flatten,
        arrays={"x": "N C H W"},
        output="N features",
        conventions=("image_layout",),
        layouts={"x": "image_layout"},
        cases=[example("plain", N=2, C=3, H=4, W=5), case("batch-of-1", N=1, C=3, H=3, W=3)],
    ),
    Operation(
        "mean_pool",
        mean_pool,
        arrays={"x": "B T D"},
        output="B D",
        cases=[
            example("plain", B=2, T=5, D=3),
            case("square", B=4, T=4, D=4),
            case("long-sequence", B=2, T=2053, D=3),
        ],
    ),
]
