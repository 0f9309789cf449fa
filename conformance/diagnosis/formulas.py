"""Names a cause only where it reproduces the engine's numbers within the budget."""

from collections.abc import Sequence

import numpy as np

from conformance import cache
from conformance.diagnosis.evidence import Evidence
from conformance.diagnosis.patterns import FACTOR, general_causes
from conformance.judge import reproduces

REFUTERS = 8  # passing cases that each hypothesis is also tried on
IN_BACKWARD = "in backward only, "  # before a mistake of forward that only the gradients show


def explain(wrong: Sequence[Evidence], right: Sequence[Evidence], focus: str) -> list[str | None]:
    """A cause for each of the cases that are `wrong` in the same tensor."""
    general = general_causes(wrong, right)
    fits = [_fits(evidence, focus) for evidence in wrong]
    if not any(any(fit.values()) for fit in fits):
        return general
    ordinary = [e for e in right if not e.extreme and "earlier_dy" not in e.arrays]
    smallest = sorted(ordinary, key=lambda e: sum(array.size for array in e.arrays.values()))
    checks = [fit for fit, e in zip(fits, wrong, strict=True) if not e.extreme]
    own_misses = {cause for fit in checks for cause, fitted in fit.items() if not fitted}
    refuted = {
        c for e in smallest[:REFUTERS] for c, fitted in _fits(e, focus).items() if not fitted
    }

    causes: list[str | None] = []
    for evidence, fit, fallback in zip(wrong, fits, general, strict=True):
        found = [cause for cause, fitted in fit.items() if fitted]
        found.sort(key=lambda cause: -sum(other.get(cause, False) for other in fits))
        sound = [cause for cause in found if cause not in own_misses | refuted]
        if fallback and not fallback.startswith(FACTOR):  # a plain pattern says more
            sound = [cause for cause in sound if not cause.startswith(IN_BACKWARD)]
        # A bug on one code path is refuted by the others. Many numbers that agree still prove it.
        telling = evidence.tensor in evidence.got and _distinct_values(evidence.wrong) >= 3
        causes.append(next(iter(sound), fallback or (found[0] if found and telling else None)))
    return causes


def _distinct_values(array: np.ndarray) -> int:
    return len(np.unique(array[np.isfinite(array)]))


def _fits(evidence: Evidence, focus: str) -> dict[str, bool]:
    """For each known mistake that fits these inputs: does it give what the engine gave?"""
    names = evidence.names(focus)
    if not names or "earlier_dy" in evidence.arrays:
        return {}
    question = "optimizer" if evidence.operation.form == "optimizer" else "operation"
    given = (evidence.arrays, evidence.options, evidence.defaults, evidence.dtype)
    causes, predicted = cache.ask(f"hypotheses.{question}", evidence.operation.name, *given, names)
    fits: dict[str, bool] = {}
    for number, cause in enumerate(causes):
        fits[cause] = fits.get(cause, False) or all(
            reproduces(predicted[f"{number} {name}"], evidence.got[name], evidence.expected[name])
            for name in names
        )
    return fits
