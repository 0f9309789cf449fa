"""The sizes and options under which a case fails, as a condition that further cases bear out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from backcheck.conformance.diagnosis import neighbours
from backcheck.conformance.diagnosis.clauses import Clause, Facts, about_shape, fitted, numbers_in
from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.names import of_kind

ROUNDS = 5  # of fitting a condition, and trying to refute it
MOSTLY = 0.8  # of the cases that meet a condition must fail
ON_EACH_SIDE = 6  # new cases in a round: inside the condition, and just outside each clause
MOST_RUNS = 40  # in a round
SUPPORT = 4  # passing cases that miss a clause and no other
GRADUAL = 30  # times the budget; an error that starts below this may only be growing past it


class Condition(NamedTuple):
    clauses: Sequence[Clause]
    is_enough: bool = True  # every case that meets it has failed

    @property
    def words(self) -> str:
        return " and ".join(clause.words for clause in self.clauses)

    def is_met_by(self, observation: Observation) -> bool:
        return not _missed(self.clauses, facts_of(observation))


def condition(
    lab: Lab, failing: Sequence[Observation], smallest: Observation, symptom: Symptom
) -> Condition | None:
    """Every failing case meets it, and it has survived a round of new cases on both its sides."""
    if not lab.may_vary("sizes"):
        return None
    options, rng = _defaults(smallest), np.random.default_rng(lab.trial.seed)
    wrong, right = _evidence(lab, failing, smallest, symptom)
    if growing := _growing_with(failing, smallest, right):
        return Condition([growing])
    clauses, starts = fitted(wrong, right, options), neighbours.starts(smallest, failing)
    if clauses or smallest.trial.case.change:
        for fields in neighbours.at_the_edges(lab, smallest):
            lab.run(smallest.trial.case, **fields)
        clauses = fitted(*_evidence(lab, failing, smallest, symptom), options)
    for number in range(ROUNDS):
        if not clauses and (number or not smallest.trial.case.change):
            return None
        tried = _challenge(lab, starts, clauses, rng, number)
        _draw_exceptions_again(lab, Condition(clauses), smallest, symptom)
        wrong, right = _evidence(lab, failing, smallest, symptom)
        before, clauses = Condition(clauses), fitted(wrong, right, options)
        if clauses and before.words == Condition(clauses).words:
            has_predicted = any(shows(own, symptom) and before.is_met_by(own) for own in tried)
            return _established(clauses, wrong, right) if has_predicted else None
    return None


def _evidence(
    lab: Lab, failing: Sequence[Observation], smallest: Observation, symptom: Symptom
) -> tuple[list[Facts], list[Facts]]:
    """Of the failing and of the passing cases whose values are drawn in the usual way."""
    case = smallest.trial.case
    operation = smallest.trial.operation
    examples = (own for own in operation.cases if own.is_example)
    drawn = {*case.draws, *operation.options, *(name for own in examples for name in own.draws)}
    changed_alike = [own for own in lab.seen if own.trial.case.change == case.change]
    alike = [own for own in changed_alike if own.trial.case.draws.keys() <= drawn]
    wrong = [own for own in failing if own.trial.case.change == case.change]
    wrong += [own for own in alike if shows(own, symptom)]
    right = [own for own in alike if shows(own, symptom) is False]
    failed = [*map(facts_of, {id(own): own for own in wrong}.values())]
    spelled = set(map(repr, failed))  # sizes that fail on another draw have passed by chance
    return failed, [own for own in map(facts_of, right) if repr(own) not in spelled]


def _draw_exceptions_again(
    lab: Lab, condition: Condition, smallest: Observation, symptom: Symptom
) -> None:
    """A case may pass by chance, as when the one term that a sum loses is tiny."""
    alike = (own for own in lab.seen if own.trial.case.change == smallest.trial.case.change)
    passing = [own for own in alike if shows(own, symptom) is False and condition.is_met_by(own)]
    for own in passing if len(passing) <= SUPPORT else ():
        lab.run(own.trial.case, draw_number=own.trial.case.draw_number + ROUNDS * ON_EACH_SIDE)


def _established(
    clauses: Sequence[Clause], wrong: Sequence[Facts], right: Sequence[Facts]
) -> Condition | None:
    missed = [_missed(clauses, own) for own in right]
    exceptions = missed.count([])
    if any(missed.count([clause]) < SUPPORT for clause in clauses):
        return None
    # Among the many ways to join clauses, some fit most cases by chance.
    is_simple = len(clauses) < 3 and all(clause.is_simple for clause in clauses)
    if exceptions and not (is_simple and len(wrong) >= MOSTLY * (len(wrong) + exceptions)):
        return None
    return Condition(clauses, not exceptions)


def _missed(clauses: Sequence[Clause], facts: Facts) -> list[Clause]:
    return [clause for clause in clauses if not clause.holds(facts)]


def _growing_with(
    failing: Sequence[Observation], smallest: Observation, right: Sequence[Facts]
) -> Clause | None:
    """An error that grows with a size has no sharp edge, so only its direction is said."""
    wrong = [*map(facts_of, failing)]
    shares = [min(own.finding.wrong[0].share, 1e12) for own in failing]
    if len(set(shares)) < 4 or smallest.finding.wrong[0].share > GRADUAL or not right:
        return None

    def grows_with(name: str) -> bool:
        sizes = [max(own[name], 1) for own in wrong]
        if len(set(sizes)) < 3 or np.corrcoef(np.log(sizes), np.log(shares))[0, 1] <= 0.75:
            return False
        return sum(own.get(name, 0) < 2 * min(sizes) for own in right) > 0.9 * len(right)

    name = next(filter(grows_with, numbers_in(wrong, _defaults(smallest))), None)
    if name is None:
        return None
    least = min(own[name] for own in wrong)
    words = f"{name} is large: the error grows with it, and was over the budget at {least}"
    return Clause(words, lambda facts: facts[name] >= least)


def facts_of(observation: Observation) -> Facts:
    trial = observation.trial
    # Of a user's options, only those that the example lists ever change.
    options = trial.case.options if trial.operation.is_users else trial.options
    facts = {**options, **trial.case.sizes}
    facts |= {name: "given" for name in trial.case.draws if name in trial.operation.options}
    for name, array in list(of_kind(observation.problem.inputs, "input").items())[:1]:
        facts |= about_shape(str(name), array.shape, trial.case.sizes)
    return facts


def _defaults(smallest: Observation) -> dict[str, Any]:
    """Of the options that are no sizes."""
    trial = smallest.trial
    if trial.operation.is_users:
        return dict.fromkeys(trial.case.options)
    defaults = trial.defaults(trial.operation).items()
    return {name: own for name, own in defaults if name not in trial.case.sizes}


def _challenge(
    lab: Lab,
    starts: Sequence[Observation],
    clauses: Sequence[Clause],
    rng: np.random.Generator,
    number: int,
) -> list[Observation]:
    """New cases: some that meet the condition, and some that just miss each of its clauses."""
    sides: Counter[tuple[Clause, ...]] = Counter()
    found, runs = [], 0
    for start, sizes, options in neighbours.at_random(lab, starts, rng):
        side = tuple(_missed(clauses, _guessed_facts(start, sizes, options)))
        if len(side) > 1 or sides[side] >= ON_EACH_SIDE:
            continue
        runs += 1
        draw_number = number * ON_EACH_SIDE + sides[side] + 1
        new = lab.run(start.trial.case, sizes=sizes, options=options, draw_number=draw_number)
        if new and new.finding.measures:
            sides[side] += 1
            found.append(new)
        if runs == MOST_RUNS or len(found) == ON_EACH_SIDE * (len(clauses) + 1):
            break
    return found


def _guessed_facts(start: Observation, sizes: dict[str, int], options: Facts) -> Facts:
    """Without drawing the case: an axis of the first input follows the size that it equals."""
    facts = {**facts_of(start), **options, **sizes}
    for name, array in list(of_kind(start.problem.inputs, "input").items())[:1]:
        left, shape = dict(start.trial.case.sizes), []
        for length in array.shape:
            axis = next((axis for axis in left if left[axis] == length), "")
            shape.append(sizes[axis] if left.pop(axis, None) else length)
        facts |= about_shape(str(name), tuple(shape), sizes)
    return facts
