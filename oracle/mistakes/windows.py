"""Wrong formulas of convolution and pooling."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, backward_of, forward


def window_shape(c: Given) -> tuple[int, int]:
    return c.weight.shape[2:] if c.op == "conv2d" else (c.kernel, c.kernel)


def stride(c: Given) -> int:
    return c.stride or c.kernel


def windows(c: Given, fill: float = 0) -> Tensor:
    """[N, C, Ho, Wo, kh, kw]"""
    kh, kw = window_shape(c)
    padded = F.pad(c.x, [c.padding] * 4, value=fill)
    return padded.unfold(2, kh, stride(c)).unfold(3, kw, stride(c))


def shares(c: Given) -> Tensor:
    """What each window sends back to each of its cells, [N, C, Ho, Wo, kh, kw]."""
    if c.op == "conv2d":
        return torch.einsum("nohw,ocij->nchwij", c.dy, c.weight)
    if c.op == "avg_pool2d":
        return c.dy[..., None, None].expand_as(windows(c)) / c.kernel**2
    cells = windows(c, -math.inf)
    winner = F.one_hot(cells.flatten(-2).argmax(-1), c.kernel**2).view(cells.shape)
    return c.dy[..., None, None] * winner


def scattered(c: Given, parts: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """dx from each window's `parts`, window by window."""
    (kh, kw), step, pad = window_shape(c), stride(c), c.padding
    dx = F.pad(torch.zeros_like(c.x), [pad] * 4)
    for i in range(parts.shape[2]):
        for j in range(parts.shape[3]):
            cells = dx[:, :, i * step : i * step + kh, j * step : j * step + kw]
            cells.copy_(combine(cells, parts[:, :, i, j]))
    return dx[:, :, pad : pad + c.x.shape[2], pad : pad + c.x.shape[3]]


def by_offset_assigned(c: Given) -> Tensor:
    """dx where the loop runs over the kernel's cells, and assigns."""
    parts, (kh, kw), step, pad = shares(c), window_shape(c), stride(c), c.padding
    dx = F.pad(torch.zeros_like(c.x), [pad] * 4)
    for i in range(kh):
        for j in range(kw):
            dx[:, :, i::step, j::step][:, :, : parts.shape[2], : parts.shape[3]] = parts[..., i, j]
    return dx[:, :, pad : pad + c.x.shape[2], pad : pad + c.x.shape[3]]


def cropped(c: Given, y: Tensor) -> Tensor:
    return y[:, :, : c.y.shape[2], : c.y.shape[3]]


def every_tie(c: Given) -> Tensor:
    tied = windows(c, -math.inf) == c.y[..., None, None]
    return scattered(c, c.dy[..., None, None] * tied, torch.add)


def padded_with(c: Given, mode: str) -> Tensor:
    return c.right(x=F.pad(c.x, [c.padding] * 4, mode=mode), padding=0)


OVERWRITTEN = "overlapping windows overwrite each other in dx: it is assigned, not accumulated"

WINDOWED: list[Mistake] = [
    backward_of(
        "the stride is not applied in backward: window (i, j) starts at (i, j)",
        lambda c: cropped(c, c.right(stride=1)),
    ),
    forward("the stride is not applied to the windows", lambda c: cropped(c, c.right(stride=1))),
    forward(
        "the padding is all on the bottom and right, so the windows are shifted",
        lambda c: c.right(x=F.pad(c.x, [0, 2 * c.padding] * 2), padding=0),
    ),
    backward(OVERWRITTEN, x=lambda c: scattered(c, shares(c), lambda _, new: new)),
    backward(OVERWRITTEN, x=by_offset_assigned),
    backward(
        "dx is cut from the corner of the padded gradient: the padding is not skipped",
        x=lambda c: c.grad("x", x=F.pad(c.x, [c.padding] * 4), padding=0)[
            :, :, : c.x.shape[2], : c.x.shape[3]
        ],
    ),
    backward(
        "the padding is not removed from dx",
        x=lambda c: c.grad("x", x=F.pad(c.x, [c.padding] * 4), padding=0),
    ),
]

MISTAKES = {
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
            lambda c: c.right(bias=c.bias * c.x.shape[1]),
        ),
        forward(
            "only the last input channel counts",
            lambda c: c.right(x=c.x[:, -1:], weight=c.weight[:, -1:]),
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
            x=lambda c: c.grad("x", weight=c.weight[-1:], bias=None, dy=c.dy[:, -1:]),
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
