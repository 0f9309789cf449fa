"""What one operation was given, what it gave back, and what it should have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backcheck.conformance.cases.records import ROWS, Operation
from backcheck.conformance.forms import form_of
from backcheck.conformance.forms.layouts import laid_out
from backcheck.conformance.judge.examine import Observation
from backcheck.conformance.judge.measure import reproduces
from backcheck.oracle.budget import Expected
from backcheck.oracle.names import OUTPUT, Name, Tensors, of_kind
from backcheck.oracle.precision import Precision


@dataclass(frozen=True)
class Given:
    """All that a hypothesis may use, in PyTorch's layouts."""

    operation: Operation
    arrays: Tensors
    options: Mapping[str, Any]  # with the conventions that the reference follows
    defaults: Mapping[str, Any]
    precision: Precision


@dataclass(frozen=True)
class Evidence:
    id: str
    given: Given
    expected: Mapping[Name, Expected]  # in the engine's layouts, as are the next two
    got: Tensors
    names: tuple[Name, ...]  # the tensors in question; the first is the first wrong one
    layouts: Mapping[Name, str | None]
    sizes: Mapping[str, int]
    extreme: bool = False
    unknown: tuple[str, ...] = ()  # what the engine returned under names that mean nothing

    @classmethod
    def of(cls, observation: Observation, name: Name) -> "Evidence":
        trial, problem, form = observation.trial, observation.problem, form_of(observation.trial)
        operation = trial.operation
        options = {**problem.options, **trial.formula(operation)}
        arrays = observation.pytorch_inputs
        given = Given(operation, arrays, options, trial.defaults(operation), trial.precision)
        # The several outputs of a function hang together, as does an optimizer's state.
        together = name.kind == "output" or operation.form == "optimizer"
        others = [
            own for own in observation.got if together and own.kind == name.kind and own != name
        ]
        names = (
            name,
            *(own for own in others if own.of != "step_count" and problem.expected[own].is_judged),
        )
        layouts = {own: form.layout(trial, own) for own in problem.expected}
        spelled = set(map(str, problem.expected))
        unknown = tuple(
            own
            for own in (observation.reply.tensors if observation.reply else ())
            if own not in spelled
        )
        sizes = {**trial.case.sizes, **sizes_of(operation, arrays, problem.expected, options)}
        return cls(
            trial.id,
            given,
            problem.expected,
            observation.got,
            names,
            layouts,
            sizes,
            trial.case.extreme,
            unknown,
        )

    @property
    def tensor(self) -> Name:
        return self.names[0]

    @property
    def wrong(self) -> np.ndarray:
        return self.got[self.tensor].astype(np.float64)

    @property
    def truth(self) -> np.ndarray:
        return self.expected[self.tensor].truth

    @property
    def size(self) -> int:
        return sum(array.size for array in self.given.arrays.values())

    @property
    def rank(self) -> int:
        return next((array.ndim for array in of_kind(self.given.arrays, "input").values()), 0)

    @property
    def is_flat(self) -> bool:
        return any(1 in array.shape for array in self.given.arrays.values())

    def is_given_by(self, predicted: Tensors) -> bool:
        return all(
            reproduces(
                laid_out(predicted[name], self.layouts.get(name)),
                self.got.get(name),
                self.expected[name],
            )
            for name in self.names
        )


def sizes_of(
    operation: Operation,
    arrays: Tensors,
    expected: Mapping[Name, Expected],
    options: Mapping[str, Any],
) -> dict[str, int]:
    """Of each named axis, and of the options that are sizes too."""
    shapes = {name.of: array.shape for name, array in arrays.items() if name.kind == "input"}
    dy = arrays.get(OUTPUT.as_kind("dy"))
    shapes |= {"output": dy.shape} if dy is not None else {}
    sizes = {
        name: options[name] for name in ("stride", "heads") if isinstance(options.get(name), int)
    }
    kernel = options.get("kernel")
    if isinstance(kernel, int) or (options.get("oblong") and isinstance(kernel, list)):
        sizes["kh"], sizes["kw"] = (kernel, kernel) if isinstance(kernel, int) else kernel
    for name, signature in {**operation.arrays, "output": operation.output}.items():
        axes, shape = signature.split(), shapes.get(name, ())
        if axes[:1] == ["..."] and name in shapes:
            lead = len(shape) - len(axes) + 1
            sizes[ROWS], axes, shape = int(np.prod(shape[:lead])), axes[1:], shape[lead:]
        sizes |= {axis: size for axis, size in zip(axes, shape, strict=False) if axis != "list"}
    return sizes
