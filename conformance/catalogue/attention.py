"""Attention: by itself, with its projections and with a key/value cache; rotary positions."""

from __future__ import annotations

import math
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
    scales,
    two_backwards,
)
from backcheck.oracle.lazy import F, torch
from backcheck.oracle.names import Shape

if TYPE_CHECKING:
    from torch import Tensor


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    mask: Tensor | None = None,
    enable_gqa: bool = False,
    offset: int = 0,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    if q.shape[1] != k.shape[1] and not enable_gqa:
        raise ValueError("fewer key/value heads take enable_gqa")
    if offset or window or softcap or (causal and mask is not None):  # PyTorch takes one mask
        seen = in_reach(q.shape[-2], k.shape[-2], causal, offset, window)
        mask, causal = seen if mask is None else mask & seen, False
    if not softcap:
        return F.scaled_dot_product_attention(
            q, k, v, attn_mask=mask, is_causal=causal, enable_gqa=enable_gqa
        )
    assert mask is not None
    k, v = (own.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for own in (k, v))
    scores = softcap * torch.tanh(q @ k.mT / math.sqrt(q.shape[-1]) / softcap)
    sees_any = mask.any(-1, keepdim=True)
    return (F.softmax(scores.masked_fill(sees_any & ~mask, -math.inf), dim=-1) * sees_any) @ v


def in_reach(queries: int, keys: int, causal: bool, offset: int, window: int | None) -> Tensor:
    """[T, S]: whether query i, which stands at position offset + i, may see key j."""
    if offset and offset + queries > keys:
        raise ValueError("the queries would stand past the last key")
    if window and queries - keys >= window:
        raise ValueError("a window would hold no key")
    seen = torch.ones(queries, keys, dtype=torch.bool)
    if window:
        seen = seen.triu(offset - window + 1).tril(offset + window - 1)
    return seen.tril(offset) if causal else seen


def rope(x: Tensor, base: float = 10000.0, offset: int = 0, pairing: str = "halves") -> Tensor:
    length, depth = x.shape[-2:]
    wide = torch.promote_types(x.dtype, torch.float32)  # half precision cannot count positions
    frequency = torch.exp(torch.arange(0, depth, 2, dtype=wide) * (-math.log(base) / depth))
    angle = torch.arange(offset, offset + length, dtype=wide)[:, None] * frequency  # [T, d/2]
    cos, sin = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    shape, axis = ((2, -1), -2) if pairing == "halves" else ((-1, 2), -1)
    a, b = x.unflatten(-1, shape).unbind(axis)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=axis).flatten(-2)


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
    return (rng.random(shape) < 0.5) | np.eye(shape[-2], shape[-1], dtype=bool)


def padding_mask(_: np.random.Generator, shape: Shape) -> np.ndarray:
    """Sequence b ends in b + 1 tokens of padding."""
    seen = np.arange(shape[-1]) < shape[-1] - 1 - np.arange(shape[0])[:, None]
    return np.broadcast_to(seen[:, None, None], shape).copy()


def left_padded_causal_mask(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """The padding at the start of each sequence sees nothing at all."""
    return np.tril(padding_mask(rng, shape)[..., ::-1])


def shifting(rng: np.random.Generator, shape: Shape) -> np.ndarray:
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
GROUPED: dict[str, Any] = {"B": 2, "T": 5, "d": 4, "enable_gqa": True}
UNEQUAL: dict[str, Any] = {"B": 2, "H": 3, "d": 4, "needs": ("offset",)}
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
        arrays={"q": "B H T d", "k": "B Hkv S d", "v": "B Hkv S d", "mask": "B H T S"},
        output="B H T d",
        options={
            "causal": False,
            "mask": None,
            "enable_gqa": False,
            "offset": 0,
            "window": None,
            "softcap": None,
        },
        opt_in=("enable_gqa", "offset", "window", "softcap"),
        tied={"Hkv": lambda n: n["H"], "S": lambda n: n["T"]},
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
            case("huge", B=3, H=4, T=5, d=4, q=shifting, k=shifting, extreme=True),
            case(
                "huge-causal", B=3, H=4, T=5, d=4, q=shifting, k=shifting, causal=True, extreme=True
            ),
            case("huge-future-score", B=2, H=3, T=5, d=4, causal=True, **LOUD),
            case("huge-masked-score", B=2, H=3, T=5, d=4, mask=padding_mask, **LOUD),
            example("grouped", H=6, Hkv=2, **GROUPED),
            case("grouped-causal", H=6, Hkv=3, causal=True, **GROUPED),
            case("grouped-mask", H=4, Hkv=2, mask=scattered_mask, **GROUPED),
            case("one-kv-head", H=3, Hkv=1, **GROUPED),
            example("more-keys", T=3, S=7, **UNEQUAL),
            case("fewer-keys", T=7, S=3, **UNEQUAL),
            case("more-keys-mask", T=3, S=7, mask=padding_mask, **UNEQUAL),
            case("more-keys-causal", T=3, S=7, causal=True, **UNEQUAL),
            case("one-query", T=1, S=7, offset=6, causal=True, **UNEQUAL),
            case("last-queries", T=3, S=7, offset=4, causal=True, **UNEQUAL),
            case("middle-queries", T=37, S=139, offset=70, causal=True, **UNEQUAL),
            example("window", B=2, H=3, T=7, d=4, window=3, causal=True),
            case("window-both-ways", B=2, H=3, T=7, d=4, window=3),
            case("long-window", B=1, H=2, T=139, d=6, window=67, causal=True),
            case("window-last-queries", T=3, S=9, offset=6, window=4, causal=True, **UNEQUAL),
            example("softcap", B=2, H=3, T=5, d=4, softcap=1.5),
            case("softcap-causal", B=2, H=3, T=5, d=4, softcap=1.5, causal=True),
            case("softcap-mask", B=2, H=3, T=6, d=4, softcap=2.0, mask=left_padded_causal_mask),
            case("softcap-50", B=2, H=3, T=7, d=4, softcap=50.0, q=normal(8)),
            case("huge-softcap", B=2, H=3, T=5, d=4, softcap=3.0, **LOUD),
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
    Operation(
        "rope",
        rope,
        arrays={"x": "B H T d"},
        output="B H T d",
        options={"base": 10000.0, "offset": 0, "pairing": "halves"},
        opt_in=("pairing",),
        conventions=("rope_pairing",),
        longest={"T": 4099},  # later angles have too few digits in float32
        may_be_helper=True,
        cases=[
            example("plain", B=2, H=3, T=5, d=8),
            case("square", B=4, H=4, T=4, d=4),
            case("odd-pairs", B=2, H=3, T=5, d=6),
            case("long", B=1, H=2, T=300, d=64),
            case("other-base", B=2, H=3, T=5, d=8, base=500.0),
            case("offset", B=2, H=3, T=5, d=8, offset=7),
            case("one-token", B=2, H=3, T=1, d=8, offset=301),
            case("halves", B=2, H=3, T=5, d=8, pairing="halves", needs=("pairing",)),
            example("interleaved", B=2, H=3, T=5, d=8, pairing="interleaved", needs=("pairing",)),
            case(
                "interleaved-offset",
                B=2,
                H=3,
                T=5,
                d=6,
                offset=7,
                pairing="interleaved",
                needs=("pairing",),
            ),
            *scales(B=2, H=3, T=5, d=8),
        ],
    ),
]
