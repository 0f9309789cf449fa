"""PyTorch's compound functions as the textbook writes them, so that a step inside can be edited.

A cause quotes these lines. Each takes the arguments of its namesake, and gives None where it does
not cover them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def softmax(x: Tensor, dim: int, **_: Any) -> Tensor:
    exps = torch.exp(x - x.detach().amax(dim, keepdim=True))
    return exps / exps.sum(dim, keepdim=True)


def log_softmax(x: Tensor, dim: int, **_: Any) -> Tensor:
    shifted = x - x.detach().amax(dim, keepdim=True)
    return shifted - torch.log(shifted.exp().sum(dim, keepdim=True))


def silu(x: Tensor, inplace: bool = False) -> Tensor | None:
    return None if inplace else x * torch.sigmoid(x)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    return None if bias is None else torch.nn.functional.linear(x, weight) + bias


def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor | None:
    if len(shape) > 1:
        return None
    weight = x.new_ones(shape) if weight is None else weight
    centred = x - x.mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True)
    scaled = centred / torch.sqrt(variance + eps) * weight
    return scaled if bias is None else scaled + bias


def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float) -> Tensor | None:
    if len(shape) > 1:
        return None
    weight = x.new_ones(shape) if weight is None else weight
    mean_square = x.square().mean(-1, keepdim=True)
    return x / torch.sqrt(mean_square + eps) * weight


def mse_loss(prediction: Tensor, target: Tensor, reduction: str, **others: Any) -> Tensor | None:
    return _reduced((prediction - target) ** 2, reduction, others)


def l1_loss(prediction: Tensor, target: Tensor, reduction: str, **others: Any) -> Tensor | None:
    return _reduced(torch.abs(prediction - target), reduction, others)


def binary_cross_entropy_with_logits(
    logits: Tensor, targets: Tensor, reduction: str, **others: Any
) -> Tensor | None:
    softplus = torch.relu(logits) + torch.log(1 + torch.exp(-torch.abs(logits)))
    return _reduced(softplus - logits * targets, reduction, others)


def _reduced(losses: Tensor, reduction: str, others: dict[str, Any]) -> Tensor | None:
    if any(value is not None for value in others.values()):
        return None
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


FORMULAS: dict[str, Callable[..., Tensor | None]] = {
    formula.__name__: formula
    for formula in (
        *(softmax, log_softmax, silu, gelu, linear, layer_norm, rms_norm),
        *(mse_loss, l1_loss, binary_cross_entropy_with_logits),
    )
}
