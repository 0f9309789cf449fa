"""Sorts the failing cases of one operation into bugs, and explains each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backcheck.conformance.cases.changes import LAYOUTS, MEMORY
from backcheck.conformance.diagnosis import changes, consistency, grouping, half, layers, when, where
from backcheck.conformance.diagnosis.causes import Cause, cause_of, rank_of
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.diagnosis.lab import Lab, Symptom, failure_of, shows, symptom_of
from backcheck.conformance.diagnosis.shrink import shrunk
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.results import Failure
from backcheck.oracle.names import Name

WITNESSES, REFUTERS = 10, 8  # failing and passing cases that each hypothesis is tried on
LARGEST_WITNESS = 30_000  # values

# What a case takes beyond ordinary values. A bug is told by the plainest cases that show it.
PLAIN, OTHER_VALUES, OTHER_MEMORY, MASKED, EXTREME = range(5)
# What to declare where only one kind of change makes it fail.
DECLARATIONS: dict[str, dict[str, Any]] = {
    **{kind: {"strides": "contiguous"} for kind in LAYOUTS},
    "second-call": {"results": "reused"},
    "unbatched": {"ranks": "2d"},
}


def kind_of(observation: Observation) -> int:
    case = observation.trial.case
    if case.extreme:
        return MASKED if case.change and case.change.is_mask else EXTREME
    if case.change:
        return OTHER_MEMORY if case.change.kind in LAYOUTS | MEMORY else OTHER_VALUES
    if observation.problem.strides:
        return OTHER_MEMORY
    return OTHER_VALUES if case.promise else PLAIN


def explain(lab: Lab) -> list[Failure]:
    failures: list[Failure] = []
    causes: list[Cause | None] = []
    groups = [
        (kind, symptom, own)
        for symptom, failing in grouping.by_symptom(lab.observations).items()
        for kind in range(EXTREME + 1)
        if (own := [one for one in failing if kind_of(one) == kind])
    ]
    for kind, symptom, group in sorted(groups, key=lambda own: own[0]):
        for number, (failure, cause) in enumerate(zip(failures, causes, strict=True)):
            failures[number], group = _joined(lab, failure, cause, group)
        if not group:
            continue
        failure, cause = _explained(lab, group, kind, symptom)
        earlier = next(
            (n for n, own in enumerate(failures) if _is_more_of(lab, own, causes[n], failure)), None
        )
        if earlier is None:
            failures.append(failure)
            causes.append(cause)
        else:
            failures[earlier] = _with_unexplained(failures[earlier], group)
    return failures + [
        own
        for failure, cause in zip(failures, causes, strict=True)
        for own in _hidden_behind(lab, failure, cause, failures)
    ]


def _joined(
    lab: Lab, failure: Failure, cause: Cause | None, group: list[Observation]
) -> tuple[Failure, list[Observation]]:
    """The failure takes those cases that its cause reproduces."""
    if cause is None:
        return failure, group
    fitting = [
        own
        for own in group
        if own.cause == cause.words or (not own.cause and _fits(lab, cause, own))
    ]
    taken = {own.finding.id for own in fitting}
    failure = replace(failure, findings=[*failure.findings, *(own.finding for own in fitting)])
    return failure, [own for own in group if own.finding.id not in taken]


def _fits(lab: Lab, cause: Cause, observation: Observation) -> bool:
    name = observation.finding.wrong[0].name
    if name not in observation.problem.expected or observation.trial.case.promise:
        return False
    if cause.fits(Evidence.of(observation, name)):
        return True
    return observation.is_quick and cause.fits(
        Evidence.of(lab.with_full_budgets(observation), name)
    )


def _with_unexplained(failure: Failure, group: Sequence[Observation]) -> Failure:
    findings = [own.finding for own in group]
    unexplained = failure.unexplained | {finding.id for finding in findings}
    return replace(failure, findings=[*failure.findings, *findings], unexplained=unexplained)


def _is_more_of(lab: Lab, earlier: Failure, cause: Cause | None, later: Failure) -> bool:
    """Whether nothing sets the later one apart: no cause of its own, and the same tensors wrong."""
    if (
        later.name is None
        or earlier.name is None
        or (later.cause and not later.cause.startswith("overflow") and later.cause != earlier.cause)
    ):
        return False
    symptom = symptom_of(later.name)
    if symptom == symptom_of(earlier.name):
        return (
            earlier.when is None or later.when is None or not (later.declare or later.when_changed)
        )
    both = [
        any(symptom_of(own.name) == symptom for own in finding.wrong)
        for finding in earlier.findings
    ]
    is_rare = (
        len(later.findings) < sum(shows(own, symptom) is False for own in lab.observations) / 4
    )
    return 2 * sum(both) > len(both) and (
        later.smallest.extreme or (cause is None and (is_rare or len(later.findings) < 4))
    )


def _explained(
    lab: Lab, group: list[Observation], kind: int, symptom: Symptom
) -> tuple[Failure, Cause | None]:
    start = min(
        group,
        key=lambda own: (
            bool(own.finding.wrong[0].problem),
            bool(own.trial.case.draws),
            own.finding.size,
        ),
    )
    name = start.finding.wrong[0].name
    if direct := next((own for own in group if own.cause), None):
        words = str(direct.cause)
        unexplained = frozenset(own.finding.id for own in group if own.cause != words)
        return failure_of(group, direct, cause=words, unexplained=unexplained), Cause(
            words, lambda _: False
        )
    if name not in start.problem.expected or start.trial.operation.form == "dropout":
        return failure_of(group, start), None
    if start.layers or start.problem.taps:
        return layers.of_module(lab, group), None

    smallest = lab.with_full_budgets(shrunk(lab, start, symptom))
    smallest = smallest if shows(smallest, symptom) else lab.with_full_budgets(start)
    cause, witnesses = half.cause_of(lab, group, name) or _cause(lab, group, name, symptom)
    failure = failure_of(group, smallest, cause=cause.words if cause else None)
    if cause:
        others = (own for own in group if own.finding.id not in witnesses)
        failure = replace(
            failure,
            unexplained=frozenset(own.finding.id for own in others if not _fits(lab, cause, own)),
        )
    failure = _with_when(lab, failure, group, smallest, kind, symptom)
    if telling := where.telling_case(lab, group, name):
        place = where.where(lab, telling, name)
        if place and telling.finding.inputs != smallest.finding.inputs:
            place += f" (of {name}{list(telling.got[name].shape)})".replace(", ", ",")
        failure = replace(failure, where=place, picture=where.picture(lab, telling, name, symptom))
    note = consistency.backward_against_forward(lab, group, name) if kind == PLAIN else None
    return replace(failure, notes=[*failure.notes, *filter(None, [note])]), cause


def _with_when(
    lab: Lab,
    failure: Failure,
    group: list[Observation],
    smallest: Observation,
    kind: int,
    symptom: Symptom,
) -> Failure:
    if kind == EXTREME:
        return _as_unstable(lab, failure, group, symptom)
    changed = changes.needed_changes(lab, group, symptom)
    kinds = {own.trial.case.change.kind for own in group if own.trial.case.change}
    if (
        not changed
        and smallest.problem.strides
        and shows(lab.run(smallest.trial.case), symptom) is False
    ):
        changed = (
            f"{', '.join(map(str, smallest.problem.strides))} lies in memory as in the example"
        )
    is_one_change = len({own.trial.case.change for own in group}) == 1 or kind == MASKED
    is_open = is_one_change and (changed or kind == PLAIN)
    sized = when.condition(lab, group, smallest, symptom) if is_open else None
    if sized and changed and smallest.trial.case.change:  # the sizes were tried with this one alone
        changed = smallest.trial.case.change.words
    words = " and ".join(filter(None, [changed, sized and sized.words])) or None
    if sized and not sized.is_enough:
        words = (
            f"in most cases in which {words}"
            if changed
            else f"only if {words} (and then in most cases)"
        )
    lines = [DECLARATIONS.get(own) for own in kinds]
    declare = lines[0] if changed and lines and all(line == lines[0] for line in lines) else None
    return replace(failure, when=words, when_changed=bool(changed), declare=declare or {})


def _as_unstable(lab: Lab, failure: Failure, group: list[Observation], symptom: Symptom) -> Failure:
    words, size = changes.breaking_point(lab, group, symptom)
    failure = replace(failure, when=words, when_changed=words is not None)
    ordinary = [
        own.finding for own in lab.observations if not own.finding.extreme and own.finding.measures
    ]
    overflows = any(not math.isfinite(own.finding.wrong[0].got) for own in group)
    # Past a threshold of the reference, such as a clamp, it may be the formula that is wrong.
    if (
        not ordinary
        or any(own.bad for own in ordinary)
        or (lab.trial.operation.has_thresholds and not overflows)
    ):
        return failure
    size = min([size, *(changes.largest_input(own.problem) for own in lab.failing)])
    limit = changes.accepting_max_input(lab, size) if math.isfinite(size) else None
    note = f"unstable on extreme values; the formula is right on ordinary ones, where all {len(ordinary)} cases pass"
    return replace(
        failure, notes=[note], declare={"max_input": limit} if limit else {}, is_unstable=True
    )


def _spread(observations: Sequence[Observation], most: int) -> list[Observation]:
    """From the smallest up to a moderate size."""
    ordered = sorted(observations, key=lambda own: own.finding.size)
    ordered = [own for own in ordered if own.finding.size <= LARGEST_WITNESS] or ordered[:2]
    return (
        ordered
        if len(ordered) <= most
        else [ordered[i * (len(ordered) - 1) // (most - 1)] for i in range(most)]
    )


def _cause(
    lab: Lab, group: Sequence[Observation], name: Name, symptom: Symptom
) -> tuple[Cause | None, set[str]]:
    """With the cases on which it was established."""
    usable = [own for own in group if not own.trial.case.promise]
    usable = [own for own in usable if own.finding.wrong[0].name in own.got] or usable
    witnesses = [lab.with_full_budgets(own) for own in _spread(usable, WITNESSES)]
    witnesses = [own for own in witnesses if shows(own, symptom)]
    for number in (1, 2) if 0 < len(witnesses) < 3 and lab.may_vary("values") else ():
        fresh = lab.run(witnesses[0].trial.case, draw_number=number)
        witnesses += [lab.with_full_budgets(fresh)] if fresh and shows(fresh, symptom) else []
    if not witnesses:
        return None, set()
    extreme = witnesses[0].finding.extreme
    passing = [
        own
        for own in lab.observations
        if shows(own, symptom) is False and name in own.got and not own.trial.case.promise
    ]
    passing = [
        own
        for own in passing
        if name.kind == "output"
        or own.finding.tensor is None
        or own.finding.tensor.kind != "output"
    ]
    alike = [
        own
        for own in passing
        if own.finding.extreme == extreme and (extreme or not own.trial.case.change)
    ]
    large = [own for own in passing if own.finding.extreme and not extreme][-REFUTERS:]
    right = [Evidence.of(own, name) for own in [*_spread(alike or passing, REFUTERS), *large]]
    wrong = [Evidence.of(own, own.finding.wrong[0].name) for own in witnesses]
    if cause := cause_of(wrong, right):
        return cause, {own.id for own in wrong}

    # Input of another rank often takes another path, with a bug of its own.
    for rank in (
        sorted({rank_of(own) for own in wrong}) if len({rank_of(own) for own in wrong}) > 1 else ()
    ):
        own_rank = [own for own in wrong if rank_of(own) == rank]
        cause = cause_of(own_rank, [own for own in right if rank_of(own) == rank], edits=False)
        if cause and (len(own_rank) > 1 or own_rank[0].size > 16):
            return replace(cause, words=f"on {rank}-D input, {cause.words}"), {
                own.id for own in own_rank
            }
    return None, set()


def _hidden_behind(
    lab: Lab, failure: Failure, cause: Cause | None, found: Sequence[Failure]
) -> list[Failure]:
    """A later tensor of the same cases may have a known cause of its own."""
    ids = {finding.id for finding in failure.findings}
    group = [own for own in lab.failing if own.finding.id in ids and kind_of(own) == PLAIN]
    told = {own.name for own in found}
    names = dict.fromkeys(
        m.name for own in group for m in own.finding.wrong if m.name.kind == "grad"
    )
    hidden = []
    for name in (name for name in names if name not in told and not lab.trial.operation.is_users):
        wrong = [
            own
            for own in group
            if any(m.name == name for m in own.finding.wrong) and name in own.got
        ]
        evidence = [Evidence.of(lab.with_full_budgets(own), name) for own in _spread(wrong, 4)]
        if not evidence or (cause and cause.fits(evidence[0])):
            continue
        own_cause = cause_of(evidence, [], edits=False)
        if (
            own_cause
            and own_cause.words != failure.cause
            and not own_cause.words.startswith("in backward only")
        ):
            hidden.append(
                failure_of(
                    wrong,
                    name=name,
                    cause=own_cause.words,
                    unexplained=frozenset(ids - {own.id for own in evidence}),
                )
            )
    return hidden
