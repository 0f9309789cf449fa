"""Wrong formulas of convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, backward_of, forward


def pair(sizes: int | Sequence[int]) -> Sequence[int]:
    return (sizes, sizes) if isinstance(sizes, int) else sizes


def window_shape(c: Given) -> Sequence[int]:
    return c.weight.shape[2:] if c.op == "conv2d" else pair(c.kernel)


def stride(c: Given) -> Sequence[int]:
    return pair(c.stride or c.kernel)


def padded(c: Given, x: Tensor, **how: Any) -> Tensor:
    top, left = pair(c.padding)
    return F.pad(x, [left, left, top, top], **how)


def unpadded(c: Given, x: Tensor) -> Tensor:
    top, left = pair(c.padding)
    return x[:, :, top : top + c.x.shape[2], left : left + c.x.shape[3]]


def windows(c: Given, fill: float = 0) -> Tensor:
    """Of a pooling, [N, C, Ho, Wo, kh, kw]."""
    (kh, kw), (down, across) = window_shape(c), stride(c)
    return padded(c, c.x, value=fill).unfold(2, kh, down).unfold(3, kw, across)


def shares(c: Given) -> Tensor:
    """What each window sends back to each of its cells, [N, C, Ho, Wo, kh, kw]."""
    if c.op == "conv2d":
        dy, weight = c.dy.unflatten(1, (c.groups, -1)), c.weight.unflatten(0, (c.groups, -1))
        return torch.einsum("ngohw,gocij->ngchwij", dy, weight).flatten(1, 2)
    area = math.prod(window_shape(c))
    if c.op == "avg_pool2d":
        return c.dy[..., None, None].expand_as(windows(c)) / area
    cells = windows(c, -math.inf)
    winner = F.one_hot(cells.flatten(-2).argmax(-1), area).view(cells.shape)
    return c.dy[..., None, None] * winner


def scattered(c: Given, parts: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """dx from each window's `parts`, window by window."""
    (kh, kw), (down, across), gap = window_shape(c), stride(c), c.arguments.get("dilation", 1)
    dx = padded(c, torch.zeros_like(c.x))
    for i in range(parts.shape[2]):
        for j in range(parts.shape[3]):
            cells = dx[:, :, i * down :: gap, j * across :: gap][:, :, :kh, :kw]
            cells.copy_(combine(cells, parts[:, :, i, j]))
    return unpadded(c, dx)


def by_offset_assigned(c: Given) -> Tensor:
    """dx where the loop runs over the kernel's cells, and assigns."""
    (kh, kw), (down, across), gap = window_shape(c), stride(c), c.arguments.get("dilation", 1)
    parts, dx = shares(c), padded(c, torch.zeros_like(c.x))
    for i in range(kh):
        for j in range(kw):
            cells = dx[:, :, i * gap :: down, j * gap :: across]
            cells[:, :, : parts.shape[2], : parts.shape[3]] = parts[..., i, j]
    return unpadded(c, dx)


def padded_at_the_end(c: Given) -> Tensor:
    top, left = pair(c.padding)
    return c.right(x=F.pad(c.x, [0, 2 * left, 0, 2 * top]), padding=0)


def last_channels(c: Given, x: Tensor) -> Tensor:
    """The last one of each group."""
    return x.unflatten(1, (c.groups, -1))[:, :, -1]


def cropped(c: Given, y: Tensor) -> Tensor:
    return y[:, :, : c.y.shape[2], : c.y.shape[3]]


def every_tie(c: Given) -> Tensor:
    tied = windows(c, -math.inf) == c.y[..., None, None]
    return scattered(c, c.dy[..., None, None] * tied, torch.add)


def padded_with(c: Given, mode: str) -> Tensor:
    return c.right(x=padded(c, c.x, mode=mode), padding=0)


OVERWRITTEN = "overlapping windows overwrite each other in dx: it is assigned, not accumulated"

WINDOWED: list[Mistake] = [
    backward_of(
        "the stride is not applied in backward: window (i, j) starts at (i, j)",
        lambda c: cropped(c, c.right(stride=1)),
    ),
    forward("the stride is not applied to the windows", lambda c: cropped(c, c.right(stride=1))),
    forward(
        "the padding is all on the bottom and right, so the windows are shifted",
        padded_at_the_end,
    ),
    backward(OVERWRITTEN, x=lambda c: scattered(c, shares(c), lambda _, new: new)),
    backward(OVERWRITTEN, x=by_offset_assigned),
    backward(
        "dx is cut from the corner of the padded gradient: the padding is not skipped",
        x=lambda c: c.grad("x", x=padded(c, c.x), padding=0)[:, :, : c.x.shape[2], : c.x.shape[3]],
    ),
    backward(
        "the padding is not removed from dx",
        x=lambda c: c.grad("x", x=padded(c, c.x), padding=0),
    ),
]

FLIPPED = forward(
    "the kernel is flipped", lambda c: c.right(weight=c.weight.flip([*range(2, c.weight.ndim)]))
)

MISTAKES = {
    "conv1d": [FLIPPED],
    "conv_transpose1d": [FLIPPED],
    "conv_transpose2d": [FLIPPED],
    "upsample": [
        forward(
            "the corners are aligned even where align_corners is off",
            lambda c: c.right(align_corners=c.mode == "bilinear"),
        ),
        forward(
            "the whole image is repeated, not each pixel",
            lambda c: (
                c.x.repeat(1, 1, c.scale_factor, c.scale_factor) if c.mode == "nearest" else c.y
            ),
        ),
    ],
    "conv2d": [
        *WINDOWED,
        forward(
            "the kernel is flipped: a true convolution, not a cross-correlation",
            lambda c: c.right(weight=c.weight.flip(2, 3)),
        ),
        forward("the kernel's rows and columns are swapped", lambda c: c.right(weight=c.weight.mT)),
        forward("the bias is not added", lambda c: c.right(bias=None)),
        forward(
            "the bias is added once for every input channel",
            lambda c: c.right(bias=c.bias * c.weight.shape[1]),
        ),
        forward(
            "only the last input channel counts",
            lambda c: c.right(x=last_channels(c, c.x), weight=c.weight[:, -1:]),
        ),
        forward(
            "the padding repeats the edge; it should be zeros",
            lambda c: padded_with(c, "replicate"),
        ),
        forward(
            "the padding wraps around; it should be zeros", lambda c: padded_with(c, "circular")
        ),
        forward(
            "the padding mirrors the image; it should be zeros", lambda c: padded_with(c, "reflect")
        ),
        backward(
            "only the last image of the batch counts: the gradient is assigned, not summed",
            weight=lambda c: c.grad("weight", x=c.x[-1:], dy=c.dy[-1:]),
            bias=lambda c: c.dy[-1].sum((1, 2)),
        ),
        backward(
            "only the first image of the batch counts",
            weight=lambda c: c.grad("weight", x=c.x[:1], dy=c.dy[:1]),
            bias=lambda c: c.dy[0].sum((1, 2)),
        ),
        backward(
            "only the last output channel counts in dx",
            x=lambda c: c.grad(
                "x",
                weight=c.weight.unflatten(0, (c.groups, -1))[:, -1],
                bias=None,
                dy=last_channels(c, c.dy),
            ),
        ),
    ],
    "max_pool2d": [
        *WINDOWED,
        backward("every cell that ties for the maximum gets the whole gradient", x=every_tie),
        backward(OVERWRITTEN, x=lambda c: scattered(c, shares(c), lambda a, b: b.where(b != 0, a))),
        backward_of(
            "the gradient is spread over the window, as in average pooling",
            lambda c: windows(c).mean((-2, -1)),
        ),
        backward_of(
            "every cell of the window gets the gradient", lambda c: windows(c).sum((-2, -1))
        ),
        backward_of(
            "the gradient goes to the window's first cell", lambda c: windows(c)[..., 0, 0]
        ),
        backward(
            "the row and column of the maximum are swapped",
            x=lambda c: scattered(c, shares(c).mT, torch.add),
        ),
        forward(
            "the padding is zeros, which beat negative values", lambda c: padded_with(c, "constant")
        ),
        forward(
            "the running maximum starts at 0, which beats negative values", lambda c: c.y.relu()
        ),
        forward("it takes the average, not the maximum", lambda c: windows(c).mean((-2, -1))),
        forward("it takes the minimum, not the maximum", lambda c: -c.right(x=-c.x)),
    ],
    "avg_pool2d": WINDOWED,
}
