"""Does the backward agree with the engine's own forward? That tells two kinds of failure apart."""

from collections.abc import Sequence

import numpy as np

from backcheck.conformance.draws import generator
from backcheck.conformance.engines.base import Engine, EngineError, Unsupported
from backcheck.conformance.examine import Observation
from backcheck.conformance.handover import from_engine, to_engine
from backcheck.conformance.judge import rms

STEPS = (1e-2, 2e-3)  # relative; a slope counts only where both give the same
DIRECTIONS = 3
AGREES, DISAGREES = 0.02, 0.1  # of the gradient's size


def backward_against_forward(engine: Engine, failing: Sequence[Observation]) -> None:
    layers = [o for o in failing if o.trial.operation.form == "layer" and not o.trial.case.promise]
    for observation in layers:
        wrong = observation.finding.first_wrong
        if (
            wrong
            and wrong.name.startswith("grad.")
            and not (wrong.problem or observation.trial.case.extreme)
        ):
            observation.finding.consistency = (
                "forward is right, so backward disagrees with its own forward"
            )
    differing = [o for o in layers if o.finding.tensor == "output" and not o.trial.case.extreme]
    if not differing:
        return
    smallest = min(differing, key=lambda o: o.finding.size)
    try:
        gaps = [_gap(engine, smallest, name) for name in smallest.trial.operation.differentiable]
    except (EngineError, Unsupported):
        return
    if any(gap > DISAGREES for gap in gaps):
        smallest.finding.consistency = (
            "forward differs from PyTorch, and backward disagrees with that forward"
        )
    elif all(gap < AGREES for gap in gaps):
        smallest.finding.consistency = (
            "backward agrees with its own forward: the function differs from PyTorch's"
        )


def _gap(engine: Engine, observation: Observation, name: str) -> float:
    """How far the reported gradient is from finite differences. NaN where that cannot be told."""
    trial, got = observation.trial, observation.got
    x, dy = trial.reference.arrays[name], trial.reference.arrays["dy"]
    grad = got.get(f"grad.{name}")
    if grad is None or grad.shape != x.shape or not np.isfinite(grad).all():
        return np.nan
    directions = generator(trial.seed, name).normal(0, rms(x), (DIRECTIONS, *x.shape))
    moves = [
        sign * step * direction for direction in directions for step in STEPS for sign in (1, -1)
    ]
    replies = engine.run([to_engine(trial, {name: (x + move).astype(x.dtype)}) for move in moves])
    outputs = [from_engine(trial, reply.tensors).get("output", np.empty(0)) for reply in replies]
    if any(output.shape != dy.shape or not np.isfinite(output).all() for output in outputs):
        return np.nan
    sums = np.array([np.sum(dy * output, dtype=np.float64) for output in outputs])
    coarse, fine = ((sums[::2] - sums[1::2]).reshape(-1, len(STEPS)) / (2 * np.array(STEPS))).T
    claimed = directions.reshape(DIRECTIONS, -1) @ grad.ravel()
    size = max(rms(fine), rms(claimed))
    if size == 0:
        return 0.0
    return rms(fine - claimed) / size if rms(coarse - fine) < AGREES * size else np.nan
