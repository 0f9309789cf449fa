"""Names a cause only where it reproduces the engine's numbers within the budget."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from backcheck.conformance.diagnosis import hypotheses, patterns
from backcheck.conformance.diagnosis.evidence import Evidence
from backcheck.conformance.diagnosis.hypotheses import Predictions
from backcheck.conformance.forms.layouts import in_pytorch_layout
from backcheck.oracle.names import Tensors

MOST_CAUSES = 3  # that are named side by side
MOST_EDITED_VALUES = 60_000  # in a case on which every edit is tried
IN_BACKWARD = "in backward only, "  # before a mistake of forward that only the gradients show


class Exhibit(Protocol):
    def is_given_by(self, predicted: Tensors) -> bool: ...


E = TypeVar("E", bound=Exhibit)


def fitting(
    exhibits: Iterable[E], predict: Callable[[E, Any], Predictions], suspects: Any = None
) -> list[Any]:
    """The hypotheses that reproduce every exhibit. Each is tried only while it still fits."""
    for exhibit in exhibits:
        found = predict(exhibit, suspects)
        suspects = list(
            dict.fromkeys(key for key, tensors in found if exhibit.is_given_by(tensors))
        )
        if not suspects:
            break
    return list(suspects or ())


@dataclass(frozen=True)
class Cause:
    words: str
    fits: Callable[[Evidence], bool] = field(repr=False)  # whether it explains a further case


def _by_mistakes(evidence: Evidence, only: Any) -> Predictions:
    return hypotheses.of_known_mistakes(evidence.given, evidence.names, only)


def _by_edits(evidence: Evidence, only: Any) -> Predictions:
    return hypotheses.of_edits(evidence.given, evidence.names, only)


def cause_of(
    wrong: Sequence[Evidence], right: Sequence[Evidence], edits: bool = True
) -> Cause | None:
    """It must fit each of the `wrong` cases, and should fit those that are `right` too."""
    if any(evidence.tensor not in evidence.got for evidence in wrong):
        return _general(wrong, right)
    known = _sound(fitting(wrong, _by_mistakes), _by_mistakes, wrong, right)
    direct = [own for own in known if not (own.is_forward and wrong[0].tensor.kind == "grad")]
    if found := _worded(direct, _by_mistakes, wrong):
        return found
    general = _general(wrong, right)
    if general and not general.words.startswith(patterns.VAGUE):  # a plain pattern says more
        return general
    found = _worded(known, _by_mistakes, wrong)
    # In the catalogue, the reference is not the user's, so a size says more than its line does.
    if general and not wrong[0].given.operation.is_users:
        edits = edits and not general.words.startswith(patterns.BY_A_SIZE)
    return found or (_from_edits(wrong, right) if edits else None) or general


def _general(wrong: Sequence[Evidence], right: Sequence[Evidence]) -> Cause | None:
    words = patterns.general_cause(wrong, right)
    if words is None:
        return None
    return Cause(words, lambda other: patterns.general_cause([*wrong[:3], other], right) == words)


def _from_edits(wrong: Sequence[Evidence], right: Sequence[Evidence]) -> Cause | None:
    """Among hundreds of edits some will fit one case by chance, so each must predict others."""
    usable = [own for own in wrong if own.size <= MOST_EDITED_VALUES and _says_much(own)]
    if not usable or (len(wrong) < 2 and usable[0].wrong.size < 8):
        return None
    # An axis of length 1 hides what is summed or broadcast along it.
    first = min(usable, key=lambda own: (own.is_flat, own.size))
    ordered = [first, *(own for own in wrong if own is not first)]
    found = fitting(ordered, _by_edits, hypotheses.possible_edits(first.given, first.tensor))
    if not found and len(wrong) > 1:
        got = in_pytorch_layout(first.wrong, first.layouts.get(first.tensor))
        refitted = hypotheses.refitted_constants(first.given, first.tensor, got)
        found = fitting(ordered, _by_edits, refitted)
    found = _sound(found, _by_edits, wrong, right)
    direct = [own for own in found if not (own.is_forward and first.tensor.kind == "grad")]
    return _worded(direct or found, _by_edits, wrong)


def _says_much(evidence: Evidence) -> bool:
    """Many a mistake gives zeros, or NaN."""
    return bool(np.any(np.isfinite(evidence.wrong) & (evidence.wrong != 0)))


def _sound(
    found: list[Any], predict: Any, wrong: Sequence[Evidence], right: Sequence[Evidence]
) -> list[Any]:
    """Without those that would have spoilt a passing case."""
    sound = found
    for evidence in right:
        is_alike = evidence.extreme == wrong[0].extreme
        tried = predict(evidence, sound) if len(sound) > (not is_alike) else []
        fits = {key for key, tensors in tried if evidence.is_given_by(tensors)}
        left = [key for key in sound if key in fits or key not in {own for own, _ in tried}]
        sound = left if left or is_alike else sound  # other kinds of value only break a tie
    # A bug on one code path is refuted by the others, yet several cases that agree still prove it.
    is_proven = sum(map(_says_much, wrong)) > 2 and not any(own.extreme for own in wrong)
    if predict is _by_edits:  # on one shape, some block size fits by chance
        is_proven = is_proven and len({own.wrong.size for own in wrong}) > 2
    return sound or (found if is_proven else [])


def _worded(found: list[Any], predict: Any, wrong: Sequence[Evidence]) -> Cause | None:
    kinds = {re.sub(r"\de-\d+", "", str(own)) for own in found}  # whatever their small constant
    if not found or (len(kinds) > MOST_CAUSES and not any(map(_says_much, wrong))):
        return None
    in_backward = wrong[0].tensor.kind == "grad"
    words = list(
        dict.fromkeys(IN_BACKWARD * (in_backward and own.is_forward) + str(own) for own in found)
    )
    more = f"; or one of {len(words) - MOST_CAUSES} others that give the same numbers" * (
        len(words) > MOST_CAUSES
    )
    return Cause(
        "; or ".join(words[:MOST_CAUSES]) + more,
        lambda other: other.tensor in other.got and bool(fitting([other], predict, found)),
    )
