"""What `backcheck.check` does: one operation, with the kernel as its engine."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from backcheck.common.errors import InputError
from backcheck.common.spelling import suggestion
from backcheck.conformance import config, runner
from backcheck.conformance.cases.settings import VARY, Settings
from backcheck.conformance.engines import driver
from backcheck.conformance.engines.kernel import KernelEngine, example_of
from backcheck.conformance.judge.results import Results
from backcheck.conformance.references import modules
from backcheck.conformance.references.arguments import own_random_state
from backcheck.conformance.references.model import operation_of
from backcheck.conformance.reports.progress import ProgressLine


def check_kernel(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    example: Any,
    seed: int,
    vary: Sequence[str],
    backward: bool,
    train: Mapping[str, Any] | None,
    declared: Mapping[str, Any],
) -> Results:
    vary = (vary,) if isinstance(vary, str) else tuple(vary)
    if unknown := [word for word in vary if word not in VARY]:
        raise InputError(f"vary cannot hold {unknown[0]!r}{suggestion(str(unknown[0]), VARY)}")
    if not callable(kernel):
        raise TypeError(f"the kernel must be a function or a module, not {type(kernel).__name__}")
    if type(seed) is not int or seed < 0:
        raise InputError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    settings = Settings(config.declarations(declared), vary=vary)

    with own_random_state(seed % (1 << 32)), np.errstate(all="ignore"), ProgressLine() as progress:
        weights = _shared_weights(kernel, reference)
        operation = operation_of(
            _name_of(kernel), reference, example, backward, train, vary, weights
        )
        engine = KernelEngine(kernel, operation)
        results = runner.check(
            engine, settings, seed, progress=progress, operations={operation.name: operation}
        )
    for finding in results.findings:
        if finding.bad and finding.reason == "unsound":
            raise InputError(f"{finding.id}: {finding.message}")
    failures = [
        replace(own, example=example_of(operation, own.call)) if own.call else own
        for own in results.failures
    ]
    return replace(results, failures=failures)


def _name_of(kernel: Any) -> str:
    if isinstance(kernel, functools.partial):
        return _name_of(kernel.func)
    owner = getattr(kernel, "__self__", None)  # as of `MyFunction.apply`
    name = getattr(owner if isinstance(owner, type) else kernel, "__name__", type(kernel).__name__)
    return (
        "kernel"
        if name == "<lambda>"
        else str(name).replace("__", "_").replace("/", "_").strip("_")
    )


def _shared_weights(kernel: Any, reference: Any) -> dict[str, Any] | None:
    """Those of the reference that the kernel is given, with the types in which it holds them."""
    if not isinstance(reference, nn.Module):
        return None
    if not isinstance(kernel, nn.Module):
        return None if "params" in driver.signature(kernel)["takes"] else {}
    ours, theirs = (
        {modules.plain_name(name): tensor for name, tensor in modules.weights_of(own).items()}
        for own in (reference, kernel)
    )
    first = {modules.plain_name(name): own for name, own in modules.first_names(reference).items()}
    shared = {first[name]: theirs[name].dtype for name in ours if name in theirs}
    problems = [
        *(
            f"the kernel has no {n}"
            for n in ours
            if isinstance(ours[n], nn.Parameter) and first[n] not in shared
        ),
        *(
            f"the reference has no {n}"
            for n in theirs
            if isinstance(theirs[n], nn.Parameter) and n not in ours
        ),
        *(
            f"{n} is {list(theirs[n].shape)} in the kernel, not {list(ours[n].shape)}"
            for n in ours
            if n in theirs and ours[n].shape != theirs[n].shape
        ),
    ]
    if problems:
        raise InputError(f"the two modules need the same parameters, but {'; '.join(problems[:4])}")
    return shared
