"""Gives one case to an engine, and judges the answer."""

import contextlib
import math
from dataclasses import dataclass, field

import numpy as np

from backcheck.common.spelling import suggestion
from backcheck.conformance import dropout
from backcheck.conformance.engines.base import (
    Call,
    Engine,
    EngineError,
    Reply,
    Signature,
    Unsupported,
)
from backcheck.conformance.handover import from_engine, to_engine
from backcheck.conformance.judge import Expected, Measure, Tensors, judge, reproduces
from backcheck.conformance.results import Finding
from backcheck.conformance.trial import Trial


@dataclass
class Observation:
    """A finding with the tensors behind it, which is all that the diagnosis gets to see."""

    trial: Trial
    finding: Finding
    got: Tensors = field(default_factory=dict)
    hung: bool = False
    last_digit: float = 0.0  # of the first loss, where the losses came as text


def calls_for(trial: Trial) -> list[Call]:
    if trial.operation.form == "dropout":
        return dropout.calls(trial)
    # Twice, since a buffer that is never cleared is right the first time.
    return [to_engine(trial)] * (1 if trial.is_curve or trial.case.refuses else 2)


def turned_away(trial: Trial, signature: Signature | None) -> Finding | None:
    """The finding of a case that the engine's signature does not admit."""
    operation = trial.operation
    if signature is None:
        return Finding(trial.id, operation.name, "unsupported", message="not implemented")
    arrays = [name for name in trial.array_names if name not in operation.options]
    arrays = ["params"] if operation.form in ("optimizer", "model") else arrays
    known = [*arrays, *operation.options]
    for name in signature.requires:
        if name not in known:
            message = f"{operation.name} has no argument {name}{suggestion(name, known)}"
            return Finding(trial.id, operation.name, "error", message=message)
    needed = [*(arrays if signature.arrays_by_name else ()), *trial.needs]
    if not signature.takes_any and (left_out := [n for n in needed if n not in signature.takes]):
        message = f"takes no {', '.join(left_out)}"
        if "bias" in left_out and "biases" in operation.conventions:
            message = 'takes no bias; declare biases = "absent"'
        return Finding(trial.id, operation.name, "unsupported", message=message)
    return None


def examine(engine: Engine, trial: Trial) -> Observation:
    finding = start_finding(trial)
    if finding.bad:
        return Observation(trial, finding)
    try:
        replies = engine.run(calls_for(trial))
    except Unsupported as reason:
        finding.verdict, finding.message = "unsupported", str(reason)
        return Observation(trial, finding)
    except EngineError as error:
        if not (trial.case.refuses and error.raised):
            finding.verdict, finding.message, finding.output = "error", str(error), error.output
        return Observation(trial, finding, hung=error.hung)
    return judged(trial, finding, replies)


def keep_for_replay(engine: Engine, observation: Observation) -> None:
    trial, finding = observation.trial, observation.finding
    if finding.bad and not trial.reference.flaw:
        with contextlib.suppress(OSError):  # a parallel run may be keeping the same case
            finding.replay = engine.keep(trial.id, calls_for(trial))


def start_finding(trial: Trial) -> Finding:
    reference = trial.reference
    name, array = next(iter(reference.arrays.items()), ("", None))
    words = [] if array is None else [f"{name}[{','.join(map(str, array.shape))}]"]
    words += [
        f"{n}={trial.options[n]}"
        for n in trial.needs
        if n != "layers" and trial.options[n] is not None
    ]
    size = sum(array.size for array in reference.arrays.values()) * max(trial.steps, 1)
    finding = Finding(
        trial.id, trial.operation.name, "pass", " ".join(words), size, trial.case.extreme
    )
    finding.uses = trial.ops
    finding.layer_ops = {name: node.op for name, node in trial.nodes.items()}
    if reference.flaw:
        finding.verdict, finding.message = "error", f"this case cannot be judged: {reference.flaw}"
    return finding


def judged(trial: Trial, finding: Finding, replies: list[Reply]) -> Observation:
    answers = [from_engine(trial, reply.tensors) for reply in replies]
    forward_only = all(reply.forward_only for reply in replies)
    got, expected = answers[0], dict(trial.reference.expected)
    for name in replies[0].precision.keys() & expected.keys():
        expected[name] = expected[name].written_with(replies[0].precision[name])
    if forward_only and trial.operation.form == "layer" and not trial.case.promise:
        expected = {name: e for name, e in expected.items() if not name.startswith("grad.")}
    if trial.case.refuses:
        finding.measures = [Measure("refusal", math.inf, "it should have raised an error")]
        finding.cause = f"it accepts {trial.case.refuses}"
    elif trial.operation.form == "dropout":
        finding.measures, finding.cause = dropout.measures(trial, answers, forward_only)
    else:
        first, last = (_measures(trial, answers[i], expected) for i in (0, -1))
        wrong_at_once = any(not measure.passed for measure in first)
        finding.measures, got = (first, answers[0]) if wrong_at_once else (last, answers[-1])
        finding.cause = _unrepeatable(trial, finding.tensor, answers[0], answers[-1])
    if trial.convention("inputs") == "unchanged":
        changed = [name for name in answers[0] if name.startswith("changed.")]
        finding.measures += [
            Measure(name, math.inf, "the caller's array changed") for name in changed
        ]
    finding.verdict = "fail" if finding.first_wrong else "pass"
    finding.unchecked = _unchecked(trial, got, forward_only)
    loss = expected.get("loss")
    if trial.is_curve and loss and "loss" in got and got["loss"].shape == loss.truth.shape:
        finding.curve = np.stack([got["loss"], loss.truth, loss.max_budget], axis=1).tolist()
    last_digit = float(np.ravel(replies[0].precision.get("loss", 0.0))[0])
    return Observation(trial, finding, got, last_digit=last_digit)


def _measures(trial: Trial, got: Tensors, expected: dict[str, Expected]) -> list[Measure]:
    measures = judge(got, expected)
    if trial.operation.form == "optimizer":  # what goes wrong at the earliest step comes first
        measures.sort(key=lambda measure: math.inf if measure.passed else sum(measure.index[:1]))
    return measures


def _unrepeatable(trial: Trial, tensor: str | None, first: Tensors, second: Tensors) -> str | None:
    if tensor is None or tensor not in first or first is second:
        return None
    expected, earlier = trial.reference.expected[tensor], first[tensor].astype(np.float64)
    same = np.array_equal(earlier, second.get(tensor, ()), equal_nan=True)
    if same or reproduces(earlier, second.get(tensor), expected):
        return None
    if reproduces(2 * earlier, second.get(tensor), expected):
        return "the second of two identical calls gives twice the first: a buffer is not cleared"
    return "two identical calls give different results: it keeps state, or draws random numbers"


def _unchecked(trial: Trial, got: Tensors, forward_only: bool) -> list[str]:
    parts = {
        "m and v": lambda name: name.startswith(("m.", "v.")),
        "first gradients": lambda name: trial.is_curve and name.startswith("grad."),
        "layer outputs": lambda name: name.endswith(".output"),
        "weights along the curve": lambda name: name.startswith("step") and name != "step_count",
    }
    expected = trial.reference.expected
    unreported = [
        p for p, test in parts.items() if any(map(test, expected)) and not any(map(test, got))
    ]
    has_backward = trial.operation.form in ("layer", "dropout")
    return (["backward"] if forward_only and has_backward else []) + unreported
