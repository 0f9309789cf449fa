"""What every form can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from backcheck.common.audit_numbers import audit_item
from backcheck.conformance.cases.changes import MEMORY, Strides
from backcheck.conformance.cases.conventions import EVERYWHERE
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import Call, Reply
from backcheck.conformance.forms.layouts import axis_order, expected_in, laid_out
from backcheck.conformance.judge.measure import Measure, judge, reproduces
from backcheck.oracle.budget import Expected
from backcheck.oracle.names import TAPS, Name, Shape, Tensors
from backcheck.oracle.precision import in_dtype

ATTEMPTS = 40  # draws of a case, until one can tell right from wrong
FOR_CHANGES = 1000  # a random stream of their own, so that a change leaves dy as it was


@dataclass(frozen=True)
class Problem:
    """A case's inputs, with the tensors that are right for them."""

    inputs: Tensors
    expected: dict[Name, Expected]  # in data-flow order
    options: Mapping[str, Any] = field(default_factory=dict)
    strides: Mapping[Name, Strides] = field(default_factory=dict)
    taps: Mapping[Name, Shape] = field(
        default_factory=dict
    )  # inside a model, if they are asked for
    classes: int = 0  # for writing the targets one-hot
    flaw: str | None = None  # why it cannot be judged


@dataclass(frozen=True)
class Judgement:
    measures: Sequence[Measure]
    got: Tensors
    unchecked: Sequence[str] = ()  # parts that the engine does not report
    cause: str | None = None  # where the comparison itself shows it
    notes: Sequence[str] = ()


class Form(ABC):
    has_quick_budgets = False
    takes_derived_cases = False
    memory_changes: tuple[str, ...] = ()  # the kinds of `changes.MEMORY` that bear on it
    # The parts that an engine may leave out, each with a test for its tensors.
    optional_parts: Mapping[str, Callable[[Name], bool]] = {}

    @abstractmethod
    def problem(self, trial: Trial, thorough: bool) -> Problem: ...

    def arguments(self, trial: Trial) -> list[str]:
        """The arrays that an adapter's function must take."""
        return ["params"]

    def conventions(self, trial: Trial) -> list[str]:
        return [*trial.operation.all_conventions, *EVERYWHERE]

    def layout(self, trial: Trial, name: Name) -> str | None:
        """How the engine holds this tensor."""
        argument = "output" if name.kind in ("output", "dy", "earlier_dy") else name.of
        convention = trial.operation.layouts.get(argument)
        return trial.convention(convention) if convention else None

    def shape_for_engine(self, trial: Trial, name: Name, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in axis_order(len(shape), self.layout(trial, name)))

    def for_engine(self, trial: Trial, problem: Problem) -> Problem:
        """In the engine's layouts."""
        inputs = {}
        for name, array in problem.inputs.items():
            layout = self.layout(trial, name)
            if layout in ("one_hot", "probabilities") and array.dtype.kind == "i":
                one_hot = array[..., None] == np.arange(problem.classes)
                array = in_dtype(one_hot * 1.0, trial.precision.storage)
            inputs[name] = laid_out(array, layout)
        expected = {n: expected_in(e, self.layout(trial, n)) for n, e in problem.expected.items()}
        return replace(problem, inputs=inputs, expected=expected)

    def call(self, trial: Trial, problem: Problem, **options: Any) -> Call:
        change, strides = trial.case.change, dict(problem.strides)
        if change and change.target in problem.inputs:
            own = change.strides(problem.inputs[change.target].shape)
            strides |= {change.target: own} if own else {}
        return Call(
            trial.function,
            trial.operation.form,
            trial.precision.storage,
            problem.inputs,
            {**problem.options, **options},
            {name: expected.truth.shape for name, expected in problem.expected.items()},
            trial.case.steps,
            strides,
            change.kind if change and change.kind in MEMORY else None,
            opt_in=trial.operation.opt_in,
        )

    def calls(self, trial: Trial, problem: Problem) -> list[Call]:
        """A listed case is called twice: a buffer that is never cleared is right the first time."""
        once = trial.case.base or trial.case.refuses
        return [self.call(trial, problem)] * (1 if once else 2)

    def judge(self, trial: Trial, problem: Problem, replies: Sequence[Reply]) -> Judgement:
        """That of the first reply if it is wrong, or else of the last."""
        expected = self.wanted(trial, problem, replies[0])
        first, last = (replies[i].named(problem.expected) for i in (0, -1))
        measures, got = self.measures(first, expected), first
        if len(replies) > 1 and all(measure.passed for measure in measures):
            measures, got = self.measures(last, expected), last
        wrong = next((measure.name for measure in measures if not measure.passed), None)
        redraws = trial.operation.name == "linear" and wrong == Name("output")
        cause = (
            _unrepeatable(first[wrong], last.get(wrong), expected[wrong], redraws)
            if wrong in first
            else None
        )
        unchecked = [
            part
            for part, belongs in self.optional_parts.items()
            if any(map(belongs, problem.expected)) and not any(map(belongs, got))
        ]
        return Judgement(measures, got, unchecked, cause)

    def wanted(self, trial: Trial, problem: Problem, reply: Reply) -> dict[Name, Expected]:
        """What this reply is held to."""
        return {
            name: own.written_with(reply.precision[str(name)])
            if str(name) in reply.precision
            else own
            for name, own in problem.expected.items()
            if not (reply.forward_only and name.kind == "grad")
        }

    def measures(self, got: Tensors, expected: dict[Name, Expected]) -> list[Measure]:
        return judge(got, expected)

    def following(self, trial: Trial, problem: Problem, taps: Tensors) -> dict[Name, Expected]:
        """For a model: what each layer should give on the engine's own inputs to it."""
        raise NotImplementedError

    def work(self, trial: Trial) -> tuple[int, int]:
        """For the explorer: how many values the case's arrays hold, and what it costs to run."""
        raise NotImplementedError


def first_sound(
    trial: Trial, attempt: Callable[[np.random.Generator], Problem], attempts: int = ATTEMPTS
) -> Problem:
    """The first draw without a flaw. The choice rests on the oracle alone, never on an engine."""
    for number in range(attempts):
        problem = attempt(trial.generator(number))
        if problem.flaw is None or attempts == 1:
            return problem
    return replace(problem, flaw=f"in each of {attempts} draws, {problem.flaw}")


def reported_or_no_tap(reported: Tensors) -> Callable[[Name], bool]:
    return lambda name: name.kind not in TAPS or name in reported


def bluntness(trial: Trial, expected: Mapping[Name, Expected], finest: float = 0.5) -> str | None:
    for name, tensor in expected.items():
        if tensor.is_blunt(trial.precision, finest):
            return f"the budget of {name} is so wide that a wrong result would pass"
    return None


def _unrepeatable(
    first: np.ndarray, second: np.ndarray | None, expected: Expected, redraws: bool
) -> str | None:
    """With `redraws`, this is how a linear layer that draws new weights would show."""
    if second is None or first.tobytes() == second.tobytes():
        return None
    earlier = first.astype(np.float64)
    if reproduces(earlier, second, expected):
        return None
    if reproduces(2 * earlier, second, expected):
        return "the second of two identical calls gives twice the first: a buffer is not cleared"
    cause = "two identical calls give different results: it keeps state, or draws random numbers"
    return cause + audit_item(1) * redraws
