"""Derives further cases from an example: other sizes, layouts, values and memory.

Which cases there are depends on the operation alone, and never on the seed or on an engine.
"""

import re
from dataclasses import replace
from typing import Any

from backcheck.conformance.cache import cached
from backcheck.conformance.cases.records import Case
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.explorer.sizes import Sizer
from backcheck.conformance.explorer.variations import changes_at_odd_sizes, changes_of, unbatched

# A derived case's name, and the fields in which it differs from its example.
Recipe = tuple[str, dict[str, Any]]


def derived_cases(trial: Trial) -> list[Case]:
    """The first example of an operation gets every variation, and the others a few of each kind."""
    example = trial.case
    is_first = example is next(case for case in trial.operation.cases if case.is_example)
    question = replace(trial, seed=0), is_first, trial.settings.vary, trial.convention("max_input")
    prefix = "" if is_first else f"{example.name}-"
    recipes = {
        re.sub(r"[^\w.-]+", "-", prefix + name).replace("--", "-"): own
        for name, own in _recipes(*question)
    }
    listed = {case.name for case in trial.operation.cases}
    return [example.derived(name, **own) for name, own in recipes.items() if name not in listed]


@cached
def _recipes(trial: Trial, every: bool, vary: tuple[str, ...], max_input: float) -> list[Recipe]:
    sizer = Sizer(trial)
    usual = sizer.usual if "sizes" in vary else dict(trial.case.sizes)
    # An example may hold weights of one, or other values that hide a term.
    recipes: list[Recipe] = [("other-values", {"sizes": usual})] * (
        trial.operation.is_users and "values" in vary
    )
    changes = changes_of(trial.of(trial.case.derived(sizes=usual)), every, vary, max_input)
    for change in changes:  # a tail is unread only at the sizes at which it was found
        at = trial.case.sizes if change.kind in ("unread-nan", "holds") else usual
        recipes.append((change.name, {"sizes": at, "change": change}))
    if "sizes" not in vary:
        return recipes

    resized = [*sizer.each_axis(every), *sizer.together(every)]
    resized += sizer.long_sums() if every and trial.precision.half else ()
    recipes += [
        (name, {"sizes": sizes})
        for name, sizes in sorted(resized, key=lambda own: sizer.values(own[1]))
    ]
    if every:
        recipes += unbatched(trial)
        for change in changes_at_odd_sizes(changes):
            for name, sizes in sizer.long_rows(change.target) if change.is_mask else sizer.odd():
                recipes.append((f"{change.name}-{name}", {"sizes": sizes, "change": change}))
    return recipes
