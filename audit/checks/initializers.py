"""Items 7 and 8."""

import math

import numpy as np

from backcheck.audit.rulings import Ruling, left_open, masked
from backcheck.audit.subject import Subject
from backcheck.conformance.engines.base import EngineError

FANS = ((200, 300), (1200, 50))  # in, out
DEVIATIONS = 7  # that a right sample's mean and variance may be off


def flaw_of(weights: np.ndarray, init: str, fan_in: int, fan_out: int) -> str | None:
    """How these differ from a draw of Glorot's or He's initializer, normal or uniform."""
    variance = 2 / (fan_in + fan_out) if init == "glorot" else 2 / fan_in
    got = float(np.mean(weights**2))
    # The sample variance of n normal values has a relative deviation of sqrt(2/n).
    if not abs(got / variance - 1) < DEVIATIONS * math.sqrt(2 / weights.size):
        return f"the variance {got:.3g} and not {variance:.3g}, at {fan_in} in and {fan_out} out"
    if not abs(weights.mean()) < DEVIATIONS * math.sqrt(variance / weights.size):
        return f"the mean {weights.mean():.3g} and not 0"
    return None


def _draw(subject: Subject, entry: str, fans: tuple[int, int], **options: str) -> np.ndarray:
    weights = subject.ask(entry, fans[::-1], fan_in=fans[0], fan_out=fans[1], **options)
    if weights.size != math.prod(fans):
        raise EngineError(f"{entry} gives {weights.size} values for {fans[0]} × {fans[1]}")
    return weights


def _flaw(subject: Subject, entry: str, kind: str, **options: str) -> str | None:
    flaws = (flaw_of(_draw(subject, entry, fans, **options), kind, *fans) for fans in FANS)
    return next(filter(None, flaws), None)


def he_can_be_called(subject: Subject) -> Ruling:
    try:
        flaw = _flaw(subject, "init_he", "he")
    except EngineError as error:
        return Ruling("fail", f"init_he cannot be called: {error}")
    if flaw:
        return Ruling("fail", f"it can be called, but init_he gives {flaw}")
    return Ruling("pass", "init_he gives the variance 2 / fan_in")


def _default_is_scaled(subject: Subject) -> Ruling:
    """PyTorch's default has a variance of 1/3 over fan_in, and He's has 2."""
    for fans in FANS:
        gain = float(np.mean(_draw(subject, "init_linear", fans) ** 2)) * fans[0]
        if not 0.2 < gain < 5:
            detail = f"a new layer with {fans[0]} inputs multiplies the variance by {gain:.3g}"
            return Ruling("fail", detail)
    return Ruling("pass", "a new layer's weights are scaled by its size")


def layers_use_initializers(subject: Subject) -> Ruling:
    subject.require("init_linear")
    if "init_glorot" in subject.signatures and (flaw := _flaw(subject, "init_glorot", "glorot")):
        return left_open(f"init_glorot gives {flaw}")
    if not subject.takes("init_linear", "init"):
        return _default_is_scaled(subject)
    offered = [kind for kind in ("glorot", "he") if f"init_{kind}" in subject.signatures]
    kinds = offered or ["glorot", "he"]
    if subject.rule(he_can_be_called).verdict == "fail":
        kinds.remove("he")
    for kind in kinds:
        if flaw := _flaw(subject, "init_linear", kind, init=kind):
            return Ruling("fail", f"a layer that is given {kind} has {flaw}")
    if not kinds:
        return masked([8], "it has no other initializer to give to a layer")
    return Ruling("pass", f"a new layer has the variance of {' or '.join(kinds)}, as it is told")
