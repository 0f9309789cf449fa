"""Right and wrong half-precision kernels, emulated on the CPU. All of it is model-written.

Each formula gets float32 copies of its inputs and returns (output, backward). `k.bug` switches one
mistake on, and `k.stored` marks the values that a kernel of several passes would write to memory.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.evaluate import to_numpy, to_torch

TILE, EPS, IGNORED = 32, 1e-5, -100
ACCUMULATOR, OVERFLOW, TRUNCATION = "low accumulator", "overflow", "truncation"


@dataclass(frozen=True)
class Style:
    dtype: torch.dtype
    fused: bool = True  # it keeps every value in float32 until the end
    bug: str | None = None

    def low(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).float()

    def low_if(self, bug: str, x: Tensor) -> Tensor:
        return self.low(x) if self.bug == bug else x

    def stored(self, x: Tensor) -> Tensor:
        return x if self.fused else self.low(x)

    def result(self, x: Tensor) -> Tensor:
        y = x.to(self.dtype)
        if self.bug == TRUNCATION:
            return torch.where(y.float().abs() > x.abs(), y.nextafter(torch.zeros_like(y)), y)
        return y

    def running_sum(self, x: Tensor, dim: int) -> Tensor:
        if self.bug != ACCUMULATOR:
            return x.cumsum(dim)
        with np.errstate(all="ignore"):
            return to_torch(np.add.accumulate(to_numpy(x.to(self.dtype)), dim)).float()

    def sum(self, x: Tensor, dim: int = -1) -> Tensor:
        if self.bug == "tail dropped" and x.shape[dim] > TILE:
            x = x.narrow(dim, 0, x.shape[dim] // TILE * TILE)
        if self.bug == ACCUMULATOR:
            return self.running_sum(x, dim).narrow(dim, -1, 1)
        return x.sum(dim, keepdim=True)


def norm(k: Style, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """RMSNorm, or LayerNorm if it has a bias."""
    width = x.shape[-1]
    mean = 0 if bias is None else x.sum(-1, keepdim=True) / width
    squares = (x - mean).square().sum(-1, keepdim=True)
    variance = k.low_if(OVERFLOW, squares) / (width - (k.bug == "divides by D - 1"))
    if k.bug == "variance from low moments":
        variance = (k.low(x.square().mean(-1, keepdim=True)) - k.low(mean * mean)).clamp(min=0)
    scale = 1 / (variance.sqrt() + EPS) if k.bug == "eps outside" else (variance + EPS).rsqrt()
    unit = k.stored((x - mean) * scale)

    def backward(dy: Tensor) -> Any:
        g = k.stored(dy * weight)
        along = (dy if k.bug == "weight left out of a sum" else g) * unit
        dx = g - unit * along.mean(-1, keepdim=True)
        if bias is not None and k.bug != "mean's gradient left out":
            dx = dx - g.mean(-1, keepdim=True)
        return dx * scale, k.sum(k.stored(dy * unit), 0)[0], k.sum(dy, 0)[0]

    return unit * weight if bias is None else k.stored(unit * weight) + bias, backward


def softmax(k: Style, x: Tensor) -> Any:
    top = x.amax(-1, keepdim=True)
    if k.bug == "padded with zeros":
        top = top.clamp(min=0)
    e = k.low(x.exp()) if k.bug == "no maximum" else k.stored((x - top).exp())
    padding = -x.shape[-1] % TILE * (-top).exp() if k.bug == "padded with zeros" else 0
    y = e / (k.sum(e) + padding)

    def backward(dy: Tensor) -> Any:
        saved = k.low(y)
        along = saved * dy if k.bug == "diagonal only" else (saved * dy).sum(-1, keepdim=True)
        return [saved * k.stored(dy - along)]

    return y, backward


def cross_entropy(k: Style, logits: Tensor, targets: Tensor) -> Any:
    kept = (targets != IGNORED)[:, None]
    count = len(targets) if k.bug == "ignored rows counted" else kept.sum()
    top = 0 if k.bug == "no maximum" else logits.amax(-1, keepdim=True)
    log_p = k.stored(logits - top - k.sum((logits - top).exp()).log())
    is_target = targets[:, None] == torch.arange(logits.shape[-1])

    def backward(dy: Tensor) -> Any:
        rows = 1 if k.bug == "ignored rows get a gradient" else kept
        dy = 1 if k.bug == "dy taken as 1" else dy
        return [k.stored(log_p.exp() - is_target.float()) * rows * dy / count]

    return -log_p[is_target].sum() / count, backward


def swiglu(k: Style, gate: Tensor, up: Tensor) -> Any:
    sigmoid = torch.sigmoid(gate * (1.702 if k.bug == "quick GELU's factor" else 1))
    if k.bug == "exp(x) / (1 + exp(x))":
        sigmoid = k.low(gate.exp()) / (1 + k.low(gate.exp()))
    silu = k.stored((gate.clamp(max=7) if k.bug == "gate clamped" else gate) * sigmoid)

    def backward(dy: Tensor) -> Any:
        slope = sigmoid + (0 if k.bug == "product rule left out" else silu * (1 - sigmoid))
        return k.stored(dy * up) * slope, dy * silu

    return silu * up, backward


def rotated(x: Tensor, cos: Tensor, sin: Tensor, stored: Any = lambda x: x) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([stored(a * cos) - stored(b * sin), stored(b * cos) + stored(a * sin)], -1)


def frequencies(width: int, base: float = 1e4) -> Tensor:
    return base ** (-torch.arange(0, width, 2).float() / width)


def rope_reference(x: Tensor) -> Tensor:
    angles = torch.arange(x.shape[-2]).float()[:, None] * frequencies(x.shape[-1])
    return rotated(x, angles.cos().to(x.dtype), angles.sin().to(x.dtype))


def rope(k: Style, x: Tensor) -> Any:
    positions = k.low_if("low positions", torch.arange(x.shape[-2]).float())
    speeds = frequencies(x.shape[-1], 10240 if k.bug == "another base" else 1e4)
    angles = k.low_if("low angles", positions[:, None] * k.low_if("low frequencies", speeds))
    cos, sin = k.stored(angles.cos()), k.stored(angles.sin())
    back = sin if k.bug == "backward turns forward" else -sin
    return rotated(x, cos, sin, k.stored), lambda dy: [rotated(dy, cos, back, k.stored)]


def attention(k: Style, q: Tensor, key: Tensor, v: Tensor) -> Any:
    """Causal, with an online softmax over tiles of keys. The factors of each product are low."""
    length, scale = q.shape[-2], k.stored(torch.tensor(q.shape[-1] ** -0.5))
    ahead = torch.ones(length, length, dtype=torch.bool).triu(1 + (k.bug == "sees one ahead"))
    scores = k.stored(q @ key.mT * scale).masked_fill(ahead, -math.inf)
    top, total, out = scores[..., :1], 0, 0
    for tile, values in zip(scores.split(TILE, -1), v.split(TILE, -2), strict=True):
        new_top = torch.maximum(top, tile.amax(-1, keepdim=True))
        p, decay, top = (tile - new_top).exp(), (top - new_top).exp(), new_top
        total = total * (1 if k.bug == "sum not rescaled" else decay) + p.sum(-1, keepdim=True)
        out = out * (1 if k.bug == "output not rescaled" else decay) + k.low(p) @ values
    out = out / total

    def backward(dy: Tensor) -> Any:
        p = (scores - k.low_if("low log-sum-exp", top + total.log())).exp()
        along = 0 if k.bug == "row sum left out" else (dy * k.low(out)).sum(-1, keepdim=True)
        ds = k.low(p * (dy @ v.mT - along))
        dk = ds.mT @ q * (1 if k.bug == "dk not scaled" else scale)
        return ds @ key * scale, dk, k.low(p).mT @ dy

    return out, backward


def matmul(k: Style, a: Tensor, b: Tensor) -> Any:
    def product(left: Tensor, right: Tensor) -> Tensor:
        if k.bug is None and k.fused:
            return left @ right
        step = max(TILE, len(right) // 4) if k.bug is None else TILE  # split-K, in a few parts
        total = torch.zeros(len(left), right.shape[1])
        for start in range(0, len(right), step):
            is_tail = 0 < start > len(right) - step
            start = len(right) - step if is_tail and k.bug == "last tile overlaps" else start
            if not (is_tail and k.bug == "tail dropped"):
                part = left[:, start : start + step] @ right[start : start + step]
                total = k.low_if(ACCUMULATOR, total + k.stored(part))
        return total

    if k.bug == "a in 8 bits":
        a = a.to(torch.float8_e4m3fn).float()
    return product(a, b), lambda dy: (product(dy, b.T), product(a.T, dy))


def scan(k: Style, x: Tensor, gate: Tensor) -> Any:
    """A running sum of gated values along each row, in tiles with a carry."""

    def running(terms: Tensor) -> Tensor:
        if k.bug == ACCUMULATOR:
            return k.running_sum(terms, -1)
        tiles = F.pad(terms, (0, -terms.shape[-1] % TILE)).unflatten(-1, (-1, TILE)).cumsum(-1)
        ends = tiles[..., -1:]
        carry = F.pad(ends if k.bug == "carry of one tile" else ends.cumsum(-2), (0, 0, 1, -1))
        return (tiles + carry).flatten(-2)[..., : terms.shape[-1]]

    opening = k.stored(gate.sigmoid())

    def backward(dy: Tensor) -> Any:
        later = running(dy) if k.bug == "backward runs forward" else running(dy.flip(-1)).flip(-1)
        later = k.stored(later - dy if k.bug == "backward is exclusive" else later)
        return later * opening, k.stored(later * x) * opening * (1 - opening)

    return running(k.stored(x * opening)), backward


@dataclass(frozen=True)
class Family:
    reference: Callable[..., Tensor]
    formula: Callable[..., Any]
    example: Callable[[torch.dtype], Callable[..., tuple[Tensor, ...]]]
    bugs: tuple[str, ...]

    def wrong_styles(self, dtype: torch.dtype) -> list[Style]:
        """bfloat16 has float32's range, so a sum of squares is no overflow there."""
        bugs = [bug for bug in (*self.bugs, TRUNCATION) if bug != OVERFLOW or dtype == torch.half]
        return [Style(dtype, bug=bug) for bug in bugs]

    def kernel(self, style: Style, factors: dict[int, float] | None = None) -> Callable[..., Any]:
        """`factors` multiply the gradients of the arguments at those places."""
        formula = self.formula

        class Kernel(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *given: Tensor) -> Tensor:
                wide = (x.float() if x.is_floating_point() else x for x in given)
                output, ctx.pull_back = formula(style, *wide)
                return style.result(output)

            @staticmethod
            def backward(ctx: Any, dy: Tensor) -> Any:
                grads = ctx.pull_back(dy.float())
                return tuple(
                    style.result(grads[i] * (factors or {}).get(i, 1)) if needed else None
                    for i, needed in enumerate(ctx.needs_input_grad)
                )

        return Kernel.apply


def normal(dtype: torch.dtype, *shape: int, mean: float = 0, deviation: float = 1) -> Tensor:
    return (mean + deviation * torch.randn(shape)).to(dtype)


FAMILIES = {
    "RMSNorm": Family(
        lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, EPS),
        norm,
        lambda t: lambda N=16, D=96: (normal(t, N, D), normal(t, D, mean=1, deviation=0.3)),
        (ACCUMULATOR, OVERFLOW, "eps outside", "divides by D - 1", "weight left out of a sum"),
    ),
    "LayerNorm": Family(
        lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias, EPS),
        norm,
        lambda t: lambda N=16, D=96: (normal(t, N, D), normal(t, D), normal(t, D)),
        (ACCUMULATOR, OVERFLOW, "variance from low moments", "mean's gradient left out"),
    ),
    "softmax": Family(
        lambda x: x.softmax(-1),
        softmax,
        lambda t: lambda N=16, D=96: (normal(t, N, D),),
        (ACCUMULATOR, "no maximum", "padded with zeros", "tail dropped", "diagonal only"),
    ),
    "cross-entropy": Family(
        lambda logits, targets: F.cross_entropy(logits, targets),
        cross_entropy,
        lambda t: lambda N=16, V=96: (normal(t, N, V), torch.randint(V, (N,))),
        (
            ACCUMULATOR,
            "no maximum",
            "ignored rows counted",
            "ignored rows get a gradient",
            "dy taken as 1",
        ),
    ),
    "SwiGLU": Family(
        lambda gate, up: F.silu(gate) * up,
        swiglu,
        lambda t: lambda N=16, D=96: (normal(t, N, D), normal(t, N, D)),
        ("quick GELU's factor", "exp(x) / (1 + exp(x))", "gate clamped", "product rule left out"),
    ),
    "RoPE": Family(
        rope_reference,
        rope,
        lambda t: lambda T=48, pairs=16: (normal(t, 2, T, 2 * pairs),),
        (
            "low positions",
            "low frequencies",
            "low angles",
            "another base",
            "backward turns forward",
        ),
    ),
    "tiled attention": Family(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        attention,
        lambda t: lambda T=48, D=32: tuple(normal(t, 2, T, D) for _ in "qkv"),
        (
            "sees one ahead",
            "sum not rescaled",
            "output not rescaled",
            "row sum left out",
            "dk not scaled",
            "low log-sum-exp",
        ),
    ),
    "long matrix product": Family(
        lambda a, b: a @ b,
        matmul,
        lambda t: lambda M=8, K=1024, N=12: (normal(t, M, K), normal(t, K, N)),
        (ACCUMULATOR, "tail dropped", "last tile overlaps", "a in 8 bits"),
    ),
    "scan": Family(
        lambda x, gate: (x * gate.sigmoid()).cumsum(-1),
        scan,
        lambda t: lambda N=8, T=96: (normal(t, N, T), normal(t, N, T)),
        (ACCUMULATOR, "carry of one tile", "backward runs forward", "backward is exclusive"),
    ),
}
