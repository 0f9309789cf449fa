"""Does backward agree with the engine's own forward? That tells two kinds of failure apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backcheck.conformance.cases.draws import generator
from backcheck.conformance.diagnosis.lab import Lab
from backcheck.conformance.engines.base import EngineError, Unsupported
from backcheck.conformance.forms import form_of
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.blocks import rms
from backcheck.oracle.names import DY, OUTPUT, Name

STEPS = (1e-2, 2e-3)  # relative; a slope counts only where both give the same
DIRECTIONS = 3
AGREES, DISAGREES = 0.02, 0.1  # of the gradient's size


def backward_against_forward(lab: Lab, failing: Sequence[Observation], name: Name) -> str | None:
    if name == OUTPUT:
        return _by_finite_differences(lab, failing)
    outputs = [m for own in lab.seen for m in own.finding.measures if m.name.kind == "output"]
    has_numbers = not any(own.finding.wrong[0].problem for own in failing)
    if name.kind == "grad" and has_numbers and outputs and all(own.passed for own in outputs):
        return "forward is right, so backward disagrees with its own forward"
    return None


def _by_finite_differences(lab: Lab, failing: Sequence[Observation]) -> str | None:
    """They resolve only a few percent, so finer differences get no note."""
    usable = [own for own in failing if DY in own.problem.inputs and OUTPUT in own.got]
    if not usable or lab.trial.precision.half or not lab.may_vary("values"):
        return None
    seen = min(usable, key=lambda own: (own.problem.inputs[DY].size < 6, own.finding.size))
    gradients = [own for own in seen.got if own.kind == "grad"]
    try:
        gaps = [_gaps(lab, seen, g) for g in gradients if g.as_kind("input") in seen.problem.inputs]
    except (EngineError, Unsupported):
        return None
    if any(own > DISAGREES for own, _ in gaps):
        return "forward differs from PyTorch, and backward disagrees with that forward"
    if any(pytorch > DISAGREES for _, pytorch in gaps) and all(own < AGREES for own, _ in gaps):
        return (
            f"on {seen.finding.inputs}, backward agrees with its own forward to 2%: "
            "the function differs from PyTorch's"
        )
    return None


def _gaps(lab: Lab, seen: Observation, name: Name) -> tuple[float, float]:
    """How far its gradient, and PyTorch's, are from finite differences, or NaN if unknown."""
    argument, dy = name.as_kind("input"), seen.problem.inputs[DY]
    x, grads = seen.problem.inputs[argument], (seen.got[name], seen.problem.expected[name].truth)
    if any(grad.shape != x.shape or not np.isfinite(grad).all() for grad in grads):
        return np.nan, np.nan
    directions = generator(seen.trial.seed, str(name)).normal(0, rms(x), (DIRECTIONS, *x.shape))
    moves = [
        sign * step * direction for direction in directions for step in STEPS for sign in (1, -1)
    ]
    call = form_of(seen.trial).call(seen.trial, seen.problem)
    calls = [
        replace(call, arrays=call.arrays | {argument: np.asarray(x + move, x.dtype)})
        for move in moves
    ]
    outputs = [reply.tensors.get(str(OUTPUT), np.empty(0)) for reply in lab.engine.run(calls)]
    if any(output.shape != dy.shape or not np.isfinite(output).all() for output in outputs):
        return np.nan, np.nan
    sums = np.array([np.sum(dy * output, dtype=np.float64) for output in outputs])
    coarse, fine = ((sums[::2] - sums[1::2]).reshape(-1, len(STEPS)) / (2 * np.array(STEPS))).T
    own, pytorch = (directions.reshape(DIRECTIONS, -1) @ grad.ravel() for grad in grads)
    size = max(rms(fine), rms(own))
    if not rms(coarse - fine) < AGREES * size:
        return np.nan, np.nan
    return rms(fine - own) / size, rms(fine - pytorch) / size
