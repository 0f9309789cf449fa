"""Tells an undeclared convention from a bug, by running the cases again as if it were declared."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from backcheck.conformance.conventions import CONVENTIONS
from backcheck.conformance.engines.base import Engine
from backcheck.conformance.examine import Observation, examine
from backcheck.conformance.trial import Trial

Choices = dict[str, Any]


def attach_convention(
    engine: Engine, observations: Sequence[Observation], candidates: Iterable[Choices]
) -> Choices:
    """Marks the findings that some conventions put right, if every ordinary case then passes.

    Returns those conventions, or none.
    """
    judged = [
        o for o in observations if o.finding.verdict != "unsupported" and not o.trial.case.promise
    ]
    judged.sort(key=lambda o: (not o.finding.bad, o.trial.case.extreme, o.finding.size))
    if (
        not judged
        or not judged[0].finding.bad
        or any(o.hung or o.trial.reference.flaw for o in judged)
    ):
        return {}

    def passes(observation: Observation, choices: dict[str, Any]) -> bool:
        trial = replace(observation.trial, settings=observation.trial.settings.declaring(choices))
        return not trial.applies or not examine(engine, trial).finding.bad

    ordinary = [
        o for o in judged if o is judged[0] or not (o.trial.case.extreme or o.trial.is_curve)
    ]
    overwrites = any(name.startswith("changed.") for o in judged for name in o.got)
    base = (
        {"inputs": "overwritten"}
        if overwrites and judged[0].trial.convention("inputs") == "unchanged"
        else {}
    )
    for choices in (base | candidate for candidate in candidates):
        if choices and all(passes(observation, choices) for observation in ordinary):
            for observation in observations:
                if observation.finding.bad and passes(observation, choices):
                    observation.finding.convention = choices
            return choices
    return {}


def combinations(trial: Trial, names: Iterable[str]) -> Iterator[Choices]:
    """Every way to choose otherwise among these conventions, fewest changes first."""
    others = {
        # In float64 an unsound formula may get by, so that is never suggested.
        name: [c for c in CONVENTIONS[name].choices if c not in (trial.convention(name), "float64")]
        for name in names
        if name not in ("inputs", "biases")  # one shows by itself, the other hides bugs
    }
    for count in range(len(others) + 1):
        for changed in itertools.combinations(others, count):
            for chosen in itertools.product(*(others[name] for name in changed)):
                yield dict(zip(changed, chosen, strict=True))
