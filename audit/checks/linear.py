"""Items 1, 2 and 4. Each experiment works while the other two bugs are still in the layer."""

import contextlib

import numpy as np

from backcheck.audit.rulings import Ruling, left_open, masked
from backcheck.audit.subject import Subject, first_wrong
from backcheck.conformance.cases.records import ROWS
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import EngineError, Unsupported
from backcheck.oracle.names import DY, OUTPUT, Name, Tensors

X, WEIGHT, BIAS = (Name("input", name) for name in ("x", "weight", "bias"))
DX, DW, DB = (name.as_kind("grad") for name in (X, WEIGHT, BIAS))
SPIKE = 1e4  # float16 holds it, and it stands out from any weight or bias


def _square(subject: Subject, function: str, inputs: int = 4) -> tuple[Trial, Tensors]:
    """A case whose dy is square, so that a sum over either axis fits the bias.

    Its inputs run from ±1 to ±3 with no bias, so their products and sums are exact in every type.
    """
    trial = subject.trial(function, "square", sizes={ROWS: 4, "I": inputs, "O": 4})
    rng, arrays = np.random.default_rng(0), subject.inputs(trial)
    drawn = {name: rng.choice([-3.0, -2, -1, 1, 2, 3], a.shape) for name, a in arrays.items()}
    return trial, drawn | ({BIAS: 0 * drawn[BIAS]} if BIAS in drawn else {})


def _same(got: np.ndarray | None, want: np.ndarray) -> bool:
    if got is None or got.shape != want.shape:
        return False
    return bool(np.allclose(got.astype(float), want.astype(float), 0, 0.01, equal_nan=True))


def keeps_its_weights(subject: Subject, function: str) -> Ruling:
    subject.require_declared(function)
    trial, given = _square(subject, function)
    replies = subject.run(trial, given, given, given | {WEIGHT: -given[WEIGHT]})
    if any(OUTPUT not in reply or not np.isfinite(reply[OUTPUT]).all() for reply in replies):
        return left_open(f"{function} gives no finite output")
    first, again, negated = (reply[OUTPUT] for reply in replies)
    if first.any() and _same(again, 2 * first):
        return left_open("the second of two identical calls gives twice the output of the first")
    if not _same(again, first):
        return Ruling("fail", "two identical calls give different outputs")
    if _same(negated, first):
        return Ruling("fail", "the output does not depend on the weight that the layer holds")
    return Ruling("pass", "identical calls agree, and the output follows the weight")


def _elementwise_in(subject: Subject, function: str) -> list[str]:
    """One large input reaches a whole row of a matrix product, whatever the weights are."""
    trial, given = _square(subject, function)
    spike = np.zeros_like(given[X])
    spike[0, 1] = SPIKE
    found = []
    for source, results in ((X, (OUTPUT, DW)), (DY, (DX,))):
        # Three calls, since a weight that is drawn anew may be near 0.
        replies = subject.run(trial, *[given | {source: spike}] * 3)
        for name in (name for name in results if all(name in reply for reply in replies)):
            if max(int((np.abs(own[name]) > SPIKE / 100).sum()) for own in replies) == 1:
                found.append(str(name))
    return found


def _wrong_products(subject: Subject, function: str, inputs: int) -> list[str]:
    trial, given = _square(subject, function, inputs)
    (got,) = subject.run(trial, given)
    x, weight, dy = given[X], given[WEIGHT], given[DY]
    dw = x.T @ dy if trial.convention("weight_layout") == "in_out" else dy.T @ x
    right = {OUTPUT: x @ weight.T, DX: dy @ weight, DW: dw}
    asked = [name for name in right if name in got or name == OUTPUT]
    return [str(name) for name in asked if not _same(got.get(name), right[name])]


def multiplies_matrices(subject: Subject, function: str) -> Ruling:
    subject.require_declared(function)
    wrong = _wrong_products(subject, function, inputs=4)
    if wrong and (where := _elementwise_in(subject, function)):
        return Ruling("fail", f"in {', '.join(where)}, one input reaches one element, not a row")
    with contextlib.suppress(Unsupported):
        wrong = wrong or _wrong_products(subject, function, inputs=3)
    if not wrong:
        return Ruling("pass", "its products are those of matrices")
    what = f"the product is wrong in {', '.join(wrong)}"
    if str(DW) not in wrong and subject.rule_one(keeps_its_weights, function).is_shown:
        return masked([1], what)
    return left_open(what)


def sums_bias_over_batch(subject: Subject, function: str) -> Ruling:
    findings = subject.findings(function)
    trial, given = _square(subject, function)
    if BIAS not in given:
        return Ruling("missing", f"{function} has no bias")
    with contextlib.suppress(EngineError, Unsupported):
        (got,) = subject.run(trial, given)
        if _same(got.get(DB), given[DY].sum(axis=1)):
            return Ruling("fail", "grad.bias is dy summed over the features")
    if wrong := first_wrong(findings, DB):
        return left_open(subject.describe(wrong, DB))
    if right := sum(own.measure(DB) is not None for own in findings):
        return Ruling("pass", f"grad.bias is right in {right} cases")
    if bad := next((own for own in findings if own.verdict == "error"), None):
        return left_open(subject.describe(bad))
    return Ruling("unchecked", f"{function} has no backward")
