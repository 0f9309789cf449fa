"""Says when, where and why an engine fails. Each answer comes from an experiment, or is left out.

It sees the engine's tensors and nothing else, and never changes a verdict.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from backcheck.conformance.cases.conventions import EVERYWHERE
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.diagnosis import conventions, grouping, models, operations, rounding
from backcheck.conformance.diagnosis.lab import Lab
from backcheck.conformance.engines.base import Engine, Signature
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.results import Failure, Finding


def diagnose(
    engine: Engine,
    observations: Sequence[Observation],
    signature: Signature,
    suspected: dict[str, Any],
) -> list[Failure]:
    """One failure for each bug in one operation. `suspected` collects the conventions it finds."""
    findings = {own.finding.id: own.finding for own in observations if own.finding.bad}
    try:
        failures = _explained(Lab(engine, observations), signature, suspected)
    except Exception as error:  # a fault of ours must not cost the user a verdict
        reason = f"{type(error).__name__}: {error}"
        note = f"no diagnosis, since backcheck itself failed while looking for one ({reason})"
        failures = [replace(own, notes=[note]) for own in grouping.unexplained(observations)]
    # Some were found on cases that were run again under a convention.
    failures = [
        replace(own, findings=[findings[f.id] for f in own.findings if f.id in findings])
        for own in failures
    ]
    return [_with_replay(engine, own) for own in failures if own.findings]


def _explained(lab: Lab, signature: Signature, suspected: dict[str, Any]) -> list[Failure]:
    is_model = lab.trial.operation.form == "model"
    failures, lab = conventions.declared_away(
        lab, conventions.candidates(lab, signature, suspected)
    )
    suspected.update({name: choice for own in failures for name, choice in own.declare.items()})
    declared = bool(failures)
    if found := rounding.only_rounding(lab):
        failures, lab = [*failures, found[0]], found[1]
    others = grouping.errors(lab.observations) + (models if is_model else operations).explain(lab)
    if declared or found:
        note = "this is what remains with the lines above declared"
        others = [replace(own, notes=[*own.notes, note]) for own in others]
    return failures + others


def _with_replay(engine: Engine, failure: Failure) -> Failure:
    with contextlib.suppress(OSError):  # a parallel run may be keeping the same case
        if failure.call:
            return replace(failure, replay=engine.keep(failure.findings[0].id, [failure.call]))
    return failure


def gathered(
    failures: Sequence[Failure], findings: Sequence[Finding], known: Mapping[str, Operation]
) -> list[Failure]:
    """Across operations: a layer with the same cause as its operation is the same bug."""
    merged: dict[Any, Failure] = {}
    for number, failure in enumerate(_scoped(own, findings, known) for own in failures):
        causes = set((failure.cause or "").split("; or ")) - {""}
        same = (
            key
            for key, own in merged.items()
            if failure.smallest.layer_ops and own.op == failure.op
            if own.declare == failure.declare and causes & set((own.cause or "").split("; or "))
        )
        if (key := next(same, None)) is None:
            merged[number] = failure
        else:
            own = merged[key]
            culprits = {**own.culprits, **failure.culprits}
            merged[key] = replace(
                own, findings=[*own.findings, *failure.findings], culprits=culprits
            )
    return list(merged.values())


def _scoped(
    failure: Failure, findings: Sequence[Finding], known: Mapping[str, Operation]
) -> Failure:
    """Where other operations pass as they are, a line is to be declared for this one alone."""
    op = failure.smallest.op.partition("__")[0]
    if not failure.declare or failure.smallest.layer_ops:
        return failure
    passing = {f.op for f in findings if f.verdict == "pass"} - {f.op for f in findings if f.bad}
    settled = set(EVERYWHERE) if passing else set()
    for operation in (known[name.partition("__")[0]] for name in passing):
        # One that is both a layout and a formula cancels out, so a pass says nothing of it.
        settled |= set(operation.layouts.values()) ^ set(operation.conventions)
    settled -= (
        {"ranks", "eval_backward"}
        if not any("rank-3" in f.id and f.verdict == "pass" for f in findings)
        else set()
    )
    scoped = {f"{op}.{name}" if name in settled else name: v for name, v in failure.declare.items()}
    return replace(failure, declare=scoped)
