"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from backcheck.conformance.cases.draws import (
    dealt,
    normal,
    uniform,
)
from backcheck.conformance.cases.records import (
    REQUIRED,
    Case,
    Operation,
    SameAs,
    case,
    example,
    scales,
    two_backwards,
)
from backcheck.oracle.lazy import F

if TYPE_CHECKING:
    from torch import Tensor


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0
) -> Tensor:
    return F.conv2d(x, weight, bias, stride, padding)


def max_pool2d(x: Tensor, kernel: int, stride: int | None = None, padding: int = 0) -> Tensor:
    return F.max_pool2d(x, kernel, stride or kernel, padding)


def avg_pool2d(
    x: Tensor,
    kernel: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    avg_pool_padding: str = "counted",
) -> Tensor:
    counted = avg_pool_padding == "counted"
    return F.avg_pool2d(x, kernel, stride or kernel, padding, count_include_pad=counted)


IMAGES = {"x": "image_layout", "output": "image_layout"}


def pooling(name: str, reference: Callable[..., Tensor], *own: Case, **fields: Any) -> Operation:
    return Operation(
        name,
        reference,
        arrays={"x": "N C H W"},
        output="N C Ho Wo",
        options={"kernel": REQUIRED, "stride": SameAs("kernel"), "padding": 0},
        layouts=IMAGES,
        cases=[
            example("plain", N=1, C=2, H=4, W=6, kernel=2),
            case("square", N=4, C=4, H=4, W=4, kernel=2),
            case("kernel-3", N=2, C=3, H=6, W=9, kernel=3),
            case("remainder", N=2, C=3, H=7, W=5, kernel=2),
            case("overlap", N=2, C=3, H=5, W=6, kernel=3, stride=1),
            case("overlap-remainder", N=2, C=3, H=8, W=7, kernel=3, stride=2),
            case("gaps", N=2, C=3, H=8, W=9, kernel=2, stride=3),
            case("padding", N=2, C=3, H=4, W=6, kernel=2, padding=1),
            example("overlap-padding", N=2, C=3, H=7, W=6, kernel=3, stride=2, padding=1),
            case("all-negative", N=2, C=3, H=4, W=6, kernel=2, x=uniform(-3, -1)),
            case(
                "all-negative-padding", N=2, C=3, H=4, W=7, kernel=3, padding=1, x=uniform(-3, -1)
            ),
            case("large-image", N=2, C=5, H=34, W=38, kernel=2),
            *scales(N=2, C=3, H=4, W=6, kernel=2),
            *own,
        ],
        **fields,
    )


OPERATIONS = [
    Operation(
        "conv2d",
        conv2d,
        arrays={"x": "N C H W", "weight": "O C kh kw", "bias": "O"},
        output="N O Ho Wo",
        options={"stride": 1, "padding": 0},
        conventions=("biases",),
        longest={"kh": 9, "kw": 9},
        layouts={**IMAGES, "weight": "kernel_layout"},
        cases=[
            example("plain", N=2, C=3, O=4, H=5, W=6, kh=3, kw=3),
            case("square", N=3, C=3, O=3, H=5, W=5, kh=3, kw=3),
            case("oblong-kernel", N=2, C=3, O=4, H=6, W=7, kh=2, kw=3),
            case("1x1", N=2, C=3, O=4, H=5, W=6, kh=1, kw=1),
            case("one-channel", N=1, C=1, O=2, H=4, W=5, kh=2, kw=2),
            case("stride", N=2, C=3, O=4, H=7, W=9, kh=3, kw=3, stride=2),
            case("stride-remainder", N=2, C=3, O=4, H=8, W=6, kh=3, kw=3, stride=2),
            case("gaps", N=2, C=2, O=3, H=9, W=7, kh=2, kw=2, stride=3),
            case("padding", N=2, C=3, O=4, H=5, W=6, kh=3, kw=3, padding=1),
            case("wide-padding", N=2, C=2, O=3, H=4, W=5, kh=3, kw=2, padding=2),
            example("stride-padding", N=2, C=3, O=4, H=8, W=7, kh=3, kw=3, stride=2, padding=1),
            case("many-channels", N=2, C=19, O=17, H=6, W=7, kh=5, kw=5),
            case("long-batch", N=17, C=1, O=2, H=17, W=19, kh=3, kw=3),
            *scales(N=2, C=2, O=3, H=4, W=5, kh=3, kw=3, bias=normal(1e-3)),
            two_backwards(N=2, C=2, O=3, H=4, W=5, kh=3, kw=3),
        ],
    ),
    pooling(
        "max_pool2d",
        max_pool2d,
        case("ties", N=2, C=3, H=4, W=6, kernel=2, x=dealt(-1.0, 0.5, 2.0)),
        case("ties-overlap", N=2, C=3, H=5, W=6, kernel=3, stride=1, x=dealt(-1.0, 0.5, 2.0)),
        case("ties-at-zero", N=2, C=3, H=4, W=6, kernel=2, x=dealt(0.0, 0.0, 0.0, 1.5)),
        case("near-ties", N=2, C=3, H=4, W=6, kernel=2, x=normal(1e-3, mean=2)),
        case("huge", N=2, C=3, H=4, W=6, kernel=2, x=uniform(-9e12, -1e12), extreme=True),
    ),
    pooling("avg_pool2d", avg_pool2d, conventions=("avg_pool_padding",)),
]
