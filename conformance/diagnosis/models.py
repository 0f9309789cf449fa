"""Explains a model: by its layers, or as a whole."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from backcheck.common.audit_numbers import audit_item
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis import conventions, curves, hypotheses, modules
from backcheck.conformance.diagnosis.causes import cause_of
from backcheck.conformance.diagnosis.evidence import Evidence, Given, sizes_of
from backcheck.conformance.diagnosis.lab import Lab, failure_of
from backcheck.conformance.diagnosis.layers import GRAD_X, layer_of, wrong_layers
from backcheck.conformance.forms import form_of
from backcheck.conformance.forms.layouts import in_pytorch_layout
from backcheck.conformance.forms.network import TARGETS, X, layers_of, loss_of
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import reproduces
from backcheck.conformance.judge.results import Culprit, Failure
from backcheck.oracle.architectures import Node, walk
from backcheck.oracle.names import DY, OUTPUT, Name, Tensors


def explain(lab: Lab) -> list[Failure]:
    if not lab.trial.layers:
        return _of_module(lab)
    located = {own.finding.id: _culprits(own) for own in lab.failing if own.layers}
    forward = [
        c.op for own in located.values() for c in own if c.tensor == OUTPUT and c.op in CATALOGUE
    ]
    names = dict.fromkeys(name for op in forward for name in CATALOGUE[op].conventions)
    failures, lab = conventions.declared_away(
        lab, (own for name in names for own in conventions.combinations(lab.trial, [name]))
    )
    if failures:
        located = {own.finding.id: _culprits(own) for own in lab.failing if own.layers}

    groups: dict[Any, dict[str, list[Culprit]]] = {}
    for case, culprits in located.items():
        for culprit in culprits:
            groups.setdefault((culprit.op, culprit.tensor.kind, culprit.cause), {}).setdefault(
                case, []
            ).append(culprit)
    for (op, _, cause), by_case in groups.items():
        group = [own for own in lab.failing if own.finding.id in by_case]
        shown = min(group, key=lambda own: own.finding.size)
        first, doubt = by_case[shown.finding.id][0], wrong_layers(shown)[1]
        fields = {
            "op": op,
            "name": first.tensor,
            "cause": cause,
            "culprits": by_case,
            "notes": [doubt] if doubt else [],
        }
        failures.append(
            failure_of(group, shown, where=f"{shown.finding.op} layer {first.layer}", **fields)
        )
    return failures + curves.explain(
        lab, [own for own in lab.failing if not located.get(own.finding.id)], failures
    )


def _of_module(lab: Lab) -> list[Failure]:
    """Where one step is wrong, the curve is too, and has nothing to add."""
    steps = [own for own in lab.failing if not own.trial.case.steps]
    if not steps:
        return curves.explain(lab, lab.failing, [])
    return [modules.of_module([*steps, *(own for own in lab.failing if own.trial.case.steps)])]


def _culprits(observation: Observation) -> list[Culprit]:
    trial = observation.trial
    nodes = {node.name: node for node in [*walk(layers_of(trial)), loss_of(trial)]}
    culprits = []
    for name in wrong_layers(observation)[0]:
        layer, own = layer_of(name)
        node = nodes[layer]
        if node.op != "residual" and own == GRAD_X:
            own = Name("grad", CATALOGUE[node.op].differentiable[0])
        culprits.append(Culprit(layer, node.op, own, _cause(observation, node, own, name)))
    return culprits


def _cause(observation: Observation, node: Node, own: Name, name: Name) -> str | None:
    trial, layers, form = observation.trial, observation.layers, form_of(observation.trial)
    assert layers is not None
    got, expected = layers.got[name], layers.expected[name]

    def tensor(kind: Any, layer: str) -> Any:
        """As the engine had it, or else as PyTorch has it from there on."""
        key = Name(kind, layer)
        return (
            layers.got[key]
            if key in layers.got and kind != "layer_input"
            else layers.expected[key].truth
        )

    if node.op == "residual":
        guesses = _residual_guesses(node, own, tensor)
        return (
            "; or ".join(cause for cause, guess in guesses if reproduces(guess, got, expected))
            or None
        )

    operation, inputs = CATALOGUE[node.op], observation.pytorch_inputs
    first, *others = (Name("input", array) for array in operation.arrays)
    images = form.layout(trial, Name("activation", node.name))
    arrays = {first: in_pytorch_layout(tensor("layer_input", node.name), images)}
    if first.of in operation.indices:  # every truth is kept as floats
        arrays[first] = arrays[first].astype("int64")
    if node.name == "loss":
        arrays |= {
            others[0]: inputs[TARGETS],
            DY: expected.truth.dtype.type(1) + 0 * layers.expected[Name("loss")].truth,
        }
    else:
        arrays |= {
            Name("input", array): inputs[Name("param", node.parameter(array))]
            for array in node.shapes
        }
        arrays[DY] = in_pytorch_layout(tensor("layer_dy", node.name), images)
    options = node.options | node.formula
    given = Given(operation, arrays, options, trial.defaults(operation), trial.precision)
    sizes, layouts = sizes_of(operation, arrays, {}, options), {own: form.layout(trial, name)}
    evidence = Evidence(trial.id, given, {own: expected}, {own: got}, (own,), layouts, sizes)
    for cause, other in _rewired(observation, node, arrays) if own.kind == "grad" else ():
        if evidence.is_given_by(hypotheses.right_formula(replace(given, arrays=other))):
            return cause
    found = cause_of([evidence], [], edits=False)
    return found.words if found else None


def _residual_guesses(node: Node, own: Name, tensor: Any) -> Sequence[tuple[str, Any]]:
    first, last = node.layers[0].name, node.layers[-1].name
    if own == OUTPUT:
        return [
            ("the input is not added to the branch of the residual", tensor("activation", last))
        ]
    return [
        ("the identity path of the residual is missing from dx", tensor("layer_grad", first)),
        ("the branch of the residual is missing from dx", tensor("layer_dy", node.name)),
    ]


def _rewired(
    observation: Observation, node: Node, arrays: Tensors
) -> Iterator[tuple[str, Tensors]]:
    """Causes that lie in how the layer is connected: its right formula, on other tensors."""
    x = observation.pytorch_inputs[X]
    if X in arrays and arrays[X].shape == x.shape:
        cause = (
            "backward is given the network's input, not the input that this layer had in forward"
            + audit_item(3)
        )
        yield cause, arrays | {X: x}
    for other in (other for other in walk(observation.trial.layers) if other.owner == node.name):
        yield f"the tied weight gets only its own gradient; that of {other.name} is lost", arrays
