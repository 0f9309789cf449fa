"""Layer norm, RMS norm, batch norm and group norm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from backcheck.conformance.cases.draws import (
    dealt,
    normal,
    rows_scaled,
    uniform,
)
from backcheck.conformance.cases.records import (
    REQUIRED,
    Case,
    Operation,
    case,
    example,
    refusal,
    two_backwards,
)
from backcheck.oracle.lazy import F, torch

if TYPE_CHECKING:
    from torch import Tensor


def scaled(x_hat: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return x_hat if weight is None or bias is None else x_hat * weight + bias


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    norm_eps_placement: str = "inside_sqrt",
) -> Tensor:
    if norm_eps_placement == "outside_sqrt":
        std, mean = torch.std_mean(x, dim=-1, correction=0, keepdim=True)
        return scaled((x - mean) / (std + eps), weight, bias)
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, eps)


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    norm_eps_placement: str = "inside_sqrt",
    running_variance: str = "unbiased",
) -> Tensor:
    """Updates the running statistics in place, as PyTorch does."""
    y = F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    channels_last = x.movedim(1, -1)
    rows = channels_last.flatten(end_dim=-2)  # [values per channel, C]
    if running_variance == "biased" and training and running_var is not None:
        running_var.data -= momentum * rows.detach().var(0) / len(rows)
    if norm_eps_placement == "outside_sqrt":
        var, mean = torch.var_mean(rows, 0, correction=0)
        if not training and running_mean is not None and running_var is not None:
            var, mean = running_var, running_mean
        y = scaled((channels_last - mean) / (var.sqrt() + eps), weight, bias).movedim(-1, 1)
    return y


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """The weight is applied here, so that its gradient is one long sum, as it is in a loop."""
    x_hat = F.group_norm(x, num_groups, eps=eps)
    return scaled(x_hat.movedim(1, -1), weight, bias).movedim(-1, 1)


GROUPS: dict[str, Any] = {"N": 2, "C": 6, "H": 3, "W": 4, "num_groups": 2}
SCALE = uniform(0.5, 1.5)  # a weight of 1 would hide every term that it is in


def without_weight(**sizes: Any) -> list[Case]:
    return [
        example("no-weight", **sizes, affine=False),
        case("no-weight-near-eps", **sizes, affine=False, x=normal(3e-3), dy=normal(1e-6)),
        case("no-weight-other-eps", **sizes, affine=False, eps=0.05),
    ]


OPERATIONS = [
    Operation(
        "layer_norm",
        layer_norm,
        arrays={"x": "... D", "weight": "D", "bias": "D"},
        output="... D",
        options={"eps": 1e-5, "affine": True},
        opt_in=("affine",),
        draws={"weight": SCALE},
        conventions=("norm_eps", "norm_eps_placement"),
        cases=[
            example("plain", lead=(2,), D=4),
            case("square", lead=(5,), D=5),
            case("rank-3", lead=(2, 3), D=7, weight=normal()),
            case("rank-3-square", lead=(4, 4), D=4),
            case("rank-4", lead=(2, 3, 4), D=5),
            case("batch-of-1", lead=(1,), D=6),
            case("variance-near-eps", lead=(3,), D=8, x=normal(3e-3), dy=normal(1e-6)),
            case("large-variance", lead=(3,), D=8, x=normal(50, mean=20), dy=normal(1e4)),
            case("other-eps", lead=(3,), D=8, eps=0.05),
            case("long-row", lead=(3,), D=2053),
            case("long-batch", lead=(4099,), D=5),
            case("large-mean", lead=(4,), D=16, x=normal(0.1, mean=300), extreme=True),
            case("zero-row", lead=(4,), D=6, x=rows_scaled(0, 1), extreme=True),
            two_backwards(lead=(3,), D=5),
            *without_weight(lead=(3,), D=8),
        ],
    ),
    Operation(
        "rms_norm",
        rms_norm,
        arrays={"x": "... D", "weight": "D"},
        output="... D",
        options={"eps": 1e-5, "affine": True},
        opt_in=("affine",),
        draws={"x": normal(mean=0.7), "weight": SCALE},
        conventions=("norm_eps",),
        cases=[
            example("plain", lead=(2,), D=4),
            case("square", lead=(5,), D=5),
            case("rank-3", lead=(2, 3), D=7, weight=normal()),
            case("mean-square-near-eps", lead=(3,), D=8, x=normal(3e-3), dy=normal(1e-6)),
            case("large-values", lead=(3,), D=8, x=normal(50), dy=normal(1e4)),
            case("other-eps", lead=(3,), D=8, eps=0.05),
            case("long-row", lead=(3,), D=2053),
            case("long-batch", lead=(4099,), D=5),
            case("zero-row", lead=(4,), D=6, x=rows_scaled(0, 1), extreme=True),
            two_backwards(lead=(3,), D=5),
            *without_weight(lead=(3,), D=8),
        ],
    ),
    Operation(
        "batch_norm",
        batch_norm,
        arrays={
            "x": "N C H W",
            "weight": "C",
            "bias": "C",
            "running_mean": "C",
            "running_var": "C",
        },
        output="N C H W",
        options={"training": True, "momentum": 0.1, "eps": 1e-5, "affine": True},
        opt_in=("affine",),
        draws={"x": normal(1.5, mean=0.7), "weight": SCALE, "running_var": uniform(0.3, 3)},
        state=("running_mean", "running_var"),
        conventions=("running_variance", "norm_eps", "norm_eps_placement", "eval_backward"),
        layouts={"x": "image_layout", "output": "image_layout", "momentum": "batch_norm_momentum"},
        cases=[
            example("plain", N=5, C=3),
            case("square", N=4, C=4),
            example("images", N=2, C=3, H=4, W=5, weight=normal()),
            case("square-images", N=3, C=3, H=3, W=3),
            case("one-image", N=1, C=2, H=3, W=4),
            example("eval", N=5, C=3, training=False),
            case("eval-images", N=2, C=3, H=4, W=5, training=False),
            case("eval-batch-of-1", N=1, C=6, training=False),
            case("eval-variance-near-eps", N=5, C=3, training=False, running_var=dealt(2e-5, 1e-6)),
            case("eval-other-eps", N=5, C=3, training=False, eps=0.05),
            case("other-momentum", N=6, C=4, momentum=0.3),
            case("other-eps", N=6, C=4, eps=0.05),
            case("variance-near-eps", N=8, C=3, x=normal(3e-3), dy=normal(1e-6)),
            case("large-variance", N=8, C=3, x=normal(50, mean=20), dy=normal(1e4)),
            case("long-batch", N=4099, C=3),
            case("large-mean", N=16, C=4, x=normal(0.1, mean=300), extreme=True),
            two_backwards(N=5, C=3),
            refusal(
                "one-value", "one value per channel in training, which has no variance", N=1, C=3
            ),
            *without_weight(N=8, C=3),
            case("no-weight-images", N=2, C=3, H=4, W=5, affine=False),
            case("no-weight-eval", N=5, C=3, affine=False, training=False),
        ],
    ),
    Operation(
        "group_norm",
        group_norm,
        arrays={"x": "N C H W", "weight": "C", "bias": "C"},
        output="N C H W",
        options={"num_groups": REQUIRED, "eps": 1e-5, "affine": True},
        opt_in=("affine",),
        draws={"x": normal(1.5, mean=0.7), "weight": SCALE},
        conventions=("norm_eps",),
        layouts={"x": "image_layout", "output": "image_layout"},
        may_be_helper=True,
        cases=[
            example("plain", **GROUPS),
            case("square", N=4, C=4, H=4, W=4, num_groups=2, weight=normal()),
            case("one-group", N=2, C=3, H=4, W=5, num_groups=1),
            case("a-group-per-channel", N=2, C=3, H=4, W=5, num_groups=3),
            case("32-groups", N=1, C=96, H=5, W=7, num_groups=32),
            case("variance-near-eps", **GROUPS, x=normal(3e-3), dy=normal(1e-6)),
            case("large-variance", **GROUPS, x=normal(50, mean=20), dy=normal(1e4)),
            case("other-eps", **GROUPS, eps=0.05),
            case("large-mean", **GROUPS, x=normal(0.1, mean=300), extreme=True),
            two_backwards(**GROUPS),
            *without_weight(**GROUPS),
        ],
    ),
]
