"""Explains a model whose layers cannot be seen, by training the oracle with each known mistake."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from backcheck.conformance import cache
from backcheck.conformance.examine import Observation
from backcheck.conformance.judge import Expected, reproduces

TELLING = 4  # budgets off; nearer than this, the right formula would fit as well as a wrong one
CLEARLY = 30  # budgets off; past this step a curve is ruled by what the error has set in motion
SHORTEST = 4  # steps that a hypothesis must reproduce
MOST_CAUSES = 2  # more that fit equally well are no diagnosis


def explain_whole_model(observations: Sequence[Observation]) -> None:
    """The observations are of one engine and model, on different weights. A cause must fit all."""
    failing = [o for o in observations if o.finding.verdict == "fail"]
    cause = _cause([o for o in observations if o.got]) if failing else None
    for observation in failing:
        if isinstance(cause, dict):
            observation.finding.convention = cause
        else:
            observation.finding.cause = cause
            observation.finding.facts += [] if cause else _facts(observation)


def _cause(observations: Sequence[Observation]) -> str | dict[str, Any] | None:
    """A sentence, or a convention."""
    curves = [np.array(o.finding.curve) for o in observations if o.finding.curve]
    if curves and all(len(c) > 1 and (c[:, 0] == c[0, 0]).all() and not _off(c)[0] for c in curves):
        return "the weights never move: the loss is the same at every step"

    late = [np.stack([c[:-1, 0], c[1:, 1], c[1:, 2]], axis=1) for c in curves]
    if curves and not any(_off(curve).any() for curve in late):
        return "each loss is taken after its step's update, not before it"
    if any(not np.isfinite(curve[:2, 0]).all() for curve in curves):
        return None  # many a mistake gives NaN, so NaN tells nothing

    # A mistaken curve was not drawn clear of kinks, so it is followed no further than is needed.
    reach = max(SHORTEST, min((_steps_to(curve, CLEARLY) + 1 for curve in curves), default=0))
    exhibits = [(o, *exhibit) for o in observations for exhibit in _exhibits(o, reach)]
    fitting = _fitting(exhibits)
    if convention := next((cause for cause in fitting if isinstance(cause, dict)), None):
        return convention
    if not fitting and len(curves) > 1 and any(_off(curve, TELLING)[0] for curve in curves):
        # A wrong forward seldom has the backward that belongs to it, so only first losses fit.
        fitting = _fitting([(o, "loss", 1) for o in observations if o.finding.curve])
    found = list(dict.fromkeys(cause for cause in fitting if isinstance(cause, str)))
    return "; or ".join(found) if 0 < len(found) <= MOST_CAUSES else None


def _fitting(exhibits: list[tuple[Observation, str, int]]) -> list[Any]:
    """The hypotheses that reproduce every exhibit, of which some must show a failure."""
    shares = [m.share for o, name, _ in exhibits for m in o.finding.measures if m.name == name]
    if max(shares, default=0) < TELLING:
        return []
    exhibits.sort(key=lambda e: (not e[0].finding.bad, e[2], -(e[0].finding.share or 0)))
    suspects = None
    for observation, tensor, steps in exhibits:
        trial, got = observation.trial, observation.got[tensor]
        causes, predicted = cache.ask("whole_models.predict", trial, tensor, steps, suspects)
        expected = trial.reference.expected[tensor]
        if steps:
            got, truth, budget = np.array(observation.finding.curve)[:steps].T
            expected = Expected(truth, budget)
        suspects = [number for number in causes if reproduces(predicted[number], got, expected)]
        if not suspects:
            return []
    # Two mistakes that give the very same numbers are one mistake in other words.
    distinct: dict[bytes, Any] = {}
    for number in suspects or ():
        distinct.setdefault(predicted[number].tobytes(), causes[number])
    return list(distinct.values())


def _off(curve: np.ndarray, budgets: float = 1) -> np.ndarray:
    got, truth, budget = curve.T
    return ~(np.abs(got - truth) <= budgets * budget)


def _steps_to(curve: np.ndarray, budgets: float) -> int:
    """Up to the first step that is off by so many budgets, or else to the end."""
    return int(np.append(_off(curve, budgets)[:-1], True).argmax()) + 1


def _exhibits(observation: Observation, reach: int) -> list[tuple[str, int]]:
    """Each a tensor that a hypothesis must reproduce, and the steps that it takes to get there.

    Short stretches of a curve come before longer ones, since they rule out most hypotheses cheaply.
    """
    finding, curve = observation.finding, np.array(observation.finding.curve)
    wrong = [m.name for m in finding.measures if not m.passed and m.problem is None]
    gradient = next((name for name in wrong if name.startswith("grad.")), None)
    forward_is_right = not _off(curve)[0] if finding.curve else finding.tensor != "loss"
    if gradient and forward_is_right and np.isfinite(observation.got[gradient]).all():
        return [(gradient, 0)]
    if not finding.curve:
        return [("loss", 0)] if "loss" in wrong else []
    lengths = {min(steps, reach, len(curve)) for steps in (2, _steps_to(curve, 2), reach)}
    return [("loss", steps) for steps in sorted(lengths)]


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
