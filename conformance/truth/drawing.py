"""Draws a case's inputs, again and again until the case can tell right from wrong."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from backcheck.conformance.cache import Answer
from backcheck.conformance.draws import generator, normal
from backcheck.conformance.judge import Expected, Tensors, resolution
from backcheck.conformance.reference import Reference
from backcheck.conformance.trial import Trial

ATTEMPTS = 40
KINK_MARGIN = 32  # rounding errors between any value and a change of branch


def in_dtype(array: np.ndarray, dtype: str) -> np.ndarray:
    return array.astype(dtype) if array.dtype.kind == "f" else array


def draw_inputs(trial: Trial, rng: np.random.Generator) -> Tensors:
    operation, values = trial.operation, trial.case.values
    arrays = {}
    for name in trial.array_names:
        draw = values.get(name) or operation.draws.get(name) or normal()
        if operation.arrays[name] == "list":
            steps = (trial.steps,) if name == "grads" and trial.steps else ()
            for i, shape in enumerate(values["shapes"]):
                arrays[f"{name}.{i}"] = draw(rng, (*steps, *shape))
        else:
            arrays[name] = draw(rng, operation.shape(name, trial.case))
    return {name: in_dtype(array, trial.dtype) for name, array in arrays.items()}


def bluntness(expected: Mapping[str, Expected], dtype: str, finest: float = 0.5) -> str | None:
    for name, tensor in expected.items():
        if resolution(tensor, dtype) > finest:
            return f"the budget of {name} is so wide that a wrong result would pass"
    return None


def first_sound(trial: Trial, attempt: Callable[[np.random.Generator], Reference]) -> Answer:
    """The first draw without a flaw. The choice rests on the oracle alone, never on an engine."""
    for number in range(ATTEMPTS):
        reference = attempt(generator(trial.seed, trial.id, number))
        if reference.flaw is None:
            return reference.pack()
    return replace(reference, flaw=f"in each of {ATTEMPTS} draws, {reference.flaw}").pack()
