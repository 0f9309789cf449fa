import math

import torch
from torch import Tensor

from backcheck.common.audit_numbers import audit_item
from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, forward

ROOT = math.sqrt(2 / math.pi)


AT_OUTPUT = backward(
    "the derivative is taken at the output y, not at x", x=lambda c: c.grad("x", x=c.y)
)


def elementwise(*own: Mistake) -> list[Mistake]:
    return [
        *own,
        backward("dy is passed through unchanged: the derivative is left out", x=lambda c: c.dy),
        backward(
            "backward returns the local derivative and ignores the upstream gradient dy",
            x=lambda c: c.grad("x", dy=torch.ones_like(c.x)),
        ),
        backward("the derivative is taken at dy, not at x", x=lambda c: c.grad("x", x=c.dy)),
        backward("dy is multiplied by the output, not by the derivative", x=lambda c: c.dy * c.y),
        backward("the activation itself is applied to dy", x=lambda c: c.right(x=c.dy)),
        forward("the activation is not applied: the output is the input", lambda c: c.x + 0),
    ]


def cdf(x: Tensor) -> Tensor:
    return 0.5 * (1 + torch.erf(x / math.sqrt(2)))


def tanh_form(x: Tensor, cubic: float = 0.044715) -> Tensor:
    return torch.tanh(ROOT * (x + cubic * x**3))


def tanh_form_dx(c: Given, inner_slope: Tensor | float, squared: bool = True) -> Tensor:
    t = tanh_form(c.x)
    sech = 1 - t * t if squared else (1 - t * t).sqrt()
    return c.dy * 0.5 * (1 + t + c.x * sech * inner_slope)


def tanh_slope(c: Given) -> Tensor:
    return ROOT * (1 + 3 * 0.044715 * c.x**2)


GELU = elementwise(
    AT_OUTPUT,
    backward("the x·pdf(x) term is missing from the derivative", x=lambda c: c.dy * cdf(c.x)),
    backward(
        "the cdf(x) term is missing from the derivative", x=lambda c: c.grad("x") - c.dy * cdf(c.x)
    ),
    backward(
        "the density in the derivative lacks its factor 1/sqrt(2π)",
        x=lambda c: c.dy * (cdf(c.x) + c.x * torch.exp(-(c.x**2) / 2)),
    ),
    backward(
        "the density in the derivative is exp(-x²), not exp(-x²/2)",
        x=lambda c: c.dy * (cdf(c.x) + c.x * torch.exp(-(c.x**2)) / math.sqrt(2 * math.pi)),
    ),
    backward(
        "the density in the derivative is not multiplied by x",
        x=lambda c: c.dy * (cdf(c.x) + torch.exp(-(c.x**2) / 2) / math.sqrt(2 * math.pi)),
    ),
    backward("the sech² term is missing from the derivative", x=lambda c: tanh_form_dx(c, 0)),
    backward(
        "the derivative of the cubic term lacks its factor 3",
        x=lambda c: tanh_form_dx(c, ROOT * (1 + 0.044715 * c.x**2)),
    ),
    backward("the derivative leaves out the cubic term", x=lambda c: tanh_form_dx(c, ROOT)),
    backward(
        "the derivative lacks the factor sqrt(2/π)",
        x=lambda c: tanh_form_dx(c, tanh_slope(c) / ROOT),
    ),
    backward(
        "the derivative has sech where it needs sech²",
        x=lambda c: tanh_form_dx(c, tanh_slope(c), squared=False),
    ),
    forward("it is the sigmoid approximation x·σ(1.702x)", lambda c: c.x * (1.702 * c.x).sigmoid()),
    forward(
        "the tanh form lacks its cubic term", lambda c: c.x * (1 + tanh_form(c.x, cubic=0)) / 2
    ),
)


def normalized(e: Tensor, dim: int = -1) -> Tensor:
    return e / e.sum(dim, keepdim=True)


def shifted_exp(c: Given) -> Tensor:
    return (c.x - c.x.amax(c.dim, keepdim=True)).exp()


MISTAKES = {
    "relu": elementwise(
        backward(
            "the ReLU mask is not applied, so dx = dy (a gate y >= 0 is always open)",
            x=lambda c: c.dy,
        ),
        backward("the ReLU mask is inverted", x=lambda c: c.dy * (c.x <= 0)),
        backward("the mask is taken from the sign of dy, not of x", x=lambda c: c.dy.relu()),
        forward("negative inputs leak with slope 0.01", lambda c: torch.maximum(c.x, 0.01 * c.x)),
        forward("the output is capped at 6", lambda c: c.x.clamp(0, 6)),
    ),
    "tanh": elementwise(
        AT_OUTPUT,
        backward("the derivative is 1 - x², not 1 - tanh(x)²", x=lambda c: c.dy * (1 - c.x**2)),
        backward("the derivative is 1 - y: the square is missing", x=lambda c: c.dy * (1 - c.y)),
        backward("the derivative is (1 - y)², not 1 - y²", x=lambda c: c.dy * (1 - c.y) ** 2),
        backward("the derivative is 1 + y², not 1 - y²", x=lambda c: c.dy * (1 + c.y**2)),
        backward("the derivative is the sigmoid's, y(1 - y)", x=lambda c: c.dy * c.y * (1 - c.y)),
        forward(
            "exp overflows in (e^x - e^-x) / (e^x + e^-x)",
            lambda c: (c.x.exp() - (-c.x).exp()) / (c.x.exp() + (-c.x).exp()),
        ),
    ),
    "sigmoid": elementwise(
        AT_OUTPUT,
        forward("the exponent has the wrong sign: 1/(1 + exp(x))", lambda c: (-c.x).sigmoid()),
        forward("exp overflows in e^x / (1 + e^x)", lambda c: c.x.exp() / (1 + c.x.exp())),
        backward("the derivative is x(1 - x), not y(1 - y)", x=lambda c: c.dy * c.x * (1 - c.x)),
        backward("the derivative is 1 - y, not y(1 - y)", x=lambda c: c.dy * (1 - c.y)),
        backward("the derivative is y(1 + y), not y(1 - y)", x=lambda c: c.dy * c.y * (1 + c.y)),
        backward("the derivative is tanh's, 1 - y²", x=lambda c: c.dy * (1 - c.y**2)),
    ),
    "gelu": GELU,
    "gelu_tanh": GELU,
    "silu": elementwise(
        AT_OUTPUT,
        backward(
            "the x·σ′(x) term is missing from the derivative", x=lambda c: c.dy * c.x.sigmoid()
        ),
    ),
    "leaky_relu": elementwise(
        backward("backward is ReLU's: the slope is missing", x=lambda c: c.dy * (c.x > 0)),
        forward(
            "it is max(x, slope·x), which is wrong for a slope over 1",
            lambda c: torch.maximum(c.x, c.negative_slope * c.x),
        ),
    ),
    "elu": elementwise(AT_OUTPUT),
    "selu": elementwise(AT_OUTPUT),
    "softplus": elementwise(
        AT_OUTPUT,
        forward(
            "exp overflows in log(1 + exp(x))", lambda c: (c.beta * c.x).exp().log1p() / c.beta
        ),
        forward(
            "the threshold is compared with x, not with beta·x",
            lambda c: c.right(threshold=c.threshold * c.beta),
        ),
    ),
    "log_softmax": [
        forward(
            "the log is taken of a softmax that underflows to 0; use log-sum-exp",
            lambda c: c.x.softmax(c.dim).log(),
        ),
        forward(
            "the row maximum is not subtracted, so exp overflows",
            lambda c: c.x - c.x.exp().sum(c.dim, keepdim=True).log(),
        ),
    ],
    "softmax": [
        forward(
            "the row maximum is not subtracted, so exp overflows" + audit_item(6),
            lambda c: normalized(c.x.exp(), c.dim),
        ),
        forward(
            "the maximum of the whole array is subtracted, not each row's, so rows underflow",
            lambda c: normalized((c.x - c.x.max()).exp(), c.dim),
        ),
        forward(
            "the running maximum starts at 0, so rows of very negative values underflow",
            lambda c: normalized((c.x - c.x.amax(c.dim, keepdim=True).relu()).exp(), c.dim),
        ),
        forward(
            "the row sums are broadcast along the wrong axis" + audit_item(6),
            lambda c: shifted_exp(c) / shifted_exp(c).sum(c.dim),
        ),
        forward(
            "the row sums of unshifted exponentials are broadcast along the wrong axis"
            + audit_item(6),
            lambda c: c.x.exp() / c.x.exp().sum(c.dim),
        ),
        forward(
            "the row maxima are broadcast along the wrong axis",
            lambda c: (c.x - c.x.amax(c.dim)).softmax(c.dim),
        ),
        forward("it normalizes along the first axis, not the last", lambda c: c.x.softmax(0)),
        forward(
            "it normalizes along axis 1, not the last", lambda c: c.x.softmax(min(1, c.x.ndim - 1))
        ),
        forward(
            "it normalizes over the whole array, not each row",
            lambda c: c.x.flatten().softmax(0).view_as(c.x),
        ),
        forward("the exponentials are not divided by their sum", lambda c: shifted_exp(c)),
        backward(
            "only the diagonal of the softmax Jacobian is used, dy·y·(1 - y), as for a sigmoid"
            + audit_item(5),
            x=lambda c: c.dy * c.y * (1 - c.y),
        ),
        backward(
            "backward returns y(1 - y) and ignores the upstream dy" + audit_item(5),
            x=lambda c: c.y * (1 - c.y),
        ),
        backward("the sum(dy·y) term is missing from the softmax dx", x=lambda c: c.dy * c.y),
        backward(
            "the softmax dx subtracts sum(dy), not sum(dy·y)",
            x=lambda c: c.y * (c.dy - c.dy.sum(c.dim, keepdim=True)),
        ),
        backward(
            "the softmax dx adds sum(dy·y) where it should subtract it",
            x=lambda c: c.y * (c.dy + (c.dy * c.y).sum(c.dim, keepdim=True)),
        ),
        backward(
            "the softmax dx lacks its outer factor y",
            x=lambda c: c.dy - (c.dy * c.y).sum(c.dim, keepdim=True),
        ),
        backward(
            "the softmax dx takes the mean of dy·y, not its sum",
            x=lambda c: c.y * (c.dy - (c.dy * c.y).mean(c.dim, keepdim=True)),
        ),
        backward(
            "sum(dy·y) runs over the whole array, not each row",
            x=lambda c: c.y * (c.dy - (c.dy * c.y).sum()),
        ),
        backward(
            "sum(dy·y) runs along the wrong axis",
            x=lambda c: c.y * (c.dy - (c.dy * c.y).sum(max(c.x.ndim - 2, 0), keepdim=True)),
        ),
        backward("dy is passed through the softmax unchanged", x=lambda c: c.dy),
    ],
}
