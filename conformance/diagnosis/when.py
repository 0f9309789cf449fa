"""The sizes and options under which a case fails, as a condition that further cases bear out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from backcheck.conformance.cases.records import REQUIRED
from backcheck.conformance.diagnosis.clauses import (
    RANK,
    ROWS,
    VALUES,
    Clause,
    Facts,
    fitted,
    numbers_in,
)
from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.names import of_kind

ROUNDS = 5  # of fitting a condition, and trying to refute it
MOSTLY = 0.7  # of the cases that meet a condition must fail
ON_EACH_SIDE = 7  # new cases in a round: inside the condition, and just outside each clause
GRADUAL = 30  # times the budget; an error that starts below this may only be growing past it


class Condition(NamedTuple):
    words: str
    is_enough: bool = True  # every case that meets it has failed


def condition(
    lab: Lab, failing: Sequence[Observation], smallest: Observation, symptom: Symptom
) -> Condition | None:
    """Every failing case meets it, and it has survived a round of new cases on both of its sides."""
    if not lab.may_vary("sizes"):
        return None
    case, options = smallest.trial.case, _options_that_differ(smallest)
    rng = np.random.default_rng(lab.trial.seed)

    def is_alike(own: Observation) -> bool:
        other = own.trial.case
        return other.change == case.change and other.draws.keys() <= {
            *case.draws,
            *own.trial.operation.options,
        }

    def evidence() -> tuple[list[Facts], list[Facts]]:
        alike = [
            own for own in [*lab.observations, *lab.experiments.values()] if own and is_alike(own)
        ]
        wrong = [own for own in failing if own.trial.case.change == case.change]
        wrong += [own for own in alike if shows(own, symptom)]
        return [*map(facts_of, wrong)], [
            facts_of(own) for own in alike if shows(own, symptom) is False
        ]

    if growing := _growing_with(failing, symptom, smallest, evidence()[1]):
        return growing
    for number in range(ROUNDS):
        clauses = fitted(*evidence(), options)
        if not clauses and (number or not case.change):
            return None
        tried = [
            (facts_of(own), shows(own, symptom))
            for own in _challenge(lab, smallest, clauses, rng, number)
        ]
        wrong, right = evidence()
        if not clauses or [own.words for own in fitted(wrong, right, options)] != [
            own.words for own in clauses
        ]:
            continue
        passing = sum(_missed(clauses, own) == [] for own in right)
        is_confirmed = any(fails and not _missed(clauses, own) for own, fails in tried)
        is_each_needed = all(
            any(_missed(clauses, own) == [clause] for own in right) for clause in clauses
        )
        if not (is_confirmed and is_each_needed) or len(wrong) < MOSTLY * (len(wrong) + passing):
            return None
        return Condition(" and ".join(clause.words for clause in clauses), not passing)
    return None


def _missed(clauses: Sequence[Clause], facts: Facts) -> list[Clause]:
    return [clause for clause in clauses if not clause.holds(facts)]


def _growing_with(
    failing: Sequence[Observation], symptom: Symptom, smallest: Observation, right: Sequence[Facts]
) -> Condition | None:
    """An error that grows with a size has no sharp edge, so only its direction is said."""
    wrong = [*map(facts_of, failing)]
    shares = [min(own.finding.wrong[0].share, 1e12) for own in failing]
    if len(failing) < 4 or smallest.finding.wrong[0].share > GRADUAL or not right:
        return None
    for name in sorted(numbers_in(wrong, {}), key=lambda own: own.startswith("the ")):
        sizes = [own[name] for own in wrong]
        if len(set(sizes)) > 2 and len(set(shares)) > 2:
            follows = np.corrcoef(np.log(np.maximum(sizes, 1)), np.log(shares))[0, 1] > 0.75
            if follows and np.mean([own.get(name, 0) < 2 * min(sizes) for own in right]) > 0.9:
                return Condition(
                    f"{name} is large: the error grows with it, and was over the budget from {min(sizes)} on"
                )
    return None


def facts_of(observation: Observation) -> Facts:
    trial = observation.trial
    # Of a user's options, only those that the example lists ever change.
    facts = {
        **(trial.case.options if trial.operation.is_users else trial.options),
        **trial.case.sizes,
    }
    facts |= {name: "given" for name in trial.case.draws if name in trial.operation.options}
    for name, array in list(of_kind(observation.problem.inputs, "input").items())[:1]:
        facts |= {VALUES.format(name): array.size, RANK.format(name): array.ndim}
        facts[ROWS.format(name)] = math.prod(array.shape[:-1])
    return facts


def _options_that_differ(smallest: Observation) -> dict[str, Any]:
    """With the default of each."""
    trial = smallest.trial
    if trial.operation.is_users:
        return dict.fromkeys(trial.case.options)
    defaults = trial.defaults(trial.operation)
    return {
        n: defaults[n]
        for n in trial.needs
        if n not in trial.case.sizes and defaults[n] is not REQUIRED
    }


def _challenge(
    lab: Lab,
    smallest: Observation,
    clauses: Sequence[Clause],
    rng: np.random.Generator,
    number: int,
) -> list[Observation]:
    """New cases: some that meet the condition, and some that just miss each of its clauses."""
    case, start = smallest.trial.case, facts_of(smallest)
    seen = [own.trial.case.sizes for own in lab.observations if own.finding.measures]
    longest = {axis: max(own.get(axis, 1) for own in [*seen, case.sizes]) for axis in case.sizes}
    first = math.prod(case.sizes.values())
    totals = [name for name in start if name.startswith((VALUES.format(""), ROWS.format("")))]

    def drawn(axis: str) -> int:
        size = case.sizes[axis]
        tile = 2 ** int(rng.integers(1, max(size.bit_length(), 6) + 1))
        near = [size - 1, size, size + 1, size + int(rng.integers(2, 9))]
        far = [
            int(rng.integers(1, 7)),
            tile * int(rng.integers(1, 4)),
            int(rng.integers(1, 3 * max(size, 16))),
        ]
        return max(1, min(int(rng.choice([*near, *far, *far])), longest[axis]))

    found: dict[tuple[str, ...], list[Observation]] = {}
    attempts = 0
    for _ in range(400):
        sizes = {axis: drawn(axis) for axis in case.sizes}
        total = math.prod(sizes.values())
        guess = {**start, **sizes, **{name: start[name] * total // first for name in totals}}
        missed = tuple(clause.words for clause in _missed(clauses, guess))
        own = found.setdefault(missed, [])
        if (
            len(missed) <= 1
            and len(own) < ON_EACH_SIDE
            and total <= max(8 * first, 5000)
            and attempts < 60
        ):
            attempts += 1
            new = lab.run(case, sizes=sizes, draw_number=number + 1)
            own += [new] if new and new.finding.measures else []
    return [own for some in found.values() for own in some]
