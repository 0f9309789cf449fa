"""Wrong formulas of clipping, the schedule and sampling."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from backcheck.oracle.mistakes.mistake import Given, forward


def norms(c: Given) -> Tensor:
    return torch.stack([grad.norm() for grad in c.grads])


def times(c: Given, factor: Tensor) -> list[Tensor]:
    return [grad * factor for grad in c.grads]


def clipped_by(c: Given, norm: Tensor) -> list[Tensor]:
    return times(c, (c.max_norm / norm).clamp(max=1))


def cosine(c: Given, progress: Callable[[Tensor], Tensor]) -> Tensor:
    step = torch.arange(c.total, dtype=torch.float64)
    decayed = c.floor + (c.peak - c.floor) * (1 + torch.cos(math.pi * progress(step))) / 2
    return torch.where(step < c.warmup, c.y, decayed)


def top_k_filled(c: Given, fill: float) -> Tensor:
    logits = c.logits / c.temperature
    if c.top_k is not None:
        logits = logits.where(logits >= logits.topk(c.top_k).values[..., -1:], fill)
    return c.right(logits=logits, temperature=1, top_k=None)


def without_crossing_token(c: Given) -> Tensor:
    if c.top_p is None:
        return c.y
    ranked, order = c.right(top_p=None).sort(descending=True)
    ranked[..., 1:] *= ranked.cumsum(-1)[..., 1:] <= c.top_p
    return torch.zeros_like(ranked).scatter(-1, order, ranked / ranked.sum(-1, keepdim=True))


UNCAPPED = "small gradients are scaled up: the factor is not capped at 1"

MISTAKES = {
    "clip_grad_norm": [
        forward(
            "the sum of squares is taken for the norm: the square root is missing",
            lambda c: clipped_by(c, norms(c).square().sum()),
        ),
        forward(
            "the factor divides by the sum of squares: the square root is missing",
            lambda c: (
                clipped_by(c, norms(c).square().sum()) if norms(c).norm() > c.max_norm else c.y
            ),
        ),
        forward(
            "each tensor is clipped by its own norm, not by the global one",
            lambda c: [c.right(grads=[grad])[0] for grad in c.grads],
        ),
        forward(
            "the tensors' norms are added, not their squares",
            lambda c: clipped_by(c, norms(c).sum()),
        ),
        forward("the norm is that of the last tensor alone", lambda c: clipped_by(c, norms(c)[-1])),
        forward(
            "the norm is that of the largest tensor alone", lambda c: clipped_by(c, norms(c).max())
        ),
        forward(UNCAPPED, lambda c: times(c, c.max_norm / (norms(c).norm() + c.clip_eps))),
        forward(UNCAPPED, lambda c: times(c, c.max_norm / norms(c).norm())),
        forward(
            "values are clamped one by one, not scaled by the norm",
            lambda c: [grad.clamp(-c.max_norm, c.max_norm) for grad in c.grads],
        ),
        forward("the gradients come back unclipped", lambda c: c.grads),
    ],
    "warmup_cosine": [
        forward(
            "the cosine's progress still counts the warm-up steps: t/(T - W)",
            lambda c: cosine(c, lambda t: (t / (c.total - c.warmup)).clamp(max=1)),
        ),
        forward(
            "the cosine's progress still counts the warm-up steps: t/(T - W)",
            lambda c: cosine(c, lambda t: t / (c.total - c.warmup)),
        ),
        forward("the cosine's progress is t/T", lambda c: cosine(c, lambda t: t / c.total)),
        forward(
            "the cosine's progress is (t - W)/T",
            lambda c: cosine(c, lambda t: (t - c.warmup) / c.total),
        ),
    ],
    "next_token_probabilities": [
        forward(
            "logits outside the top k are set to about 0, not to -inf", lambda c: top_k_filled(c, 0)
        ),
        forward("the token that crosses top_p is dropped", without_crossing_token),
        forward(
            "the logits are multiplied by the temperature",
            lambda c: c.right(temperature=1 / c.temperature),
        ),
    ],
}
