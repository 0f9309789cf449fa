"""Finds each layer of a model that is wrong by itself, and none that only inherits an error.

The step is run again with every tapped tensor replaced by the oracle's, so that each layer gets
the right input going forward and the right gradient going backward.
"""

from collections.abc import Iterator
from dataclasses import replace

from backcheck.conformance import cache
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.diagnosis.formulas import explain
from backcheck.conformance.engines.base import Engine, EngineError, Unsupported
from backcheck.conformance.examine import Observation
from backcheck.conformance.handover import from_engine, to_engine
from backcheck.conformance.judge import Tensors, judge, reproduces
from backcheck.conformance.results import Culprit
from backcheck.conformance.trial import Trial
from backcheck.oracle.architectures import Node, walk


def locate(engine: Engine, observation: Observation) -> None:
    trial, finding = observation.trial, observation.finding
    expected = trial.reference.expected
    taps = [name for name in expected if name.endswith((".output", ".grad.x"))]
    if not any(name in observation.got for name in taps):
        return
    pins = {f"pin.{name}": expected[name].truth.astype(trial.dtype) for name in taps}
    try:
        got = from_engine(trial, engine.run([to_engine(trial, pins)])[0].tensors)
    except (EngineError, Unsupported):
        return
    wrong = [measure.name for measure in judge(got, expected) if not measure.passed]
    _, inputs = cache.ask("models.layer_inputs", trial)
    inputs |= {name: tensor.truth for name, tensor in expected.items()}

    found = []
    for node, names in _tensors_by_layer(trial):
        if tensor := next((own for own, name in names.items() if name in wrong), None):
            own_got = {own: got[name] for own, name in names.items() if name in got}
            cause = _cause(trial, node, names, own_got, tensor, inputs)
            found.append((wrong.index(names[tensor]), Culprit(node.name, node.op, tensor, cause)))
    finding.culprits = [culprit for _, culprit in sorted(found, key=lambda pair: pair[0])]
    finding.cause = finding.culprits[0].cause if found else None
    if any(name not in got for name in taps if name != f"{trial.layers[0].name}.grad.x"):
        finding.facts.append(
            "not every layer is tapped: the fault may lie in an untapped one nearby"
        )


def _tensors_by_layer(trial: Trial) -> Iterator[tuple[Node, dict[str, str]]]:
    """Each layer with its tensors: the operation's name for each, and the model's."""
    for node in walk(trial.layers):
        names = {"output": f"{node.name}.output", "grad.x": f"{node.name}.grad.x"}
        names |= {
            f"grad.{a}": f"grad.{node.parameter(a)}" for a in node.shapes if node.owner is None
        }
        yield node, {own: name for own, name in names.items() if name in trial.reference.expected}
    loss = CATALOGUE[trial.options["loss"]]
    yield (
        Node("loss", loss.name),
        {"output": "loss", f"grad.{loss.differentiable[0]}": "loss.grad.x"},
    )


def _cause(
    trial: Trial, node: Node, names: dict[str, str], got: Tensors, tensor: str, inputs: Tensors
) -> str | None:
    expected = {own: trial.reference.expected[name] for own, name in names.items()}
    if node.op == "residual":
        guesses = _residual_guesses(node, tensor, inputs)
        return next(
            (c for c, guess in guesses.items() if reproduces(guess, got[tensor], expected[tensor])),
            None,
        )

    operation, given = CATALOGUE[node.op], trial.reference.arrays
    first, *others = operation.arrays
    if node.name == "loss":
        arrays = {first: inputs[f"{trial.layers[-1].name}.output"], others[0]: given["targets"]}
        arrays["dy"] = inputs["loss"] * 0 + 1
    else:
        arrays = {first: inputs[f"{node.name}.x"], "dy": inputs[f"{node.name}.dy"]}
        arrays |= {array: given[f"param.{node.parameter(array)}"] for array in node.shapes}
    defaults = trial.defaults(node.op)
    options = defaults | node.options | trial.formula(node.op)
    evidence = Evidence(operation, arrays, options, defaults, trial.dtype, expected, got, tensor)
    return _wiring_cause(trial, node, evidence) or explain([evidence], [], tensor)[0]


def _residual_guesses(node: Node, tensor: str, inputs: Tensors) -> Tensors:
    first, last = node.layers[0].name, node.layers[-1].name
    if tensor == "output":
        return {"the input is not added to the branch of the residual": inputs[f"{last}.output"]}
    return {
        "the identity path of the residual is missing from dx": inputs[f"{first}.grad.x"],
        "the branch of the residual is missing from dx": inputs[f"{node.name}.dy"],
    }


def _wiring_cause(trial: Trial, node: Node, evidence: Evidence) -> str | None:
    """Causes that lie in how the layer is connected: its right formula, on other tensors."""
    tensor, x = evidence.tensor, trial.reference.arrays["x"]
    if tensor not in evidence.got or tensor == "output":
        return None
    rewired = {}
    if "x" in evidence.arrays and evidence.arrays["x"].shape == x.shape:
        cause = (
            "backward is given the network's input, not the input that this layer had in forward"
        )
        rewired[cause] = replace(evidence, arrays=evidence.arrays | {"x": x})
    if sharers := [other for other in walk(trial.layers) if other.owner == node.name]:
        lost = f"the tied weight gets only its own gradient; that of {sharers[0].name} is lost"
        rewired[lost] = evidence
    for cause, other in rewired.items():
        given = (other.arrays, other.options, tensor)
        _, predicted = cache.ask("hypotheses.right_formula", node.op, *given)
        if reproduces(predicted[tensor], evidence.got[tensor], evidence.expected[tensor]):
            return cause
    return None
