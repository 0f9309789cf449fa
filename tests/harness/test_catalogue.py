"""Right engines pass every case, and every known mistake fails one."""

from dataclasses import replace

import numpy as np
import pytest

from backcheck.conformance.cases.conventions import CONVENTIONS
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.diagnosis.hypotheses import of_known_mistakes
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.engines.python import PythonEngine
from backcheck.conformance.judge.admission import is_asked_for
from backcheck.conformance.judge.examine import examine
from backcheck.conformance.judge.measure import measure
from backcheck.conformance.runner import check
from backcheck.conformance.selection import listed_trials
from backcheck.oracle.mistakes import MISTAKES, optimizers

MODELS = [name for name, operation in CATALOGUE.items() if operation.form == "model"]


def not_passed(results):
    judged = [own for own in results.findings if not (own.derived and own.reason == "unsound")]
    assert len(judged) > 0.8 * len(results.findings)
    return [(own.id, own.wrong or own.message) for own in judged if own.verdict != "pass"]


def observed(engine, op, settings):
    first = Trial(CATALOGUE[op], CATALOGUE[op].cases[0], settings, 0)
    signature = engine.signatures()[op]
    trials = (own for own in listed_trials(engine, first) if is_asked_for(own, signature))
    return (examine(engine, trial) for trial in trials)


@pytest.mark.parametrize("op", [op for op in CATALOGUE if op in BuiltinEngine().functions])
def test_the_built_in_engine_passes_in_float64(op):
    """The audit has it pass in float32."""
    settings = replace(SETTINGS.declaring({"dtype": "float64"}), vary=("values",))
    assert not_passed(check(BuiltinEngine(), settings, 0, [op])) == []


def test_an_engine_that_rounds_differently_passes(root):
    with PythonEngine(root / "tests/support/looped_adapter.py", None, 120) as engine:
        assert engine.signatures().keys() >= CATALOGUE.keys()
        assert not_passed(check(engine, Settings())) == []


@pytest.mark.parametrize("op", [*(op for op in MISTAKES if op != "residual"), *optimizers.MISTAKES])
def test_every_known_mistake_fails_some_listed_case(mutant, op):
    missed = {own.cause for own in MISTAKES.get(op, [])}
    missed |= {cause for cause, _ in optimizers.MISTAKES.get(op, [])}
    missed = {cause for cause in missed if "-1e4" not in cause}  # that takes a derived case
    for seen in sorted(observed(mutant(), op, Settings()), key=lambda own: own.finding.size):
        names = [name for name in seen.got if name.of != "step_count"]
        for name in names[: 1 if op in optimizers.MISTAKES else None] if missed else ():
            evidence = Evidence.of(seen, name)
            for known, tensors in of_known_mistakes(evidence.given, evidence.names, None):
                if not all(measure(n, t, evidence.expected[n]).passed for n, t in tensors.items()):
                    missed.discard(known.cause)
    assert missed == set()


@pytest.mark.parametrize("op", MODELS)
def test_a_relative_error_of_1e_4_in_any_one_gradient_is_caught(op):
    gradients = [
        (name, got, seen.problem.expected[name])
        for seen in observed(BuiltinEngine(), op, SETTINGS)
        for name, got in seen.got.items()
        if name.kind == "grad" and np.abs(seen.problem.expected[name].truth).max() > 1e-12
    ]
    assert len(gradients) >= 10
    assert not [name for name, got, own in gradients if measure(name, got * 1.0001, own).passed]


FORMULAS = [
    (op, name, choice)
    for op, operation in CATALOGUE.items()
    for name in operation.conventions
    for choice in CONVENTIONS[name].choices[1:]
    if not CONVENTIONS[name].default_of and name not in ("biases", "loss_dy", "eval_backward")
    if (op, choice) != ("flatten", "NHWC")  # its layout and its formula cancel out
]


@pytest.mark.parametrize(("op", "name", "choice"), FORMULAS)
def test_each_convention_can_be_judged_and_is_not_pytorch(mutant, op, name, choice):
    engine = mutant((', reduction="mean"):', '):\n    reduction = "mean"'))  # or it would follow
    verdicts = {seen.finding.verdict for seen in observed(engine, op, Settings({name: choice}))}
    assert "fail" in verdicts
    assert "error" not in verdicts
