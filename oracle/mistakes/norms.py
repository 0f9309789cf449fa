from collections.abc import Callable

import torch
from torch import Tensor

from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, backward_of, forward, state


def weight(c: Given) -> Tensor:
    features = c.x.shape[-1 if c.op == "layer_norm" else 1]
    return c.x.new_ones(features) if c.weight is None else c.weight


def bias(c: Given) -> Tensor:
    return torch.zeros_like(weight(c)) if c.bias is None else c.bias


def axes(c: Given) -> tuple[int, ...]:
    """Those that the statistics run over."""
    return (-1,) if c.op == "layer_norm" else (0, *range(2, c.x.ndim))


def spread(c: Given, vector: Tensor) -> Tensor:
    return vector if c.op == "layer_norm" else vector.view(-1, *[1] * (c.x.ndim - 2))


def mean(c: Given, values: Tensor) -> Tensor:
    if c.op == "group_norm":
        groups = values.reshape(len(values), c.num_groups, -1)
        return groups.mean(-1, keepdim=True).expand_as(groups).reshape(values.shape)
    return values.mean(axes(c), keepdim=True)


def count(c: Given) -> int:
    if c.op == "group_norm":
        return c.x[0].numel() // c.num_groups
    return c.x.numel() // len(weight(c)) if c.op == "batch_norm" else len(weight(c))


def frozen(c: Given) -> bool:
    return c.op == "batch_norm" and not c.training


def statistics(c: Given) -> tuple[Tensor, Tensor]:
    if frozen(c):
        return spread(c, c.running_mean), spread(c, c.running_var)
    return mean(c, c.x), mean(c, (c.x - mean(c, c.x)) ** 2)


def affine(c: Given, x_hat: Tensor) -> Tensor:
    return x_hat * spread(c, weight(c)) + spread(c, bias(c))


def divided_by(c: Given, denominator: Callable[[Tensor], Tensor], unbiased: bool = False) -> Tensor:
    centre, var = statistics(c)
    if unbiased and not frozen(c):
        var = var * count(c) / (count(c) - 1)
    return affine(c, (c.x - centre) / denominator(var))


def over(c: Given, dims: tuple[int, ...]) -> Tensor:
    if frozen(c):
        return c.y
    var, centre = torch.var_mean(c.x, dims, correction=0, keepdim=True)
    return affine(c, (c.x - centre) / (var + c.eps).sqrt())


def sigma(c: Given) -> Tensor:
    return (statistics(c)[1] + c.eps).sqrt()


def x_hat(c: Given) -> Tensor:
    return (c.x - statistics(c)[0]) / sigma(c)


def dx(
    c: Given,
    mean_term: float = 1,
    variance_term: float = 1,
    weighted: bool = True,
    in_eval_too: bool = False,
) -> Tensor:
    """(g - mean(g) - x̂·mean(g·x̂)) / σ with g = dy·weight, with each term scaled."""
    g = c.dy * spread(c, weight(c))
    inner = g if weighted else c.dy
    terms = mean_term * mean(c, inner) + variance_term * x_hat(c) * mean(c, inner * x_hat(c))
    return (g if frozen(c) and not in_eval_too else g - terms) / sigma(c)


def summed(c: Given, values: Tensor) -> Tensor:
    """Over all but the feature axis."""
    return values.sum_to_size(spread(c, weight(c)).shape).flatten()


def as_in_training(c: Given) -> Tensor:
    """Written out, since PyTorch would refuse a batch of one."""
    return affine(c, x_hat(Given(c.op, c.reference, c.arguments | {"training": True})))


def blended(c: Given, old: Tensor, new: Tensor, keep: float | None = None) -> Tensor:
    keep = 1 - c.momentum if keep is None else keep
    return keep * old + c.momentum * new if c.training else old


NORM: list[Mistake] = [
    forward(
        "the variance is the unbiased one: it divides by n - 1, not n",
        lambda c: divided_by(c, lambda var: (var + c.eps).sqrt(), unbiased=True),
    ),
    forward(
        "it divides by s + eps, where s is the unbiased (n - 1) standard deviation",
        lambda c: divided_by(c, lambda var: var.sqrt() + c.eps, unbiased=True),
    ),
    forward(
        "eps is added outside the square root", lambda c: divided_by(c, lambda v: v.sqrt() + c.eps)
    ),
    forward("eps is squared", lambda c: divided_by(c, lambda var: (var + c.eps**2).sqrt())),
    forward(
        "the variance is clamped at eps; eps should be added to it",
        lambda c: divided_by(c, lambda var: var.clamp(min=c.eps).sqrt()),
    ),
    forward("eps is left out, or is far too small", lambda c: divided_by(c, torch.sqrt)),
    forward(
        "it divides by the variance: the square root is missing",
        lambda c: divided_by(c, lambda var: var + c.eps),
    ),
    forward(
        "the variance is a sum of squares, not their mean",
        lambda c: divided_by(c, lambda var: (var * count(c) + c.eps).sqrt()),
    ),
    forward(
        "the mean is not subtracted",
        lambda c: affine(c, c.x / (mean(c, c.x**2) + c.eps).sqrt()),
    ),
    forward(
        "the variance is the mean of x², without the mean taken off",
        lambda c: divided_by(c, lambda _: (mean(c, c.x**2) + c.eps).sqrt()),
    ),
    forward("the weight (gamma) is not applied", lambda c: x_hat(c) + spread(c, bias(c))),
    forward("the bias (beta) is not added", lambda c: x_hat(c) * spread(c, weight(c))),
    forward(
        "the bias is added before the weight is applied",
        lambda c: (x_hat(c) + spread(c, bias(c))) * spread(c, weight(c)),
    ),
    forward("the statistics run over the whole array", lambda c: over(c, tuple(range(c.x.ndim)))),
    backward("the mean(dy*weight) term is missing from dx", x=lambda c: dx(c, mean_term=0)),
    backward(
        "the variance term, x̂·mean(dy*weight*x̂), is missing from dx",
        x=lambda c: dx(c, variance_term=0),
    ),
    backward(
        "mean and variance are treated as constants: both mean terms are missing from dx",
        x=lambda c: dx(c, 0, 0),
    ),
    backward("the mean(dy*weight) term of dx has the wrong sign", x=lambda c: dx(c, mean_term=-1)),
    backward("the variance term of dx has the wrong sign", x=lambda c: dx(c, variance_term=-1)),
    backward("the variance term of dx is doubled", x=lambda c: dx(c, variance_term=2)),
    backward("the variance term of dx is halved", x=lambda c: dx(c, variance_term=0.5)),
    backward("both mean terms of dx are sums", x=lambda c: dx(c, count(c), count(c))),
    backward("the mean(dy*weight) term of dx is a sum", x=lambda c: dx(c, mean_term=count(c))),
    backward("the variance term of dx is a sum", x=lambda c: dx(c, variance_term=count(c))),
    backward(
        "the variance term of dx divides by n - 1",
        x=lambda c: dx(c, variance_term=count(c) / (count(c) - 1)),
    ),
    backward("the mean terms of dx use dy, not dy*weight", x=lambda c: dx(c, weighted=False)),
    backward(
        "dx is built from dy without the weight (gamma)",
        x=lambda c: c.grad("x", weight=torch.ones_like(weight(c))),
    ),
    backward(
        "eps is left out of the 1/σ in dx", x=lambda c: dx(c) * sigma(c) / statistics(c)[1].sqrt()
    ),
    backward("dx lacks its factor 1/σ", x=lambda c: dx(c) * sigma(c)),
    backward("dx is divided by the variance, not by σ", x=lambda c: dx(c) / sigma(c)),
    backward("dx is multiplied by σ, not divided by it", x=lambda c: dx(c) * sigma(c) ** 2),
    backward("dy is passed through the norm unchanged", x=lambda c: c.dy),
    backward(
        "the weight's gradient uses x, not the normalized x̂", weight=lambda c: summed(c, c.dy * c.x)
    ),
    backward(
        "the weight's gradient uses the output, not the normalized x̂",
        weight=lambda c: summed(c, c.dy * affine(c, x_hat(c))),
    ),
    backward(
        "the weight's gradient uses x - mean, not the normalized x̂",
        weight=lambda c: summed(c, c.dy * x_hat(c) * sigma(c)),
    ),
    backward(
        "the weight's gradient is sum(dy) and the bias's is sum(dy·x̂): one stands for the other",
        weight=lambda c: summed(c, c.dy),
        bias=lambda c: summed(c, c.dy * x_hat(c)),
    ),
    backward(
        "the parameter's gradient uses dy*weight, not dy",
        weight=lambda c: summed(c, c.dy * x_hat(c)) * weight(c),
        bias=lambda c: summed(c, c.dy) * weight(c),
    ),
]


def groups_in_turn(c: Given) -> Tensor:
    order = torch.arange(c.x.shape[1]).view(-1, c.num_groups).T.flatten()
    return affine(c, c.right(x=c.x[:, order], weight=None, bias=None)[:, order.argsort()])


MISTAKES = {
    "group_norm": [
        *NORM,
        forward("the groups take the channels in turn, not in blocks", groups_in_turn),
        forward(
            "num_groups is taken for the number of channels in a group",
            lambda c: c.right(num_groups=c.x.shape[1] // c.num_groups),
        ),
    ],
    "layer_norm": [
        *NORM,
        backward(
            "the weight (gamma) multiplies dx at the end, not dy at the start",
            x=lambda c: c.grad("x", weight=torch.ones_like(weight(c))) * spread(c, weight(c)),
        ),
        forward(
            "the statistics run over the batch axis, not the features", lambda c: over(c, (0,))
        ),
        forward(
            "the statistics run along axis 1, not the last",
            lambda c: over(c, (min(1, c.x.ndim - 1),)),
        ),
        backward(
            "only the last row counts: the gradient is assigned, not summed",
            weight=lambda c: (c.dy * x_hat(c)).reshape(-1, count(c))[-1],
            bias=lambda c: c.dy.reshape(-1, count(c))[-1],
        ),
        backward(
            "the gradient is summed over axis 0 only, not over every leading axis",
            weight=lambda c: (c.dy * x_hat(c)).sum(0),
            bias=lambda c: c.dy.sum(0),
        ),
    ],
    "batch_norm": [
        *NORM,
        backward_of("in eval mode, backward still uses the training formula", as_in_training),
        backward(
            "in eval mode, backward still uses the training formula",
            x=lambda c: dx(c, in_eval_too=True),
        ),
        forward(
            "eval mode uses the batch's statistics, not the running ones",
            as_in_training,
        ),
        forward(
            "training uses the running statistics, not the batch's",
            lambda c: c.right(training=False),
        ),
        forward(
            "the statistics run over the batch alone, not over pixels too", lambda c: over(c, (0,))
        ),
        forward("the statistics run over the features, not the batch", lambda c: over(c, (1,))),
        backward(
            "the mean terms of dx divide by the batch size, not by N·H·W",
            x=lambda c: dx(c, count(c) / len(c.x), count(c) / len(c.x)),
        ),
        state(
            "the running statistics are never updated in place",
            running_mean=lambda c: c.running_mean,
            running_var=lambda c: c.running_var,
        ),
        state(
            "the running statistics are updated in eval mode too",
            running_mean=lambda c: c.running_mean.lerp(c.x.mean(axes(c)), c.momentum),
            running_var=lambda c: c.running_var.lerp(c.x.var(axes(c)), c.momentum),
        ),
        state(
            "the running statistics are replaced by the batch's",
            running_mean=lambda c: c.x.mean(axes(c)) if c.training else c.running_mean,
            running_var=lambda c: c.x.var(axes(c)) if c.training else c.running_var,
        ),
        state(
            "momentum is the weight of the old value here, and of the new one elsewhere",
            running_mean=lambda c: c.x.mean(axes(c)).lerp(
                c.running_mean, c.momentum if c.training else 1
            ),
            running_var=lambda c: (
                c.x.var(axes(c)).nan_to_num().lerp(c.running_var, c.momentum if c.training else 1)
            ),
        ),
        state(
            "eps is added to the variance that is kept",
            running_var=lambda c: blended(c, c.running_var, c.x.var(axes(c)) + c.eps),
        ),
        state(
            "the old running value is not multiplied by 1 - momentum",
            running_mean=lambda c: blended(c, c.running_mean, c.x.mean(axes(c)), keep=1),
            running_var=lambda c: blended(c, c.running_var, c.x.var(axes(c)), keep=1),
        ),
        state(
            "the running variance is updated with the standard deviation",
            running_var=lambda c: blended(c, c.running_var, c.x.std(axes(c))),
        ),
        state(
            "the running variance is corrected by N/(N - 1), not by the count of values",
            running_var=lambda c: blended(
                c, c.running_var, c.x.var(axes(c), correction=0) * len(c.x) / (len(c.x) - 1)
            ),
        ),
    ],
}
