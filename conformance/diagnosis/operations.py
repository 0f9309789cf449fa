"""Sorts the failing cases of one operation into bugs."""

from collections.abc import Sequence
from dataclasses import replace

from backcheck.conformance.diagnosis import grouping, patterns, witnesses
from backcheck.conformance.diagnosis.explanation import Bug, Kind, explained, kind_of
from backcheck.conformance.diagnosis.lab import Lab, Symptom, failure_of, shows, symptom_of
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.results import Failure, Finding

FEW = 4  # cases, or one in this many: too few to be taken for a bug of their own


def explain(lab: Lab) -> list[Failure]:
    """A bug is told by the plainest cases that show it, and the others join it if they can."""
    bugs: list[Bug] = []
    for kind in Kind:
        for symptom, failing in grouping.by_symptom(lab.observations).items():
            group = [own for own in failing if kind_of(own) == kind]
            for number, bug in enumerate(bugs):
                bugs[number], group = _joined(lab, bug, group, symptom)
            if group:
                bugs = _with_bug(bugs, explained(lab, group, symptom), group)
    failures = [bug.failure for bug in bugs]
    return failures + [own for bug in bugs for own in _hidden_behind(lab, bug, failures)]


def _with_cases(bug: Bug, cases: Sequence[Observation], is_explained: bool) -> Bug:
    findings = [own.finding for own in cases]
    unexplained = bug.failure.unexplained | {own.id for own in findings if not is_explained}
    findings = [*bug.failure.findings, *findings]
    return replace(bug, failure=replace(bug.failure, findings=findings, unexplained=unexplained))


def _joined(
    lab: Lab, bug: Bug, group: list[Observation], symptom: Symptom
) -> tuple[Bug, list[Observation]]:
    """The bug with those cases that belong to it, and the rest."""
    fitting, alike, rest = [], [], []
    follows = _follows_from(lab, bug.failure, group, symptom)
    for own in group:
        if bug.cause and witnesses.is_explained_by(lab, bug.cause, own):
            fitting.append(own)
        elif follows or (symptom == bug.symptom and _fails_as_it_is(lab, bug, own)):
            alike.append(own)
        else:
            rest.append(own)
    return _with_cases(_with_cases(bug, fitting, True), alike, False), rest


def _fails_as_it_is(lab: Lab, bug: Bug, observation: Observation) -> bool:
    """Whether the bug would fail this case even with ordinary values, laid out as usual."""
    case = observation.trial.case
    if observation.cause or bug.failure.when_changed:
        return False
    if bug.condition:
        return bug.condition.is_met_by(observation)
    if case.change:
        return bool(shows(lab.run(case, change=None), bug.symptom))
    return bool(shows(lab.observations[0], bug.symptom)) and not case.promise


def _follows_from(lab: Lab, earlier: Failure, group: list[Observation], symptom: Symptom) -> bool:
    """Whether it is a later tensor, which shows the bug where the first one happens to pass."""

    def has_it_wrong(finding: Finding) -> bool:
        return any(symptom_of(own.name) == symptom for own in finding.wrong)

    if not group or earlier.name is None or symptom == symptom_of(earlier.name):
        return False
    passing = sum(shows(own, symptom) is False for own in lab.observations)
    is_rare = len(group) < max(FEW, passing / FEW) or kind_of(group[0]) != Kind.PLAIN
    return is_rare and 2 * sum(map(has_it_wrong, earlier.findings)) > len(earlier.findings)


def _with_bug(bugs: list[Bug], new: Bug, group: list[Observation]) -> list[Bug]:
    """It is listed only if something sets it apart from the earlier ones."""
    cause = new.failure.cause
    for number, old in enumerate(bugs):
        is_vague = not cause or cause.startswith(patterns.OVERFLOW) or cause == old.failure.cause
        both_have_a_when = old.failure.when and new.failure.when_changed
        if new.symptom == old.symptom and is_vague and not both_have_a_when:
            return [*bugs[:number], _with_cases(old, group, False), *bugs[number + 1 :]]
    return [*bugs, new]


def _hidden_behind(lab: Lab, bug: Bug, found: Sequence[Failure]) -> list[Failure]:
    """A later gradient of the same cases may have a known cause of its own."""
    if lab.trial.operation.is_users:
        return []
    ids = {finding.id for finding in bug.failure.findings}
    group = [own for own in lab.failing if own.finding.id in ids and kind_of(own) == Kind.PLAIN]
    names = dict.fromkeys(m.name for own in group for m in own.finding.wrong)
    told, hidden = {own.name for own in found}, []
    for name in (name for name in names if name.kind == "grad" and name not in told):
        wrong = [own for own in group if name in {m.name for m in own.finding.wrong} & {*own.got}]
        alone = [own for own in lab.failing if own.finding.id in ids and own.finding.tensor == name]
        cause, fitted = witnesses.second_cause(lab, wrong, name, bug.cause)
        if not cause and len(alone) > 1:  # there, the first bug is not in play
            cause, fitted = witnesses.second_cause(lab, alone, name, bug.cause)
        if cause and cause.words != bug.failure.cause:
            unexplained = frozenset(ids - fitted)
            hidden.append(failure_of(wrong, name=name, cause=cause.words, unexplained=unexplained))
    return hidden
