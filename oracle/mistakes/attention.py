import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from backcheck.oracle.mistakes import activations
from backcheck.oracle.mistakes.mistake import Given, Mistake, backward, backward_of, forward, singly


def allowed(c: Given) -> Tensor:
    everything = torch.ones(c.q.shape[-2], c.k.shape[-2], dtype=torch.bool)
    return (everything.tril() if c.causal else everything) & (True if c.mask is None else c.mask)


def scores(c: Given) -> Tensor:
    return c.q @ c.k.mT / math.sqrt(c.q.shape[-1])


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
    p, dp = weights(c), c.dy @ c.v.mT
    return p * (dp - (dp * p).sum(-1, keepdim=True)) / math.sqrt(c.q.shape[-1])


def in_softmax(mistake: Mistake) -> Mistake:
    wrong = mistake.function("softmax", lambda x: x.softmax(-1))
    return Mistake(
        f"in the attention softmax, {mistake.cause}",
        mistake.is_forward,
        lambda c: weights(c, lambda s: wrong(x=s)) @ c.v,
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
        "the causal mask is transposed: it hides the past", lambda c: causal_mask(c, torch.triu)
    ),
    forward(
        "the causal mask is off by one: a token sees the next one",
        lambda c: causal_mask(c, lambda ones: ones.tril(1)),
    ),
    forward(
        "the causal mask is off by one: a token does not see itself",
        lambda c: causal_mask(c, lambda ones: ones.tril(-1)),
    ),
    forward(
        "the row maximum is taken before masking, so a large hidden score makes the rest underflow",
        lambda c: (
            weights(
                c, lambda s: activations.normalized((s - scores(c).amax(-1, keepdim=True)).exp())
            )
            @ c.v
        ),
    ),
    forward(
        "masked scores are set to 0, not to -inf",
        lambda c: weights(c, lambda _: masked(c, 0).softmax(-1)) @ c.v,
    ),
    forward("masked scores are set to 0, not to -inf", lambda c: masked(c, 0).softmax(-1) @ c.v),
    forward(SMALL_MASK_VALUE, lambda c: masked(c, -1e4).softmax(-1) @ c.v),
    forward(SMALL_MASK_VALUE, lambda c: (scores(c) - 1e4 * ~allowed(c)).softmax(-1) @ c.v),
    forward(
        "the mask is applied after the softmax, so the weights do not sum to 1",
        lambda c: (scores(c).softmax(-1) * allowed(c)) @ c.v,
    ),
    forward(
        "the softmax runs along the wrong axis: over the queries, not the keys",
        lambda c: masked(c).softmax(-2).nan_to_num() @ c.v,
    ),
    backward(
        "the scale 1/sqrt(d_head) is missing from backward",
        q=lambda c: c.grad("q") * c.q.shape[-1] ** 0.5,
        k=lambda c: c.grad("k") * c.q.shape[-1] ** 0.5,
    ),
    backward_of(
        "no gradient flows through the attention softmax to q and k",
        lambda c: weights(c).detach() @ c.v,
    ),
    backward(
        "dv uses the attention weights without transposing them", v=lambda c: weights(c) @ c.dy
    ),
    backward("dk uses the score gradient without transposing it", k=lambda c: dscores(c) @ c.q),
    backward("dq uses the transposed score gradient", q=lambda c: dscores(c).mT @ c.k),
    backward(
        "q and k are mixed up in backward: dq needs k, and dk needs q",
        q=lambda c: dscores(c) @ c.q,
        k=lambda c: dscores(c).mT @ c.k,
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
        "a fully masked row gives NaN; it should give zeros", lambda c: masked(c).softmax(-1) @ c.v
    ),
    forward(
        "a fully masked row attends to every key equally; it should give zeros",
        lambda c: masked(c, -1e30).softmax(-1) @ c.v,
    ),
    forward(
        "a fully masked row attends as if nothing were masked; it should give zeros",
        lambda c: c.right(mask=allowed(c) | ~allowed(c).any(-1, keepdim=True), causal=False),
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
    "attention": [*ATTENTION, *WITH_A_MASK],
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
