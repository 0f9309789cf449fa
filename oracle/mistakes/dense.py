"""Wrong formulas of linear layers, tables, positions and residual connections."""

import torch
from torch import Tensor

from backcheck.common.audit_numbers import audit_item
from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, backward_of, forward


def rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


LEARNING_RATES = (1, 0.5, 0.1, 0.05, 0.02, 0.01, 0.005, 0.001, 1e-4)


def updated_too_early(lr: float) -> list[Mistake]:
    def dx(c: Given) -> Tensor:
        return c.dy @ (c.weight - lr * c.grad("weight"))

    return [
        backward(f"dx uses the weight after its update (lr {lr:g}), not before it", x=dx),
        backward(
            f"dx is added twice, before and after the weight's update (lr {lr:g})",
            x=lambda c: c.dy @ c.weight + dx(c),
        ),
    ]


def one_row_each(c: Given, keep_last: bool) -> Tensor:
    dweight = torch.zeros_like(c.weight)
    pairs = list(zip(c.ids.flatten().tolist(), rows(c.dy), strict=True))
    for token, dy in pairs if keep_last else reversed(pairs):
        dweight[token] = dy
    return dweight


def counts(c: Given) -> Tensor:
    return c.ids.flatten().bincount(minlength=len(c.weight)).clamp(min=1)[:, None]


def sinusoids(
    c: Given,
    base: float = 10000,
    stretch: float = 1,
    start: int = 0,
    paired: bool = True,
    phase: int = 0,
) -> Tensor:
    length, width = c.x.shape[-2:] if c.op == "add_positions" else (c.length, c.width)
    column = torch.arange(width, dtype=torch.float64)
    exponent = stretch * (column - column % 2 if paired else column) / width
    angle = torch.arange(start, start + length)[:, None] / base**exponent
    table = torch.where(column % 2 == phase, angle.sin(), angle.cos())
    return c.x + table.to(c.x.dtype) if c.op == "add_positions" else table


SINUSOIDS = [
    forward("sine and cosine are swapped", lambda c: sinusoids(c, phase=1)),
    forward("positions count from 1, not 0", lambda c: sinusoids(c, start=1)),
    forward("the base is 1000, not 10000", lambda c: sinusoids(c, base=1000)),
    forward("the exponent is doubled: 2i/width for column i", lambda c: sinusoids(c, stretch=2)),
    forward("the exponent is halved: i/width for pair i", lambda c: sinusoids(c, stretch=0.5)),
    forward("the exponent has the wrong sign", lambda c: sinusoids(c, stretch=-1)),
    forward("the exponent is 0, as in integer division", lambda c: sinusoids(c, stretch=0)),
    forward(
        "each cosine has a frequency of its own, not that of its sine",
        lambda c: sinusoids(c, paired=False),
    ),
    forward(
        "the exponent is 2i/width for every column i, not for every pair",
        lambda c: sinusoids(c, stretch=2, paired=False),
    ),
]

MISTAKES = {
    "linear": [
        forward("the bias is not added", lambda c: c.right(bias=None)),
        forward("the bias is subtracted", lambda c: c.right(bias=-c.bias)),
        forward("the bias is added twice", lambda c: c.right(bias=2 * c.bias)),
        forward(
            "the bias is added once for every input", lambda c: c.right(bias=c.bias * c.x.shape[-1])
        ),
        forward(
            "the bias is added along the batch axis", lambda c: c.right(bias=None) + c.bias[:, None]
        ),
        forward("the weight is used transposed", lambda c: c.right(weight=c.weight.T)),
        forward(
            "x and the weight are multiplied elementwise, not as matrices" + audit_item(2),
            lambda c: c.x * c.weight + c.bias,
        ),
        forward(
            "x and the weight are multiplied elementwise, not as matrices" + audit_item(2),
            lambda c: c.x * c.weight.T + c.bias,
        ),
        *(mistake for lr in LEARNING_RATES for mistake in updated_too_early(lr)),
        backward(
            "dx takes the weight the wrong way round: a transpose is missing or is one too many",
            x=lambda c: c.dy @ c.weight.T,
        ),
        backward(
            "dx is built from the weight's gradient, not from the weight",
            x=lambda c: c.dy @ c.grad("weight"),
        ),
        backward(
            "the bias gradient is summed over the wrong axis: features, not the batch"
            + audit_item(4),
            bias=lambda c: rows(c.dy).sum(1),
        ),
        backward(
            "the gradient is summed over axis 0 only, not over every leading axis",
            bias=lambda c: c.dy.sum(0),
        ),
        backward(
            "the bias gradient is the sum of all of dy",
            bias=lambda c: c.dy.sum().expand(c.dy.shape[-1]),
        ),
        backward(
            "only the last row of the batch counts: the gradient is assigned, not summed",
            weight=lambda c: rows(c.dy)[-1:].T @ rows(c.x)[-1:],
            bias=lambda c: rows(c.dy)[-1],
        ),
        backward(
            "only the first row of the batch counts",
            weight=lambda c: rows(c.dy)[:1].T @ rows(c.x)[:1],
            bias=lambda c: rows(c.dy)[0],
        ),
        backward(
            "the last row of the batch is left out",
            weight=lambda c: rows(c.dy)[:-1].T @ rows(c.x)[:-1],
            bias=lambda c: rows(c.dy)[:-1].sum(0),
        ),
        backward(
            "the weight's gradient is built from the output, not from the input",
            weight=lambda c: rows(c.dy).T @ rows(c.y),
        ),
        backward(
            "only the last output counts: dx is assigned, not summed",
            x=lambda c: c.dy[..., -1:] @ c.weight[-1:],
        ),
    ],
    "embedding": [
        backward(
            "a repeated id keeps only its last contribution: rows are assigned, not accumulated",
            weight=lambda c: one_row_each(c, keep_last=True),
        ),
        backward(
            "a repeated id keeps only its first contribution: rows are not accumulated",
            weight=lambda c: one_row_each(c, keep_last=False),
        ),
        backward(
            "the contributions of a repeated id are averaged, not summed",
            weight=lambda c: c.grad("weight") / counts(c),
        ),
        backward(
            "id 0 gets no gradient, as if it were padding",
            weight=lambda c: c.grad("weight") * (torch.arange(len(c.weight)) > 0)[:, None],
        ),
        forward("ids are off by one", lambda c: c.right(weight=c.weight.roll(1, 0))),
        forward("rows are scaled by sqrt(width)", lambda c: c.y * c.weight.shape[1] ** 0.5),
    ],
    "learned_positions": [
        forward(
            "the position index runs along the batch axis, not the sequence",
            lambda c: c.x + c.weight[: len(c.x), None],
        ),
        forward("the last rows of the table are used", lambda c: c.x + c.weight[-c.x.shape[1] :]),
        backward(
            "only the last sequence of the batch counts",
            weight=lambda c: c.grad("weight", x=c.x[-1:], dy=c.dy[-1:]),
        ),
    ],
    "sinusoidal_positions": SINUSOIDS,
    "add_positions": SINUSOIDS,
    "flatten": [
        forward("channels are flattened last, not first", lambda c: c.right(image_layout="NHWC")),
    ],
    "residual": [
        backward_of("the identity path of the residual is missing from dx", lambda c: c.branch),
        backward_of("the branch of the residual is missing from dx", lambda c: c.x + 0 * c.branch),
        forward("the input is not added to the branch of the residual", lambda c: c.branch + 0),
    ],
}
