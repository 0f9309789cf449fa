"""What each known mistake, and each edit of the reference, would give on one case's inputs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backcheck.conformance.cache import cached
from backcheck.conformance.cases.conventions import CONVENTIONS, toml_line
from backcheck.conformance.cases.records import REQUIRED, SameAs
from backcheck.conformance.diagnosis.evidence import Given
from backcheck.oracle.budget import finite
from backcheck.oracle.lazy import edits, evaluate, mistakes, optimizers
from backcheck.oracle.names import DY, Name, Tensors

# Each hypothesis that fits these shapes and arguments, with the tensors that it gives.
Predictions = list[tuple[Any, Tensors]]
REFITS = 6  # steps in fitting a constant


class Known(NamedTuple):
    cause: str
    is_forward: bool = True

    def __str__(self) -> str:
        return self.cause


def collected(
    attempts: Iterator[tuple[Hashable, Callable[[], Tensors]]],
    names: Sequence[Name],
    only: Sequence[Any] | None,
) -> Predictions:
    predictions = []
    for key, attempt in attempts:
        if only is None or key in only:
            # A wrong formula may not fit these shapes or arguments; it then says nothing of them.
            with contextlib.suppress(Exception):
                found = attempt()
                predictions.append((key, {name: found[name].astype(np.float64) for name in names}))
    return predictions


@cached
def of_known_mistakes(
    given: Given, names: tuple[Name, ...], only: Sequence[Known] | None
) -> Predictions:
    if given.operation.is_users:
        return []
    attempts = _optimizer_mistakes if given.operation.form == "optimizer" else _formula_mistakes
    return collected(attempts(given, names), names, only)


def _other_options(given: Given) -> Iterator[tuple[Known, dict[str, Any]]]:
    """Mistakes that amount to the right formula with another option or convention."""
    options = given.options
    for name, default in given.defaults.items():
        value = options[default.option] if isinstance(default, SameAs) else default
        if default is not REQUIRED:
            yield Known(f"the option {name} is ignored"), {name: value}
    for name in given.operation.conventions:
        option = CONVENTIONS[name].default_of
        for choice in CONVENTIONS[name].choices:
            if option and choice != given.defaults[option]:
                shown = choice if isinstance(choice, str) else f"{choice:g}"
                yield (
                    Known(f"{option} is fixed at {shown}, whatever is asked for"),
                    {option: choice},
                )
            elif not option and choice != options.get(name, choice):
                yield (
                    Known(f"it computes what {toml_line(name, choice)} stands for"),
                    {name: choice},
                )


def _optimizer_mistakes(given: Given, _: Any) -> Iterator[tuple[Known, Callable[[], Tensors]]]:
    options = {"name": given.operation.name, **given.options}
    run = functools.partial(optimizers.run_steps, arrays=given.arrays)
    for cause, lines in mistakes.optimizers.MISTAKES.get(given.operation.name, ()):
        yield (
            Known(cause),
            functools.partial(
                run, mistakes.optimizers.wrong_step, options=options | {"changed": lines}
            ),
        )
    for known, own in _other_options(given):
        yield known, functools.partial(run, given.operation.reference, options=options | own)


def _formula_mistakes(
    given: Given, names: tuple[Name, ...]
) -> Iterator[tuple[Known, Callable[[], Tensors]]]:
    operation, arrays, storage = given.operation, given.arrays, given.precision.storage
    wants_gradients = names[0].kind == "grad"
    if not wants_gradients:
        arrays = {name: array for name, array in arrays.items() if name.kind != "dy"}

    def through(function: Any, types: Any) -> Tensors:
        return evaluate.run(
            operation.computation(arrays, given.options, function), arrays, types(storage)
        )

    def directly(formulas: Mapping[Name, Any], types: Any) -> Tensors:
        tensors = evaluate.tensors_for(operation.computation(arrays, {}), arrays, types(storage))
        dy = {"dy": tensors.get(DY)}
        own = mistakes.Given(
            operation.name,
            operation.reference,
            {**given.options, **evaluate.arguments_in(tensors), **dy},
        )
        with evaluate.plain_pytorch():
            return {name: evaluate.to_numpy(formulas[name](own)) for name in names}

    known = list(mistakes.MISTAKES.get(operation.name, ()))
    known += [_with_options(own.cause, changed) for own, changed in _other_options(given)]
    for mistake in known:
        # Some mistakes, such as an overflow, exist only in the engine's type.
        for types in (evaluate.in_float64, evaluate.as_written)[: 1 + (storage != "float64")]:
            key = Known(mistake.cause, mistake.is_forward)
            if names[0] in mistake.tensors:
                yield key, functools.partial(directly, mistake.tensors, types)
            elif (
                mistake.output
                and names[0].kind != "state"
                and (mistake.is_forward or wants_gradients)
            ):
                yield (
                    key,
                    functools.partial(
                        through, mistake.function(operation.name, operation.reference), types
                    ),
                )


def _with_options(cause: str, changed: Mapping[str, Any]) -> mistakes.Mistake:
    return mistakes.Mistake(cause, True, lambda given: given.right(**changed))


def _with_edit(given: Given, edit: edits.Edit | None) -> tuple[Tensors, edits.Editing]:
    mode = evaluate.in_float64(given.precision.storage, edits.Editing)
    assert isinstance(mode, edits.Editing)
    mode.edit = edit
    computation = given.operation.computation(given.arrays, given.options)
    return evaluate.run(computation, given.arrays, mode), mode


class Edited(NamedTuple):
    """An edit as plain data."""

    words: str
    is_forward: bool
    fields: tuple[Any, ...]

    def __str__(self) -> str:
        return self.words


def _as_data(edit: edits.Edit) -> Edited:
    return Edited(str(edit), edit.is_forward, edit.as_fields())


def _edits_for(given: Given, name: Name) -> list[edits.Edit]:
    if given.operation.form == "optimizer":
        return []
    found = (edit for own in _with_edit(given, None)[1].possible.values() for edit in own)
    return [edit for edit in found if edit.is_forward or name.kind == "grad"]


@cached
def possible_edits(given: Given, name: Name) -> list[Edited]:
    """Those that have nothing to fit."""
    return [_as_data(edit) for edit in _edits_for(given, name) if edit.kind != "constant"]


@cached
def refitted_constants(given: Given, name: Name, got: np.ndarray) -> list[Edited]:
    """Each constant of the reference, fitted to `got`, which is in PyTorch's layout."""
    constants = (edit for edit in _edits_for(given, name) if edit.kind == "constant")
    return [_as_data(own) for edit in constants if (own := _refitted(given, edit, name, got))]


def _refitted(given: Given, edit: edits.Edit, name: Name, got: np.ndarray) -> edits.Edit | None:
    """By Gauss-Newton steps, and then rounded as a person would write it."""

    def result(value: float) -> np.ndarray:
        return finite(_with_edit(given, replace(edit, value=value))[0][name]).ravel()

    value, target = float(edit.value), finite(got.astype(np.float64)).ravel()
    try:
        for _ in range(REFITS):
            here, step = result(value), 1e-4 * (abs(value) or abs(edit.value) or 1)
            slope = (result(value + step) - here) / step
            move = float(slope @ (target - here)) / float(slope @ slope)
            value += move
            if abs(move) < 1e-5 * abs(value):
                break
        best = np.linalg.norm(result(value) - target)
        if not best < 0.01 * np.linalg.norm(result(edit.value) - target):
            return None
        for rounded in (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 10))):
            if np.linalg.norm(result(rounded) - target) <= 2 * best:
                return replace(edit, value=rounded) if rounded != edit.value else None
    except Exception:  # the reference may refuse such a value in any way
        return None
    return None


@cached
def of_edits(given: Given, names: tuple[Name, ...], only: Sequence[Edited]) -> Predictions:
    def attempt(own: Edited) -> Tensors:
        return _with_edit(given, edits.Edit.from_fields(own.fields))[0]

    return collected(((own, functools.partial(attempt, own)) for own in only), names, None)


@cached
def right_formula(given: Given) -> Tensors:
    computation = given.operation.computation(given.arrays, given.options)
    return evaluate.run(computation, given.arrays, evaluate.in_float64(given.precision.storage))
