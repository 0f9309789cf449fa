"""Takes an engine through its operations: from the cases, by way of the judge, to the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.spelling import nearest, suggestion
from backcheck.conformance.cases.records import Case, Operation
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis import diagnose, gathered
from backcheck.conformance.engines.base import Engine, EngineError, Signature
from backcheck.conformance.engines.spelling import unknown_names
from backcheck.conformance.explorer import derived_cases
from backcheck.conformance.judge.admission import applies, is_asked_for, turned_away
from backcheck.conformance.judge.confirm import with_pass_confirmed
from backcheck.conformance.judge.examine import Observation, examine, known_wrong
from backcheck.conformance.judge.results import Failure, Finding, Results
from backcheck.conformance.judge.truncation import with_truncation_noted

PATIENCE = 2  # timeouts in one operation, after which its other cases are not run

Progress = Callable[[int, int, str], None]  # done, of how many, what is next


def operations_of(settings: Settings) -> dict[str, Operation]:
    """A user's own reference takes the place of the catalogue's of the same name."""
    return CATALOGUE | {operation.name: operation for operation in settings.references}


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

    firsts = _selected(_functions(operations, signatures, settings, seed), names)
    findings: list[Finding] = []
    failures: list[Failure] = []
    suspected: dict[str, Any] = {}  # conventions that have explained earlier operations
    for done, first in enumerate(firsts):
        if progress:
            progress(done, len(firsts), first.function)
        signature = signatures.get(first.function)
        cases = [
            own.partition("/")[2]
            for own in names
            if own.partition("/")[0] in (first.function, first.operation.name)
        ]
        is_whole = not cases or "" in cases
        trials = (
            trials_of(engine, first, signature)
            if is_whole
            else _named(engine, first, signature, cases)
        )
        observations = _examined(engine, trials, signature)
        if signature and is_whole:
            observations = with_truncation_noted(with_pass_confirmed(observations))
        findings += [own.finding for own in observations]
        if signature and any(own.finding.bad for own in observations):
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
        for own in _functions(operations, signatures, settings, seed)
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


def _functions(
    operations: Mapping[str, Operation],
    signatures: Mapping[str, Signature],
    settings: Settings,
    seed: int,
) -> Iterator[Trial]:
    """A trial of the first case, for each of the engine's implementations of each operation."""
    for name, operation in operations.items():
        variants = [
            own.partition("__")[2]
            for own in signatures
            if own.partition("__")[0] == name and not own.endswith("__")
        ]
        for variant in variants or [""]:
            yield Trial(operation, operation.cases[0], settings, seed, variant)


def _selected(firsts: Iterator[Trial], names: Sequence[str]) -> list[Trial]:
    known: dict[str, list[Trial]] = {}
    every = list(firsts)
    for first in every:
        for name in {first.function, first.operation.name}:
            known.setdefault(name, []).append(first)
    wanted = [name.partition("/")[0] for name in names]
    for name in wanted:
        if name not in known:
            raise InputError(f"there is no operation {name}{suggestion(name, known)}")
    return [
        first for first in every if not names or {first.function, first.operation.name} & {*wanted}
    ]


def listed_trials(engine: Engine, first: Trial) -> list[Trial]:
    own: Sequence[Case] = (
        first.settings.sequential if first.operation is CATALOGUE["sequential"] else ()
    )
    trials = (first.of(case) for case in [*first.operation.cases, *own])
    return [trial for trial in trials if applies(engine, trial)]


def trials_of(engine: Engine, first: Trial, signature: Signature | None) -> list[Trial]:
    """The listed cases, and then those derived from each example that the engine takes."""
    listed = [own for own in listed_trials(engine, first) if is_asked_for(own, signature)]
    examples = [own for own in listed if own.case.is_example and not turned_away(own, signature)]
    derived = (own.of(case) for own in examples if own.settings.vary for case in derived_cases(own))
    return [*listed, *(trial for trial in derived if applies(engine, trial))]


def _named(
    engine: Engine, first: Trial, signature: Signature | None, cases: Sequence[str]
) -> list[Trial]:
    trials = listed_trials(engine, first)
    if not set(cases) <= {trial.case.name for trial in trials}:
        trials = trials_of(engine, first, signature or Signature((), takes_any=True))
    ids = [trial.id for trial in trials]
    for name in (f"{first.function}/{case}" for case in cases):
        if name not in ids:
            near = nearest(name, ids, cutoff=0.55)
            raise InputError(
                f"there is no case {name}" + (f"; did you mean {near}?" if near else "")
            )
    return [trial for trial in trials if trial.case.name in cases]


def _examined(
    engine: Engine, trials: Sequence[Trial], signature: Signature | None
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
            seen = examine(engine, trial, known=known_wrong(observations))
            hangs += bool(seen.error and seen.error.hung)
        if seen.finding.verdict == "error":
            crashed.add(trial.case.name)
        observations.append(seen)
    return observations
