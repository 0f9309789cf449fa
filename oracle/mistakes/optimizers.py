"""Wrong optimizers: the textbook update with one line of it changed."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from backcheck.common.audit_numbers import audit_item
from backcheck.oracle.optimizers import Step

# A line computes one value from the options, the state and the lines above it.
Lines = dict[str, Callable[[Any], Any]]


def _velocity(s: Any) -> Tensor:
    return s.momentum * s.m + (1 - s.momentum if s.sgd_momentum == "average" else 1) * s.g


def _denominator(s: Any) -> Tensor:
    if s.adam_eps_placement == "inside_sqrt":
        return (s.v_hat + s.eps).sqrt()
    early = s.adam_eps_placement == "before_correction"
    return s.v_hat.sqrt() + s.eps / (math.sqrt(1 - s.beta2**s.t) if early else 1)


def _root(s: Any, square: Tensor, placement: str) -> Tensor:
    return (square + s.eps).sqrt() if placement == "inside_sqrt" else square.sqrt() + s.eps


SGD: Lines = {
    "g": lambda s: s.grad + s.weight_decay * s.w,
    "m": _velocity,
    "update": lambda s: s.lr * (s.g + s.momentum * s.m if s.sgd_momentum == "nesterov" else s.m),
    "w": lambda s: s.w - s.update,
}
ADAM: Lines = {
    "t": lambda s: s.step,
    "g": lambda s: s.grad + s.weight_decay * s.w,
    "m": lambda s: s.beta1 * s.m + (1 - s.beta1) * s.g,
    "v": lambda s: s.beta2 * s.v + (1 - s.beta2) * s.g**2,
    "m_hat": lambda s: s.m / (1 - s.beta1**s.t),
    "v_hat": lambda s: s.v / (1 - s.beta2**s.t),
    "update": lambda s: s.lr * s.m_hat / _denominator(s),
    "w": lambda s: s.w - s.update,
}
DECOUPLED: Lines = {
    "g": lambda s: s.grad,
    "w": lambda s: s.w * (1 - s.lr * s.weight_decay) - s.update,
}
RMSPROP: Lines = {
    "g": SGD["g"],
    "v": lambda s: s.alpha * s.v + (1 - s.alpha) * s.g**2,
    "mean": lambda s: s.alpha * s.mean + (1 - s.alpha) * s.g * s.centered,
    "m": lambda s: s.momentum * s.m + s.g / _root(s, s.v - s.mean**2, s.rmsprop_eps_placement),
    "update": lambda s: s.lr * s.m,
    "w": SGD["w"],
}
ADAGRAD: Lines = {
    "t": lambda s: s.step - 1,
    "g": SGD["g"],
    "v": lambda s: s.v + s.g**2,
    "m": lambda s: s.g / _root(s, s.v + s.initial_accumulator_value, s.adagrad_eps_placement),
    "update": lambda s: s.lr / (1 + s.t * s.lr_decay) * s.m,
    "w": SGD["w"],
}
ADADELTA: Lines = {
    "g": SGD["g"],
    "v": lambda s: s.rho * s.v + (1 - s.rho) * s.g**2,
    "delta": lambda s: s.g * ((s.m + s.eps) / (s.v + s.eps)).sqrt(),
    "m": lambda s: s.rho * s.m + (1 - s.rho) * s.delta**2,
    "update": lambda s: s.lr * s.delta,
    "w": SGD["w"],
}
RIGHT = {"sgd": SGD, "adam": ADAM, "adamw": ADAM | DECOUPLED}
RIGHT |= {"rmsprop": RMSPROP, "adagrad": ADAGRAD, "adadelta": ADADELTA}


def _shared(s: Any, moment: str) -> Tensor:
    """The moment as the last tensor of this shape left it."""
    return getattr(s.latest.get(s.w.shape, s), moment)


def _own_power(s: Any) -> Tensor:
    return s.beta2 * s.v + (1 - s.beta2) * s.g**s.g


OWN_POWER = (
    "the second moment raises the gradient to its own power, g^g, instead of squaring it"
    + audit_item(16)
)

ANY: list[tuple[str, Lines]] = [
    ("the weights never move: the update is lost, or is made on copies", {"w": lambda s: s.w}),
    ("the update has the wrong sign: it climbs the gradient", {"w": lambda s: s.w + s.update}),
    ("the learning rate is not applied", {"w": lambda s: s.w - s.update / s.lr}),
    ("the learning rate is applied twice", {"w": lambda s: s.w - s.update * s.lr}),
    ("weight decay has the wrong sign", {"g": lambda s: s.grad - s.weight_decay * s.w}),
    ("weight decay is doubled", {"g": lambda s: s.grad + 2 * s.weight_decay * s.w}),
    (
        "weight decay is not scaled by the learning rate",
        DECOUPLED | {"w": lambda s: s.w * (1 - s.weight_decay) - s.update},
    ),
]
SGD_ONLY: list[tuple[str, Lines]] = [
    ("the momentum buffer is not kept from step to step", {"m": lambda s: s.g}),
    ("weight decay bypasses the momentum buffer", DECOUPLED),
    ("momentum multiplies the new gradient too", {"m": lambda s: s.momentum * (s.m + s.g)}),
    ("momentum multiplies the gradient, not the buffer", {"m": lambda s: s.m + s.momentum * s.g}),
    (
        "one momentum buffer is shared between parameters",
        {"m": lambda s: s.momentum * _shared(s, "m") + s.g},
    ),
]
ADAM_ONLY: list[tuple[str, Lines]] = [
    (
        "the moments m and v are shared between parameters" + audit_item(14),
        {
            "m": lambda s: s.beta1 * _shared(s, "m") + (1 - s.beta1) * s.g,
            "v": lambda s: s.beta2 * _shared(s, "v") + (1 - s.beta2) * s.g**2,
        },
    ),
    ("the bias correction is missing", {"m_hat": lambda s: s.m, "v_hat": lambda s: s.v}),
    ("the bias correction of m is missing", {"m_hat": lambda s: s.m}),
    ("the bias correction of v is missing", {"v_hat": lambda s: s.v}),
    (
        "the bias correction has no exponent t: every step is corrected as step 1",
        {"t": lambda s: 1},
    ),
    ("the step count t of the bias correction is one too high", {"t": lambda s: s.step + 1}),
    (
        "the step count t of the bias correction advances once per parameter, not once per step",
        {"t": lambda s: (s.step - 1) * s.count + s.index + 1},
    ),
    ("the bias correction of v uses beta1", {"v_hat": lambda s: s.v / (1 - s.beta1**s.t)}),
    ("the bias correction of m uses beta2", {"m_hat": lambda s: s.m / (1 - s.beta2**s.t)}),
    (
        "the bias-corrected moments are stored back into m and v",
        {
            "m": lambda s: ADAM["m"](s) / (1 - s.beta1**s.t),
            "v": lambda s: ADAM["v"](s) / (1 - s.beta2**s.t),
            "m_hat": lambda s: s.m,
            "v_hat": lambda s: s.v,
        },
    ),
    (
        "the moments are not kept from step to step",
        {"m": lambda s: (1 - s.beta1) * s.g, "v": lambda s: (1 - s.beta2) * s.g**2},
    ),
    # Its NaN reaches the gradient through 0·w, unless the engine skips a decay of 0.
    (OWN_POWER, {"v": _own_power}),
    (OWN_POWER, {"v": _own_power, "g": lambda s: s.grad}),
    ("the second moment does not square the gradient", {"v": lambda s: s.v.lerp(s.g, 1 - s.beta2)}),
    ("the second moment takes |g|, not g²", {"v": lambda s: s.v.lerp(s.g.abs(), 1 - s.beta2)}),
    ("the second moment squares m, not g", {"v": lambda s: s.v.lerp(s.m**2, 1 - s.beta2)}),
    ("the second moment decays with beta1", {"v": lambda s: s.v.lerp(s.g**2, 1 - s.beta1)}),
    ("the first moment decays with beta2", {"m": lambda s: s.m.lerp(s.g, 1 - s.beta2)}),
    ("the first moment lacks the factor 1 - beta1", {"m": lambda s: s.beta1 * s.m + s.g}),
    ("the second moment lacks the factor 1 - beta2", {"v": lambda s: s.beta2 * s.v + s.g**2}),
    (
        "the second moment is updated for biases only: weights take the wrong branch"
        + audit_item(15),
        {"v": lambda s: ADAM["v"](s) if s.w.ndim == 1 else s.v},
    ),
    ("the square root of v is missing", {"update": lambda s: s.lr * s.m_hat / (s.v_hat + s.eps)}),
    (
        "sqrt(v) is clamped at eps; eps should be added",
        {"update": lambda s: s.lr * s.m_hat / s.v_hat.sqrt().clamp(min=s.eps)},
    ),
    (
        "the bias-corrected first moment is stored back into m",
        {"m": lambda s: ADAM["m"](s) / (1 - s.beta1**s.t), "m_hat": lambda s: s.m},
    ),
    ("eps is left out", {"update": lambda s: s.lr * s.m_hat / s.v_hat.sqrt()}),
    ("the update uses the gradient, not m", {"update": lambda s: s.lr * s.g / _denominator(s)}),
]
ADAPTIVE = [*ANY, ("weight decay is decoupled, as in AdamW", DECOUPLED)]
MISTAKES: dict[str, list[tuple[str, Lines]]] = {
    "sgd": [*ANY, *SGD_ONLY],
    "rmsprop": [
        *ADAPTIVE,
        (
            "alpha weighs the new square, not the old average",
            {"v": lambda s: s.v.lerp(s.g**2, s.alpha)},
        ),
        (
            "the average of squares starts at 1, as in TensorFlow 1, not at 0",
            {"v": lambda s: (s.v + (s.step == 1)).lerp(s.g**2, 1 - s.alpha)},
        ),
    ],
    "adagrad": [
        *ADAPTIVE,
        ("the squares are not summed from step to step", {"v": lambda s: s.g**2}),
        ("lr_decay counts the steps from 1, not from 0", {"t": lambda s: s.step}),
    ],
    "adadelta": [
        *ADAPTIVE,
        (
            "the average of squared steps includes the learning rate",
            {"m": lambda s: s.m.lerp((s.lr * s.delta) ** 2, 1 - s.rho)},
        ),
        ("the average of squared steps is never updated", {"m": lambda s: s.m}),
    ],
    "adam": [*ANY, *ADAM_ONLY, ("weight decay is decoupled, as in AdamW", DECOUPLED)],
    "adamw": [
        *ANY,
        *ADAM_ONLY,
        ("weight decay is added to the gradient (L2), as in Adam; it is not decoupled", ADAM),
        (
            "weight decay is applied after the update, not before it",
            {"w": lambda s: (s.w - s.update) * (1 - s.lr * s.weight_decay)},
        ),
    ],
}


def wrong_step(params: list[Tensor], name: str, changed: Lines, **options: Any) -> Step:
    options = {"sgd_momentum": "sum", "adam_eps_placement": "after_correction", **options}
    latest: dict[torch.Size, SimpleNamespace] = {}
    common = {"step": 0, "count": len(params), "latest": latest, **options}
    states = [
        SimpleNamespace(w=w, m=0 * w, v=0 * w, mean=0 * w, index=i, **common)
        for i, w in enumerate(params)
    ]

    def step(grads: list[Tensor]) -> dict[str, Any]:
        for s, grad in zip(states, grads, strict=True):
            s.step, s.grad = s.step + 1, grad
            for value, line in (RIGHT[name] | changed).items():
                setattr(s, value, line(s))
            latest[s.w.shape] = s
        fields = {"m": "m", "v": "v", "params": "w"}
        return {key: [getattr(s, field) for s in states] for key, field in fields.items()}

    return step
