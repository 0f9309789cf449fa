"""Explains a model whose layers cannot be seen, by training the oracle with each known mistake."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.diagnosis import whole_models
from backcheck.conformance.diagnosis.causes import MOST_CAUSES, fitting
from backcheck.conformance.diagnosis.hypotheses import Predictions
from backcheck.conformance.diagnosis.lab import Lab, failure_of
from backcheck.conformance.diagnosis.layers import first_wrong_gradient
from backcheck.conformance.diagnosis.whole_models import Guess
from backcheck.conformance.forms import form_of
from backcheck.conformance.forms.layouts import laid_out
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import reproduces
from backcheck.conformance.judge.results import Failure, convention_cause
from backcheck.oracle.budget import Expected
from backcheck.oracle.names import LOSS, Name, Tensors

# In budgets. Nearer than the first, the right formula would fit as well as a wrong one. Past the
# second, a curve is ruled by what the error has set in motion.
DISTINCT, RUN_AWAY = 4, 30
SHORTEST = 4  # steps that a hypothesis must reproduce
MOST_PARAMETERS = 2_000_000  # in a model that is trained with each of hundreds of mistakes


@dataclass(frozen=True)
class Stretch:
    """A tensor that a hypothesis must reproduce; for a curve, its first steps."""

    observation: Observation
    name: Name
    steps: int = 0

    def predicted(self, only: Any) -> Predictions:
        return whole_models.predict(
            self.observation.trial, self.observation.pytorch_inputs, self.name, self.steps, only
        )

    def is_given_by(self, predicted: Tensors) -> bool:
        own, trial = self.observation, self.observation.trial
        if self.steps and own.finding.curve is not None:
            got, truth, budget = own.finding.curve[: self.steps].T
            return reproduces(predicted[LOSS], got, Expected(truth, budget))
        tensor = laid_out(predicted[self.name], form_of(trial).layout(trial, self.name))
        return reproduces(tensor, own.got[self.name], own.problem.expected[self.name])


def explain(lab: Lab, failing: Sequence[Observation], earlier: Sequence[Failure]) -> list[Failure]:
    """Where an earlier failure has a cause, that is the first to be tried on these."""
    known = [
        Guess(cause, own.op)
        for own in earlier
        for cause in (own.cause or "").split("; or ")
        if cause
    ]
    failures: list[Failure] = []
    waiting = sorted(failing, key=lambda own: (own.finding.curve is not None, own.finding.size))
    while waiting:
        first = waiting[0].trial  # a trainer's runs are of one model, on different weights
        alike = [own for own in lab.observations if own.got and _is_alike(own.trial, first)]
        group = [own for own in waiting if _is_alike(own.trial, first)]
        waiting = [own for own in waiting if not _is_alike(own.trial, first)]
        words, found = _plain_cause(alike), []
        if not words and (known or not (earlier or failures)):
            found = _fitting_guesses(alike, known or None)
        known += [guess for guess in found if guess not in known]
        failure = _with_guesses(failure_of(group, cause=words, where=_where(group[0])), found)
        same = (n for n, own in enumerate(failures) if own.cause and own.cause == failure.cause)
        if (number := next(same, None)) is None:
            failures.append(failure)
        else:
            failures[number] = replace(
                failures[number], findings=[*failures[number].findings, *failure.findings]
            )
    return [_by_operation(own, earlier) for own in failures]


def _is_alike(one: Trial, other: Trial) -> bool:
    return one.options == other.options and one.case.steps == other.case.steps


def _by_operation(failure: Failure, earlier: Sequence[Failure]) -> Failure:
    """Worded as the layer's own failure is, so that the two are told as one."""
    for other in earlier:
        if other.cause and f"{other.op}: {other.cause.split('; or ')[0]}" in (failure.cause or ""):
            return replace(failure, op=other.op, cause=other.cause)
    return failure


def _with_guesses(failure: Failure, found: Sequence[Guess]) -> Failure:
    if choices := next((dict(guess.convention) for guess in found if guess.convention), None):
        return replace(failure, cause=convention_cause(choices), declare=choices)
    # In a model with one such layer, "linear" and its name are the same place.
    words = list(map(str, found))
    if any(guess.site in failure.smallest.layer_ops.values() for guess in found):
        words = list({guess.cause: str(guess) for guess in reversed(found)}.values())[::-1]
    return replace(failure, cause="; or ".join(words)) if 0 < len(words) <= MOST_CAUSES else failure


def _curves(observations: Sequence[Observation]) -> list[np.ndarray]:
    return [own.finding.curve for own in observations if own.finding.curve is not None]


def _plain_cause(observations: Sequence[Observation]) -> str | None:
    curves = _curves(observations)
    if curves and all(len(c) > 1 and (c[:, 0] == c[0, 0]).all() and not _off(c)[0] for c in curves):
        return "the weights never move: the loss is the same at every step"
    late = [np.stack([c[:-1, 0], c[1:, 1], c[1:, 2]], axis=1) for c in curves]
    if curves and not any(_off(curve).any() for curve in late):
        return "each loss is taken after its step's update, not before it"
    return None


def _fitting_guesses(observations: Sequence[Observation], suspects: Any) -> list[Guess]:
    curves = _curves(observations)
    size = (
        sum(a.size for name, a in observations[0].problem.inputs.items() if name.kind == "param")
        if observations
        else 0
    )
    if not 0 < size <= MOST_PARAMETERS or any(
        not np.isfinite(curve[:2, 0]).all() for curve in curves
    ):
        return []  # many a mistake gives NaN, so NaN tells nothing
    # A mistaken curve was not drawn clear of kinks, so it is followed no further than is needed.
    reach = max(SHORTEST, min((_steps_to(curve, RUN_AWAY) + 1 for curve in curves), default=0))
    found = _reproducing(
        [own for seen in observations for own in _stretches(seen, reach)], suspects
    )
    if not found and len(curves) > 1 and any(_off(curve, DISTINCT)[0] for curve in curves):
        # A wrong forward seldom has the backward that belongs to it, so only first losses fit.
        found = _reproducing(
            [Stretch(own, LOSS, 1) for own in observations if own.finding.curve is not None],
            suspects,
        )
        return [guess for guess in found if not guess.convention]
    return found


def _reproducing(stretches: list[Stretch], suspects: Any) -> list[Guess]:
    measures = (own.observation.finding.measure(own.name) for own in stretches)
    if max((measure.share for measure in measures if measure), default=0) < DISTINCT:
        return []
    stretches.sort(
        key=lambda own: (
            not own.observation.finding.bad,
            own.steps,
            -(own.observation.finding.share or 0),
        )
    )
    return fitting(stretches, Stretch.predicted, suspects)


def _off(curve: np.ndarray, budgets: float = 1) -> np.ndarray:
    got, truth, budget = curve.T
    return ~(np.abs(got - truth) <= budgets * budget)


def _steps_to(curve: np.ndarray, budgets: float) -> int:
    """Up to the first step that is off by so many budgets, or else to the end."""
    return int(np.append(_off(curve, budgets)[:-1], True).argmax()) + 1


def _stretches(observation: Observation, reach: int) -> list[Stretch]:
    """Short stretches of a curve come first, since they rule out most guesses cheaply."""
    finding, curve = observation.finding, observation.finding.curve
    wrong = [own.name for own in finding.wrong if own.problem is None]
    gradient = next((name for name in wrong if name.kind == "grad"), None)
    forward_is_right = LOSS not in wrong if curve is None else not _off(curve)[0]
    if gradient and forward_is_right and np.isfinite(observation.got[gradient]).all():
        return [Stretch(observation, gradient)]
    if curve is None:
        return [Stretch(observation, name) for name in (LOSS, gradient) if name in wrong and name]
    lengths = {min(steps, reach, len(curve)) for steps in (2, _steps_to(curve, 2), reach)}
    return [Stretch(observation, LOSS, steps) for steps in sorted(lengths)]


def _where(observation: Observation) -> str | None:
    curve = observation.finding.curve
    if curve is not None and _off(curve)[0]:
        return "the first loss, so in forward or in reading the weights"
    gradients = [own for own in observation.finding.measures if own.name.kind == "grad"]
    if not all(own.passed for own in gradients):
        return (
            first_wrong_gradient(
                replace(observation, finding=replace(observation.finding, measures=gradients))
            )
            if curve is not None
            else first_wrong_gradient(observation)
        )
    if curve is None:
        return None
    off, inputs = _off(curve), observation.problem.inputs
    last = [
        name for name in observation.got if name.kind == "weights" and name.number == len(curve)
    ]
    still = [
        name.of
        for name in last
        if np.array_equal(observation.got[name], inputs[Name("param", name.of)])
    ]
    is_state = observation.finding.wrong[0].name.kind != "weights"
    words = "Adam's state" if is_state else "the weights"
    words += "; every loss is right"
    if off.any():
        words = f"the loss is right for {off.argmax()} step(s), and then wrong"
    return (
        words
        + "; the first gradients are right" * bool(gradients)
        + (f"; never moved: {', '.join(still)}" if still else "")
    )
