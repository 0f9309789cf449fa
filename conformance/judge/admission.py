"""Which cases an engine is not given, by its signature or by what is declared about it."""

from dataclasses import replace

from backcheck.common.spelling import suggestion
from backcheck.conformance.cases.changes import LAYOUTS
from backcheck.conformance.cases.conventions import toml_line
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import Engine, Signature
from backcheck.conformance.engines.spelling import is_helper
from backcheck.conformance.forms import form_of
from backcheck.conformance.judge.results import Finding


def applies(engine: Engine, trial: Trial) -> bool:
    """Whether the case exists at all for this engine."""
    case = trial.case
    if "ignore_index" in trial.needs and trial.convention("targets") != "indices":
        return False
    if case.change and case.change.kind in engine.cannot_express:
        return False
    if case.change and case.change.kind == "broadcast":  # nobody can write into such an array
        return bool(trial.convention("inputs") == "unchanged")
    return not case.promise or trial.convention(case.promise[0]) == case.promise[1]


def is_asked_for(trial: Trial, signature: Signature | None) -> bool:
    """The cases of an opt-in option exist only for a function that names it."""
    opt_in = trial.operation.opt_in
    return signature is None or not set(_not_taken(trial, signature)) & set(opt_in)


def turned_away(trial: Trial, signature: Signature | None) -> Finding | None:
    operation, derived = trial.operation, trial.case.base is not None
    finding = Finding(trial.id, trial.function, "unsupported", derived=derived, reason="declined")
    if signature is None or is_helper(signature, operation):
        return replace(finding, reason="absent", message="not implemented")
    arrays = form_of(trial).arguments(trial)
    known = [*arrays, *operation.left_out(trial.options), *operation.options]
    known += operation.further_arguments
    if unknown := [name for name in signature.requires if name not in known]:
        message = f"{trial.function} has no argument {unknown[0]}{suggestion(unknown[0], known)}"
        return replace(finding, verdict="error", reason=None, message=message)
    if left_out := _not_taken(trial, signature):
        message = f"takes no {', '.join(left_out)}"
    elif declared := ruled_out_by(trial):
        message = f"ruled out by {toml_line(declared, trial.convention(declared))}"
    else:
        return None
    return replace(finding, message=message)


def _not_taken(trial: Trial, signature: Signature) -> list[str]:
    """The arrays and options that the case needs, and the function has no argument for."""
    operation = trial.operation
    arrays = form_of(trial).arguments(trial) if signature.arrays_by_name else []
    needed = [*arrays, *trial.needs]
    # A norm that has no argument which could be a weight needs no flag to say so.
    is_closed = signature.arrays_by_name and not signature.takes_any
    if (
        is_closed
        and operation.left_out(trial.options)
        and {*signature.takes} <= {*arrays, *operation.options}
    ):
        needed.remove("affine")
    return [name for name in needed if not signature.accepts(name, operation.opt_in)]


def ruled_out_by(trial: Trial) -> str | None:
    case = trial.case
    kind = case.change.kind if case.change else None
    if trial.convention("ranks") == "2d" and is_beyond_2d(trial):
        return "ranks"
    if trial.convention("strides") == "contiguous" and kind in LAYOUTS:
        return "strides"
    if trial.convention("results") == "reused" and kind == "second-call":
        return "results"
    if case.base and max(case.sizes.values(), default=0) > trial.convention("max_size"):
        return "max_size"
    return None


def is_beyond_2d(trial: Trial) -> bool:
    """Whether the first input is no matrix, although the operation can take one."""
    operation = trial.operation
    first = next(iter(operation.arrays), "")
    ranks = {len(operation.axes(first, case)) for case in operation.cases}
    is_matrix = len(operation.axes(first, trial.case)) == 2
    return 2 in ranks and not is_matrix and first not in operation.indices
