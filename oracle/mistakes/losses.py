import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, forward


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.sum() / {"mean": losses.numel(), "sum": 1, "batch_mean": len(losses)}[reduction]


def valid(c: Given) -> Tensor:
    return c.targets != c.ignore_index


def divisor(c: Given) -> Tensor | int:
    if c.reduction == "mean":
        return valid(c).sum()
    return valid(c).numel() if c.reduction == "batch_mean" else 1


def one_hot(c: Given) -> Tensor:
    """With the label smoothing."""
    classes = c.logits.shape[-1]
    hard = F.one_hot(c.targets.where(valid(c), 0), classes).to(c.logits.dtype)
    return hard * (1 - c.label_smoothing) + c.label_smoothing / classes


def nll(c: Given, log_probabilities: Tensor) -> Tensor:
    picked = (log_probabilities.where(one_hot(c) > 0, 0) * one_hot(c)).sum(-1)
    losses = -picked.where(valid(c), 0)
    return losses if c.reduction == "none" else losses.sum() / divisor(c)


def log_softmax(shifted: Tensor) -> Tensor:
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def per_row(c: Given, values: Tensor) -> Tensor:
    """`values` as a gradient: scaled as the loss is, and zero in ignored rows."""
    return values * (c.dy * valid(c))[..., None] / divisor(c)


def bce(c: Given, p: Tensor, pad: float = 0) -> Tensor:
    terms = c.targets * (p + pad).log() + (1 - c.targets) * (1 - p + pad).log()
    return reduced(-terms, c.reduction)


def per_value(c: Given, values: Tensor) -> Tensor:
    return values * reduced(torch.ones_like(values), c.reduction) / values.numel()


def error(c: Given) -> Tensor:
    return c.prediction - c.target


def guarded_logs(tiny: float) -> dict[str, list[Mistake]]:
    clipped = (
        f"the log is taken of a probability clipped or padded by {tiny:g}, which caps the loss"
    )
    return {
        "cross_entropy": [
            forward(clipped, lambda c: nll(c, c.logits.softmax(-1).clamp(min=tiny).log())),
            forward(clipped, lambda c: nll(c, (c.logits.softmax(-1) + tiny).log())),
        ],
        "bce_with_logits": [
            forward(clipped, lambda c: bce(c, c.logits.sigmoid().clamp(tiny, 1 - tiny))),
            forward(clipped, lambda c: bce(c, c.logits.sigmoid(), tiny)),
        ],
    }


def not_averaged(name: str) -> Mistake:
    cause = "the gradient is that of the summed loss: it is not divided by the batch size or count"
    return backward(
        cause, **{name: lambda c: c.grad(name, reduction="none" if c.dy.ndim else "sum")}
    )


GUARDS = [guarded_logs(10.0**-power) for power in (5, 6, 7, 8, 9, 10, 12, 15, 20, 30)]

MISTAKES = {
    "cross_entropy": [
        not_averaged("logits"),
        *(mistake for guard in GUARDS for mistake in guard["cross_entropy"]),
        forward(
            "the row maximum is not subtracted, so exp overflows",
            lambda c: nll(c, log_softmax(c.logits)),
        ),
        forward(
            "the maximum of the whole array is subtracted, not each row's, so rows underflow",
            lambda c: nll(c, log_softmax(c.logits - c.logits.max())),
        ),
        forward(
            "the running maximum starts at 0, so rows of very negative values underflow",
            lambda c: nll(c, log_softmax(c.logits - c.logits.amax(-1, keepdim=True).relu())),
        ),
        forward(
            "the log is taken of a softmax that underflows to 0; use log-sum-exp",
            lambda c: nll(c, c.logits.softmax(-1).log()),
        ),
        forward("softmax is applied twice", lambda c: c.right(logits=c.logits.softmax(-1))),
        forward("the softmax runs over the batch", lambda c: nll(c, c.logits.log_softmax(0))),
        forward(
            "ignored targets count in the mean: it divides by all rows",
            lambda c: c.right(reduction="batch_mean") if c.reduction == "mean" else c.y,
        ),
        forward(
            "the smoothing is spread over the C - 1 other classes, not over all C",
            lambda c: c.right(
                label_smoothing=c.label_smoothing * c.logits.shape[-1] / (c.logits.shape[-1] - 1)
            ),
        ),
        backward(
            "ignored rows still get a gradient",
            logits=lambda c: (
                c.grad("logits")
                + (
                    c.logits.softmax(-1)
                    - (c.targets[..., None] == torch.arange(c.logits.shape[-1])) * 1.0
                )
                * (c.dy * ~valid(c))[..., None]
                / divisor(c)
            ),
        ),
        backward(
            "the one-hot target is not subtracted from the gradient",
            logits=lambda c: per_row(c, c.logits.softmax(-1)),
        ),
        backward(
            "the one-hot target is added to the gradient, not subtracted",
            logits=lambda c: per_row(c, c.logits.softmax(-1) + one_hot(c)),
        ),
        backward(
            "the gradient is logits - one_hot: the softmax is missing",
            logits=lambda c: per_row(c, c.logits - one_hot(c)),
        ),
        backward(
            "the gradient is that for probabilities, -one_hot/p, not for logits",
            logits=lambda c: per_row(c, -one_hot(c) / c.logits.softmax(-1)),
        ),
    ],
    "bce_with_logits": [
        not_averaged("logits"),
        forward(
            "log(p) and log(1 - p) overflow, since the sigmoid has saturated to 0 or 1",
            lambda c: bce(c, 1 / (1 + (-c.logits).exp())),
        ),
        forward(
            "exp overflows in log(1 + exp(x))",
            lambda c: reduced(c.logits.exp().log1p() - c.logits * c.targets, c.reduction),
        ),
        *(mistake for guard in GUARDS for mistake in guard["bce_with_logits"]),
        forward(
            "the (1 - target) term is missing",
            lambda c: reduced(-c.targets * F.logsigmoid(c.logits), c.reduction),
        ),
        forward(
            "the stable form lacks its absolute value: it has exp(-x) for exp(-|x|)",
            lambda c: reduced(
                c.logits.relu() - c.logits * c.targets + (-c.logits).exp().log1p(), c.reduction
            ),
        ),
        forward("the sigmoid is applied twice", lambda c: c.right(logits=c.logits.sigmoid())),
        backward(
            "the gradient is logits - targets: the sigmoid is missing",
            logits=lambda c: per_value(c, c.logits - c.targets),
        ),
        backward(
            "the gradient is multiplied by the sigmoid's derivative once more",
            logits=lambda c: c.grad("logits") * c.logits.sigmoid() * (-c.logits).sigmoid(),
        ),
    ],
    "mse": [
        not_averaged("prediction"),
        forward("the root of the mean square is taken", lambda c: c.y.sqrt()),
        forward("the error is not squared", lambda c: reduced(error(c).abs(), c.reduction)),
        forward("the mean error is squared", lambda c: reduced(error(c), c.reduction) ** 2),
        backward(
            "the factor 2 of the square is missing from the gradient",
            prediction=lambda c: per_value(c, error(c)),
        ),
    ],
    "mae": [
        not_averaged("prediction"),
        forward("the absolute value is missing", lambda c: reduced(error(c), c.reduction)),
        forward(
            "the absolute value is taken after the mean",
            lambda c: reduced(error(c), c.reduction).abs(),
        ),
        backward(
            "the gradient is error/|error|, which is NaN where the prediction is exact",
            prediction=lambda c: per_value(c, error(c) / error(c).abs()),
        ),
        backward(
            "the gradient is the error itself, not its sign",
            prediction=lambda c: per_value(c, error(c)),
        ),
        backward(
            "the gradient is 0, not -1, where the error is negative",
            prediction=lambda c: c.grad("prediction").relu(),
        ),
    ],
}
