"""Says where a failing engine is wrong, and why. It sees the engine's tensors and nothing else."""

from collections.abc import Iterable, Sequence
from typing import Any

from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.conventions import CONVENTIONS
from backcheck.conformance.diagnosis.consistency import backward_against_forward
from backcheck.conformance.diagnosis.conventions import Choices, attach_convention, combinations
from backcheck.conformance.diagnosis.curves import explain_whole_model
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.diagnosis.formulas import explain
from backcheck.conformance.diagnosis.layers import locate
from backcheck.conformance.diagnosis.patterns import facts
from backcheck.conformance.engines.base import Engine, Signature
from backcheck.conformance.examine import Observation

UNSTABLE = "it fails only on extreme values: suspect overflow, cancellation or -ffast-math"


def diagnose(
    engine: Engine,
    observations: Sequence[Observation],
    signature: Signature,
    suspected: dict[str, Any],
) -> None:
    """Adds causes, culprits and facts to the findings of one operation."""
    trial = observations[0].trial
    form = trial.operation.form
    if form == "model":  # its formulas are too many to combine, and are tried once a layer is found
        layouts = [
            name for op in trial.ops if op in CATALOGUE for name in CATALOGUE[op].layouts.values()
        ]
        known = {name: choice for name, choice in suspected.items() if name in trial.conventions}
        candidates: Iterable[Choices] = (known | other for other in combinations(trial, layouts))
    else:  # the default of an option does not matter to a function that is given the option
        given = trial.options if signature.takes_any else signature.takes
        open_ones = [
            name for name in trial.conventions if CONVENTIONS[name].default_of not in given
        ]
        candidates = combinations(trial, open_ones)
    if found := attach_convention(engine, observations, candidates):
        suspected.update(found)
        return

    failing = [o for o in observations if o.finding.verdict == "fail" and o.finding.cause is None]
    for observation in failing:
        if (observation.finding.tensor or "").startswith("changed."):
            observation.finding.cause = (
                "it overwrites an array that belongs to the caller, in place"
            )
    failing = [o for o in failing if o.finding.cause is None]
    if form == "model":
        _diagnose_model(engine, failing, observations)
    elif form != "dropout":
        _diagnose_operation(failing, observations)
        backward_against_forward(engine, failing)


def _diagnose_operation(
    failing: Sequence[Observation], observations: Sequence[Observation]
) -> None:
    judged = [o for o in observations if o.finding.measures and not o.trial.case.refuses]
    evidence = {o.trial.id: Evidence.of(o) for o in judged}
    for focus in dict.fromkeys(evidence[o.trial.id].focus for o in failing):
        group = [o for o in failing if evidence[o.trial.id].focus == focus]
        wrong = [evidence[o.trial.id] for o in group]
        # A case in which this tensor is right can refute a hypothesis.
        right = [e for e in evidence.values() if e.is_right(focus)]
        for observation, own, cause in zip(group, wrong, explain(wrong, right, focus), strict=True):
            observation.finding.cause = cause
            observation.finding.facts += [] if cause else facts(own)
            if not cause and all(other.extreme for other in wrong):
                observation.finding.facts.append(UNSTABLE)


def _diagnose_model(
    engine: Engine, failing: Sequence[Observation], observations: Sequence[Observation]
) -> None:
    for observation in failing:
        if not observation.trial.is_curve:
            locate(engine, observation)
    culprits = [culprit for observation in failing for culprit in observation.finding.culprits]
    if not culprits:
        for observation in sorted(failing, key=lambda o: (o.trial.is_curve, o.finding.size))[:1]:
            explain_whole_model([observation])
        return
    forward = [c.op for c in culprits if c.tensor == "output" and c.op in CATALOGUE]
    names = [name for op in forward for name in CATALOGUE[op].conventions]
    single = (c for name in dict.fromkeys(names) for c in combinations(failing[0].trial, [name]))
    attach_convention(engine, observations, single)
