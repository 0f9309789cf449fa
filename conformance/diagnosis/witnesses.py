"""Chooses the failing and the passing cases that a cause must reproduce."""

from collections.abc import Sequence
from dataclasses import replace

from backcheck.conformance.diagnosis.causes import IN_BACKWARD, Cause, cause_of
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.names import Name

MOST_FAILING, MOST_PASSING = 8, 8  # chosen by size; one more fails for each set of options
FRESH_DRAWS = 8  # that a cause must predict if it fits only one rank of input
LARGEST = 30_000  # values


def cause_of_group(
    lab: Lab, group: Sequence[Observation], name: Name, symptom: Symptom
) -> tuple[Cause | None, set[str]]:
    """With the ids of the cases that it is already known to reproduce."""
    failing = _failing(lab, group, symptom)
    if not failing:
        return None, set()
    wrong = [Evidence.of(own, own.finding.wrong[0].name) for own in failing]
    right = [Evidence.of(own, name) for own in _passing(lab, name, symptom, wrong[0].extreme)]
    if cause := cause_of(wrong, right):
        return cause, {own.id for own in wrong}
    return _cause_at_one_rank(lab, failing, wrong, right), set()


def second_cause(
    lab: Lab, failing: Sequence[Observation], name: Name, first: Cause | None
) -> tuple[Cause | None, set[str]]:
    """A known mistake in a gradient that is not the first wrong tensor, with the cases it fits."""
    wrong = [Evidence.of(lab.with_full_budgets(own), name) for own in _varied(failing, 4)]
    if not wrong or (first and first.fits(wrong[0])):
        return None, set()
    cause = cause_of(wrong, [], edits=False)
    is_own = cause and not cause.words.startswith(IN_BACKWARD)
    return cause if is_own else None, {own.id for own in wrong}


def is_explained_by(lab: Lab, cause: Cause, observation: Observation) -> bool:
    name = observation.finding.wrong[0].name
    if observation.cause:
        return observation.cause == cause.words
    if name not in observation.problem.expected or observation.trial.case.promise:
        return False
    if cause.fits(Evidence.of(observation, name)):
        return True
    return observation.is_quick and cause.fits(
        Evidence.of(lab.with_full_budgets(observation), name)
    )


def _varied(observations: Sequence[Observation], most: int) -> list[Observation]:
    """From the smallest up to a moderate size, and one for each set of options."""
    ordered = sorted(observations, key=lambda own: own.finding.size)
    ordered = [own for own in ordered if own.finding.size <= LARGEST] or ordered[:2]
    places = {i * (len(ordered) - 1) // (most - 1) for i in range(most)}
    listed = [(i, own.trial.case) for i, own in enumerate(ordered) if not own.finding.derived]
    places |= {*{repr(case.options): i for i, case in listed}.values()}
    return [own for i, own in enumerate(ordered) if i in places]


def _failing(lab: Lab, group: Sequence[Observation], symptom: Symptom) -> list[Observation]:
    """If there are few, the first is drawn again, so that a cause has something to predict."""
    usable = [own for own in group if not own.trial.case.promise]
    usable = [own for own in usable if own.finding.wrong[0].name in own.got] or usable
    chosen = [lab.with_full_budgets(own) for own in _varied(usable, MOST_FAILING)]
    chosen = [own for own in chosen if shows(own, symptom)]
    if 0 < len(chosen) < 3 and lab.may_vary("values"):
        fresh = [lab.run(chosen[0].trial.case, draw_number=number) for number in (1, 2)]
        chosen += [lab.with_full_budgets(own) for own in fresh if own]
    return [own for own in chosen if shows(own, symptom)]


def _passing(lab: Lab, name: Name, symptom: Symptom, extreme: bool) -> list[Observation]:
    """Those with values like the failing ones, and some extreme ones to break a tie."""

    def can_refute(own: Observation) -> bool:
        first_wrong = own.finding.tensor
        has_wrong_output = first_wrong is not None and first_wrong.kind == "output"
        is_right = shows(own, symptom) is False and name in own.got
        return is_right and not has_wrong_output and not own.trial.case.promise

    passing = list(filter(can_refute, lab.observations))
    large = [own for own in passing if own.finding.extreme]
    if extreme:
        return _varied(large or passing, MOST_PASSING)
    plain = [own for own in passing if not own.finding.extreme and not own.trial.case.change]
    return [*_varied(plain or passing, MOST_PASSING), *large[-MOST_PASSING:]]


def _cause_at_one_rank(
    lab: Lab, failing: Sequence[Observation], wrong: Sequence[Evidence], right: Sequence[Evidence]
) -> Cause | None:
    """Input of another rank often takes another path, with a bug of its own."""
    ranks = sorted({own.rank for own in wrong})
    for rank in ranks if len(ranks) > 1 else ():
        some = [own for own in wrong if own.rank == rank]
        if {repr(own.given.options) for own in some} != {repr(own.given.options) for own in wrong}:
            continue  # then it may be the options, and not the rank, that make a mistake fit
        cause = cause_of(some, [own for own in right if own.rank == rank], edits=False)
        case = next(own.trial.case for own in failing if own.finding.id == some[0].id)
        fresh = (lab.run(case, draw_number=number + 1) for number in range(FRESH_DRAWS))
        if cause and all(
            own and own.finding.wrong and is_explained_by(lab, cause, own) for own in fresh
        ):
            return replace(cause, words=f"on {rank}-D input, {cause.words}")
    return None
