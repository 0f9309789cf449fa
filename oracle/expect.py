"""The truth of a reference on given inputs, with a budget for each tensor."""

from collections.abc import Mapping, Sequence

import numpy as np

from backcheck.oracle.budget import FREE, Expected, within_noise
from backcheck.oracle.evaluate import Computation, as_written, in_float64, run
from backcheck.oracle.kinks import Jumps, blurred, find_jumps, labels_for
from backcheck.oracle.names import Name, Tensors
from backcheck.oracle.noise import noise_runs
from backcheck.oracle.operators import Trace
from backcheck.oracle.precision import Precision, is_float

FAR = 30  # times the rounding of the result itself


def truth_of(computation: Computation, arrays: Tensors, precision: Precision) -> Tensors:
    """In float64, from inputs that are already rounded to the engine's type."""
    return run(computation, arrays, in_float64(precision.storage))


def at_least(
    computation: Computation, arrays: Tensors, precision: Precision
) -> dict[Name, Expected]:
    """With the least that the budgets can be: the other noise runs only ever widen them."""
    truth = truth_of(computation, arrays, precision)
    plain = {} if precision.half else run(computation, arrays, as_written(precision.storage))
    expected = {}
    for name, value in truth.items():
        least = within_noise(value, [], precision)
        if name in plain and plain[name].shape == value.shape:
            own = within_noise(value, [plain[name]], precision)
            # A plain run that is far off has met a kink or an overflow, which takes a closer look.
            least = own if own.max_budget <= FAR * least.max_budget else least
        expected[name] = least
    return expected


def expect(
    computation: Computation,
    arrays: Tensors,
    precision: Precision,
    rng: np.random.Generator,
    floors: Mapping[Name, float] | None = None,
    also_right: Sequence[Computation] = (),
) -> dict[Name, Expected]:
    """`floors` are errors that always count as noise, as do the results of `also_right`."""

    def exact(given: Tensors) -> Tensors:
        return truth_of(computation, given, precision)

    with Trace() as trace:
        truth = exact(arrays)
    jumps: dict[Name, Jumps] = {}
    if trace.branches:
        floats = [n for n, a in arrays.items() if n.kind == "input" and is_float(a)]
        moving = list(computation.differentiable) or floats
        jumps = find_jumps(exact, arrays, moving, truth, precision, rng)
    runs = [*noise_runs(computation, arrays, precision, rng)]
    runs += [truth_of(other, arrays, precision) for other in also_right]

    expected = {}
    for name, value in truth.items():
        # A shape can hang on a branch too, as that of `nonzero` does.
        own = [result.pop(name) for result in runs if result[name].shape == value.shape]
        floor = (floors or {}).get(name, 0.0)
        if name not in jumps:
            expected[name] = within_noise(value, own, precision, None, floor)
            continue
        x = arrays.get(name.as_kind("input")) if name.kind == "grad" else None
        x = truth.get(name.as_kind("layer_input")) if name.kind == "layer_grad" else x
        labels = labels_for(jumps[name], value, x)
        if precision.half and (labels is None or np.mean(labels == FREE) > 0.5):
            # Some branches change in every run here, so that is a part of the noise.
            expected[name] = blurred(within_noise(value, own, precision, None, floor), jumps[name])
        elif labels is None:  # only a run that took the truth's branches shows the rounding alone
            calmest = min(own, key=lambda result: float(np.abs(result - value).sum()))
            plain = within_noise(value, [calmest], precision, None, floor)
            expected[name] = blurred(plain, jumps[name])
        else:
            expected[name] = within_noise(value, own, precision, labels, floor)
    return expected
