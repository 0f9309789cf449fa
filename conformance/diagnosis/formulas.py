"""Names a cause only where it reproduces the engine's numbers within the budget."""

from collections.abc import Sequence

from backcheck.conformance import cache
from backcheck.conformance.diagnosis.evidence import Evidence, is_witness
from backcheck.conformance.diagnosis.patterns import FACTOR, general_causes
from backcheck.conformance.judge import reproduces

REFUTERS = 8  # passing cases that each hypothesis is also tried on
IN_BACKWARD = "in backward only, "  # before a mistake of forward that only the gradients show


def explain(wrong: Sequence[Evidence], right: Sequence[Evidence], focus: str) -> list[str | None]:
    """A cause for each of the cases that are `wrong` in the same tensor.

    A hypothesis that fits one case may do so by chance, so it must fit every witness.
    """
    fits = [_fits(evidence, focus) for evidence in wrong]
    needed = [fit for e, fit in zip(wrong, fits, strict=True) if is_witness(e, wrong)]
    found = [cause for cause in (needed or [{}])[0] if all(fit.get(cause) for fit in needed)]
    general = general_causes(wrong, right)
    if any(cause and not cause.startswith(FACTOR) for cause in general):  # a pattern says more
        found = [cause for cause in found if not cause.startswith(IN_BACKWARD)]

    # Extreme cases refute a hypothesis only where it is about extreme values.
    only_extreme = all(evidence.extreme for evidence in wrong)
    refuters = sorted(right, key=lambda e: (e.extreme != only_extreme, e.size))[:REFUTERS]
    refuters = [e for e in refuters if found and (only_extreme or not e.extreme)]
    refuted = {
        cause for e in refuters for cause, fits_too in _fits(e, focus).items() if not fits_too
    }
    sound = [cause for cause in found if cause not in refuted]
    # A bug on one code path is refuted by the others, yet several cases that agree still prove it.
    if not sound and not any(general) and len(needed) > 1 and not only_extreme:
        sound = found
    if not sound:
        return general
    return [sound[0] if fit.get(sound[0]) else None for fit in fits]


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
