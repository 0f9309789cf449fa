"""A case under one seed and one set of declarations."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from backcheck.conformance.cases.conventions import PRECISION
from backcheck.conformance.cases.draws import generator
from backcheck.conformance.cases.records import REQUIRED, Case, Operation, SameAs
from backcheck.conformance.cases.settings import Settings
from backcheck.oracle.architectures import Node, walk
from backcheck.oracle.precision import HALF, Precision

NO_PART_IN_THE_TRUTH = ("gradients", "bad_input", "eval_backward")
SCHEDULES = ("warmup_cosine",)  # of the learning rate


@dataclass(frozen=True)
class Trial:
    operation: Operation
    case: Case
    settings: Settings
    seed: int
    variant: str = ""  # which of the engine's implementations of the operation

    @property
    def function(self) -> str:
        """The name of the engine's function."""
        return self.operation.name + (f"__{self.variant}" if self.variant else "")

    @property
    def id(self) -> str:
        return f"{self.function}/{self.case.name}"

    def of(self, case: Case) -> Trial:
        return replace(self, case=case)

    def declaring(self, choices: dict[str, Any]) -> Trial:
        return replace(self, settings=self.settings.declaring(choices))

    def convention(self, name: str, op: str | None = None) -> Any:
        return self.settings.convention(name, op or self.operation.name)

    @property
    def declared_dtype(self) -> str | None:
        dtype = self.settings.declared(self.operation.name).get("dtype")
        # In mixed precision, an optimizer works on float32 copies of the weights.
        updates = "params" in self.operation.arrays or self.operation.name in SCHEDULES
        return "float32" if dtype in HALF and updates else dtype

    @cached_property
    def precision(self) -> Precision:
        storage = self.declared_dtype or self.operation.dtype
        inner = self.convention("intermediates")
        return Precision(
            storage,
            storage if inner == "same" or (inner, storage) == ("float16", "bfloat16") else inner,
            self.convention("products") == "tf32",
            self.convention("function_error"),
            self.convention("budget_factor"),
        )

    def generator(self, attempt: int = 0) -> np.random.Generator:
        """Cases that differ only by their `change` start from the same values."""
        case = self.case
        stream = f"{case.base.name} {sorted(case.sizes.items())}" if case.base else case.name
        return generator(self.seed, f"{self.operation.name}/{stream}", attempt + case.draw_number)

    def defaults(self, operation: Operation) -> dict[str, Any]:
        """Its default options, under the declared conventions."""
        options = dict(operation.options)
        for name in operation.conventions:
            if option := operation.option_set_by(name):
                options[option] = self.convention(name, operation.name)
        return options

    def formula(self, operation: Operation) -> dict[str, Any]:
        """The conventions that its reference follows."""
        names = (name for name in operation.conventions if not operation.option_set_by(name))
        return {name: self.convention(name, operation.name) for name in names}

    @cached_property
    def options(self) -> dict[str, Any]:
        defaults = self.defaults(self.operation)
        given = {**self.case.sizes, **self.case.options}
        return resolved(defaults | {name: given[name] for name in defaults if name in given})

    @cached_property
    def needs(self) -> list[str]:
        """The options that an engine must take to run this case."""
        defaults = self.defaults(self.operation)
        required = {name: self.options[name] for name, d in defaults.items() if d is REQUIRED}
        usual = resolved(defaults | required)
        given = [n for n in usual if n in self.case.draws or self.options[n] != usual[n]]
        needed = dict.fromkeys([*required, *given, *self.case.needs])
        return [] if self.is_users_model else list(needed)

    @property
    def is_users_model(self) -> bool:
        """Whether the user has described it, and so knows its options."""
        is_module = self.operation.is_users and self.operation.form == "model"
        return is_module or self.case in self.settings.own_cases.get(self.operation.name, ())

    @cached_property
    def layers(self) -> list[Node]:
        """Of a model, with only the options that its architecture gives them."""
        build = self.operation.architecture
        if build is None:
            return []
        return build(**{name: self.options[name] for name in inspect.signature(build).parameters})

    @cached_property
    def layer_operations(self) -> dict[str, str]:
        return {node.name: node.op for node in walk(self.layers)}

    def cache_key(self) -> Any:
        """All that the truth depends on. A model follows the conventions of each of its layers."""
        declared: Any = [self.settings.conventions, self.settings.by_operation]
        if not self.operation.architecture:
            names = [*self.operation.conventions, *PRECISION]
            declared = [self.convention(n) for n in names if n not in NO_PART_IN_THE_TRUTH]
        return [self.operation, self.case, self.seed, declared]


def resolved(options: dict[str, Any]) -> dict[str, Any]:
    return {k: options[v.option] if isinstance(v, SameAs) else v for k, v in options.items()}
