"""Optimizers, clipping, the schedule and sampling.

An array with the axes "list" stands for a list of arrays, of the case's `shapes`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from backcheck.conformance.cases.conventions import CONVENTIONS
from backcheck.conformance.cases.draws import (
    normal,
    spanning,
)
from backcheck.conformance.cases.records import (
    REQUIRED,
    Case,
    Operation,
    case,
    example,
)
from backcheck.oracle.lazy import optimizers, torch
from backcheck.oracle.names import Shape

if TYPE_CHECKING:
    from torch import Tensor


def stock_optimizer(params: list[Tensor], **options: Any) -> Any:
    """From `torch.optim`, as a function that makes one step."""
    return optimizers.stock_step(params, **options)


def clip_grad_norm(grads: list[Tensor], max_norm: float, *, clip_eps: float = 1e-6) -> list[Tensor]:
    holders = [torch.zeros_like(grad) for grad in grads]
    for holder, grad in zip(holders, grads, strict=True):
        holder.grad = grad.clone()
    norm = torch.cat([grad.flatten() for grad in grads]).square().sum().sqrt()
    # PyTorch adds 1e-6 to the norm that it is given.
    torch.nn.utils.clip_grads_with_norm_(holders, max_norm, norm + (clip_eps - 1e-6))
    return [holder.grad for holder in holders if holder.grad is not None]


def warmup_cosine(peak: float, warmup: int, total: int, floor: float) -> Tensor:
    """The learning rate at steps 0 to total - 1."""
    if total <= warmup:
        raise ValueError("no step is left for the decay")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=peak)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total - warmup, floor)
    rates = [peak * (step + 1) / warmup for step in range(warmup)]
    for _ in range(total - warmup):
        rates.append(float(decay.get_last_lr()[0]))
        optimizer.step()
        decay.step()
    return torch.tensor(rates)


def next_token_probabilities(
    logits: Tensor, temperature: float = 1.0, top_k: int | None = None, top_p: float | None = None
) -> Tensor:
    ranked, order = (logits / temperature).sort(dim=-1, descending=True)
    if top_k is not None:
        ranked[..., top_k:] = -math.inf
    if top_p is not None:
        probabilities = ranked.softmax(-1)
        ranked[probabilities.cumsum(-1) - probabilities >= top_p] = -math.inf
    return torch.zeros_like(logits).scatter(-1, order, ranked.softmax(-1))


MIXED = [(3, 4), (4,), (3, 4), (2, 3, 2), (4,)]  # state shared by shape shows too
EQUAL = [(4, 4), (4, 4), (4, 4)]
TANH_MLP = [(8, 4), (8,), (8, 8), (8,), (2, 8), (2,)]


def fading(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Gradients [steps, ...] that shrink, and are zero at the first and every third step."""
    step = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return rng.normal(size=shape) * 0.8**step * (step % 3 != 0)


def adam(name: str, weight_decay: float) -> Operation:
    return Operation(
        name,
        stock_optimizer,
        form="optimizer",
        arrays={"params": "list", "grads": "list"},
        options={
            "lr": 1e-3,
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
            "weight_decay": weight_decay,
        },
        draws={"params": normal(0.1)},
        conventions=("adam_eps", "adam_eps_placement"),
        cases=[
            example("one-tensor", shapes=[(2, 3)], steps=5),
            case("equal-shapes", shapes=EQUAL, steps=10),
            case("mixed-shapes", shapes=MIXED, steps=10),
            case("50-steps", shapes=TANH_MLP, steps=50),
            case("other-lr", shapes=MIXED, steps=10, lr=0.05),
            case("other-beta1", shapes=MIXED, steps=10, beta1=0.6),
            case("other-beta2", shapes=MIXED, steps=10, beta2=0.95),
            case("other-eps", shapes=MIXED, steps=10, eps=0.01),
            case("weight-decay", shapes=MIXED, steps=10, weight_decay=0.3, params=normal()),
            case("no-weight-decay", shapes=MIXED, steps=10, weight_decay=0.0),
            example(
                "all-options",
                shapes=MIXED,
                steps=20,
                lr=0.05,
                beta1=0.8,
                beta2=0.9,
                eps=1e-3,
                weight_decay=0.3,
            ),
            case("gradients-near-eps", shapes=MIXED, steps=10, grads=normal(3e-8)),
            case("large-gradients", shapes=MIXED, steps=10, grads=normal(1e4)),
            case("zero-gradients", shapes=MIXED, steps=30, grads=fading),
            case("many-steps", shapes=[(5,)], steps=300),
        ],
    )


def adaptive(
    name: str, options: dict[str, Any], others: dict[str, Any], *own: Case, near_eps: float
) -> Operation:
    """`others` holds a second value for each option. At `near_eps`, eps matters to a gradient."""
    usual: dict[str, Any] = {"shapes": MIXED, "steps": 10}
    conventions = (f"{name}_eps", f"{name}_eps_placement")
    return Operation(
        name,
        stock_optimizer,
        form="optimizer",
        arrays={"params": "list", "grads": "list"},
        options=options,
        draws={"params": normal(0.1)},
        conventions=tuple(own for own in conventions if own in CONVENTIONS),
        longest={"steps": 1100},
        may_be_helper=True,
        cases=[
            example("one-tensor", shapes=[(2, 3)], steps=5),
            case("equal-shapes", shapes=EQUAL, steps=10),
            case("mixed-shapes", **usual),
            *(
                case(f"other-{option.replace('_', '-')}", **usual, **{option: value})
                for option, value in others.items()
            ),
            example("all-options", shapes=MIXED, steps=20, **others),
            case("gradients-near-eps", **usual, grads=normal(near_eps)),
            case("large-gradients", **usual, grads=normal(1e4)),
            case("zero-gradients", shapes=MIXED, steps=30, grads=fading),
            case("many-steps", shapes=[(5,)], steps=300),
            *own,
        ],
    )


def ladder(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Logits of the probabilities 0.4, 0.3, 0.2 and 0.1, shuffled in each row."""
    rows = np.broadcast_to(np.log([0.4, 0.3, 0.2, 0.1]), shape)
    return rng.permuted(rows, axis=-1) + rng.normal(0, 0.01, shape)


OPERATIONS = [
    Operation(
        "sgd",
        stock_optimizer,
        form="optimizer",
        arrays={"params": "list", "grads": "list"},
        options={"lr": 1e-3, "momentum": 0.0, "weight_decay": 0.0},
        draws={"params": normal(0.1)},
        conventions=("sgd_momentum",),
        cases=[
            example("one-tensor", shapes=[(2, 3)], steps=3),
            case("mixed-shapes", shapes=MIXED, steps=10, lr=0.05),
            example("momentum", shapes=MIXED, steps=10, lr=0.05, momentum=0.9),
            case("momentum-equal-shapes", shapes=EQUAL, steps=50, lr=0.05, momentum=0.6),
            case("weight-decay", shapes=MIXED, steps=10, lr=0.05, weight_decay=0.3),
            example("all-options", shapes=MIXED, steps=20, lr=0.05, momentum=0.8, weight_decay=0.3),
            case("zero-gradients", shapes=MIXED, steps=12, lr=0.05, momentum=0.9, grads=fading),
            case("large-gradients", shapes=MIXED, steps=5, lr=0.05, grads=normal(1e4)),
        ],
    ),
    adam("adam", weight_decay=0.0),
    adam("adamw", weight_decay=0.01),
    adaptive(
        "rmsprop",
        {
            "lr": 0.01,
            "alpha": 0.99,
            "eps": 1e-8,
            "weight_decay": 0.0,
            "momentum": 0.0,
            "centered": False,
        },
        {"lr": 0.003, "alpha": 0.8, "eps": 0.01, "weight_decay": 0.3, "momentum": 0.7},
        example("centered", shapes=MIXED, steps=20, centered=True, grads=normal(mean=1)),
        case("centered-momentum", shapes=MIXED, steps=10, centered=True, momentum=0.7),
        near_eps=1e-7,
    ),
    adaptive(
        "adagrad",
        {
            "lr": 0.01,
            "lr_decay": 0.0,
            "weight_decay": 0.0,
            "initial_accumulator_value": 0.0,
            "eps": 1e-10,
        },
        {
            "lr": 0.05,
            "lr_decay": 0.2,
            "weight_decay": 0.3,
            "initial_accumulator_value": 0.1,
            "eps": 0.01,
        },
        near_eps=3e-10,
    ),
    adaptive(
        "adadelta",
        {"lr": 1.0, "rho": 0.9, "eps": 1e-6, "weight_decay": 0.0},
        {"lr": 0.4, "rho": 0.7, "eps": 1e-3, "weight_decay": 0.3},
        near_eps=3e-3,
    ),
    Operation(
        "clip_grad_norm",
        clip_grad_norm,
        form="function",
        arrays={"grads": "list"},
        options={"max_norm": REQUIRED},
        draws={"grads": spanning(3, 6)},
        also_right=({"clip_eps": 0.0},),  # PyTorch adds 1e-6 to the norm, and many do not
        cases=[
            example("one-tensor", shapes=[(3, 4)], max_norm=1.0),
            case("several-tensors", shapes=MIXED, max_norm=2.5),
            case("only-the-total-is-over", shapes=EQUAL, max_norm=25.0),
            case("under-the-limit", shapes=MIXED, max_norm=60.0),
            case("small-values", shapes=MIXED, max_norm=1.0, grads=normal(1e-3)),
            case("norm-below-1", shapes=MIXED, max_norm=0.6, grads=spanning(0.11)),
            case("zeros", shapes=MIXED, max_norm=1.0, grads=normal(0)),
            case("long", shapes=[(67, 61), (5,)], max_norm=1.0),
        ],
    ),
    Operation(
        "warmup_cosine",
        warmup_cosine,
        form="function",
        options={"peak": REQUIRED, "warmup": REQUIRED, "total": REQUIRED, "floor": 0.0},
        output="total",
        longest={"total": 1100, "warmup": 1100},  # the reference takes one step at a time
        cases=[
            example("plain", peak=0.01, warmup=5, total=20),
            example("floor", peak=0.3, warmup=8, total=30, floor=0.05),
            case("no-warmup", peak=0.01, warmup=0, total=12),
        ],
    ),
    Operation(
        "next_token_probabilities",
        next_token_probabilities,
        form="function",
        arrays={"logits": "... V"},
        output="... V",
        options={"temperature": 1.0, "top_k": None, "top_p": None},
        masked=("logits",),
        cases=[
            example("plain", lead=(3,), V=7),
            case("temperature", lead=(3,), V=7, temperature=0.6),
            case("top-k", lead=(3,), V=9, top_k=3, logits=normal(mean=-1)),
            case("top-p", lead=(3,), V=4, top_p=0.8, logits=ladder),
            case("top-p-below-the-first", lead=(3,), V=4, top_p=0.2, logits=ladder),
            case("all-options", lead=(3,), V=4, temperature=0.5, top_k=3, top_p=0.7, logits=ladder),
            example("top-k-and-top-p", lead=(3,), V=50, top_k=40, top_p=0.9),
            case("huge", lead=(3,), V=7, logits=normal(mean=1e3), temperature=0.5, extreme=True),
        ],
    ),
]
