"""Wrong formulas of the recurrent layers."""

import itertools

import torch
from torch import Tensor

from backcheck.oracle.mistakes.mistake import Given, Mistake, forward

PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def in_order(gates: str, order: tuple[str, ...]) -> Mistake:
    """The engine takes the blocks of rows for the gates in `order`."""

    def output(c: Given) -> Tensor:
        blocks = {name: getattr(c, name).chunk(len(gates)) for name in PARAMETERS}
        places = [order.index(gate) for gate in gates]
        return c.right(**{n: torch.cat([own[i] for i in places]) for n, own in blocks.items()})

    cause = f"it reads the gates in the order {', '.join(order)}; PyTorch's is {', '.join(gates)}"
    return forward(cause, output)


def other_orders(gates: str) -> list[Mistake]:
    return [in_order(gates, order) for order in list(itertools.permutations(gates))[1:]]


def with_second_gate(c: Given, name: str, factor: float = 1, added: float = 0) -> Tensor:
    """That is the update gate of a GRU, and the forget gate of an LSTM."""
    first, second, *others = getattr(c, name).split(c.weight_hh.shape[1])
    return torch.cat([first, second * factor + added, *others])


BIAS_LEFT_OUT = [
    forward("bias_hh is not added", lambda c: c.right(bias_hh=0 * c.bias_hh)),
    forward("bias_ih is not added", lambda c: c.right(bias_ih=0 * c.bias_ih)),
]

MISTAKES = {
    "rnn": [
        *BIAS_LEFT_OUT,
        forward("weight_hh is used transposed", lambda c: c.right(weight_hh=c.weight_hh.T)),
    ],
    "gru": [
        *BIAS_LEFT_OUT,
        *other_orders("rzn"),
        forward(
            "z and 1 - z are swapped: PyTorch has h = (1 - z)·n + z·h",
            lambda c: c.right(**{name: with_second_gate(c, name, -1) for name in PARAMETERS}),
        ),
        forward(
            "bias_hh is added outside the reset gate, along with bias_ih",
            lambda c: c.right(bias_ih=c.bias_ih + c.bias_hh, bias_hh=0 * c.bias_hh),
        ),
    ],
    "lstm": [
        *BIAS_LEFT_OUT,
        *other_orders("ifgo"),
        forward(
            "1 is added to the forget gate, beyond the bias that it is given",
            lambda c: c.right(bias_ih=with_second_gate(c, "bias_ih", added=1)),
        ),
    ],
}
