"""A free-running training curve, with a budget for each step.

Errors grow along a curve at a rate that no fixed tolerance foresees. The budget is therefore how
far the oracle's own runs stray when their first weights are moved by a few rounding errors.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import Call, Reply
from backcheck.conformance.engines.driver import is_snapshot
from backcheck.conformance.forms.base import ATTEMPTS, Problem
from backcheck.conformance.forms.model import ModelForm, is_at_a_kink, one_step
from backcheck.conformance.forms.network import draw_model, model_of, training_of
from backcheck.oracle.blocks import rms
from backcheck.oracle.budget import SAFETY, TINY, Expected, Noise
from backcheck.oracle.lazy import expect, models, operators
from backcheck.oracle.names import LOSS, SNAPSHOTS, Name, Tensors
from backcheck.oracle.precision import Precision, epsilon, in_dtype

PAIRS = 3  # of perturbed runs
PERTURBATION = 8  # in machine epsilons: a relative 2⁻²⁰ in float32
KINK_MARGIN = 32  # in machine epsilons too
HALF_PERTURBATION = 0.25  # just enough for the weights to round differently
HALF_SAFETY = 4  # in place of SAFETY: the runs already round at every step that an engine could
SEARCH_WORK = 2e9  # spent at most on looking for a draw that stays clear of kinks
WORK_OF_A_WEIGHT = 10  # its gradient and its update, in one step


class CurveForm(ModelForm):
    optional_parts = {  # noqa: RUF012
        "first gradients": lambda name: name.kind == "grad",
        "weights along the curve": lambda name: name.kind == "weights",
    }

    def problem(self, trial: Trial, thorough: bool) -> Problem:
        model, keywords, steps = model_of(trial), training_of(trial), trial.case.steps
        rng, problem = _clearest_draw(trial)
        precision, kept = trial.precision, _snapshot_steps(trial)
        truth = run_curve(model, problem.inputs, "float64", steps, kept, **keywords)
        losses, runs = truth.pop(LOSS), []
        noise = {name: _noise_of(name, own, keywords, precision) for name, own in truth.items()}
        for start, own in _perturbed(trial, problem.inputs, keywords, rng):
            run = run_curve(
                model, start, precision.half or precision.storage, steps, kept, rng=rng, **own
            )
            runs.append(run.pop(LOSS))
            for name, end in run.items():
                param = Name("param", name.of)
                # In half precision, the move of a run's first weights could hide the whole update.
                is_moved = precision.half and name.kind == "weights"
                noise[name].add(end - (start[param] - problem.inputs[param]) if is_moved else end)
        expected = {LOSS: _loss_budget(trial, losses, runs)} | problem.expected
        expected |= _state_budgets(noise, precision)
        expected = {name: replace(own, optional=name != LOSS) for name, own in expected.items()}
        return replace(problem, expected=expected, flaw=_flaw(expected[LOSS]))

    def calls(self, trial: Trial, problem: Problem) -> list[Call]:
        return [self.call(trial, problem)]

    def wanted(self, trial: Trial, problem: Problem, reply: Reply) -> dict[Name, Expected]:
        return super().wanted(trial, problem, replace(reply, forward_only=False))


def run_curve(
    model: models.Model,
    arrays: Tensors,
    dtype: str,
    steps: int,
    kept: Container[int] = (),
    **keywords: Any,
) -> Tensors:
    """The losses, and the weights and the optimizer's state after the steps that are `kept`."""
    losses = []
    snapshots: Tensors = {}
    training = islice(model.train(arrays, dtype, **keywords), steps)
    for step, (loss, state) in enumerate(training, start=1):
        losses.append(loss)
        for name, tensor in state.items() if step in kept else ():
            snapshots[name._replace(number=step)] = tensor.numpy(force=True).copy()
    return {LOSS: np.array(losses), **snapshots}


def _is_whole_run(trial: Trial) -> bool:
    return trial.case.batch is not None and trial.case.batch.is_whole_run


def _snapshot_steps(trial: Trial) -> list[int]:
    steps = trial.case.steps
    every = [step for step in range(1, steps + 1) if is_snapshot(step, steps)]
    return every[-1:] if _is_whole_run(trial) else every


def _first_gradients(trial: Trial, problem: Problem) -> dict[Name, Expected]:
    if not _is_whole_run(trial):
        return {}
    held = {name: in_dtype(a, trial.precision.storage) for name, a in problem.inputs.items()}
    first = one_step(trial, held, trial.generator())
    return {name: own for name, own in first.items() if name.kind == "grad"}


def _clearest_draw(trial: Trial) -> tuple[np.random.Generator, Problem]:
    """The draw that stays clear of every kink for longest, which gives the tightest budget.

    It comes with its first gradients, where those are judged, and they should be clear too.
    """
    for draw in islice(_draws_by_clearness(trial), 4):
        rng, problem = draw
        first = _first_gradients(trial, problem)
        if not is_at_a_kink(first):
            break
    return rng, replace(problem, expected=first)


def _draws_by_clearness(trial: Trial) -> Iterator[tuple[np.random.Generator, Problem]]:
    """A large batch is never clear for long. Its perturbed runs show what a branch costs."""
    rng, steps = trial.generator(), trial.case.steps
    problem = draw_model(trial, rng)
    if not trial.layers:  # a module has only its own weights
        yield rng, problem
        return
    with operators.Trace() as trace:
        computation = model_of(trial).computation(problem.inputs)
        expect.truth_of(computation, problem.inputs, trial.precision)
    work = trace.work + WORK_OF_A_WEIGHT * sum(a.size for a in problem.inputs.values())
    is_hopeless = trial.precision.half or work * steps > SEARCH_WORK
    if training_of(trial)["frozen"] or not trace.branches or is_hopeless:
        yield rng, problem
        return
    others, survived = [], []
    for number in range(ATTEMPTS):
        rng = trial.generator(number)
        problem = draw_model(trial, rng)
        survived.append(_clear_steps(trial, problem.inputs, rng))
        if survived[-1] == steps:
            yield rng, problem
        else:
            others.append((survived[-1], rng, problem))
        hopeless = number >= 5 and np.mean(survived) < steps / 12
        if hopeless or sum(survived) * work > SEARCH_WORK:
            break
    yield from (draw[1:] for draw in sorted(others, key=lambda draw: -draw[0]))


def _clear_steps(trial: Trial, arrays: Tensors, rng: np.random.Generator) -> int:
    """Until a branch changes, a run lies halfway between two that start on either side of it."""
    eps, model = trial.precision.eps, model_of(trial)
    starts = [arrays, *_opposite(trial, arrays, KINK_MARGIN * eps, rng)]
    runs = zip(
        *(model.train(start, "float64", **training_of(trial)) for start in starts), strict=True
    )
    for step, ((middle, _), (one, _), (other, _)) in enumerate(islice(runs, trial.case.steps)):
        if not abs(one + other - 2 * middle) <= max(eps / 8, 1e-14) * abs(middle):
            return step
    return trial.case.steps


def _opposite(
    trial: Trial, arrays: Tensors, share: float, rng: np.random.Generator
) -> list[Tensors]:
    """Of a value that is near a kink, one of these two takes each branch."""
    params = {
        name: arrays[name].astype(np.float64) for name in model_of(trial).learning(list(arrays))
    }
    moves = {
        name: rng.choice([-share, share], array.shape) * array for name, array in params.items()
    }
    return [arrays | {n: params[n] + sign * move for n, move in moves.items()} for sign in (1, -1)]


def _perturbed(
    trial: Trial, arrays: Tensors, keywords: dict[str, Any], rng: np.random.Generator
) -> Iterator[tuple[Tensors, dict[str, Any]]]:
    precision = trial.precision
    optimizer, eps = keywords["optimizer"], epsilon("float32") if precision.half else precision.eps
    share = HALF_PERTURBATION * precision.eps if precision.half else PERTURBATION * eps
    # Rounding β₂ moves each of Adam's steps by up to ε / (1 - β₂), all in the same direction.
    decays = (optimizer[name] for name in ("beta2", "alpha", "rho") if name in optimizer)
    drift = sum(eps / (1 - decay) / SAFETY for decay in decays)
    for _ in range(PAIRS):
        for sign, moved in zip((1, -1), _opposite(trial, arrays, share, rng), strict=True):
            rate = optimizer["lr"] * (1 + sign * drift)
            yield moved, keywords | {"optimizer": optimizer | {"lr": rate}}


def _noise_of(
    name: Name, truth: np.ndarray, keywords: dict[str, Any], precision: Precision
) -> Noise:
    if precision.half:
        precision = Precision(budget_factor=precision.budget_factor * HALF_SAFETY / SAFETY)
    noise = Noise(truth.astype(precision.storage), precision)  # its budget is far wider than that
    if name.kind == "v":  # rounding β₂ moves all of it
        noise.add(truth * (1 + precision.eps / (1 - keywords["optimizer"]["beta2"]) / SAFETY))
    return noise


def _state_budgets(noise: dict[Name, Noise], precision: Precision) -> dict[Name, Expected]:
    """A gradient that is zero by its formula leaves only rounding in m and v, of any size."""
    sizes = {name: rms(own.truth) for name, own in noise.items() if name.kind != "weights"}
    largest = {
        kind: max((s for n, s in sizes.items() if n.kind == kind), default=0) for kind in SNAPSHOTS
    }
    power = {"weights": 1, "m": 1, "v": 2}
    return {
        name: own.expected(largest[name.kind] * (SAFETY * precision.eps) ** power[name.kind])
        for name, own in noise.items()
    }


def _loss_budget(trial: Trial, losses: np.ndarray, runs: list[np.ndarray]) -> Expected:
    stray, last_place = (
        np.abs(np.array(runs) - losses).max(axis=0),
        trial.precision.eps * abs(losses),
    )
    if trial.precision.half:  # the runs keep the loss in float32, which an engine need not do
        budget = HALF_SAFETY * np.maximum.accumulate(stray + TINY) + last_place
    else:
        budget = SAFETY * (np.maximum.accumulate(np.maximum(stray, last_place)) + TINY)
    return Expected(losses, budget).times(trial.precision.budget_factor)


def _flaw(loss: Expected) -> str | None:
    if not np.isfinite(loss.max_budget).all():
        return "training diverges in PyTorch too; try a lower learning rate"
    if (np.abs(loss.truth - loss.truth[0]) <= loss.max_budget).all():
        return "the loss moves by less than its budget, so a model that never learns would pass"
    return None
