"""Which cases there are for an engine, and which of them a user has named."""

from collections.abc import Iterator, Mapping, Sequence

from backcheck.common.errors import InputError
from backcheck.common.spelling import nearest, suggestion
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.base import Engine, Signature
from backcheck.conformance.engines.in_process import InProcessEngine
from backcheck.conformance.explorer import derived_cases
from backcheck.conformance.judge.admission import applies, is_asked_for, turned_away
from backcheck.conformance.trainer.cases import trainer_operation

ANY_ENGINE = InProcessEngine("", {})


def operations_of(settings: Settings) -> dict[str, Operation]:
    """A user's own reference takes the place of the catalogue's of the same name."""
    return CATALOGUE | {operation.name: operation for operation in settings.references}


def first_trials(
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


def selected(firsts: Iterator[Trial], names: Sequence[str]) -> list[Trial]:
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
    """A user's own sizes take the place of a built-in model's. A [sequential] is one more."""
    operation = first.operation
    own = first.settings.own_cases.get(operation.name, ()) if operation.architecture else ()
    usual = operation.cases if not own or "layers" in operation.options else ()
    trials = (first.of(case) for case in [*usual, *own])
    return [trial for trial in trials if applies(engine, trial)]


def trials_of(engine: Engine, first: Trial, signature: Signature | None) -> list[Trial]:
    """The listed cases, and then those derived from each example that the engine takes."""
    listed = [own for own in listed_trials(engine, first) if is_asked_for(own, signature)]
    examples = [own for own in listed if own.case.is_example and not turned_away(own, signature)]
    derived = (own.of(case) for own in examples if own.settings.vary for case in derived_cases(own))
    return [*listed, *(trial for trial in derived if applies(engine, trial))]


def named_trials(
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


def trial_named(name: str, settings: Settings, seed: int) -> Trial:
    """One case, or the first of an operation, as an engine that takes everything would get it."""
    operations, (op, _, case) = operations_of(settings), name.partition("/")
    if op == "trainer":
        operations[op], settings = trainer_operation(settings)
    (first,) = selected(first_trials(operations, {}, settings, seed), [op])
    return (
        named_trials(ANY_ENGINE, first, None, [case]) if case else listed_trials(ANY_ENGINE, first)
    )[0]
