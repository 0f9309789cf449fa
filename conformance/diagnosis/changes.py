"""`when`, for a failure that takes a certain layout, or certain values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backcheck.conformance.cases.changes import LAYOUTS, Change
from backcheck.conformance.diagnosis.lab import Lab, Symptom, shows
from backcheck.conformance.explorer import derived_cases
from backcheck.conformance.judge.examine import Observation, examine, largest_input
from backcheck.oracle.names import of_kind
from backcheck.oracle.precision import is_float, largest

BISECTIONS = 9
MOST_SAID = 3  # conditions that are joined by "or"


def needed_changes(lab: Lab, failing: Sequence[Observation], symptom: Symptom) -> str | None:
    """Each is said only if the same values pass without it."""
    changes: dict[Change, Observation] = {}
    for own in failing:
        if own.trial.case.change and shows(lab.run(own.trial.case, change=None), symptom) is False:
            changes.setdefault(own.trial.case.change, own)
    words = []
    for change in changes:
        kinds = {other.kind for other in changes if other.target == change.target}
        tried = (
            own.trial.case.change for own in lab.observations if shows(own, symptom) is not None
        )
        layouts = {
            own.kind for own in tried if own and own.target == change.target and own.kind in LAYOUTS
        }
        is_general = change.kind in LAYOUTS and len(kinds) > 1 and layouts - {"offset"} <= kinds
        words.append(
            f"{change.subject} is not contiguous"
            if is_general and change.kind != "offset"
            else change.words
        )
    return _joined(words)


def _joined(words: Sequence[str]) -> str | None:
    said = list(dict.fromkeys(words))
    more = f", or {len(said) - MOST_SAID} further changes" if len(said) > MOST_SAID else ""
    return ", or ".join(said[:MOST_SAID]) + more or None


def breaking_point(
    lab: Lab, failing: Sequence[Observation], symptom: Symptom
) -> tuple[str | None, float]:
    """From which size of value it fails, in words and as the largest input of a failing case."""
    first: dict[Any, Observation] = {}
    for own in sorted(
        failing, key=lambda own: (not own.finding.derived, largest_input(own.problem))
    ):
        change = own.trial.case.change
        if change and change.kind in ("times", "plus", "below"):
            first.setdefault((change.target, change.kind, change.amount > 0), own)
        elif not change and not first:
            first["listed"] = own
    edges = sorted(filter(None, (_edge(lab, own, symptom) for own in list(first.values())[:4])))
    sizes = [*(edge[0] for edge in edges), *(largest_input(own.problem) for own in failing)]
    return _joined([words for _, words in edges]), min(sizes)


def _edge(lab: Lab, failing: Observation, symptom: Symptom) -> tuple[float, str] | None:
    """Bisects on two draws, and gives the lower of their edges."""
    case, inputs = failing.trial.case, of_kind(failing.problem.inputs, "input")
    floats = [name for name in inputs if is_float(inputs[name])]
    change = case.change or Change("times", max(floats, key=lambda name: largest(inputs[name])), 1)
    edges = []
    for number in range(2):

        def at(amount: float, number: int = number) -> Observation | None:
            own = replace(change, amount=math.copysign(amount, change.amount))
            return lab.run(case, change=own, draw_number=number, extreme=True)

        low, high = (1.0 if case.change else 1e-4), abs(change.amount)
        worst = at(high)
        if not shows(worst, symptom) or shows(at(low), symptom):
            continue
        for _ in range(BISECTIONS + (high > 1e8) * 3):
            middle = float(f"{math.sqrt(low * high):.3g}")
            if shows(seen := at(middle), symptom):
                high, worst = middle, seen
            else:
                low = middle
        assert worst is not None and change.target is not None
        edges.append(
            (largest_input(worst.problem), high, largest(worst.problem.inputs[change.target]))
        )
    if not edges:
        return None
    size, amount, top = min(edges)
    if change.kind == "times":
        return size, f"|{change.subject}| reaches about {float(f'{top:.2g}'):g}"
    is_low = change.kind == "below" or change.amount < 0
    side = (
        f"-{float(f'{amount:.2g}'):g} or below"
        if is_low
        else f"{float(f'{amount:.2g}'):g} or above"
    )
    return size, f"the values of {change.subject} lie around {side}"


def accepting_max_input(lab: Lab, size: float) -> float | None:
    """A round limit below `size`, under which the case that goes right up to it passes too."""
    examples = [
        own.trial
        for own in lab.observations
        if own.trial.case.is_example and own.finding.verdict == "pass"
    ]
    rounds = (digit * 10.0**power for power in range(37, -1, -1) for digit in (8, 5, 3, 2, 1))
    for limit in [own for own in rounds if own < 0.9 * size][:8]:
        declared = [trial.declaring({"max_input": limit}) for trial in examples]
        cases = [(trial, case) for trial in declared for case in derived_cases(trial)]
        new = [
            trial.of(case) for trial, case in cases if case.change and case.change.kind == "up-to"
        ]
        if not any(examine(lab.engine, trial).finding.bad for trial in new):
            return limit
    return None
