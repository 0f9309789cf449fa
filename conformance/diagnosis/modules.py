"""Finds where a user's module goes wrong, from the tensors that the engine has tapped.

A submodule is to blame only if its input is known to be the same on both sides. Between two
submodules runs their parent's own code, such as the softmax between attention's projections.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backcheck.conformance.diagnosis.lab import Lab, failure_of
from backcheck.conformance.diagnosis.layers import first_wrong_gradient, layer_of
from backcheck.conformance.judge.examine import Observation, layer_by_layer
from backcheck.conformance.judge.results import Culprit, Failure
from backcheck.oracle.names import TAPS, Name

FORWARD = ("layer_input", "activation", "output", "loss")
PLACES = {
    "layer_input": "the input of {}",
    "activation": "the output of {}",
    "layer_dy": "the gradient of the output of {}",
    "layer_grad": "the gradient of the input of {}",
    "grad": "the gradient of {}",
    "output": "the output",
    "loss": "the loss",
}


class Flow:
    """The tensors that the engine reported, in the order of forward and of backward."""

    def __init__(self, observation: Observation) -> None:
        assert observation.layers is not None
        self.got, self.expected = observation.layers.got, observation.layers.expected
        self.inputs, self.taps = observation.problem.inputs, list(observation.problem.taps)
        self.layers = {name.of for name in self.taps}
        forward = [name for name in self.taps if name.kind in FORWARD]
        forward += [name for name in self.expected if name.kind in ("output", "loss")]
        backward: list[Name] = []
        for name in reversed(self.taps):
            backward += [name] * (name.kind not in FORWARD)
            backward += self._gradients_of(name.of) if name.kind == "layer_dy" else []
        backward += [n for n in self.expected if n.kind == "grad" and n not in backward]
        self.forward, self.backward = (
            [n for n in own if n in self.got] for own in (forward, backward)
        )
        wrong = {measure.name for measure in observation.layers.measures if not measure.passed}
        self.wrong = [name for name in (*self.forward, *self.backward) if name in wrong]

    def _gradients_of(self, layer: str) -> list[Name]:
        return [n for n in self.expected if n.kind == "grad" and layer_of(n)[0] == layer]

    def is_known(self, name: Name) -> bool:
        """The engine has reported it, or it is the very same as a tensor that both sides have."""
        if name in self.got or name not in self.expected:  # such as ids, which are not tapped
            return True
        truth = self.expected[name].truth
        known = (*self.inputs.values(), *(a for n, a in self.got.items() if n.kind in TAPS))
        return any(a.shape == truth.shape and np.array_equal(a, truth) for a in known)

    def starts_known(self, layer: str, is_forward: bool) -> bool:
        return self.is_known(Name("layer_input" if is_forward else "layer_dy", layer))

    def before(self, name: Name) -> Name | None:
        """The last tap before it, in its own direction."""
        own = self.forward if name.kind in FORWARD else self.backward
        return next((n for n in reversed(own[: own.index(name)]) if n.kind in TAPS), None)

    def is_unplaced(self, name: Name) -> bool:
        """The gradient of a parameter that no tapped layer owns may come about anywhere."""
        return name.kind == "grad" and name.of.rpartition(".")[0] not in self.layers

    def scope(self, name: Name) -> str:
        """The innermost submodule that holds all that leads from the known tensors to this one."""
        is_start = name.kind in ("layer_input", "layer_dy")
        layer = name.of if name.kind in TAPS else name.of.rpartition(".")[0] * (name.kind == "grad")
        if not is_start and layer in self.layers and self.starts_known(layer, name.kind in FORWARD):
            return layer
        before = Name("layer_dy", layer) if self.is_unplaced(name) else self.before(name)
        before = before or Name("input")
        paths = [
            layer.split(".")[: -1 if is_start else None],
            before.of.split(".")[: None if before.kind in ("layer_input", "layer_dy") else -1],
        ]
        shared = [
            a for a, _ in itertools.takewhile(lambda p: p[0] == p[1], zip(*paths, strict=False))
        ]
        while shared and ".".join(shared) not in self.layers:
            shared.pop()
        return ".".join(shared)

    def is_wrong_by_itself(self, name: Name) -> bool:
        """Past the first wrong tensor, one may only inherit an error by an untapped way."""
        scope = self.scope(name)
        directions = [True] if name.kind in FORWARD else [True, False]
        return name == self.wrong[0] or (
            bool(scope) and all(self.starts_known(scope, own) for own in directions)
        )


def of_module(group: Sequence[Observation]) -> Failure:
    """A user's module has no known mistakes, so its layers get a place and no cause."""
    shown = next((own for own in group if own.layers), group[0])
    notes = ["tap the outputs of its layers, to learn which one is wrong"]
    notes *= not shown.layers and bool(shown.problem.taps)
    return _located(failure_of(group, shown, where=first_wrong_gradient(shown), notes=notes), shown)


def with_layer(lab: Lab, failure: Failure, shown: Observation) -> Failure:
    """For a derived case, which is run without taps at first."""
    taps = lab.trial.operation.taps(shown.pytorch_inputs, shown.problem.options)
    tapped = replace(shown, problem=replace(shown.problem, taps=taps))
    return _located(failure, layer_by_layer(lab.engine, tapped)) if taps else failure


def _located(failure: Failure, shown: Observation) -> Failure:
    flow = Flow(shown) if shown.layers else None
    if not (flow and flow.wrong):
        return failure
    culprits: dict[str, Culprit] = {}
    for name in filter(flow.is_wrong_by_itself, flow.wrong):
        if scope := flow.scope(name):
            culprits.setdefault(scope, Culprit(scope, "", layer_of(name)[1], None))
    by_case = {shown.finding.id: list(culprits.values())}
    return replace(failure, where=_where(flow, flow.wrong[0]), culprits=by_case)


def _where(flow: Flow, name: Name) -> str:
    scope, before = flow.scope(name), flow.before(name)
    if flow.is_unplaced(name):
        return f"layer {scope} ({name.words})" if scope else f"in {name.words}"
    if scope and name.kind not in ("layer_input", "layer_dy") and scope == layer_of(name)[0]:
        return f"layer {scope} ({name.words})"
    direction = "forward" if name.kind in FORWARD else "backward"
    start = PLACES[before.kind].format(before.of) if before else f"the start of {direction}"
    stretch = f"{direction}, between {start} and {PLACES[name.kind].format(name.of)}"
    return f"layer {scope} ({stretch})" if scope else f"in {stretch}"
