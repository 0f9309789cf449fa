"""One call of a function, and its backward pass if it has one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.common.errors import first_line
from backcheck.conformance.cases.draws import normal
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import PLAIN_CALL, Call, Reply
from backcheck.conformance.forms.base import (
    ATTEMPTS,
    FOR_CHANGES,
    Form,
    Judgement,
    Problem,
    bluntness,
    first_sound,
    reported_or_no_tap,
)
from backcheck.conformance.judge.measure import Measure, reproduces
from backcheck.oracle.blocks import rms
from backcheck.oracle.budget import Expected, finite
from backcheck.oracle.lazy import evaluate, expect, operators
from backcheck.oracle.names import DY, Name, Tensors, of_kind
from backcheck.oracle.precision import HALF, epsilon, in_dtype, is_float, largest, limits

EARLIER_DY = Name("earlier_dy")
NEGLIGIBLE = 1e-4  # beside its size in the example: the noise of a tensor whose truth vanishes


class CallForm(Form):
    has_quick_budgets = takes_derived_cases = True
    memory_changes = ("dirty-buffers", "second-call")
    optional_parts = {"backward": lambda name: name.kind == "grad"}  # noqa: RUF012

    def arguments(self, trial: Trial) -> list[str]:
        operation = trial.operation
        absent = [*operation.options, *operation.left_out(trial.options)]
        absent += ["bias"] * _has_no_bias(trial)
        return [name for name in operation.arrays if name not in absent]

    def problem(self, trial: Trial, thorough: bool) -> Problem:
        is_users = trial.operation.is_users
        attempts = ATTEMPTS if trial.precision.is_plain else 3
        attempts = attempts if thorough and not is_users else 1
        try:
            if trial.case.base:
                return self._derived(trial, thorough)
            return first_sound(trial, lambda rng: self._listed(trial, rng, thorough), attempts)
        except Exception as error:  # a reference may refuse sizes or values in any way
            if not (is_users or trial.case.base):
                raise
            return Problem({}, {}, flaw=f"the reference raises {first_line(error)}")

    def inputs(self, trial: Trial, rng: np.random.Generator) -> Problem:
        """Those of forward."""
        operation, change = trial.operation, trial.case.change
        drawn = operation.draw(trial.case, rng, trial.declared_dtype)
        arrays = {
            n: a for n, a in drawn.arrays.items() if n.of != "bias" or not _has_no_bias(trial)
        }
        if change:
            changed = change.applied(arrays, trial.generator(FOR_CHANGES))
            arrays = _with_targets_unmasked(trial, arrays, changed) if change.is_mask else changed
        logits = arrays.get(Name("input", "logits"), np.empty(0))
        options = {**trial.options, **drawn.options}
        return Problem(arrays, {}, options, drawn.strides, classes=(logits.shape or [0])[-1])

    def computation(self, trial: Trial, problem: Problem, **changed: Any) -> evaluate.Computation:
        options = {**problem.options, **trial.formula(trial.operation), **changed}
        return trial.operation.computation(problem.inputs, options)

    def _with_upstream(self, trial: Trial, problem: Problem, rng: np.random.Generator) -> Problem:
        operation, upstream = trial.operation, {}
        if operation.form != "layer":
            return problem
        found = expect.truth_of(self.computation(trial, problem), problem.inputs, trial.precision)
        for name in filter(operation.gets_gradient, of_kind(found, "output")):
            shape = found[name].shape
            dy = trial.case.draws.get("dy", normal())(rng, shape)
            if not shape:
                is_free = operation.is_users or trial.convention("loss_dy") == "any"
                dy = np.array(rng.choice([-1, 1]) * rng.uniform(1.5, 3) if is_free else 1.0)
            dtype = operation.result_dtype(name, trial.declared_dtype)
            upstream[name.as_kind("dy")] = in_dtype(dy, dtype or trial.precision.storage)
        if trial.case.change and trial.case.change.target in upstream:
            upstream = trial.case.change.applied(upstream, rng)
        return replace(problem, inputs=problem.inputs | upstream)

    def _expected(
        self,
        trial: Trial,
        problem: Problem,
        rng: np.random.Generator,
        thorough: bool,
        floors: dict[Name, float] | None = None,
    ) -> dict[Name, Expected]:
        computation, precision = self.computation(trial, problem), trial.precision
        if not thorough:
            return expect.at_least(computation, problem.inputs, precision)
        others = [self.computation(trial, problem, **own) for own in trial.operation.also_right]
        return expect.expect(computation, problem.inputs, precision, rng, floors, others)

    def _listed(self, trial: Trial, rng: np.random.Generator, thorough: bool) -> Problem:
        problem = self.inputs(trial, rng)
        if trial.case.refuses:
            return problem
        problem = self._with_upstream(trial, problem, rng)
        problem = replace(problem, expected=self._expected(trial, problem, rng, thorough))
        if trial.case.promise == ("gradients", "accumulated"):
            flaw = bluntness(trial, problem.expected)
            return replace(self._after_an_earlier_backward(trial, problem, rng), flaw=flaw)
        if trial.operation.is_users or not thorough:  # for a user's example, see `judge.confirm`
            return replace(problem, taps=trial.operation.taps(problem.inputs, problem.options))
        flaw = bluntness(trial, problem.expected)
        return replace(problem, flaw=flaw or _out_of_range(trial, problem.inputs, problem.expected))

    def _after_an_earlier_backward(
        self, trial: Trial, problem: Problem, rng: np.random.Generator
    ) -> Problem:
        """A program cannot run that pass, so its gradients are given as inputs too."""
        dy = in_dtype(rng.normal(size=problem.inputs[DY].shape), trial.precision.storage)
        earlier = self._expected(
            trial, replace(problem, inputs=problem.inputs | {DY: dy}), rng, True
        )
        inputs, expected = problem.inputs | {EARLIER_DY: dy}, dict(problem.expected)
        for name in (Name("grad", array) for array in trial.operation.parameters):
            if name in expected:
                inputs[name] = in_dtype(earlier[name].truth, trial.precision.storage)
                expected[name] = expected[name].plus(earlier[name])
        summed = {name: own for name, own in expected.items() if name in inputs}
        rest = {name: own.unjudged() for name, own in expected.items() if name not in summed}
        return replace(problem, inputs=inputs, expected=summed | rest)

    def _derived(self, trial: Trial, thorough: bool) -> Problem:
        rng = trial.generator()
        problem = self._with_upstream(trial, self.inputs(trial, rng), rng)
        expected = self._expected(trial, problem, rng, False)
        if flaw := _out_of_range(trial, problem.inputs, expected):
            return replace(problem, flaw=flaw)
        if not thorough:
            return replace(problem, expected=expected)
        expected = self._expected(trial, problem, rng, True, _floors(trial, expected))
        sharp = {
            name: own.unjudged() if own.blurred or own.is_blunt(trial.precision) else own
            for name, own in expected.items()
        }
        return replace(problem, expected=sharp)

    def call(self, trial: Trial, problem: Problem, **options: Any) -> Call:
        if self.layout(trial, Name("input", "momentum")) == "old":
            options["momentum"] = 1 - problem.options["momentum"]
        if "reduction" in trial.operation.opt_in and problem.options["reduction"] == "batch_mean":
            options["reduction"] = "mean"  # the declaration says what the engine means by that
        options |= dict.fromkeys(trial.operation.left_out(problem.options))
        call = super().call(trial, problem, **options)
        return replace(call, skip_backward=has_no_backward(trial, call.options))

    def wanted(self, trial: Trial, problem: Problem, reply: Reply) -> dict[Name, Expected]:
        forward_only = reply.forward_only or has_no_backward(trial, problem.options)
        promised = trial.case.promise == ("gradients", "accumulated")
        expected = super().wanted(
            trial, problem, replace(reply, forward_only=forward_only and not promised)
        )
        for name, own in expected.items():
            if name.kind == "grad" and trial.operation.is_users and own.is_zero(trial.precision):
                expected[name] = replace(own, optional=True)  # no gradient is a zero gradient
        # A reference may work in place on an input that it differentiates. A kernel need not.
        return {
            name: own
            for name, own in expected.items()
            if name.kind != "state"
            or name.as_kind("grad") not in problem.expected
            or name.as_kind("input") not in problem.inputs
            or not np.array_equal(
                reply.tensors.get(str(name), ()), problem.inputs[name.as_kind("input")]
            )
        }

    def judge(self, trial: Trial, problem: Problem, replies: Sequence[Reply]) -> Judgement:
        if trial.case.refuses:
            accepted = Measure(
                Name("property", "refusal"), math.inf, "it should have raised an error"
            )
            return Judgement([accepted], {}, cause=f"it accepts {trial.case.refuses}")
        judgement = super().judge(trial, problem, replies)
        judgement = self._with_plain_call(trial, problem, replies[0], judgement)
        for name in (
            m.name for m in judgement.measures if not m.passed and m.name in problem.inputs
        ):
            own = problem.expected[name]
            if reproduces(own.truth - problem.inputs[name], judgement.got.get(name), own):
                cause = (
                    "the second backward overwrites the gradient of the first; it should accumulate"
                )
                judgement = replace(judgement, cause=cause)
        if trial.operation.is_users and not any(name.kind == "grad" for name in problem.expected):
            judgement = replace(judgement, unchecked=["backward"])
        return _with_dtypes_checked(trial, judgement, replies[0].strict_dtypes)

    def _with_plain_call(
        self, trial: Trial, problem: Problem, reply: Reply, judgement: Judgement
    ) -> Judgement:
        tensors = reply.tensors
        plain = {n: tensors[key] for n in judgement.got if (key := PLAIN_CALL + str(n)) in tensors}
        if not plain or not all(measure.passed for measure in judgement.measures):
            return judgement
        measures = self.measures(judgement.got | plain, self.wanted(trial, problem, reply))
        if all(measure.passed for measure in measures):
            return judgement
        cause = "it is right while it is differentiated, and wrong in a plain call"
        return replace(judgement, measures=measures, got=judgement.got | plain, cause=cause)

    def following(self, trial: Trial, problem: Problem, taps: Tensors) -> dict[Name, Expected]:
        tapped = trial.operation.tapped(problem.inputs, problem.options)
        arrays, rng = problem.inputs | taps, trial.generator()
        return expect.expect(
            tapped, arrays, trial.precision, rng, is_judged=reported_or_no_tap(taps)
        )

    def work(self, trial: Trial) -> tuple[int, int]:
        problem = self.inputs(trial, trial.generator())
        with operators.Trace() as trace:
            found = expect.truth_of(
                self.computation(trial, problem), problem.inputs, trial.precision
            )
        arrays = [*of_kind(problem.inputs, "input").values(), *found.values()]
        return sum(array.size for array in arrays), trace.work


def has_no_backward(trial: Trial, options: Any) -> bool:
    return options.get("training") is False and trial.convention("eval_backward") == "absent"


def _has_no_bias(trial: Trial) -> bool:
    return "biases" in trial.operation.conventions and trial.convention("biases") == "absent"


def _with_targets_unmasked(trial: Trial, before: Tensors, masked: Tensors) -> Tensors:
    """The class that a row is to predict keeps its logit, or the loss would be infinite."""
    assert trial.case.change and trial.case.change.target
    name = trial.case.change.target
    for other, targets in before.items():
        if other.of in trial.operation.indices and targets.shape == before[name].shape[:-1]:
            is_target = targets[..., None] == np.arange(before[name].shape[-1])
            masked = masked | {name: np.where(is_target, before[name], masked[name])}
    return masked


def _out_of_range(trial: Trial, inputs: Tensors, expected: dict[Name, Expected]) -> str | None:
    """Infinities are allowed only where they are put in on purpose."""
    change, storage = trial.case.change, trial.precision.storage
    on_purpose = change is not None and (change.is_mask or change.kind == "unread-nan")
    coarsest = trial.precision.coarsest
    top = min(float(limits(name).max) for name in (storage, coarsest)) / 2
    floats = [array.astype(np.float64) for array in inputs.values() if is_float(array)]
    if any(largest(array) > top or np.isposinf(array).any() for array in floats):
        return f"{coarsest} cannot hold its inputs"
    for name, own in expected.items():
        fits = np.abs(own.truth) <= top
        if not fits.all() and not (on_purpose and (fits | np.isneginf(own.truth)).all()):
            return f"the true {name} is not a finite {coarsest}"
    return None


def _floors(trial: Trial, quick: dict[Name, Expected]) -> dict[Name, float]:
    """Right code is often exact only in absolute terms, as a sigmoid by way of tanh is at -20.

    So where other values or sizes make a result shrink, it keeps the rounding of the example's.
    """
    assert trial.case.base is not None
    usual, change, floors = _usual_sizes(trial.of(trial.case.base)), trial.case.change, {}
    other_values = change is not None and change.target is not None and change.target.kind != "dy"
    eps = epsilon(trial.precision.inner)
    for name, own in quick.items():
        size = usual.get(name, 0.0)
        if own.size < 1e-9 * size:
            floors[name] = max(NEGLIGIBLE, eps) * size
        elif other_values and own.size < size:
            floors[name] = eps * size * (0.29 if trial.precision.half else 1)
    return floors


def _usual_sizes(example: Trial) -> dict[Name, float]:
    form, rng = CallForm(), example.generator()
    problem = form._with_upstream(example, form.inputs(example, rng), rng)
    truth = expect.truth_of(form.computation(example, problem), problem.inputs, example.precision)
    return {name: rms(finite(value)) for name, value in truth.items() if is_float(value)}


def _with_dtypes_checked(trial: Trial, judgement: Judgement, strict: bool) -> Judgement:
    """NumPy code widens float32 by accident all the time, and a loss is often kept in float32."""
    measures, notes = list(judgement.measures), []
    for number, measure in enumerate(measures):
        got = judgement.got.get(measure.name)
        dtype = trial.operation.result_dtype(measure.name, trial.declared_dtype)
        if got is None or dtype is None or not measure.passed or got.dtype.name == dtype:
            continue
        problem = f"its dtype is {got.dtype.name}, not {dtype}"
        if got.ndim and (strict or dtype in HALF):
            measures[number] = Measure(measure.name, math.inf, problem)
        elif got.ndim or strict:
            notes.append(f"{measure.name}: {problem}")
    return replace(judgement, measures=measures, notes=notes)
