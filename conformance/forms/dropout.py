"""Dropout is judged by its properties, since no engine shares PyTorch's random stream."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue.activations import NEVER_ZERO
from backcheck.conformance.engines.base import Call, Reply
from backcheck.conformance.forms.base import Form, Judgement, Problem
from backcheck.conformance.forms.call import has_no_backward
from backcheck.conformance.judge.measure import Measure, judge, reproduces
from backcheck.oracle.budget import Expected, within_noise
from backcheck.oracle.names import DY, OUTPUT, Name, Tensors
from backcheck.oracle.precision import in_dtype

SIGMAS = 6.5  # a right engine strays further in fewer than one of 10^10 statistics
X, GRAD = Name("input", "x"), Name("grad", "x")
RATE, INDEPENDENT, FRESH, AT_ZEROS = (
    Name("property", words)
    for words in (
        "drop rate",
        "independent values",
        "fresh mask",
        "drop rate of the gradient where x is 0",
    )
)


class DropoutForm(Form):
    def arguments(self, trial: Trial) -> list[str]:
        return ["x"]

    def problem(self, trial: Trial, thorough: bool) -> Problem:
        rng = trial.generator()
        x = trial.operation.draw(trial.case, rng, trial.declared_dtype).arrays[X]
        dy = in_dtype(NEVER_ZERO(rng, x.shape), trial.precision.storage)
        shape_only = Expected(np.zeros(x.shape, bool), np.zeros(()))
        return Problem({X: x, DY: dy}, {OUTPUT: shape_only, GRAD: shape_only}, trial.options)

    def calls(self, trial: Trial, problem: Problem) -> list[Call]:
        """A case that needs `training` at its default has a call in eval mode in between."""
        between = [{"training": False}] * ("training" in trial.case.needs)
        calls = [self.call(trial, problem, **options) for options in [{}, *between, {}]]
        return [replace(own, skip_backward=has_no_backward(trial, own.options)) for own in calls]

    def judge(self, trial: Trial, problem: Problem, replies: Sequence[Reply]) -> Judgement:
        """That of the first call that fails, or else of the last."""
        masks: list[np.ndarray] = []
        x = problem.inputs[X]
        zeros = int((x[..., 0] == 0).sum())  # the rows at the start that are all zeros
        for call, reply in zip(self.calls(trial, problem), replies, strict=True):
            p, training, got = (
                call.options["p"],
                call.options["training"],
                reply.named([OUTPUT, GRAD]),
            )
            forward_only = reply.forward_only or call.skip_backward
            random = training and p > 0 and OUTPUT in got and got[OUTPUT].shape == x.shape
            kept = got[OUTPUT] != 0 if random else np.ones(x.shape, bool)
            found = _statistics(kept[zeros:], p, masks) if random else []
            if random and zeros and got.get(GRAD, np.empty(0)).shape == x.shape:
                kept[:zeros] = got[GRAD][:zeros] != 0  # where x is 0, only backward shows the mask
                found.append(replace(_statistics(kept[:zeros], p, [])[1], name=AT_ZEROS))
            scale = (1 / (1 - p) if training else 1) * (1 - p if _scales_in_eval(trial) else 1)
            expected = _passing(trial, problem, kept * scale, forward_only)
            found += judge(got, expected)
            if wrong := next((measure for measure in found if not measure.passed), None):
                after_eval = bool(masks) and training and len(replies) == 3
                cause = _cause(problem, wrong, got, expected, kept, training, after_eval)
                return Judgement(found, got, cause=cause)
            masks += [kept[zeros:]] if random else []
        return Judgement(found, got, ["backward"] * forward_only)


def _scales_in_eval(trial: Trial) -> bool:
    return bool(trial.convention("dropout_scaling") == "eval")


def _passing(
    trial: Trial, problem: Problem, factor: np.ndarray, forward_only: bool
) -> dict[Name, Expected]:
    sources = {OUTPUT: X} if forward_only else {OUTPUT: X, GRAD: DY}
    truths = {
        name: problem.inputs[source].astype(float) * factor for name, source in sources.items()
    }
    return {name: within_noise(truth, [], trial.precision) for name, truth in truths.items()}


def _statistics(kept: np.ndarray, p: float, earlier: list[np.ndarray]) -> list[Measure]:
    def near(name: Name, got: float, want: float, variance: float) -> Measure:
        budget = SIGMAS * math.sqrt(variance / kept.size)
        return Measure(name, abs(got - want) / budget, None, (), got, want)

    def correlation(name: Name, others: list[np.ndarray]) -> Measure:
        centred = kept - kept.mean()
        products = [np.mean(centred * (other - other.mean())) for other in others]
        return near(name, float(max(products, key=abs)) / (p * (1 - p)), 0, 1)

    found = [correlation(INDEPENDENT, [np.roll(kept, 1, axis) for axis in range(kept.ndim)])]
    found.append(near(RATE, 1 - float(kept.mean()), p, p * (1 - p)))
    return found + ([correlation(FRESH, earlier)] if earlier else [])


def _cause(
    problem: Problem,
    wrong: Measure,
    got: Tensors,
    expected: dict[Name, Expected],
    kept: np.ndarray,
    training: bool,
    after_eval: bool,
) -> str | None:
    p = problem.options["p"]
    if wrong.name == RATE:
        if kept.all():
            return (
                "dropout stays off after an eval-mode forward"
                if after_eval
                else "nothing is dropped"
            )
        swapped = _statistics(kept, 1 - p, [])[1].passed
        return (
            "it keeps a share p of the values, where it should drop that share" if swapped else None
        )
    if wrong.name == INDEPENDENT:
        shared = any((kept == kept.take([0], axis)).all() for axis in range(kept.ndim))
        return (
            "one random draw is shared along an axis; each value needs its own" if shared else None
        )
    if wrong.name == AT_ZEROS:
        is_right_elsewhere = reproduces(expected[GRAD].truth, got[GRAD], expected[GRAD])
        cause = "backward takes every zero of the output for a dropped value"
        return cause if wrong.got == 1 and is_right_elsewhere else None
    if wrong.name == FRESH:
        return "the mask is the same in every call, as if seeded anew" if wrong.got > 0.9 else None
    if wrong.name not in got or got[wrong.name].shape != kept.shape or p == 0:
        return None

    values = problem.inputs[X if wrong.name == OUTPUT else DY].astype(np.float64)
    own = got[wrong.name] != 0
    side = "values" if wrong.name == OUTPUT else "gradients"
    hypotheses: dict[str, np.ndarray | float] = {
        f"kept {side} are divided by p, not by 1 - p": kept / p,
        f"kept {side} are not scaled by 1/(1 - p)": kept * 1.0,
        f"kept {side} are multiplied by 1 - p, not divided by it": kept * (1 - p),
        "backward does not apply the forward's mask": 1 / (1 - p),
        "backward passes dy through, with neither mask nor scale": 1.0,
        "backward uses another mask than forward did": own / (1 - p)
        if 0 < own.mean() < 1
        else np.nan,
    }
    if not training:
        hypotheses = {
            f"{side} are still scaled by 1/(1 - p) in eval mode": 1 / (1 - p),
            f"{side} are still scaled by 1 - p in eval mode": 1 - p,
            f"{side} are still dropped in eval mode": own / (1 - p),
        }
    fitting = [
        cause
        for cause, factor in hypotheses.items()
        if reproduces(values * factor, got[wrong.name], expected[wrong.name])
    ]
    return "; or ".join(fitting) or None
