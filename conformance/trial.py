"""A case under one seed and one set of conventions: what the engine gets, and what is right."""

import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from backcheck.conformance import cache
from backcheck.conformance.cases import REQUIRED, Case, Operation, SameAs
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.conventions import CONVENTIONS, EVERYWHERE
from backcheck.conformance.reference import Reference
from backcheck.conformance.settings import Settings
from backcheck.oracle.architectures import Node, walk

# The module of `conformance.truth` for each form of operation.
TRUTH = {
    "layer": "layers",
    "function": "layers",
    "dropout": "dropout",
    "optimizer": "optimizers",
    "model": "models",
}


def conventions_of(op: str) -> list[str]:
    operation = CATALOGUE.get(op)  # a residual has no record of its own
    return [*operation.layouts.values(), *operation.conventions] if operation else []


@dataclass(frozen=True)
class Trial:
    operation: Operation
    case: Case
    settings: Settings
    seed: int

    @property
    def id(self) -> str:
        return f"{self.operation.name}/{self.case.name}"

    @property
    def dtype(self) -> str:
        return str(self.convention("dtype"))

    @property
    def steps(self) -> int:
        return int(self.case.values.get("steps", 0))

    @property
    def is_curve(self) -> bool:
        return self.operation.form == "model" and self.steps > 0

    @property
    def applies(self) -> bool:
        if "ignore_index" in self.needs and self.convention("targets") == "one_hot":
            return False
        return (
            not self.case.promise or self.convention(self.case.promise[0]) == self.case.promise[1]
        )

    def convention(self, name: str, op: str | None = None) -> Any:
        return self.settings.convention(name, op or self.operation.name)

    def defaults(self, op: str) -> dict[str, Any]:
        """The default options of an operation, under the declared conventions."""
        options = dict(
            self.operation.options if op == self.operation.name else CATALOGUE[op].options
        )
        for name in conventions_of(op):
            if option := CONVENTIONS[name].default_of:
                options[option] = self.convention(name, op)
        return options

    def formula(self, op: str) -> dict[str, Any]:
        """The conventions that the oracle's function for `op` follows."""
        names = CATALOGUE[op].conventions if op in CATALOGUE else ()
        return {n: self.convention(n, op) for n in names if not CONVENTIONS[n].default_of}

    @property
    def array_names(self) -> list[str]:
        """Those of the operation's arrays that this case has."""
        operation = self.operation
        absent = [name for name in operation.options if name not in self.case.values]
        if "biases" in operation.conventions and self.convention("biases") == "absent":
            absent.append("bias")
        return [name for name in operation.arrays if name not in absent]

    @cached_property
    def options(self) -> dict[str, Any]:
        defaults = self.defaults(self.operation.name)
        given = {k: v for k, v in self.case.values.items() if k in defaults and not callable(v)}
        return _resolved(defaults | given)

    @cached_property
    def needs(self) -> list[str]:
        """The options that an engine must take to run this case."""
        defaults = self.defaults(self.operation.name)
        required = {name: self.options[name] for name, d in defaults.items() if d == REQUIRED}
        usual = _resolved(defaults | required)
        given = [name for name in usual if self.case.values.get(name, usual[name]) != usual[name]]
        needed = dict.fromkeys([*required, *given, *self.case.needs])
        return [] if self.case in self.settings.sequential else list(needed)

    @cached_property
    def layers(self) -> list[Node]:
        """A model's layers, each with all of its options."""
        build = self.operation.architecture
        if build is None:
            return []

        def filled(node: Node) -> Node:
            options = self.defaults(node.op) | node.options if node.op in CATALOGUE else {}
            return replace(node, options=_resolved(options), layers=tuple(map(filled, node.layers)))

        taken = {name: self.options[name] for name in inspect.signature(build).parameters}
        return [filled(node) for node in build(**taken)]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """Every layer by its name, those inside residuals too."""
        return {node.name: node for node in walk(self.layers)}

    @cached_property
    def ops(self) -> list[str]:
        """The operations whose conventions bear on this case."""
        if self.operation.form != "model":
            return [self.operation.name]
        own = [self.options["loss"], self.options["optimizer"]]
        return list(dict.fromkeys([*(node.op for node in walk(self.layers)), *own]))

    @property
    def conventions(self) -> list[str]:
        names = [name for op in self.ops for name in conventions_of(op)]
        return list(dict.fromkeys([*names, *EVERYWHERE]))

    def cache_key(self) -> Any:
        formulas = {op: self.formula(op) for op in self.ops}
        return [self.id, self.case, self.seed, self.dtype, self.options, self.layers, formulas]

    @cached_property
    def reference(self) -> Reference:
        module = "curves" if self.is_curve else TRUTH[self.operation.form]
        return Reference.unpack(*cache.ask(f"{module}.reference", self))


def _resolved(options: dict[str, Any]) -> dict[str, Any]:
    return {k: options[v.option] if isinstance(v, SameAs) else v for k, v in options.items()}
