"""Takes an engine through the catalogue."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.spelling import nearest, suggestion
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.diagnosis import diagnose
from backcheck.conformance.engines.base import Engine, EngineError, Signature
from backcheck.conformance.examine import Observation, examine, keep_for_replay, turned_away
from backcheck.conformance.results import Finding, Results
from backcheck.conformance.settings import Settings
from backcheck.conformance.trial import Trial

PATIENCE = 2  # timeouts in one operation, after which its other cases are not run

Progress = Callable[[int, int, str], None]  # done, of how many, what is next


def select(settings: Settings, seed: int, names: Sequence[str] = ()) -> list[Trial]:
    """The trials of the given operations (`linear`) or cases (`linear/square`), or else all."""
    trials = [
        Trial(operation, case, settings, seed)
        for operation in CATALOGUE.values()
        for case in [
            *operation.cases,
            *(settings.sequential if operation.name == "sequential" else ()),
        ]
    ]
    trials = [trial for trial in trials if trial.applies]
    for name in names:
        known = [trial.id for trial in trials] if "/" in name else list(CATALOGUE)
        if name not in known:
            raise InputError(f"there is no operation or case {name}{suggestion(name, known)}")
    return [t for t in trials if not names or t.id in names or t.operation.name in names]


def offered(engine: Engine, trials: Sequence[Trial]) -> list[Trial]:
    """Those of the operations that the engine has. There must be some."""
    try:
        signatures = engine.signatures()
    except EngineError as error:
        raise InputError(f"{engine.name}: asked which operations it supports, {error}") from None
    if own := [trial for trial in trials if trial.operation.name in signatures]:
        return own
    raise InputError("; ".join([f"{engine.name} offers no operation", *_likely_typos(signatures)]))


def check(engine: Engine, trials: Sequence[Trial], progress: Progress | None = None) -> Results:
    command = f"backcheck check {engine.command}".strip()
    results = Results(engine.name, command, trials[0].seed, trials[0].dtype, [])
    try:
        signatures = engine.signatures()
    except EngineError as error:
        message = f"asked which operations it supports, {error}"
        results.findings = [
            Finding("describe", "describe", "error", message=message, output=error.output)
        ]
        return results
    results.notes = list(_likely_typos(signatures))

    suspected: dict[str, Any] = {}  # conventions that have explained earlier operations
    for op in dict.fromkeys(trial.operation.name for trial in trials):
        if progress:
            progress(len(results.findings), len(trials), op)
        own = [trial for trial in trials if trial.operation.name == op]
        results.findings += _check_operation(engine, own, signatures.get(op), suspected)
    _scope_conventions(results)
    return results


def _check_operation(
    engine: Engine, trials: Sequence[Trial], signature: Signature | None, suspected: dict[str, Any]
) -> list[Finding]:
    findings: list[Finding] = []
    observations: list[Observation] = []
    for trial in trials:
        if finding := turned_away(trial, signature):
            findings.append(finding)
        elif sum(observation.hung for observation in observations) >= PATIENCE:
            message = f"not run, since {PATIENCE} cases before it did not end"
            findings.append(Finding(trial.id, trial.operation.name, "error", message=message))
        else:
            observations.append(examine(engine, trial))
            findings.append(observations[-1].finding)
    if signature and any(observation.finding.bad for observation in observations):
        diagnose(engine, observations, signature, suspected)
    for observation in observations:
        keep_for_replay(engine, observation)
    return findings


def _likely_typos(signatures: Mapping[str, Signature]) -> Iterator[str]:
    absent = [op for op in CATALOGUE if op not in signatures]
    for name, signature in signatures.items():
        if name not in CATALOGUE:
            if meant := nearest(name, absent, cutoff=0.75):
                yield f"{name} is not an operation, and was not checked; did you mean {meant}?"
            continue
        known = [*CATALOGUE[name].options, *CATALOGUE[name].arrays, "params"]
        unused = [option for option in CATALOGUE[name].options if option not in signature.takes]
        for option in signature.takes:
            if option not in known and (meant := nearest(option, unused, cutoff=0.55)):
                yield f"{name} has no option {option}; did you mean {meant}?"


def _scope_conventions(results: Results) -> None:
    """Where other operations pass as they are, a convention is to be declared for one alone."""
    content = [
        op
        for op, own in results.by_op().items()
        if {f.verdict for f in own} - {"unsupported"} == {"pass"}
    ]
    settled = {"inputs"} if content else set()
    for operation in (CATALOGUE[op] for op in content):
        # One that is both a layout and a formula cancels out, so a pass says nothing of it.
        settled |= set(operation.layouts.values()) ^ set(operation.conventions)
    for finding in results.findings:
        if finding.op in CATALOGUE and CATALOGUE[finding.op].form != "model":
            scoped = {name: f"{finding.op}.{name}" for name in settled}
            finding.convention = {scoped.get(k, k): v for k, v in finding.convention.items()}
