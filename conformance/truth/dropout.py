"""Dropout's inputs. What is right depends on the engine's own mask: see `conformance.dropout`."""

import numpy as np

from backcheck.conformance.cache import Answer
from backcheck.conformance.draws import generator, spanning
from backcheck.conformance.judge import Expected
from backcheck.conformance.reference import Reference
from backcheck.conformance.trial import Trial


def reference(trial: Trial) -> Answer:
    rng, shape = generator(trial.seed, trial.id), trial.operation.shape("x", trial.case)
    # No zeros but in the first `zero_rows`, so that a zero in the result is a dropped value.
    x, dy = (spanning(0.1, 1, 3)(rng, shape).astype(trial.dtype) for _ in range(2))
    x[: trial.case.values.get("zero_rows", 0)] = 0
    shapes_only = Expected(np.zeros(shape, bool), np.zeros(()))
    return Reference({"x": x, "dy": dy}, {"output": shapes_only, "grad.x": shapes_only}).pack()
