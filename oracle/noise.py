"""The runs that show how far right code can land from the truth."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from backcheck.oracle.blocks import BLOCK
from backcheck.oracle.evaluate import (
    Computation,
    as_written,
    in_float32,
    run,
    run_on,
    tensors_for,
)
from backcheck.oracle.half_rounding import HalfRounding, standing_in
from backcheck.oracle.loop_rounding import LoopRounding
from backcheck.oracle.names import Tensors
from backcheck.oracle.precision import FUNCTION_ERROR, Precision, epsilon, is_float

MOVED = ("input", "param", "dy")  # an engine's own activations are taken as they are
LOOP_RUNS, HALF_RUNS = 8, 16
FEW_RUNS = (1, 4)  # of those eight, two that between them round in each way
ROUND_BITS = 7  # a number with no more significant bits than this counts as round


def noise_runs(
    computation: Computation,
    arrays: Tensors,
    precision: Precision,
    rng: np.random.Generator,
    few: bool,
) -> Iterator[Tensors]:
    if precision.half:
        return _in_half_precision(computation, arrays, precision, rng)
    return _in_loops(computation, arrays, precision, rng, FEW_RUNS if few else range(LOOP_RUNS))


def _in_loops(
    computation: Computation,
    arrays: Tensors,
    precision: Precision,
    rng: np.random.Generator,
    numbers: Iterable[int],
) -> Iterator[Tensors]:
    """One plain run, and then runs on nudged inputs that round as hand-written loops do."""
    plain = run(computation, arrays, as_written(precision.storage))
    function_error = precision.function_error
    if precision.storage == "float64":
        # Here the plain run is the truth itself, and cannot show the truth's own rounding. The
        # errors of float32, scaled down, stand in for it.
        single, ratio = (
            run(computation, arrays, in_float32()),
            epsilon("float64") / epsilon("float32"),
        )
        yield {n: _moved_towards(exact, single[n], ratio) for n, exact in plain.items()}
        function_error *= ratio if function_error == FUNCTION_ERROR else 1
    if precision.inner != precision.storage:
        arrays = {n: a.astype(precision.inner) if is_float(a) else a for n, a in arrays.items()}
    else:
        yield plain
    for number in numbers:
        rounding = LoopRounding(
            rng,
            shuffled=number >= LOOP_RUNS // 2,
            function_error=function_error if number % 2 else 0,
            function_sign={1: 1, 3: -1}.get(number, 0),
            tf32=("nearest", "towards zero")[number % 2] if precision.tf32 else None,
        )
        types = as_written(precision.inner)
        given = tensors_for(computation, nudged(arrays, rng), types)
        with rounding:
            result = run_on(computation, given, types)
        del given  # a large model's weights
        yield result


def _moved_towards(exact: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
    if exact.dtype.kind != "f" or exact.shape != other.shape:
        return exact
    with np.errstate(invalid="ignore"):
        return exact + share * np.nan_to_num(other - exact, posinf=0, neginf=0)


def nudged(arrays: Tensors, rng: np.random.Generator) -> Tensors:
    """Each float moved to the next one up or down.

    Equal values move alike, and round ones such as 0, 1 and 6 stay, so ties and kinks are kept.
    """
    key = int(rng.integers(1 << 30)) * 2 + 1

    def nudge(array: np.ndarray) -> np.ndarray:
        if array.size > BLOCK:
            pieces = np.split(array.ravel(), range(BLOCK, array.size, BLOCK))
            return np.concatenate([nudge(piece) for piece in pieces]).reshape(array.shape)
        bits = np.atleast_1d(array).view(f"i{array.itemsize}")
        mixed = (bits ^ (bits >> (4 * array.itemsize))) * bits.dtype.type(key)
        step = ((mixed >> 29) & 2) - 1
        is_round = bits & ((1 << (np.finfo(array.dtype).nmant - ROUND_BITS)) - 1) == 0
        stays = is_round | ~(np.abs(array) < np.finfo(array.dtype).max)
        return np.where(stays, bits, bits + step).view(array.dtype).reshape(array.shape)

    return {
        name: nudge(a) if name.kind in MOVED and a.dtype in (np.float32, np.float64) else a
        for name, a in arrays.items()
    }


def _in_half_precision(
    computation: Computation, arrays: Tensors, precision: Precision, rng: np.random.Generator
) -> Iterator[Tensors]:
    rounding = HalfRounding(precision, rng)
    for _ in range(HALF_RUNS):
        types = standing_in(precision)
        given = tensors_for(computation, arrays, types)
        for name, tensor in given.items():
            is_factor = (
                name.kind == "dy" and not tensor.ndim
            )  # moving it would only blunt the slope
            if name.kind in MOVED and tensor.dtype == torch.float32 and not is_factor:
                tensor.copy_(rounding.moved(tensor))
        with rounding:
            result = run_on(computation, given, types)
        yield result
