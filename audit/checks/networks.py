"""Item 3."""

import contextlib
from dataclasses import replace

import numpy as np

from backcheck.audit.checks import linear, operations
from backcheck.audit.rulings import Ruling, Settled, left_open, masked
from backcheck.audit.subject import Subject
from backcheck.common.audit_numbers import audit_item
from backcheck.conformance.cases.records import Batch
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import EngineError, Unsupported
from backcheck.conformance.judge.examine import examine
from backcheck.conformance.judge.results import Finding
from backcheck.oracle.names import Name

X, LAST_WEIGHT = Name("input", "x"), Name("grad", "4.weight")


def _square_network(subject: Subject, function: str) -> Trial:
    """Three linear layers of one size, so that the network's input fits each of them."""
    if function.startswith("sequential"):
        return subject.trial(function, "dense")
    return subject.trial(function, "gradients", options={"sizes": [6] * 4}, batch=Batch((6, 6)))


def _last_layer_sees_network_input(subject: Subject, function: str) -> bool:
    """On x = 0, the biases still feed the last layer, and its weight has a gradient."""
    with contextlib.suppress(EngineError, Unsupported, Settled):
        trial = _square_network(subject, function)
        inputs = subject.inputs(trial)
        positive = {name: np.abs(array) for name, array in inputs.items() if name.kind == "param"}
        if Name("param", "2.bias") in positive:
            zero = positive | {X: np.zeros(inputs[X].shape)}
            got = [own.get(LAST_WEIGHT) for own in subject.run(trial, positive, zero, zero)]
            moves = [None if own is None else bool(own.any()) for own in got]
            return moves == [True, False, False]
    return False


def _weight_gradients(finding: Finding) -> list[bool]:
    gradients = (own for own in finding.measures if own.name.kind == "grad")
    return [own.passed for own in gradients if own.name.of.endswith(".weight")]


def gives_layers_their_input(subject: Subject, function: str) -> Ruling:
    findings = subject.findings(function)
    for cause in (own.cause or "" for own in subject.failures(function)):
        if audit_item(3) in cause:
            return Ruling("fail", cause.replace(audit_item(3), ""))
    if _last_layer_sees_network_input(subject, function):
        detail = "the last layer's weight gradient vanishes when the network's input is zero"
        return Ruling("fail", detail)
    # A bias gradient of the wrong shape crashes every network but a square one.
    if not any(map(_weight_gradients, findings)):
        with contextlib.suppress(Settled):
            square = examine(subject.engine, _square_network(subject, function)).finding
            findings = [*findings, replace(square, id=f"{function} with layers of one size")]
    for finding in findings:
        if len(passed := _weight_gradients(finding)) > 1 and all(passed):
            return Ruling("pass", f"each layer's weight gradient is right in {finding.id}")
    bad = next((own for own in findings if own.bad), None)
    if bad is None:
        return Ruling("unchecked", f"{function} reports no gradients")
    parts = {
        1: subject.rule_each(linear.keeps_its_weights, "linear"),
        2: subject.rule_each(linear.multiplies_matrices, "linear"),
        11: subject.rule(operations.has_cross_entropy),
    }
    if not any(map(_weight_gradients, findings)):
        parts[4] = subject.rule_each(linear.sums_bias_over_batch, "linear")
    failing = [number for number, ruling in parts.items() if ruling.verdict == "fail"]
    return masked(failing, subject.describe(bad)) if failing else left_open(subject.describe(bad))
