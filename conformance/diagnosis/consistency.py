"""Does backward agree with the engine's own forward? That tells two kinds of failure apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backcheck.conformance.cases.draws import generator
from backcheck.conformance.diagnosis.lab import Lab
from backcheck.conformance.engines.base import EngineError, Unsupported
from backcheck.conformance.forms import form_of
from backcheck.conformance.judge.examine import Observation
from backcheck.oracle.budget import rms
from backcheck.oracle.names import DY, OUTPUT, Name

STEPS = (1e-2, 2e-3)  # relative; a slope counts only where both give the same
DIRECTIONS = 3
AGREES, DISAGREES = 0.02, 0.1  # of the gradient's size


def backward_against_forward(lab: Lab, failing: Sequence[Observation], name: Name) -> str | None:
    """Finite differences resolve only a few percent, so finer differences get no note."""
    usable = [
        own for own in failing if DY in own.problem.inputs and own.got.get(name, np.empty(0)).size
    ]
    if not usable or lab.trial.precision.half or not lab.may_vary("values"):
        return None
    seen = min(usable, key=lambda own: (own.problem.inputs[DY].size < 6, own.finding.size))
    gradients = [
        own
        for own in seen.got
        if own.kind == "grad" and own.as_kind("input") in seen.problem.inputs
    ]
    try:
        gaps = {
            own: _gaps(lab, seen, own)
            for own in (gradients if name == OUTPUT else {name} & {*gradients})
        }
    except (EngineError, Unsupported):
        return None
    if any(own > DISAGREES for own, _ in gaps.values()):
        if name == OUTPUT:
            return "forward differs from PyTorch, and backward disagrees with that forward"
        return "forward is right, so backward disagrees with its own forward"
    is_telling = any(pytorch > DISAGREES for _, pytorch in gaps.values())
    if name == OUTPUT and is_telling and all(own < AGREES for own, _ in gaps.values()):
        return f"on {seen.finding.inputs}, backward agrees with its own forward to 2%: the function differs from PyTorch's"
    return None


def _gaps(lab: Lab, seen: Observation, name: Name) -> tuple[float, float]:
    """How far its gradient, and PyTorch's, are from finite differences. NaN if that cannot be told."""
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
