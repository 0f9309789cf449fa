"""Pooling and upsampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
)
from backcheck.oracle.lazy import F

if TYPE_CHECKING:
    from torch import Tensor

Sides = int | Sequence[int]  # one number, or the height and the width


def _window(
    kernel: Sides, stride: Sides | None, padding: Sides, oblong: bool
) -> tuple[Any, Any, Any]:
    window = kernel, stride or kernel, padding
    if not oblong and not all(isinstance(own, int) for own in window):
        raise ValueError("a pair of sizes takes oblong")
    return window


def max_pool2d(
    x: Tensor, kernel: Sides, stride: Sides | None = None, padding: Sides = 0, oblong: bool = False
) -> Tensor:
    return F.max_pool2d(x, *_window(kernel, stride, padding, oblong))


def avg_pool2d(
    x: Tensor,
    kernel: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    oblong: bool = False,
    *,
    avg_pool_padding: str = "counted",
) -> Tensor:
    counted = avg_pool_padding == "counted"
    window = _window(kernel, stride, padding, oblong)
    return F.avg_pool2d(x, *window, count_include_pad=counted)


def upsample(
    x: Tensor, scale_factor: int = 2, mode: str = "nearest", align_corners: bool = False
) -> Tensor:
    return F.interpolate(x, None, scale_factor, mode, align_corners or None)


OBLONG: dict[str, Any] = {"N": 2, "C": 3, "H": 7, "W": 9, "oblong": True}
SMALL: dict[str, Any] = {"N": 2, "C": 3, "H": 4, "W": 5}
IMAGES = {"x": "image_layout", "output": "image_layout"}


def pooling(name: str, reference: Callable[..., Tensor], *own: Case, **fields: Any) -> Operation:
    return Operation(
        name,
        reference,
        arrays={"x": "N C H W"},
        output="N C Ho Wo",
        options={"kernel": REQUIRED, "stride": SameAs("kernel"), "padding": 0, "oblong": False},
        opt_in=("oblong",),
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
            example("oblong", **OBLONG, kernel=[2, 3]),
            case("oblong-one-row", **OBLONG, kernel=[1, 2]),
            case("oblong-overlap", **OBLONG, kernel=[3, 2], stride=1),
            case("oblong-stride", **OBLONG, kernel=[3, 2], stride=[1, 2]),
            case("oblong-padding", **OBLONG, kernel=[2, 4], stride=[2, 3], padding=[1, 2]),
        ],
        **fields,
    )


OPERATIONS = [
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
    Operation(
        "upsample",
        upsample,
        arrays={"x": "N C H W"},
        output="N C Ho Wo",
        options={"scale_factor": 2, "mode": "nearest", "align_corners": False},
        layouts=IMAGES,
        longest={"H": 1100, "W": 1100},  # float32 cannot place a pixel finely in a larger image
        may_be_helper=True,
        cases=[
            example("plain", **SMALL),
            case("square", N=3, C=3, H=3, W=3),
            case("times-3", **SMALL, scale_factor=3),
            *scales(**SMALL),
            example("bilinear", **SMALL, mode="bilinear"),
            case("bilinear-times-3", **SMALL, mode="bilinear", scale_factor=3),
            example("corners", **SMALL, mode="bilinear", align_corners=True),
            case("corners-one-row", N=2, C=3, H=1, W=5, mode="bilinear", align_corners=True),
        ],
    ),
]
