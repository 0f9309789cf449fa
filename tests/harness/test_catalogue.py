"""Right engines pass every case, and every known mistake fails one."""

from dataclasses import replace

import numpy as np
import pytest

from backcheck.conformance import cache
from backcheck.conformance.cases.conventions import CONVENTIONS
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.builtin import SETTINGS, BuiltinEngine
from backcheck.conformance.engines.python import PythonEngine
from backcheck.conformance.handover import to_engine
from backcheck.conformance.judge import measure
from backcheck.conformance.judge.examine import examine, judged, start_finding
from backcheck.conformance.runner import check, select
from backcheck.oracle.mistakes import MISTAKES, optimizers

MODELS = [name for name, operation in CATALOGUE.items() if operation.form == "model"]


def not_passed(results):
    return [(f.id, f.first_wrong or f.message) for f in results.findings if f.verdict != "pass"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", CATALOGUE)
def test_the_built_in_engine_passes(op, dtype):
    trials = select(SETTINGS.declaring({"dtype": dtype}), 0, [op])
    assert not_passed(check(BuiltinEngine(dtype), trials)) == []


def test_an_engine_that_rounds_differently_passes(root):
    with PythonEngine(root / "tests/support/looped_adapter.py", None, 120) as engine:
        trials = [t for t in select(Settings(), 0) if t.operation.name in engine.signatures()]
        assert len({trial.operation.name for trial in trials}) >= 38
        assert not_passed(check(engine, trials)) == []


@pytest.mark.parametrize("op", [*MISTAKES, *optimizers.MISTAKES])
def test_every_known_mistake_fails_some_case(op):
    if op == "residual":
        pytest.skip("it exists only inside models, where the audit puts its bug back")
    question = "hypotheses.optimizer" if op in optimizers.MISTAKES else "hypotheses.operation"
    missed = {m.cause for m in MISTAKES.get(op, [])} | {
        c for c, _ in optimizers.MISTAKES.get(op, [])
    }
    for trial in sorted(select(Settings(), 0, [op]), key=lambda t: start_finding(t).size)[:24]:
        reference, options = trial.reference, trial.options | trial.formula(op)
        names = [name for name in reference.expected if name != "step_count"]
        for focus in [[name] for name in names] if trial.operation.form == "layer" else [names]:
            given = (reference.arrays, options, trial.defaults(op), "float32", focus)
            causes, predicted = cache.ask(question, op, *given)
            for i, cause in enumerate(causes):
                if any(
                    not measure(n, predicted[f"{i} {n}"], reference.expected[n]).passed
                    for n in focus
                ):
                    missed.discard(cause)
    assert missed == set()


@pytest.mark.parametrize("op", MODELS)
def test_a_relative_error_of_1e_4_in_any_one_gradient_is_caught(op):
    engine, tried = BuiltinEngine(), 0
    for trial in (trial for trial in select(SETTINGS, 0, [op]) if not trial.is_curve):
        (reply,) = engine.run([to_engine(trial)])
        for name, expected in trial.reference.expected.items():
            if name.startswith("grad.") and np.abs(expected.truth).max() > 1e-12:
                spoilt = replace(
                    reply, tensors=reply.tensors | {name: reply.tensors[name] * (1 + 1e-4)}
                )
                assert judged(trial, start_finding(trial), [spoilt]).finding.tensor == name
                tried += 1
    assert tried >= 10


FORMULAS = [
    (op, name, choice)
    for op, operation in CATALOGUE.items()
    for name in operation.conventions
    for choice in CONVENTIONS[name].choices[1:]
    if not CONVENTIONS[name].default_of and name != "biases"
    if (op, choice) not in [("flatten", "NHWC"), ("cross_entropy", "batch_mean")]  # the same
]


@pytest.mark.parametrize(("op", "name", "choice"), FORMULAS)
def test_each_convention_can_be_judged_and_is_not_pytorch(op, name, choice):
    trials = select(Settings({name: choice}), 0, [op])
    verdicts = {examine(BuiltinEngine(), trial).finding.verdict for trial in trials}
    assert "fail" in verdicts
    assert "error" not in verdicts
