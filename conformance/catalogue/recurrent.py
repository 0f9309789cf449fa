"""Recurrent layers: one layer in one direction, with the batch axis first.

They are written out step by step, since PyTorch's fused ones hide their sums from the noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from backcheck.conformance.cases.draws import normal, rows_scaled
from backcheck.conformance.cases.records import (
    Case,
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


def _start(given: Tensor | None, x: Tensor, weight_hh: Tensor) -> Tensor:
    return x.new_zeros(len(x), weight_hh.shape[1]) if given is None else given


def rnn(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h0: Tensor | None = None,
    nonlinearity: str = "tanh",
) -> Tensor:
    activation = {"tanh": torch.tanh, "relu": torch.relu}[nonlinearity]
    h, outputs = _start(h0, x, weight_hh), []
    for from_x in F.linear(x, weight_ih, bias_ih).unbind(1):
        h = activation(from_x + F.linear(h, weight_hh, bias_hh))
        outputs.append(h)
    return torch.stack(outputs, dim=1)


def gru(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h0: Tensor | None = None,
    *,
    gru_reset: str = "after",
) -> Tensor:
    h, outputs = _start(h0, x, weight_hh), []
    for from_x in F.linear(x, weight_ih, bias_ih).unbind(1):
        x_r, x_z, x_n = from_x.chunk(3, dim=1)
        h_r, h_z, h_n = F.linear(h, weight_hh, bias_hh).chunk(3, dim=1)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        if gru_reset == "after":
            n = torch.tanh(x_n + r * h_n)
        else:
            n = torch.tanh(x_n + F.linear(r * h, weight_hh, bias_hh).chunk(3, dim=1)[2])
        h = (1 - z) * n + z * h
        outputs.append(h)
    return torch.stack(outputs, dim=1)


def lstm(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
) -> Tensor:
    h, c, outputs = _start(h0, x, weight_hh), _start(c0, x, weight_hh), []
    for from_x in F.linear(x, weight_ih, bias_ih).unbind(1):
        i, f, g, o = (from_x + F.linear(h, weight_hh, bias_hh)).chunk(4, dim=1)
        i, f, o = torch.sigmoid(i), torch.sigmoid(f), torch.sigmoid(o)
        c = f * c + i * torch.tanh(g)
        h = o * torch.tanh(c)
        outputs.append(h)
    return torch.stack(outputs, dim=1)


def calm(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Weights under which a rounding error fades from step to step, at any width."""
    return rng.uniform(-1, 1, shape) / math.sqrt(shape[-1])


SIZES: dict[str, Any] = {"B": 2, "T": 4, "I": 3, "H": 5}


def recurrent(
    reference: Callable[..., Tensor],
    gates: int,
    states: Sequence[str],
    *own: Case,
    conventions: tuple[str, ...] = (),
    **options: Any,
) -> Operation:
    rows = f"{gates}H" if gates > 1 else "H"
    weights = {"weight_ih": f"{rows} I", "weight_hh": f"{rows} H"}
    biases = dict.fromkeys(("bias_ih", "bias_hh"), rows)
    return Operation(
        reference.__name__,
        reference,
        arrays={"x": "B T I"} | weights | biases | dict.fromkeys(states, "B H"),
        output="B T H",
        options=dict.fromkeys(states) | options,
        tied={rows: lambda n: gates * n["H"]},
        draws=dict.fromkeys(weights, calm) | dict.fromkeys(biases, normal(0.5)),
        conventions=conventions,
        layouts=dict.fromkeys(weights, "weight_layout"),
        longest={"T": 17, "H": 260, "I": 1025, "B": 1025},  # the reference takes a step at a time
        may_be_helper=True,
        cases=[
            example("plain", **SIZES),
            case("square", B=3, T=3, I=3, H=3),
            case("batch-of-1", B=1, T=3, I=4, H=2),
            case("long-sequence", B=2, T=67, I=3, H=4),
            case("initial-state", **SIZES, **dict.fromkeys(states, normal())),
            case("one-step", B=3, T=1, I=4, H=5, **dict.fromkeys(states, normal())),
            *scales(**SIZES),
            case("saturated", B=8, T=4, I=3, H=5, x=rows_scaled(1, 300), extreme=True),
            two_backwards(**SIZES),
            *own,
        ],
    )


OPERATIONS = [
    recurrent(rnn, 1, ["h0"], case("relu", **SIZES, nonlinearity="relu"), nonlinearity="tanh"),
    recurrent(gru, 3, ["h0"], conventions=("gru_reset",)),
    recurrent(lstm, 4, ["h0", "c0"]),
]
