"""Failures that need no experiment: the same error, or the same first wrong tensor."""

import re
from collections.abc import Sequence
from typing import Any

from backcheck.conformance.diagnosis.lab import failure_of, symptom_of
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.results import Failure


def errors(observations: Sequence[Observation]) -> list[Failure]:
    groups: dict[str, list[Observation]] = {}
    for own in (own for own in observations if own.finding.verdict == "error"):
        wording = re.sub(r"\d+", "", (own.finding.message or "").partition(":")[0])
        groups.setdefault(wording, []).append(own)
    return [failure_of(group) for group in groups.values()]


def by_symptom(observations: Sequence[Observation]) -> dict[Any, list[Observation]]:
    """Forward comes first."""
    groups: dict[Any, list[Observation]] = {}
    failing = [own for own in observations if own.finding.verdict == "fail"]
    for own in sorted(failing, key=lambda own: own.finding.measures.index(own.finding.wrong[0])):
        groups.setdefault(symptom_of(own.finding.wrong[0].name), []).append(own)
    return groups


def unexplained(observations: Sequence[Observation]) -> list[Failure]:
    return errors(observations) + [failure_of(group) for group in by_symptom(observations).values()]
