"""Attention: by itself, with its projections, and with a key/value cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from backcheck.conformance.cases.draws import (
    normal,
)
from backcheck.conformance.cases.records import (
    REQUIRED,
    Operation,
    case,
    example,
    two_backwards,
)
from backcheck.oracle.lazy import F
from backcheck.oracle.names import Shape

if TYPE_CHECKING:
    from torch import Tensor


def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, mask: Tensor | None = None
) -> Tensor:
    if causal and mask is not None:  # PyTorch takes one or the other
        mask, causal = mask.tril(), False
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=causal)


def multi_head_attention(
    x: Tensor,
    wq: Tensor,
    wk: Tensor,
    wv: Tensor,
    wo: Tensor,
    heads: int = 1,
    causal: bool = False,
    bq: Tensor | None = None,
    bk: Tensor | None = None,
    bv: Tensor | None = None,
    bo: Tensor | None = None,
    attend: Callable[..., Tensor] = attention,
) -> Tensor:
    q, k, v = (
        F.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)  # [B, H, T, d]
        for weight, bias in ((wq, bq), (wk, bk), (wv, bv))
    )
    attended = attend(q=q, k=k, v=v, causal=causal, mask=None)
    return F.linear(attended.transpose(1, 2).flatten(2), wo, bo)


def cached_attention(
    x: Tensor, wq: Tensor, wk: Tensor, wv: Tensor, wo: Tensor, heads: int
) -> Tensor:
    """A key/value cache changes the order of the work, and not its result."""
    return multi_head_attention(x, wq, wk, wv, wo, heads, causal=True)


def scattered_mask(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Every query sees at least itself."""
    return (rng.random(shape) < 0.5) | np.eye(shape[-1], dtype=bool)


def padding_mask(_: np.random.Generator, shape: Shape) -> np.ndarray:
    """Sequence b ends in b + 1 tokens of padding."""
    seen = np.arange(shape[-1]) < shape[-1] - 1 - np.arange(shape[0])[:, None]
    return np.broadcast_to(seen[:, None, None], shape).copy()


def left_padded_causal_mask(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """The padding at the start of each sequence sees nothing at all."""
    return np.tril(padding_mask(rng, shape)[..., ::-1])


def offset(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """One large feature, which moves all the scores of a head up or down by 800 or more."""
    values = rng.normal(size=shape)
    values[..., 0] = rng.choice([-50, -40, 40, 50], (*shape[:2], 1))
    return values


def eager_queries(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """With `loud_last_key`: every query but the last would give that key a score of 300."""
    values = rng.normal(size=shape)
    values[..., :-1, 0], values[..., -1, 0] = 15, 0
    return values


def loud_last_key(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    values = rng.normal(size=shape)
    values[..., :-1, 0], values[..., -1, 0] = 0, 40
    return values


LOUD: dict[str, Any] = {"q": eager_queries, "k": loud_last_key, "extreme": True}
PROJECTIONS = ("wq", "wk", "wv", "wo")
SELF_ATTENTION: dict[str, Any] = {
    "arrays": {"x": "B T D"} | dict.fromkeys(PROJECTIONS, "D D"),
    "output": "B T D",
    "draws": dict.fromkeys(PROJECTIONS, normal(0.4)),
    "layouts": dict.fromkeys(PROJECTIONS, "weight_layout"),
}

OPERATIONS = [
    Operation(
        "attention",
        attention,
        arrays={"q": "B H T d", "k": "B H T d", "v": "B H T d", "mask": "B H T T"},
        output="B H T d",
        options={"causal": False, "mask": None},
        constants=("mask",),
        layouts={"mask": "mask"},
        cases=[
            example("plain", B=2, H=3, T=5, d=4),
            case("one-head", B=1, H=1, T=3, d=2),
            case("square", B=4, H=4, T=4, d=4),
            example("causal", B=2, H=3, T=5, d=4, causal=True),
            case("causal-square", B=4, H=4, T=4, d=4, causal=True),
            example("mask", B=2, H=3, T=5, d=4, mask=scattered_mask),
            case("padding-mask", B=2, H=3, T=6, d=4, mask=padding_mask),
            case("mask-and-causal", B=2, H=3, T=6, d=4, mask=scattered_mask, causal=True),
            case("fully-masked-row", B=2, H=3, T=6, d=4, mask=left_padded_causal_mask),
            case("long-sequence", B=1, H=2, T=139, d=6),
            case("long-causal", B=1, H=2, T=139, d=6, causal=True),
            case("wide-head", B=1, H=2, T=5, d=67),
            case("small-values", B=2, H=3, T=5, d=4, q=normal(1e-3), dy=normal(1e-6)),
            case("sharp", B=2, H=3, T=7, d=4, q=normal(4), dy=normal(1e4)),
            case("huge", B=3, H=4, T=5, d=4, q=offset, k=offset, extreme=True),
            case("huge-causal", B=3, H=4, T=5, d=4, q=offset, k=offset, causal=True, extreme=True),
            case("huge-future-score", B=2, H=3, T=5, d=4, causal=True, **LOUD),
            case("huge-masked-score", B=2, H=3, T=5, d=4, mask=padding_mask, **LOUD),
        ],
    ),
    Operation(
        "multi_head_attention",
        multi_head_attention,
        **SELF_ATTENTION,
        options={"heads": 1, "causal": False},
        cases=[
            case("one-head", B=2, T=3, D=4),
            example("two-heads", B=3, T=5, D=8, heads=2),
            example("three-heads-causal", B=2, T=5, D=12, heads=3, causal=True),
            case("square", B=3, T=3, D=9, heads=3),
            case("batch-of-1", B=1, T=4, D=6, heads=2, causal=True),
            case("long-causal", B=2, T=71, D=10, heads=2, causal=True),
            case("small-values", B=2, T=5, D=6, heads=2, x=normal(0.03), dy=normal(1e-6)),
            case("huge", B=3, T=9, D=8, heads=2, x=normal(7), extreme=True),
            case("huge-causal", B=3, T=9, D=8, heads=2, causal=True, x=normal(7), extreme=True),
            two_backwards(B=2, T=5, D=6, heads=2),
        ],
    ),
    Operation(
        "cached_attention",
        cached_attention,
        form="function",
        **SELF_ATTENTION,
        options={"heads": 1, "chunk": REQUIRED},
        cases=[
            case("token-by-token", B=2, T=5, D=8, heads=2, chunk=1),
            example("in-chunks", B=3, T=8, D=6, heads=3, chunk=3),
            case("long", B=1, T=139, D=6, heads=2, chunk=67),
        ],
    ),
]
