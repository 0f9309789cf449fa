"""Tells an undeclared convention from a bug, by running the cases again as if it were declared."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from backcheck.conformance.cases.conventions import CONVENTIONS
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis.lab import Lab, failure_of
from backcheck.conformance.engines.base import Signature
from backcheck.conformance.forms import form_of
from backcheck.conformance.forms.network import operations_in
from backcheck.conformance.judge.admission import applies, is_beyond_2d
from backcheck.conformance.judge.examine import Observation, examine
from backcheck.conformance.judge.results import Failure, convention_cause

Choices = dict[str, Any]

# Leaving out the bias would hide bugs, and the others are found by their own signs.
NEVER_TRIED = ("biases", "loss_dy", "eval_backward")
NEAR = 100  # times the least budget; further off than this, no noise run is worth its time


def candidates(lab: Lab, signature: Signature, suspected: Mapping[str, Any]) -> Iterable[Choices]:
    trial = lab.trial
    if trial.layers:  # a model's formulas are too many to combine: see `models.explain`
        layouts = [name for op in operations_in(trial) for name in CATALOGUE[op].layouts.values()]
        own = [name for op in operations_in(trial) for name in CATALOGUE[op].all_conventions]
        known = {
            name: choice
            for name, choice in suspected.items()
            if name in own and name not in NEVER_TRIED
        }
        return (known | other for other in combinations(trial, layouts))
    # The default of an option does not matter to a function that is given the option.
    operation = trial.operation
    given = [name for name in trial.options if signature.accepts(name, operation.opt_in)]
    names = operation.all_conventions
    return combinations(
        trial, [name for name in names if operation.option_set_by(name) not in given]
    )


def combinations(trial: Trial, names: Iterable[str]) -> Iterator[Choices]:
    """Every way to choose otherwise among these conventions, fewest changes first."""
    others = {
        name: [
            c
            for c in CONVENTIONS[name].choices
            if c not in (trial.convention(name), "probabilities")
        ]
        for name in names
        if name not in NEVER_TRIED
    }
    for count in range(len(others) + 1):
        for changed in itertools.combinations(others, count):
            for chosen in itertools.product(*(others[name] for name in changed)):
                yield dict(zip(changed, chosen, strict=True))


def declared_away(lab: Lab, possible: Iterable[Choices]) -> tuple[list[Failure], Lab]:
    """The failures that a declaration ends, and the cases with all of those declared."""
    failures = []

    def declare(choices: Choices, cause: str) -> None:
        nonlocal lab
        before, lab = lab, lab.declaring(choices)
        pairs = zip(before.observations, lab.observations, strict=True)
        if mended := [old for old, new in pairs if old.finding.bad and _is_mended(old, new)]:
            shown = min(
                mended,
                key=lambda own: (own.error is not None, own.finding.extreme, own.finding.size),
            )
            failures.append(failure_of(mended, shown, cause=cause, declare=choices))

    if any(own.reply and own.reply.changed for own in lab.failing) and _only_inputs_change(lab):
        declare({"inputs": "overwritten"}, "it overwrites an array that belongs to the caller")
    if choices := fitting_convention(lab, possible):
        declare(choices, convention_cause(choices))
    if _takes_only_2d(lab.observations):
        declare({"ranks": "2d"}, "it takes only 2-D input")
    if _lacks_eval_backward(lab.observations):
        declare({"eval_backward": "absent"}, "it has no backward in eval mode")
    return failures, lab


def _is_mended(old: Observation, new: Observation) -> bool:
    """Or has got further: from a crash or a changed input to a fault in its numbers."""
    return not new.finding.bad or (
        old.finding.tensor is not None and old.finding.tensor.kind == "changed"
    )


def _only_inputs_change(lab: Lab) -> bool:
    return lab.trial.convention("inputs") == "unchanged"


def _is_refusal(observation: Observation) -> bool:
    finding = observation.finding
    return observation.error is not None or any(measure.problem for measure in finding.wrong)


def _is_eval_crash(observation: Observation) -> bool:
    in_backward = observation.error is not None and observation.error.in_backward
    no_gradient = any(own.problem and own.name.kind == "grad" for own in observation.finding.wrong)
    in_eval = (
        observation.trial.options.get("training") is False
        or "training" in observation.trial.case.needs
    )
    return (
        in_eval
        and (in_backward or no_gradient)
        and "eval_backward" in observation.trial.operation.conventions
    )


def _takes_only_2d(observations: Sequence[Observation]) -> bool:
    listed = [
        own
        for own in observations
        if not own.finding.derived and own.finding.verdict != "unsupported"
    ]
    beyond = [own for own in listed if is_beyond_2d(own.trial)]
    others = [own for own in listed if not is_beyond_2d(own.trial) and not _is_eval_crash(own)]
    refused = sum(own.finding.bad and _is_refusal(own) for own in beyond)
    matrices = [own for own in others if not own.trial.case.refuses]
    return 2 * refused > len(beyond) and bool(matrices) and not any(map(_is_refusal, matrices))


def _lacks_eval_backward(observations: Sequence[Observation]) -> bool:
    has_one = any(
        own.finding.verdict == "pass" and "backward" not in own.finding.unchecked
        for own in observations
    )
    return has_one and any(own.finding.bad and _is_eval_crash(own) for own in observations)


def fitting_convention(lab: Lab, possible: Iterable[Choices]) -> Choices | None:
    """One that puts every ordinary case right or, failing that, most of them.

    It may spoil no case, and may not work by dropping one.
    """
    ordinary = [
        own
        for own in lab.observations
        if own.finding.verdict != "unsupported" and own.finding.reason != "unsound"
        if not (own.finding.derived or own.finding.extreme or own.trial.case.promise)
        if own.problem.inputs and not (own.trial.layers and own.trial.case.steps)
    ]
    ordinary.sort(
        key=lambda own: (
            not own.finding.bad,
            _is_eval_crash(own),
            is_beyond_2d(own.trial),
            own.finding.size,
        )
    )
    if lab.has_hung or not ordinary or not ordinary[0].finding.bad:
        return None

    def again(
        observation: Observation, choices: Choices, quick: bool = False
    ) -> Observation | None:
        trial = observation.trial.declaring(choices)
        return examine(lab.engine, trial, quick) if applies(lab.engine, trial) else None

    partial = None
    for choices in filter(None, possible):
        is_quick = form_of(ordinary[0].trial).has_quick_budgets
        first = again(ordinary[0], choices, quick=is_quick)
        if first is None or first.error or (first.finding.share or 0) > (NEAR if is_quick else 1):
            continue
        mended = left = 0
        for old in ordinary:
            new = again(old, choices)
            if new is None or new.finding.verdict == "unsupported":
                left += old.finding.bad and old is ordinary[0]
            elif not new.finding.bad:
                mended += old.finding.bad
            elif not old.finding.bad or old is ordinary[0]:
                break
            elif not (_is_eval_crash(new) or (is_beyond_2d(new.trial) and _is_refusal(new))):
                left += 1
        else:
            if mended and not left:
                return choices
            partial = partial or (choices if mended >= 2 * left and mended else None)
    return partial
