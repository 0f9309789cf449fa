"""Convolutions, plain and transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from backcheck.conformance.cases.draws import normal
from backcheck.conformance.cases.records import Operation, case, example, scales, two_backwards
from backcheck.conformance.catalogue.windows import IMAGES
from backcheck.oracle.lazy import F

if TYPE_CHECKING:
    from torch import Tensor


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    function = F.conv1d if weight.ndim == 3 else F.conv2d
    return function(x, weight, bias, stride, padding, dilation, groups)


def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    output_padding: int = 0,
    groups: int = 1,
    dilation: int = 1,
) -> Tensor:
    function = F.conv_transpose1d if weight.ndim == 3 else F.conv_transpose2d
    y = function(x, weight, bias, stride, padding, output_padding, groups, dilation)
    if not y.numel():
        raise ValueError("the padding leaves no output")
    return y


OPTIONS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
IMAGE: dict[str, Any] = {"N": 2, "H": 7, "W": 8, "kh": 3, "kw": 2}
SIGNAL: dict[str, Any] = {"N": 2, "L": 9, "k": 3}


def transposed(
    name: str, axes: str, taps: str, sides: Callable[[int, int], dict[str, int]], **fields: Any
) -> Operation:
    """`sides` gives the sizes of the input's and the kernel's axes, from one number for each."""
    usual: dict[str, Any] = {"N": 2, "C": 3, "O": 4, **sides(4, 3)}
    square = dict.fromkeys(usual, 3)
    return Operation(
        name,
        transposed_convolution,
        arrays={"x": f"N C {axes}", "weight": f"C O/groups {taps}", "bias": "O"},
        output=f"N O {' '.join(f'{axis}o' for axis in axes.split())}",
        options={"stride": 1, "padding": 0, "output_padding": 0, "groups": 1, "dilation": 1},
        tied={"O/groups": lambda n: n["O"] // n["groups"]},
        conventions=("biases",),
        longest=dict.fromkeys(taps.split(), 9),
        may_be_helper=True,
        **fields,
        cases=[
            example("plain", **usual),
            case("square", **square),
            case("stride", **usual, stride=2),
            case("gaps", **usual, stride=5),
            case("padding", **usual, padding=1),
            case("wide-padding", **usual | sides(7, 2), padding=2),
            example("stride-padding", **usual, stride=2, padding=1),
            case("output-padding", **usual, stride=2, padding=1, output_padding=1),
            case("output-padding-alone", **usual, stride=3, output_padding=2),
            case("dilation", **usual, dilation=2),
            case("groups", **usual | {"C": 6}, groups=2),
            case("depthwise", **usual | {"O": 3}, groups=3),
            case(
                "all-options",
                **usual | {"C": 6},
                stride=3,
                padding=2,
                output_padding=1,
                groups=2,
                dilation=2,
            ),
            *scales(**usual, bias=normal(1e-3)),
            two_backwards(**usual),
        ],
    )


OPERATIONS = [
    Operation(
        "conv1d",
        convolution,
        arrays={"x": "N C L", "weight": "O C/groups k", "bias": "O"},
        output="N O Lo",
        options=OPTIONS,
        tied={"C/groups": lambda n: n["C"] // n["groups"]},
        conventions=("biases",),
        longest={"k": 33},
        may_be_helper=True,
        cases=[
            example("plain", **SIGNAL, C=3, O=4),
            case("square", N=3, C=3, O=3, L=5, k=3),
            case("one-tap", N=2, C=3, O=4, L=5, k=1),
            case("stride", **SIGNAL, C=3, O=4, stride=2),
            case("stride-remainder", **SIGNAL, C=3, O=4, stride=4),
            case("padding", **SIGNAL, C=3, O=4, padding=1),
            case("wide-padding", N=2, C=3, O=4, L=5, k=2, padding=3),
            example("stride-padding", N=2, C=3, O=4, L=8, k=3, stride=2, padding=1),
            case("dilation", **SIGNAL, C=3, O=4, dilation=3),
            case("groups", **SIGNAL, C=6, O=4, groups=2),
            case("depthwise", **SIGNAL, C=3, O=3, groups=3),
            case("all-options", **SIGNAL, C=6, O=4, stride=2, padding=2, dilation=3, groups=2),
            *scales(**SIGNAL, C=2, O=3, bias=normal(1e-3)),
            two_backwards(**SIGNAL, C=2, O=3),
        ],
    ),
    Operation(
        "conv2d",
        convolution,
        arrays={"x": "N C H W", "weight": "O C/groups kh kw", "bias": "O"},
        output="N O Ho Wo",
        options=OPTIONS,
        opt_in=("dilation", "groups"),
        tied={"C/groups": lambda n: n["C"] // n["groups"]},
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
            example("dilation", **IMAGE, C=3, O=4, dilation=2),
            case("dilation-stride-padding", **IMAGE, C=3, O=4, dilation=3, stride=2, padding=2),
            example("groups", **IMAGE, C=6, O=4, groups=2),
            case("depthwise", **IMAGE, C=3, O=3, groups=3),
            case("depthwise-times-2", **IMAGE, C=3, O=6, groups=3),
            case("all-options", **IMAGE, C=6, O=4, stride=2, padding=1, dilation=2, groups=2),
        ],
    ),
    transposed("conv_transpose1d", "L", "k", lambda side, k: {"L": side + 1, "k": k}),
    transposed(
        "conv_transpose2d",
        "H W",
        "kh kw",
        lambda side, k: {"H": side, "W": side + 1, "kh": k, "kw": k + 1},
        layouts=IMAGES,
    ),
]
