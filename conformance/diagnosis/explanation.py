"""The smallest case, `when`, `where` and `cause` of one bug."""

import enum
import math
from dataclasses import dataclass, replace
from typing import Any

from backcheck.conformance.cases.changes import LAYOUTS, MEMORY
from backcheck.conformance.diagnosis import (
    changes,
    consistency,
    half,
    modules,
    when,
    where,
    witnesses,
)
from backcheck.conformance.diagnosis.causes import Cause
from backcheck.conformance.diagnosis.lab import Lab, Symptom, failure_of, shows
from backcheck.conformance.diagnosis.shrink import shrunk
from backcheck.conformance.judge.examine import Observation, largest_input
from backcheck.conformance.judge.results import Failure
from backcheck.oracle.names import Name

# What to declare where only one kind of change makes it fail.
DECLARATIONS: dict[str, dict[str, Any]] = {
    **{kind: {"strides": "contiguous"} for kind in LAYOUTS},
    "second-call": {"results": "reused"},
    "unbatched": {"ranks": "2d"},
}


class Kind(enum.Enum):
    """What a case takes beyond ordinary values, from the plainest on."""

    PLAIN, OTHER_VALUES, OTHER_MEMORY, MASKED, EXTREME = range(5)


@dataclass(frozen=True)
class Bug:
    """A failure, with the means to test whether a further case belongs to it."""

    failure: Failure
    symptom: Symptom
    cause: Cause | None = None
    condition: when.Condition | None = None


def kind_of(observation: Observation) -> Kind:
    case = observation.trial.case
    if case.extreme:
        return Kind.MASKED if case.change and case.change.is_mask else Kind.EXTREME
    if case.change:
        return Kind.OTHER_MEMORY if case.change.kind in LAYOUTS | MEMORY else Kind.OTHER_VALUES
    if observation.problem.strides:
        return Kind.OTHER_MEMORY
    return Kind.OTHER_VALUES if case.promise else Kind.PLAIN


def explained(lab: Lab, group: list[Observation], symptom: Symptom) -> Bug:
    """`group` are failing cases of one kind."""
    if direct := next((own for own in group if own.cause), None):
        words = str(direct.cause)
        unexplained = frozenset(own.finding.id for own in group if own.cause != words)
        failure = failure_of(group, direct, cause=words, unexplained=unexplained)
        return Bug(failure, symptom, Cause(words, lambda _: False))
    start = min(group, key=_simplicity)
    name, kind = start.finding.wrong[0].name, kind_of(start)
    if name not in start.problem.expected or start.trial.operation.form == "dropout":
        return Bug(failure_of(group, start), symptom)
    if any(own.problem.taps for own in group):
        return Bug(modules.of_module(group), symptom)

    smallest = lab.with_full_budgets(shrunk(lab, start, symptom))
    smallest = smallest if shows(smallest, symptom) else lab.with_full_budgets(start)
    of_half = half.cause_of(lab, group, name)
    cause, fitted = of_half or witnesses.cause_of_group(lab, group, name, symptom)
    others = (own for own in group if own.finding.id not in fitted)
    unexplained = frozenset(
        own.finding.id for own in others if cause and not witnesses.is_explained_by(lab, cause, own)
    )
    words_of_cause = cause.words if cause else None
    failure = failure_of(group, smallest, cause=words_of_cause, unexplained=unexplained)
    failure = modules.with_layer(lab, _with_where(lab, failure, group, name, symptom), smallest)
    bug = Bug(failure, symptom, cause)
    if kind == Kind.EXTREME:
        return replace(bug, failure=_with_breaking_point(lab, bug.failure, group, symptom))
    if kind == Kind.PLAIN and (note := consistency.backward_against_forward(lab, group, name)):
        bug = replace(bug, failure=replace(bug.failure, notes=[note]))
    return _with_when(lab, bug, group, smallest)


def _simplicity(observation: Observation) -> tuple[bool, bool, int]:
    finding = observation.finding
    return bool(finding.wrong[0].problem), bool(observation.trial.case.draws), finding.size


def _with_where(
    lab: Lab, failure: Failure, group: list[Observation], name: Name, symptom: Symptom
) -> Failure:
    shown = where.typical_case(lab, group, name)
    if shown is None:
        return failure
    place = where.where(lab, shown, name)
    if place and shown.finding.inputs != failure.smallest.inputs:
        place += f" (of {name}[{','.join(map(str, shown.got[name].shape))}])"
    return replace(failure, where=place, picture=where.picture(lab, shown, name, symptom))


def _with_when(lab: Lab, bug: Bug, group: list[Observation], smallest: Observation) -> Bug:
    case, kind = smallest.trial.case, kind_of(group[0])
    changed = changes.needed_changes(lab, group, bug.symptom)
    strides = smallest.problem.strides
    if not changed and strides and shows(lab.run(case), bug.symptom) is False:
        changed = f"{', '.join(map(str, strides))} lies in memory as in the example"
    tried = {own.trial.case.change for own in group}
    condition = None
    if kind == Kind.PLAIN or (changed and (len(tried) == 1 or kind == Kind.MASKED)):
        condition = when.condition(lab, group, smallest, bug.symptom)
    if condition and changed and case.change:  # the sizes were tried with this change alone
        changed = case.change.words
    words = " and ".join(filter(None, [changed, condition and condition.words])) or None
    if condition and not condition.is_enough:
        words = f"in most cases in which {words}"
    first, *others = [DECLARATIONS.get(own.kind, {}) for own in tried if own] or [{}]
    declare = first if changed and all(own == first for own in others) else {}
    failure = replace(bug.failure, when=words, when_changed=bool(changed), declare=declare)
    return replace(bug, failure=failure, condition=condition)


def _with_breaking_point(
    lab: Lab, failure: Failure, group: list[Observation], symptom: Symptom
) -> Failure:
    """It is unstable, and not wrong, if every case with ordinary values passes."""
    words, size = changes.breaking_point(lab, group, symptom)
    failure = replace(failure, when=words, when_changed=words is not None)
    findings = [own.finding for own in lab.observations]
    ordinary = [own for own in findings if not own.extreme and (own.measures or own.bad)]
    overflows = any(not math.isfinite(own.finding.wrong[0].got) for own in group)
    # Past a threshold of the reference, such as a clamp, it may be the formula that is wrong.
    may_be_the_formula = lab.trial.operation.has_thresholds and not overflows
    if not ordinary or any(own.bad for own in ordinary) or may_be_the_formula:
        return failure
    size = min([size, *(largest_input(own.problem) for own in lab.failing)])
    limit = changes.accepting_max_input(lab, size) if math.isfinite(size) else None
    note = (
        "unstable on extreme values; the formula is right on ordinary ones, "
        f"where all {len(ordinary)} cases pass"
    )
    declare = {"max_input": limit} if limit else {}
    return replace(failure, notes=[note], declare=declare, is_unstable=True)
