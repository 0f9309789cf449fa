"""The name of a tensor. It becomes text only for an engine or a reader."""

from typing import Literal, NamedTuple

import numpy as np

Kind = Literal[
    "input",
    "param",  # of a model
    "dy",  # the upstream gradient of an output
    "earlier_dy",  # that of a backward pass before the one that is judged
    "output",
    "state",  # an array that is updated in place, or what an optimizer keeps
    "loss",
    "grad",
    "activation",  # the output of a layer
    "layer_grad",  # the gradient of a layer's input
    "layer_input",
    "layer_dy",  # the gradient of a layer's output
    "tie_break",  # a tiny shift of a layer's input
    "weights",  # a parameter after some steps of training
    "m",  # and what Adam keeps for it then
    "v",
    "changed",  # an input that should have stayed as it was
    "property",  # no tensor, but something that is measured, such as dropout's rate
]

# For each kind: as engines spell it, and in words.
SPELLING: dict[Kind, tuple[str, str]] = {
    "input": ("{}", "{}"),
    "param": ("param.{}", "{}"),
    "dy": ("dy.{}", "dy {}"),
    "earlier_dy": ("earlier_dy", "earlier dy"),
    "output": ("output.{}", "forward, output {}"),
    "state": ("{}", "update of {}"),
    "loss": ("loss", "loss"),
    "grad": ("grad.{}", "backward, gradient of {}"),
    "activation": ("{}.output", "forward, output of {}"),
    "layer_grad": ("{}.grad.x", "backward, gradient of the input of {}"),
    "layer_input": ("{}.x", "input of {}"),
    "layer_dy": ("{}.dy", "gradient of the output of {}"),
    "tie_break": ("{}", "{}"),
    "weights": ("{}", "{}"),
    "m": ("m.{}", "Adam's m of {}"),
    "v": ("v.{}", "Adam's v of {}"),
    "changed": ("changed.{}", "writes into its input {}"),
    "property": ("{}", "{}"),
}
TAPS: tuple[Kind, ...] = ("layer_input", "activation", "layer_dy", "layer_grad")
SNAPSHOTS: tuple[Kind, ...] = ("weights", "m", "v")  # their number is a step of training


class Name(NamedTuple):
    kind: Kind
    of: str = ""  # an argument, a parameter, a layer, or the key of one of several outputs
    number: int | None = None  # its place in a list, or its step

    @property
    def label(self) -> str:
        return self.of if self.number is None else f"{self.of}.{self.number}"

    def __str__(self) -> str:
        if self.kind in SNAPSHOTS:
            return f"step{self.number}.{SPELLING[self.kind][0].format(self.of)}"
        return SPELLING[self.kind][0].format(self.label).rstrip(".")

    @property
    def words(self) -> str:
        if self.kind in SNAPSHOTS:
            return f"{SPELLING[self.kind][1].format(self.of)} after step {self.number}"
        if self == OUTPUT:
            return "forward"
        return SPELLING[self.kind][1].format(self.label).rstrip()

    def as_kind(self, kind: Kind) -> "Name":
        return self._replace(kind=kind)


OUTPUT, DY, LOSS = Name("output"), Name("dy"), Name("loss")

Tensors = dict[Name, np.ndarray]
Shape = tuple[int, ...]


def of_kind(tensors: Tensors, *kinds: Kind) -> Tensors:
    return {name: array for name, array in tensors.items() if name.kind in kinds}
