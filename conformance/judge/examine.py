"""Gives one case to an engine, and judges the answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from backcheck.conformance.cache import cached
from backcheck.conformance.cases.changes import VALUES
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import Engine, EngineError, Reply, Unsupported
from backcheck.conformance.forms import form_of, problem_of
from backcheck.conformance.forms.base import Judgement, Problem
from backcheck.conformance.forms.layouts import expected_in, in_pytorch_layout
from backcheck.conformance.judge.measure import Measure, judge
from backcheck.conformance.judge.results import Finding, Reason, Verdict
from backcheck.oracle.budget import Expected
from backcheck.oracle.names import LOSS, Name, Tensors, of_kind
from backcheck.oracle.precision import is_float, largest

# Noise runs can only widen a budget. Within this share of the least one, a case needs none.
COMFORTABLE = 0.6
COARSE = 2e-3  # a relative error that the budgets of a whole model should show
FAR_OFF, FAR_OFF_IN_HALF = 3000, 30  # times the least budget


@dataclass(frozen=True)
class Layers:
    """A model's tensors, each judged on the inputs that its own layer had in the engine."""

    expected: Mapping[Name, Expected]
    got: Tensors
    measures: Sequence[Measure]


@dataclass(frozen=True)
class Observation:
    """A finding with the tensors behind it, which is all that the diagnosis gets to see."""

    trial: Trial
    finding: Finding
    problem: Problem = field(default_factory=lambda: Problem({}, {}))  # in the engine's layouts
    pytorch_inputs: Tensors = field(default_factory=dict)
    got: Tensors = field(default_factory=dict)
    cause: str | None = None  # where the comparison itself shows it
    reply: Reply | None = None
    error: EngineError | None = None
    layers: Layers | None = None
    is_quick: bool = False  # its budgets are the least ones, with no noise runs behind them


def examine(
    engine: Engine, trial: Trial, quick: bool = False, known: Mapping[Name, float] | None = None
) -> Observation:
    """With `quick`, a failure is against the least budget, and so is only a suspicion.

    `known` are the tensors that have failed in other cases, with their sizes there.
    """
    form, case = form_of(trial), trial.case
    starts_quick = form.has_quick_budgets and (quick or case.base is not None)
    in_pytorch = problem_of(trial, not starts_quick)
    problem = form.for_engine(trial, in_pytorch)
    seen = Observation(trial, _start(trial, problem), problem, in_pytorch.inputs)
    # In a coarse type, some of the listed cases are beyond what it can resolve.
    is_optional = case.base or (
        not trial.precision.is_plain and form.has_quick_budgets and not case.is_example
    )
    if problem.flaw and not is_optional:
        return _ended(seen, "error", "unsound", f"this case cannot be judged: {problem.flaw}")
    if problem.flaw:
        return _ended(seen, "unsupported", "unsound", problem.flaw)
    if case.extreme and largest_input(problem) > trial.convention("max_input"):
        return _ended(seen, "unsupported", "declined", "beyond max_input")
    try:
        replies = engine.run(form.calls(trial, problem))
    except Unsupported as reason:
        return _ended(seen, "unsupported", "declined", str(reason))
    except EngineError as error:
        return _without_answer(replace(seen, error=error), error)

    judgement = form.judge(trial, problem, replies)
    in_doubt = starts_quick and any(
        _is_in_doubt(trial, problem, own, known or {}) for own in judgement.measures
    )
    if in_doubt and not quick:
        problem = form.for_engine(trial, problem_of(trial, True))
        judgement = form.judge(trial, problem, replies)
    is_quick = starts_quick and (quick or not in_doubt)
    seen = judged(replace(seen, problem=problem, is_quick=is_quick), judgement, replies[0])
    if problem.taps and not quick and (seen.finding.bad or _is_coarse(trial, problem)):
        seen = layer_by_layer(engine, seen)
    return seen


def _is_coarse(trial: Trial, problem: Problem) -> bool:
    """Whether a kink, or rounding that grows from layer to layer, widens some gradient's budget."""
    return any(
        own.blurred
        or own.labels is not None
        or (trial.precision.is_plain and own.is_blunt(trial.precision, COARSE))
        for name, own in problem.expected.items()
        if name.kind == "grad"
    )


def known_wrong(observations: Sequence[Observation]) -> dict[Name, float]:
    failing = (
        own for own in observations if own.finding.verdict == "fail" and not own.finding.extreme
    )
    first = next(failing, None)
    wrong = (
        [own.name for own in first.finding.wrong if own.name in first.problem.expected]
        if first
        else []
    )
    return {name: first.problem.expected[name].size for name in wrong if first}


def _is_in_doubt(
    trial: Trial, problem: Problem, measure: Measure, known: Mapping[Name, float]
) -> bool:
    """Whether noise runs could change the verdict.

    They cannot if it is far off where it has failed before, on ordinary values that do not cancel.
    """
    if measure.share <= COMFORTABLE:
        return False
    far_off = measure.share > (FAR_OFF_IN_HALF if trial.precision.half else FAR_OFF)
    is_ordinary = not trial.case.extreme and (
        not trial.case.change or trial.case.change.kind not in VALUES
    )
    usual = known.get(measure.name, math.inf)
    own = problem.expected.get(measure.name)
    return not (far_off and is_ordinary and own and own.size > 0.01 * usual)


def largest_input(problem: Problem) -> float:
    """A mask of -inf counts as larger than any number."""
    arrays = [a.astype(float) for a in of_kind(problem.inputs, "input").values() if is_float(a)]
    return max((math.inf if np.isinf(a).any() else largest(a) for a in arrays), default=0.0)


def _start(trial: Trial, problem: Problem) -> Finding:
    case, arrays = trial.case, of_kind(problem.inputs, "input")
    words = [f"{name}[{','.join(map(str, array.shape))}]" for name, array in arrays.items()][:6]
    options = {**problem.options, "steps": case.steps}
    shown = [
        *trial.needs,
        *(case.options if trial.operation.is_users else ()),
        *["steps"] * bool(case.steps),
    ]
    words += [
        f"{n}={options.get(n, case.options.get(n))}"
        for n in shown
        if n != "layers" and options.get(n, 0) is not None
    ]
    inputs = ", ".join(words) + (f"; {case.change.words}" if case.change else "")
    size = sum(array.size for array in problem.inputs.values()) * max(case.steps, 1)
    finding = Finding(trial.id, trial.function, "pass", inputs, size, case.extreme, bool(case.base))
    return replace(finding, layer_ops=trial.layer_operations)


def _ended(seen: Observation, verdict: Verdict, reason: Reason | None, message: str) -> Observation:
    output = seen.error.output if seen.error else ""
    finding = replace(seen.finding, verdict=verdict, reason=reason, message=message, output=output)
    return replace(seen, finding=finding)


def _without_answer(seen: Observation, error: EngineError) -> Observation:
    """An engine may refuse a derived case, or be too slow for a large one. It may not crash."""
    case = seen.trial.case
    if case.refuses and error.raised:
        return seen
    is_large = case.base and math.prod(case.sizes.values()) > 8 * math.prod(
        case.base.sizes.values()
    )
    if case.base and (error.raised or error.exited or (error.hung and is_large)):
        return _ended(seen, "unsupported", "raised", str(error))
    return _ended(seen, "error", None, str(error))


def judged(seen: Observation, judgement: Judgement, reply: Reply) -> Observation:
    trial, expected, measures = seen.trial, seen.problem.expected, list(judgement.measures)
    seen = replace(seen, got=judgement.got, cause=judgement.cause, reply=reply)
    if trial.convention("inputs") == "unchanged":
        changed = (Name("changed", name) for name in reply.changed)
        measures += [Measure(name, math.inf, "the caller's array changed") for name in changed]
    wrong = [measure for measure in measures if not measure.passed]
    if not measures:
        message = "every budget is so wide that a wrong result would pass, or nothing comes out"
        return _ended(seen, "unsupported" if trial.case.base else "error", "unsound", message)
    if excuse := wrong and _excuse(trial, wrong, reply):
        return _ended(seen, "unsupported", "raised", excuse)

    finding = replace(
        seen.finding,
        verdict="fail" if wrong else "pass",
        measures=measures,
        unchecked=judgement.unchecked,
        notes=judgement.notes,
        resolutions={} if trial.case.base else _resolutions(trial, measures, expected),
    )
    if LOSS in expected and expected[LOSS].is_by_step and LOSS in seen.got:
        loss = form_of(trial).wanted(trial, seen.problem, reply)[LOSS]
        if seen.got[LOSS].shape == loss.truth.shape:
            finding = replace(
                finding, curve=np.stack([seen.got[LOSS], loss.truth, loss.max_budget], 1)
            )
    return replace(seen, finding=finding)


def _resolutions(
    trial: Trial, measures: Sequence[Measure], expected: Mapping[Name, Expected]
) -> dict[Name, float]:
    own = {m.name: expected[m.name] for m in measures if m.name in expected}
    return {n: e.resolution for n, e in own.items() if not e.is_zero(trial.precision)}


def _excuse(trial: Trial, wrong: Sequence[Measure], reply: Reply) -> str | None:
    """Two derived cases go beyond what every right engine must do."""
    change = trial.case.change
    if change and change.kind == "signs" and not any(math.isfinite(own.got) for own in wrong):
        return f"it gives NaN or infinity if {change.words}, which the example does not"
    if reply.filled and math.isnan(wrong[0].got) and trial.convention("buffers") == "zeroed":
        return f"it relies on the zeros in the buffer for {wrong[0].name}"
    return None


def layer_by_layer(engine: Engine, seen: Observation) -> Observation:
    """With an engine's own taps, no layer inherits an error and no ReLU is in doubt."""
    trial, form = seen.trial, form_of(seen.trial)
    shapes = {
        name: form.shape_for_engine(trial, name, own) for name, own in seen.problem.taps.items()
    }
    call = form.call(trial, seen.problem)
    try:
        (reply,) = engine.run([replace(call, shapes={**call.shapes, **shapes})])
    except (EngineError, Unsupported):
        return seen
    taps = {
        name: in_pytorch_layout(array, form.layout(trial, name))
        for name, array in reply.named(shapes).items()
        if array.shape == shapes[name]
    }
    if not taps:
        return seen
    following = _following(trial, Problem(seen.pytorch_inputs, {}, seen.problem.options), taps)
    expected = {n: expected_in(e, form.layout(trial, n)) for n, e in following.items()}
    got = reply.named(expected)
    measures = judge(got, {name: own for name, own in expected.items() if name in got})
    seen = replace(seen, layers=Layers(expected, got, measures))

    wrong = [measure for measure in measures if not measure.passed]
    if seen.finding.bad:  # it stands, unless a changed branch was all that was wrong
        is_excused = not wrong and not seen.cause and not any(m.problem for m in seen.finding.wrong)
        replaces = is_excused and any(own.kind == "activation" for own in taps)
    else:  # taps that mean something else in the engine than in the reference prove nothing
        forward = (own.name for own in wrong if own.name.kind in ("layer_input", "activation"))
        replaces = all(name in seen.problem.expected for name in forward)
    if not replaces:
        return seen
    finding = replace(
        seen.finding,
        verdict="fail" if wrong else "pass",
        measures=measures,
        resolutions=_resolutions(trial, measures, expected),
    )
    return replace(seen, finding=finding, problem=replace(seen.problem, expected=expected), got=got)


@cached
def _following(trial: Trial, problem: Problem, taps: Tensors) -> dict[Name, Expected]:
    return form_of(trial).following(trial, problem, taps)
