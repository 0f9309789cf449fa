"""Explains a model whose layers cannot be seen, by training the oracle with each known mistake."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance import cache
from conformance.examine import Observation
from conformance.judge import Expected, reproduces

CLEARLY = 30  # budgets off; past this step a curve is ruled by what the error has set in motion
MOST_CAUSES = 2  # more that fit equally well are no diagnosis


def explain_whole_model(observations: Sequence[Observation]) -> None:
    """The observations are of one engine and model, on different weights. A cause must fit all."""
    failing = [o for o in observations if o.finding.verdict == "fail"]
    for observation in failing:
        observation.finding.facts += _facts(observation)
    cause = _cause([o for o in observations if o.got]) if failing else None
    for observation in failing:
        if isinstance(cause, dict):
            observation.finding.convention = cause
        else:
            observation.finding.cause = cause


def _cause(observations: Sequence[Observation]) -> str | dict[str, Any] | None:
    """A sentence, or a convention."""
    curves = [np.array(o.finding.curve) for o in observations if o.finding.curve]
    if curves and all(len(c) > 1 and (c[:, 0] == c[0, 0]).all() and not _off(c)[0] for c in curves):
        return "the weights never move: the loss is the same at every step"

    exhibits = [(o, *exhibit) for o in observations if (exhibit := _exhibit(o))]
    if not any(o.finding.bad for o, *_ in exhibits):
        return None
    suspects = None
    for observation, tensor, steps in sorted(exhibits, key=lambda e: (not e[0].finding.bad, e[2])):
        causes, predicted = cache.ask(
            "whole_models.predict", observation.trial, tensor, steps, suspects
        )
        got, expected = observation.got[tensor], observation.trial.reference.expected[tensor]
        if observation.finding.curve and tensor == "loss":
            budget = np.array(observation.finding.curve)[:steps, 2]
            got, expected = got[:steps], Expected(expected.truth[:steps], budget)
        suspects = [n for n in causes if reproduces(predicted[n], got, expected)]
        if not suspects:
            return None
    fitting = [causes[number] for number in suspects or ()]
    if convention := next((cause for cause in fitting if isinstance(cause, dict)), None):
        return convention
    found = list(dict.fromkeys(fitting))
    return "; or ".join(found) if len(found) <= MOST_CAUSES else None


def _off(curve: np.ndarray, budgets: float = 1) -> np.ndarray:
    got, truth, budget = curve.T
    return ~(np.abs(got - truth) <= budgets * budget)


def _exhibit(observation: Observation) -> tuple[str, int] | None:
    """The tensor that a hypothesis must reproduce, and the steps that it takes to get there."""
    finding = observation.finding
    wrong = [m for m in finding.measures if not m.passed and m.problem is None]
    if gradient := next((m.name for m in wrong if m.name.startswith("grad.")), None):
        forward_is_right = (
            not _off(np.array(finding.curve))[0] if finding.curve else finding.tensor != "loss"
        )
        if forward_is_right and np.isfinite(observation.got[gradient]).all():
            return gradient, 0
    if not finding.curve:
        return None
    curve = np.array(finding.curve)
    clear = _off(curve, CLEARLY)
    steps = min(int(clear.argmax()) + 2, len(curve)) if clear.any() else len(curve)
    return ("loss", steps) if np.isfinite(curve[:steps]).all() else None


def _facts(observation: Observation) -> list[str]:
    finding = observation.finding
    if not finding.curve:
        return []
    off = _off(np.array(finding.curve))
    if off[0]:
        return ["the first loss is wrong: the fault is in forward, or in reading the weights"]
    gradients = [measure for measure in finding.measures if measure.name.startswith("grad.")]
    if wrong := [measure.name.removeprefix("grad.") for measure in gradients if not measure.passed]:
        return [
            f"{len(wrong)} of {len(gradients)} first gradients are wrong",
            f"going backward, the first is that of {wrong[0]}",
        ]
    where = (
        "the update, or in what is kept between steps" if gradients else "backward or the update"
    )
    still = [
        name.partition(".")[2]
        for name, weights in observation.got.items()
        if name.startswith(f"step{len(off)}.")
        and np.array_equal(
            weights, observation.trial.reference.arrays.get(f"param.{name.partition('.')[2]}", ())
        )
    ]
    first = f"the loss is right for {off.argmax()} step(s)" if off.any() else "the loss is right"
    return [f"{first}, so the fault is in {where}"] + (
        [f"never moved: {', '.join(still)}"] if still else []
    )
