"""Losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from backcheck.conformance.cases.draws import (
    dealt,
    integers,
    normal,
    rows_around,
    rows_scaled,
    spanning,
    uniform,
)
from backcheck.conformance.cases.records import (
    Operation,
    case,
    example,
    refusal,
)
from backcheck.oracle.lazy import F
from backcheck.oracle.names import Shape

if TYPE_CHECKING:
    from torch import Tensor


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    return losses.sum() / (len(losses) if reduction == "batch_mean" else 1)


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1])
    targets = targets.reshape(rows.shape if targets.is_floating_point() else -1)
    how = "sum" if reduction == "batch_mean" else reduction
    total = F.cross_entropy(
        rows, targets, ignore_index=ignore_index, reduction=how, label_smoothing=label_smoothing
    )
    if reduction == "none":
        return total.reshape(logits.shape[:-1])
    return total / len(rows) if reduction == "batch_mean" else total


def mse(
    prediction: Tensor, target: Tensor, *, reduction: str = "mean", mse_factor: float = 1.0
) -> Tensor:
    return mse_factor * reduced(F.mse_loss(prediction, target, reduction="none"), reduction)


def mae(prediction: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return reduced(F.l1_loss(prediction, target, reduction="none"), reduction)


def bce_with_logits(logits: Tensor, targets: Tensor, *, reduction: str = "mean") -> Tensor:
    return reduced(F.binary_cross_entropy_with_logits(logits, targets, reduction="none"), reduction)


def distributions(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.dirichlet(np.ones(5), shape)


LEVELS = dealt(0.0, 1.0, 2.5)
CLASSES: dict[str, Any] = {"N": 6, "C": 5, "targets": integers(5)}
SOME_IGNORED: dict[str, Any] = {
    "N": 8,
    "C": 5,
    "targets": dealt(0, 2, 4, -100),
    "needs": ("ignore_index",),
}


def regression(name: str, reference: Callable[..., Tensor], *conventions: str) -> Operation:
    return Operation(
        name,
        reference,
        arrays={"prediction": "... D", "target": "... D"},
        constants=("target",),
        conventions=("reduction", "loss_dy", *conventions),
        cases=[
            example("plain", lead=(2,), D=3),
            case("square", lead=(4,), D=4),
            case("one-column", lead=(6,), D=1),
            case("batch-of-1", lead=(1,), D=5),
            case("rank-3", lead=(2, 3), D=5),
            case("long-batch", lead=(4099,), D=2),
            case("small-values", lead=(3,), D=5, prediction=normal(1e-4), target=normal(1e-4)),
            case("large-values", lead=(3,), D=5, prediction=normal(1e4)),
            case("exact-hits", lead=(4,), D=6, prediction=LEVELS, target=LEVELS),
            refusal(
                "flat-target",
                "a column against a flat target, and broadcasts them to a square",
                lead=(5,),
                D=1,
                target=lambda rng, shape: rng.normal(size=shape[0]),
            ),
        ],
    )


OPERATIONS = [
    Operation(
        "cross_entropy",
        cross_entropy,
        arrays={"logits": "N C", "targets": "N"},
        options={"ignore_index": -100, "label_smoothing": 0.0, "reduction": "mean"},
        opt_in=("label_smoothing", "reduction"),
        constants=("targets",),
        conventions=(
            "reduction",
            "loss_dy",
        ),
        layouts={"targets": "targets"},
        indices={"targets": "C"},
        batch_axis="N",
        cases=[
            example("plain", N=3, C=4, targets=dealt(0, 1, 3)),
            case("square", N=5, C=5, targets=integers(5)),
            case("batch-of-1", N=1, C=6, targets=integers(6)),
            case("two-classes", N=7, C=2, targets=dealt(0, 1)),
            case("repeated-targets", N=6, C=4, targets=dealt(2)),
            case("many-classes", N=3, C=2053, targets=dealt(0, 300, 2052)),
            case("long-batch", N=4099, C=3, targets=integers(3)),
            case("small-values", N=3, C=5, targets=integers(5), logits=normal(1e-3)),
            case(
                "soft-targets",
                N=4,
                C=5,
                targets=distributions,
                promise=("targets", "probabilities"),
            ),
            case("ignored", N=8, C=5, targets=dealt(0, 2, 4, -100), needs=("ignore_index",)),
            case("ignored-zero", N=8, C=5, targets=dealt(0, 1, 2, 4), ignore_index=0),
            example("ignored-class", N=8, C=5, targets=dealt(0, 1, 2, 4), ignore_index=2),
            case(
                "huge", N=4, C=5, targets=integers(5), logits=rows_around(1e3, -1e3), extreme=True
            ),
            case(
                "huge-positive",
                N=4,
                C=5,
                targets=integers(5),
                logits=normal(mean=1e3),
                extreme=True,
            ),
            case(
                "huge-negative",
                N=4,
                C=5,
                targets=integers(5),
                logits=normal(mean=-1e3),
                extreme=True,
            ),
            case("confident", N=32, C=4, targets=integers(4), logits=normal(15), extreme=True),
            case(
                "very-confident",
                N=32,
                C=4,
                targets=integers(4),
                logits=rows_scaled(1, 500),
                extreme=True,
            ),
            example("smoothed", **CLASSES, label_smoothing=0.1),
            case("smoothed-ignored", **SOME_IGNORED, label_smoothing=0.3),
            case(
                "smoothed-confident",
                **CLASSES,
                label_smoothing=0.1,
                logits=rows_scaled(1, 500),
                extreme=True,
            ),
            example("per-token", **CLASSES, reduction="none"),
            case("per-token-ignored", **SOME_IGNORED, reduction="none"),
            case("per-token-smoothed", **CLASSES, reduction="none", label_smoothing=0.2),
            case("summed", **CLASSES, reduction="sum", needs=("reduction",)),
        ],
    ),
    regression("mse", mse, "mse_factor"),
    regression("mae", mae),
    Operation(
        "bce_with_logits",
        bce_with_logits,
        arrays={"logits": "... D", "targets": "... D"},
        draws={"targets": dealt(0.0, 1.0)},
        constants=("targets",),
        conventions=(
            "reduction",
            "loss_dy",
        ),
        cases=[
            example("plain", lead=(2,), D=3),
            case("flat", D=7),
            case("square", lead=(4,), D=4),
            case("one-column", lead=(6,), D=1),
            case("soft-targets", lead=(3,), D=5, targets=uniform(0, 1)),
            case("long-batch", lead=(4099,), D=2),
            case("small-values", lead=(3,), D=5, logits=normal(1e-3)),
            case("saturated", lead=(8,), D=6, logits=spanning(1, 30), extreme=True),
            case("huge", lead=(8,), D=6, logits=spanning(1, 120, 1e3), extreme=True),
        ],
    ),
]
