"""Items 5, 6 and 9 to 12, which the catalogue's cases decide."""

import contextlib

import numpy as np

from backcheck.audit.rulings import Ruling, left_open, masked, worst
from backcheck.audit.subject import Subject, first_wrong
from backcheck.common.audit_numbers import audit_item
from backcheck.conformance.engines.base import EngineError, Unsupported
from backcheck.conformance.judge.examine import examine
from backcheck.conformance.judge.results import Finding
from backcheck.oracle.names import DY, OUTPUT, Name

DX = Name("grad", "x")
LOSSES = ("mae", "mse", "cross_entropy", "bce_with_logits")


def _on_tensor(subject: Subject, findings: list[Finding], name: Name, item: int) -> Ruling | None:
    """The failure, if that tensor is wrong in one of these cases, or one of them has no answer."""
    wrong = [subject.describe(own, name) for own in findings if first_wrong([own], name)]
    if shown := next((own for own in wrong if audit_item(item) in own), None):
        return Ruling("fail", shown.replace(audit_item(item), ""))
    wrong += [subject.describe(own) for own in findings if own.verdict == "error"]
    return left_open(wrong[0]) if wrong else None


def _behind_wrong_forward(subject: Subject, function: str) -> Ruling:
    """Judges softmax's backward on the engine's own y."""
    trial = subject.trial(function, "square")
    with contextlib.suppress(EngineError, Unsupported):
        (got,), dy = subject.run(trial, {}), subject.inputs(trial)[DY].astype(float)
        if all(name in got and got[name].shape == dy.shape for name in (OUTPUT, DX)):
            y, dx = got[OUTPUT].astype(float), got[DX].astype(float)
            if any(np.allclose(dx, factor * y * (1 - y), 0.01, 1e-4) for factor in (dy, 1)):
                return Ruling("fail", "grad.x is the sigmoid's derivative at its own output")
    return masked([6], "backward builds on an output that is wrong")


def softmax_has_its_jacobian(subject: Subject, function: str) -> Ruling:
    ordinary = [own for own in subject.findings(function) if not (own.extreme or own.derived)]
    if failure := _on_tensor(subject, ordinary, DX, 5):
        if failure.is_open and first_wrong(ordinary, OUTPUT):
            return _behind_wrong_forward(subject, function)
        return failure
    if right := sum(own.measure(DX) is not None for own in ordinary):
        return Ruling("pass", f"grad.x is right in {right} cases")
    return Ruling("unchecked", f"{function} has no backward")


def softmax_is_stable(subject: Subject, function: str) -> Ruling:
    listed = [own for own in subject.findings(function) if not own.derived]
    if failure := _on_tensor(subject, listed, OUTPUT, 6):
        return failure
    if any(own.id.endswith("/huge") for own in listed):
        return Ruling("pass", "the output is right on logits of ±1000")
    return Ruling("unchecked", f"{function} was not run on large logits; is max_input declared?")


def _is_right(subject: Subject, function: str) -> Ruling:
    findings = subject.findings(function)
    if bad := next((own for own in findings if own.bad), None):
        return Ruling("fail", f"it is there, but {subject.describe(bad)}")
    if all("backward" in own.unchecked for own in findings if own.measures):
        return Ruling("unchecked", f"{function} has no backward")
    return Ruling("pass", "")


def _has_all(subject: Subject, *features: tuple[str, ...]) -> Ruling:
    """Any one of a feature's operations will do, but each that is offered must be right."""
    rulings = [subject.rule_each(_is_right, *operations) for operations in features]
    ruling = worst(rulings)
    if ruling.verdict == "missing":
        absent = [" or ".join(own) for own in features if not subject.functions(*own)]
        return Ruling("missing", f"it offers no {', no '.join(absent)}")
    names = ", ".join(name for own in features for name in subject.functions(*own))
    return Ruling("pass", f"right in every case: {names}") if ruling.verdict == "pass" else ruling


def has_image_layers(subject: Subject) -> Ruling:
    return _has_all(subject, ("conv2d",), ("max_pool2d", "avg_pool2d"), ("flatten",))


def has_norms(subject: Subject) -> Ruling:
    return _has_all(subject, ("layer_norm",), ("batch_norm",))


def has_cross_entropy(subject: Subject) -> Ruling:
    return _has_all(subject, ("cross_entropy",))


def _has_gradient(subject: Subject, function: str) -> Ruling:
    seen = examine(subject.engine, subject.trial(function))
    if seen.error and seen.error.in_backward:
        return Ruling("fail", f"{function} gives no gradient: {seen.error}")
    if not seen.got or any(name.kind == "grad" for name in seen.got):
        return Ruling("pass", "")
    others = subject.functions("linear", *LOSSES)
    if any(m.name.kind == "grad" for f in others for o in subject.findings(f) for m in o.measures):
        return Ruling("fail", f"{function} gives no gradient")
    return Ruling("unchecked", "the engine offers forward passes only")


def losses_have_gradients(subject: Subject) -> Ruling:
    complete = subject.rule_each(_has_gradient, *LOSSES)
    if complete.verdict == "fail":
        return complete
    mae = _has_all(subject, ("mae",))
    if mae.verdict == "fail":  # a function that returns nothing may return anything
        return left_open(mae.detail.removeprefix("it is there, but "))
    return worst([mae, complete])
