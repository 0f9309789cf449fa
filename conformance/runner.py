"""Takes an engine through its operations: from the cases, by way of the judge, to the results."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance.ahead import working_ahead
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.diagnosis import diagnose, gathered
from backcheck.conformance.engines.base import Engine, EngineError, Signature
from backcheck.conformance.engines.spelling import unknown_names
from backcheck.conformance.judge.admission import turned_away
from backcheck.conformance.judge.confirm import with_pass_confirmed
from backcheck.conformance.judge.examine import Observation, examine, known_wrong
from backcheck.conformance.judge.results import Failure, Finding, Results
from backcheck.conformance.judge.truncation import with_truncation_noted
from backcheck.conformance.selection import (
    first_trials,
    named_trials,
    operations_of,
    selected,
    trials_of,
)

PATIENCE = 2  # timeouts in one operation, after which its other cases are not run

Progress = Callable[[int, int, str], None]  # done, of how many, what is next


def check(
    engine: Engine,
    settings: Settings,
    seed: int = 0,
    names: Sequence[str] = (),
    progress: Progress | None = None,
    operations: Mapping[str, Operation] | None = None,
) -> Results:
    """`names` are operations (`linear`) or cases (`linear/square`); by default, it checks all."""
    operations = operations or operations_of(settings)
    results = Results(engine.name, engine.command, seed, "", [])
    try:
        signatures = engine.signatures()
    except EngineError as error:
        message = f"asked which operations it supports, {error}"
        finding = Finding("describe", "describe", "error", message=message, output=error.output)
        return replace(
            results, findings=[finding], failures=[Failure("describe", None, [finding], finding)]
        )

    firsts = selected(first_trials(operations, signatures, settings, seed), names)
    findings: list[Finding] = []
    failures: list[Failure] = []
    suspected: dict[str, Any] = {}  # conventions that have explained earlier operations
    cases = {first.function: _cases_named(first, names) for first in firsts}
    with working_ahead(engine, [own for own in firsts if not cases[own.function]], signatures):
        for done, first in enumerate(firsts):
            signature, named = signatures.get(first.function), cases[first.function]
            on_start = functools.partial(progress or _no_progress, done, len(firsts))
            on_start(first.function)
            trials = (
                named_trials(engine, first, signature, named)
                if named
                else trials_of(engine, first, signature)
            )
            observations = _examined(engine, trials, signature, on_start)
            if signature and not named:
                observations = with_truncation_noted(with_pass_confirmed(observations))
            findings += [own.finding for own in observations]
            if signature and any(own.finding.bad for own in observations):
                on_start(f"{first.function}/looking for the cause")
                failures += diagnose(engine, observations, signature, suspected)

    offered = [first for first in firsts if first.function in signatures] or firsts
    dtype = " and ".join(dict.fromkeys(first.precision.storage for first in offered))
    notes = [*unknown_names(operations, signatures), *settings.notes()]
    return replace(
        results,
        dtype=dtype,
        findings=findings,
        failures=gathered(failures, findings, operations),
        notes=notes,
    )


def case_ids(engine: Engine, settings: Settings, seed: int) -> tuple[list[str], list[str]]:
    """Those of each operation that the engine offers, and the notes that need no run."""
    operations = operations_of(settings)
    try:
        signatures = engine.signatures()
    except EngineError as error:
        raise InputError(f"{engine.name}: asked which operations it supports, {error}") from None
    notes = [*unknown_names(operations, signatures), *settings.notes()]
    firsts = (
        own
        for own in first_trials(operations, signatures, settings, seed)
        if own.function in signatures
    )
    ids = [
        trial.id
        for first in firsts
        for trial in trials_of(engine, first, signatures[first.function])
    ]
    if not ids:
        raise InputError("; ".join([f"{engine.name} offers no operation", *notes]))
    return ids, notes


def _cases_named(first: Trial, names: Sequence[str]) -> list[str]:
    """Empty if the whole operation is wanted."""
    parts = (name.partition("/") for name in names)
    cases = [case for op, _, case in parts if op in (first.function, first.operation.name)]
    return cases if all(cases) else []


def _no_progress(done: int, total: int, what: str) -> None:
    pass


def _examined(
    engine: Engine,
    trials: Sequence[Trial],
    signature: Signature | None,
    on_start: Callable[[str], None],
) -> list[Observation]:
    observations: list[Observation] = []
    hangs, crashed = 0, set()
    for trial in trials:
        base = trial.case.base
        if base and (base.name in crashed or hangs >= PATIENCE):
            continue
        if finding := turned_away(trial, signature):
            seen = Observation(trial, finding)
        elif hangs >= PATIENCE:
            message = f"not run, since {PATIENCE} cases before it did not end"
            seen = Observation(trial, Finding(trial.id, trial.function, "error", message=message))
        else:
            on_start(trial.id)
            seen = examine(engine, trial, known=known_wrong(observations))
            hangs += bool(seen.error and seen.error.hung)
        if seen.finding.verdict == "error":
            crashed.add(trial.case.name)
        observations.append(seen)
    return observations
