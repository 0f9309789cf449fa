"""What each known mistake would give on one operation's inputs."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from backcheck.conformance.cache import Answer
from backcheck.conformance.cases import REQUIRED, SameAs
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.conventions import CONVENTIONS, toml_line
from backcheck.conformance.diagnosis.formulas import IN_BACKWARD
from backcheck.conformance.judge import Tensors
from backcheck.oracle import evaluate
from backcheck.oracle.mistakes import MISTAKES, optimizers
from backcheck.oracle.mistakes.mistake import Given, Mistake, forward
from backcheck.oracle.optimizers import run_steps, stock_step

Options = Mapping[str, Any]


@contextlib.contextmanager
def if_it_fits() -> Iterator[None]:
    """A wrong formula may not fit these shapes or arguments; it then says nothing about them."""
    misfits = (RuntimeError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
    with contextlib.suppress(*misfits), warnings.catch_warnings(action="ignore"):
        yield


def _other_options(
    op: str, options: Options, defaults: Options
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Mistakes that amount to the right formula with another option or convention."""
    for name, default in defaults.items():
        if default != REQUIRED:
            value = options[default.option] if isinstance(default, SameAs) else default
            yield f"the option {name} is ignored", {name: value}
    for name in CATALOGUE[op].conventions:
        convention = CONVENTIONS[name]
        for choice in convention.choices:
            if convention.default_of:
                yield f"eps is fixed at {choice:g}, whatever is asked for", {"eps": choice}
            elif choice != options[name]:
                yield f"it follows {toml_line(name, choice)}, but not throughout", {name: choice}


def _answer(predictions: Iterable[tuple[str, Tensors]], names: Sequence[str]) -> Answer:
    complete = [
        (cause, found) for cause, found in predictions if all(name in found for name in names)
    ]
    arrays = {f"{i} {name}": found[name] for i, (_, found) in enumerate(complete) for name in names}
    return [cause for cause, _ in complete], {
        name: a.astype(np.float64) for name, a in arrays.items()
    }


def _run(
    op: str, function: evaluate.Function, arrays: Tensors, options: Options, dtype: str
) -> Tensors:
    # A model's layer may have arrays beyond those of the catalogue's cases, or lack some.
    fixed = ("dy", *CATALOGUE[op].constants, *CATALOGUE[op].state)
    leaves = [name for name in arrays if name not in fixed and "dy" in arrays]
    state = [name for name in CATALOGUE[op].state if name in arrays]
    return evaluate.run(function, arrays, options, dtype, leaves, state)


def right_formula(op: str, arrays: Tensors, options: Options, tensor: str) -> Answer:
    return None, {tensor: _run(op, evaluate.stock(op), arrays, options, "float64")[tensor]}


def operation(
    op: str, arrays: Tensors, options: Options, defaults: Options, dtype: str, names: list[str]
) -> Answer:
    known = MISTAKES.get(op, [])
    if names[0] in CATALOGUE[op].state:  # a formula for the output says nothing of the state
        known = [mistake for mistake in known if mistake.tensors]
    changes = _other_options(op, options, defaults)
    mistakes = [*known, *(forward(cause, partial(_changed, own)) for cause, own in changes)]
    if names[0].startswith("grad."):  # forward is right, yet backward may belong to a wrong one
        derived = [replace(m, cause=IN_BACKWARD + m.cause) for m in mistakes if m.is_forward]
        mistakes = [mistake for mistake in mistakes if not mistake.is_forward] + derived

    def predictions() -> Iterator[tuple[str, Tensors]]:
        for mistake in mistakes:
            # Some mistakes, such as an overflow, exist only in the engine's dtype.
            for precision in dict.fromkeys(("float64", dtype)):
                with if_it_fits():
                    yield mistake.cause, _predict(op, mistake, arrays, options, precision, names)

    return _answer(predictions(), names)


def _changed(options: Options, given: Given) -> Any:
    return given.right(**options)


def _predict(
    op: str, mistake: Mistake, arrays: Tensors, options: Options, dtype: str, names: list[str]
) -> Tensors:
    if mistake.output:
        wants_gradients = names[0].startswith("grad.")
        given = {name: a for name, a in arrays.items() if name != "dy" or wants_gradients}
        return (
            _run(op, mistake.function(op), given, options, dtype)
            if mistake.is_forward or wants_gradients
            else {}
        )
    arguments = Given(op, {**options, **evaluate.to_torch(arrays, dtype)})
    return evaluate.to_numpy(
        {n: mistake.tensors[n](arguments) for n in names if n in mistake.tensors}
    )


def optimizer(
    op: str, arrays: Tensors, options: Options, defaults: Options, dtype: str, names: list[str]
) -> Answer:
    given = {"name": op, **options}
    wrong = [
        (cause, run_steps(optimizers.wrong_step, arrays, {**given, "changed": lines}))
        for cause, lines in optimizers.MISTAKES[op]
    ]
    changes = _other_options(op, options, defaults)
    return _answer(
        [*wrong, *((c, run_steps(stock_step, arrays, given | own)) for c, own in changes)], names
    )
