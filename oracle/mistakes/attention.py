import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.mistakes import activations
from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, backward_of, forward, singly


def allowed(c: Given) -> Tensor:
    everything = torch.ones(c.q.shape[-2], c.k.shape[-2], dtype=torch.bool)
    if c.window:
        everything = everything.triu(c.offset - c.window + 1).tril(c.offset + c.window - 1)
    seen = everything.tril(c.offset) if c.causal else everything
    return seen & (True if c.mask is None else c.mask)


def for_each_head(c: Given, name: str) -> Tensor:
    """k or v, [B, Hkv, S, d] -> [B, H, S, d]"""
    return getattr(c, name).repeat_interleave(c.q.shape[1] // c.k.shape[1], dim=1)


def over_each_group(c: Given, grad: Tensor) -> Tensor:
    return grad.unflatten(1, (c.k.shape[1], -1)).sum(2)


def keys(c: Given) -> Tensor:
    return for_each_head(c, "k")


def values(c: Given) -> Tensor:
    return for_each_head(c, "v")


def scores(c: Given) -> Tensor:
    plain = c.q @ keys(c).mT / math.sqrt(c.q.shape[-1])
    return c.softcap * (plain / c.softcap).tanh() if c.softcap else plain


def masked(c: Given, fill: float = -math.inf) -> Tensor:
    return scores(c).masked_fill(~allowed(c), fill)


def weights(c: Given, softmax: Callable[[Tensor], Tensor] = lambda s: s.softmax(-1)) -> Tensor:
    """The attention weights, with zeros in a fully masked row."""
    seen = allowed(c).any(-1, keepdim=True)
    return softmax(masked(c).where(seen, 0)) * seen


def scaled(c: Given, factor: float) -> Tensor:
    return c.right(q=c.q * factor)


def causal_mask(c: Given, mask: Callable[[Tensor], Tensor]) -> Tensor:
    if not c.causal:
        return c.y
    pattern = mask(torch.ones_like(scores(c), dtype=torch.bool))
    return c.right(causal=False, mask=pattern if c.mask is None else pattern & c.mask)


def first_mask(c: Given, axis: int) -> Tensor:
    return c.y if c.mask is None else c.right(mask=c.mask.narrow(axis, 0, 1))


def dscores(c: Given) -> Tensor:
    p, dp = weights(c), c.dy @ values(c).mT
    slope = 1 - (scores(c) / c.softcap) ** 2 if c.softcap else 1
    return slope * p * (dp - (dp * p).sum(-1, keepdim=True)) / math.sqrt(c.q.shape[-1])


def in_softmax(mistake: Mistake) -> Mistake:
    wrong = mistake.function("softmax", lambda x, dim=-1: x.softmax(dim))
    return Mistake(
        f"in the attention softmax, {mistake.cause}",
        mistake.is_forward,
        lambda c: weights(c, lambda s: wrong(x=s)) @ values(c),
    )


SMALL_MASK_VALUE = "the mask value is -1e4, not -inf, so large scores outweigh it"

ATTENTION = [
    forward(
        "the scores are not scaled by 1/sqrt(d_head)", lambda c: scaled(c, c.q.shape[-1] ** 0.5)
    ),
    forward(
        "the scores are scaled by 1/d_head, not 1/sqrt(d_head)",
        lambda c: scaled(c, c.q.shape[-1] ** -0.5),
    ),
    forward(
        "the scores are scaled by 1/sqrt(d_model), not 1/sqrt(d_head)",
        lambda c: scaled(c, c.q.shape[1] ** -0.5),
    ),
    forward(
        "the scores are scaled by 1/sqrt(T), not 1/sqrt(d_head)",
        lambda c: scaled(c, (c.q.shape[-1] / c.q.shape[-2]) ** 0.5),
    ),
    forward(
        "the scores are scaled by 1/sqrt(heads), not 1/sqrt(d_head)",
        lambda c: scaled(c, (c.q.shape[-1] / c.q.shape[1]) ** 0.5),
    ),
    forward(
        "the scores are multiplied by the scale sqrt(d_head)", lambda c: scaled(c, c.q.shape[-1])
    ),
    forward("q and k are swapped", lambda c: c.right(q=c.k, k=c.q)),
    forward("the causal mask is applied even where causal is off", lambda c: c.right(causal=True)),
    forward("the causal mask is not applied", lambda c: c.right(causal=False)),
    forward(
        "the causal mask is transposed: it hides the past",
        lambda c: causal_mask(c, lambda ones: ones.triu(c.offset)),
    ),
    forward(
        "the causal mask is off by one: a token sees the next one",
        lambda c: causal_mask(c, lambda ones: ones.tril(c.offset + 1)),
    ),
    forward(
        "the causal mask is off by one: a token does not see itself",
        lambda c: causal_mask(c, lambda ones: ones.tril(c.offset - 1)),
    ),
    forward(
        "the row maximum is taken before masking, so a large hidden score makes the rest underflow",
        lambda c: (
            weights(
                c, lambda s: activations.normalized((s - scores(c).amax(-1, keepdim=True)).exp())
            )
            @ values(c)
        ),
    ),
    forward(
        "masked scores are set to 0, not to -inf",
        lambda c: weights(c, lambda _: masked(c, 0).softmax(-1)) @ values(c),
    ),
    forward(
        "masked scores are set to 0, not to -inf", lambda c: masked(c, 0).softmax(-1) @ values(c)
    ),
    forward(SMALL_MASK_VALUE, lambda c: masked(c, -1e4).softmax(-1) @ values(c)),
    forward(SMALL_MASK_VALUE, lambda c: (scores(c) - 1e4 * ~allowed(c)).softmax(-1) @ values(c)),
    forward(
        "the mask is applied after the softmax, so the weights do not sum to 1",
        lambda c: (scores(c).softmax(-1) * allowed(c)) @ values(c),
    ),
    forward(
        "the softmax runs along the wrong axis: over the queries, not the keys",
        lambda c: masked(c).softmax(-2).nan_to_num() @ values(c),
    ),
    backward(
        "the scale 1/sqrt(d_head) is missing from backward",
        q=lambda c: c.grad("q") * c.q.shape[-1] ** 0.5,
        k=lambda c: c.grad("k") * c.q.shape[-1] ** 0.5,
    ),
    backward_of(
        "no gradient flows through the attention softmax to q and k",
        lambda c: weights(c).detach() @ values(c),
    ),
    backward(
        "dv uses the attention weights without transposing them",
        v=lambda c: over_each_group(c, weights(c) @ c.dy),
    ),
    backward(
        "dk uses the score gradient without transposing it",
        k=lambda c: over_each_group(c, dscores(c) @ c.q),
    ),
    backward("dq uses the transposed score gradient", q=lambda c: dscores(c).mT @ keys(c)),
    backward(
        "q and k are mixed up in backward: dq needs k, and dk needs q",
        q=lambda c: dscores(c) @ c.q,
        k=lambda c: over_each_group(c, dscores(c).mT @ keys(c)),
    ),
    backward("dq and dk are swapped", q=lambda c: c.grad("k"), k=lambda c: c.grad("q")),
    *map(in_softmax, activations.MISTAKES["softmax"]),
]


WITH_A_MASK = [
    forward("the first sequence's mask is used for all", lambda c: first_mask(c, axis=0)),
    forward("the first head's mask is used for all", lambda c: first_mask(c, axis=1)),
    forward(
        "the mask is dropped when causal is set", lambda c: c.right(mask=None) if c.causal else c.y
    ),
    forward(
        "causal is dropped when there is a mask",
        lambda c: c.right(causal=c.causal and c.mask is None),
    ),
    forward(
        "a fully masked row gives NaN; it should give zeros",
        lambda c: masked(c).softmax(-1) @ values(c),
    ),
    forward(
        "a fully masked row attends to every key equally; it should give zeros",
        lambda c: masked(c, -1e30).softmax(-1) @ values(c),
    ),
    forward(
        "a fully masked row attends as if nothing were masked; it should give zeros",
        lambda c: c.right(mask=allowed(c) | ~allowed(c).any(-1, keepdim=True), causal=False),
    ),
]


def heads_in_turn(c: Given) -> Tensor:
    k, v = (own.repeat(1, c.q.shape[1] // c.k.shape[1], 1, 1) for own in (c.k, c.v))
    return c.right(k=k, v=v)


def by_head(c: Given, name: str) -> Tensor:
    """The gradient of k or v from each query head, [B, Hkv, H / Hkv, S, d]."""
    return c.grad(name, k=keys(c), v=values(c)).unflatten(1, (c.k.shape[1], -1))


def capped_after_masking(c: Given) -> Tensor:
    return masked(c, -c.softcap).softmax(-1) @ values(c) if c.softcap else c.y


WITH_OPTIONS = [
    forward("query head h uses key/value head h % Hkv, not h // (H / Hkv)", heads_in_turn),
    backward(
        "the gradient of a shared key/value head is averaged over its group, not summed",
        k=lambda c: by_head(c, "k").mean(2),
        v=lambda c: by_head(c, "v").mean(2),
    ),
    backward(
        "only the last query head of a group counts: the gradient is assigned, not summed",
        k=lambda c: by_head(c, "k")[:, :, -1],
        v=lambda c: by_head(c, "v")[:, :, -1],
    ),
    forward(
        "the last query is aligned with the last key, whatever the offset",
        lambda c: c.right(offset=c.k.shape[2] - c.q.shape[2]) if c.causal or c.window else c.y,
    ),
    forward(
        "the window is one key too long: it should count the query's own position",
        lambda c: c.right(window=c.window and c.window + 1),
    ),
    forward("the window is one key too short", lambda c: c.right(window=c.window and c.window - 1)),
    forward("the cap is applied after the mask, so hidden keys are seen", capped_after_masking),
]


def turned_back(c: Given) -> Tensor:
    """A rotation by the opposite angles is the same rotation between two mirrors."""
    depth = c.x.shape[-1]
    feature = torch.arange(depth)
    is_second = feature >= depth // 2 if c.pairing == "halves" else feature % 2 == 1
    mirror = 1 - 2 * is_second
    return c.right(x=c.x * mirror) * mirror


ROPE = [
    forward("the pairs are turned the wrong way: the sines have the wrong sign", turned_back),
    forward("positions count from 1, not from 0", lambda c: c.right(offset=c.offset + 1)),
    forward(
        "the frequencies are base^(-i/d), not base^(-2i/d)", lambda c: c.right(base=c.base**0.5)
    ),
    forward(
        "the positions run along the heads, not along T",
        lambda c: c.right(x=c.x.transpose(1, 2)).transpose(1, 2),
    ),
    backward(
        "backward turns dy forward again; it should turn it back", x=lambda c: c.right(x=c.dy)
    ),
]


def in_heads(mistake: Mistake) -> Mistake:
    def output(c: Given) -> Tensor:
        return c.right(attend=mistake.function("attention", c.attend))

    return Mistake(mistake.cause, mistake.is_forward, output)


def rearranged(
    c: Given,
    split: Callable[[Tensor], Tensor] | None = None,
    merge: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    split = split or (lambda t: t.unflatten(-1, (c.heads, -1)).transpose(1, 2))
    merge = merge or (lambda t: t.transpose(1, 2).flatten(2))
    q, k, v = (split(F.linear(c.x, w, b)) for w, b in ((c.wq, c.bq), (c.wk, c.bk), (c.wv, c.bv)))
    return F.linear(merge(c.attend(q=q, k=k, v=v, causal=c.causal, mask=None)), c.wo, c.bo)


def reshaped(c: Given) -> Callable[[Tensor], Tensor]:
    return lambda t: t.reshape(len(t), c.heads, c.x.shape[1], -1)


def dx_without(c: Given, *parts: str) -> Tensor:
    def attend(**arguments: Tensor) -> Tensor:
        return c.attend(**{**arguments, **{part: arguments[part].detach() for part in parts}})

    return c.grad("x", lambda given: given.right(attend=attend))


MISTAKES = {
    "attention": [*ATTENTION, *WITH_A_MASK, *WITH_OPTIONS],
    "rope": ROPE,
    "multi_head_attention": [
        *map(in_heads, singly(ATTENTION)),
        forward(
            "the heads are merged by a plain reshape, without swapping H and T first",
            lambda c: rearranged(c, merge=lambda t: t.reshape(c.x.shape)),
        ),
        forward(
            "the heads are split by a plain reshape, without swapping T and H",
            lambda c: rearranged(c, split=reshaped(c)),
        ),
        forward(
            "the heads are split and merged by plain reshapes, without swapping T and H",
            lambda c: rearranged(c, reshaped(c), lambda t: t.reshape(c.x.shape)),
        ),
        forward(
            "the heads take the features in turn, not in blocks",
            lambda c: rearranged(
                c,
                lambda t: t.unflatten(-1, (-1, c.heads)).permute(0, 3, 1, 2),
                lambda t: t.permute(0, 2, 3, 1).flatten(2),
            ),
        ),
        forward(
            "the output projection wo is not applied",
            lambda c: c.right(wo=torch.eye(len(c.wo), dtype=c.wo.dtype)),
        ),
        forward("the output projection wo is used transposed", lambda c: c.right(wo=c.wo.T)),
        backward("the path through q is missing from dx", x=lambda c: dx_without(c, "q")),
        backward("the path through k is missing from dx", x=lambda c: dx_without(c, "k")),
        backward("the path through v is missing from dx", x=lambda c: dx_without(c, "v")),
        backward("dx holds only the path through v", x=lambda c: dx_without(c, "q", "k")),
        backward("dx holds only the path through q", x=lambda c: dx_without(c, "k", "v")),
    ],
}
