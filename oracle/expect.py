"""The truth of a reference on given inputs, with a budget for each tensor."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from backcheck.oracle.budget import FREE, Expected, Noise, within_noise
from backcheck.oracle.evaluate import Computation, as_written, in_float64, run
from backcheck.oracle.kinks import Jumps, blurred, find_jumps, labels_for
from backcheck.oracle.names import Kind, Name, Tensors, of_kind
from backcheck.oracle.noise import noise_runs
from backcheck.oracle.operators import Trace
from backcheck.oracle.precision import Precision, is_float

FAR = 30  # times the rounding of the result itself
MANY = 64  # elements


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
    is_judged: Callable[[Name], bool] = lambda _: True,
) -> dict[Name, Expected]:
    """`floors` are errors that always count as noise, as do the results of `also_right`."""

    def exact(given: Tensors) -> Tensors:
        return truth_of(computation, given, precision)

    with Trace() as trace:
        truth = exact(arrays)
    judged = {name: value for name, value in truth.items() if is_judged(name)}
    jumps: dict[Name, Jumps] = {}
    if trace.branches:
        floats = [n for n, a in arrays.items() if n.kind == "input" and is_float(a)]
        moving = {name: arrays[name] for name in computation.differentiable or floats}
        moving |= {n: x for n, x in of_kind(truth, "layer_input").items() if is_float(x)}
        jumps = find_jumps(exact, arrays, moving, judged, precision, rng, trace)

    noise: dict[Name, Noise] = {}
    for name, value in judged.items():
        labels = (
            labels_for(jumps[name], value, _source(name, arrays | truth)) if name in jumps else None
        )
        # In half precision some branches change in every run, so that is a part of the noise.
        is_noise = precision.half and labels is not None and np.mean(labels == FREE) > 0.5
        noise[name] = Noise(value, precision, None if is_noise else labels)
    # The errors of many elements come out nearly the same in every run.
    few = trace.is_large and all(v.size >= MANY for n, v in judged.items() if n.kind != "state")
    others = (truth_of(other, arrays, precision) for other in also_right)
    for results in itertools.chain(noise_runs(computation, arrays, precision, rng, few), others):
        for name in noise:
            noise[name].add(results.pop(name))
        results.clear()

    expected = {name: Expected(value, np.asarray(np.inf)) for name, value in truth.items()}
    for name, own in noise.items():
        is_blurred = name in jumps and own.labels is None
        if is_blurred:  # only a run that took the truth's branches shows the rounding alone
            own.keep_the_calmest_run()
        expected[name] = own.expected((floors or {}).get(name, 0.0))
        if is_blurred:
            in_every_run = trace.is_large and precision.is_plain
            expected[name] = blurred(expected[name], jumps[name], in_every_run)
    return expected


def _source(gradient: Name, tensors: Tensors) -> np.ndarray | None:
    """What it is the gradient of."""
    kinds: dict[str, Kind] = {
        "grad": "input",
        "layer_grad": "layer_input",
        "layer_dy": "activation",
    }
    return tensors.get(gradient.as_kind(kinds[gradient.kind])) if gradient.kind in kinds else None
