"""A case under one seed and one set of conventions: what the engine gets, and what is right."""

import inspect
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance import cache
from conformance.cases import REQUIRED, Case, Operation, SameAs
from conformance.catalogue import CATALOGUE
from conformance.conventions import CONVENTIONS, EVERYWHERE, laid_out
from conformance.engines.base import Call
from conformance.judge import Tensors
from conformance.reference import Reference
from conformance.settings import Settings
from oracle.architectures import Node, walk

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

    def layout(self, name: str) -> str | None:
        """How the engine holds the tensor of this name."""
        stem = re.sub(r"^(changed\.|pin\.)?(grad\.|param\.|step\d+\.|earlier_)?", "", name)
        if self.operation.form != "model":
            convention = self.operation.layouts.get("output" if stem == "dy" else stem)
            return self.convention(convention) if convention else None
        if stem in self._parameter_layouts:
            return self._parameter_layouts[stem]
        return str(self.convention("image_layout", "conv2d"))  # it bears on four axes only

    @cached_property
    def _parameter_layouts(self) -> dict[str, str | None]:
        layouts = {}
        for node in walk(self.layers):
            for array in node.shapes if node.owner is None else ():
                convention = CATALOGUE[node.op].layouts.get(array)
                layouts[node.parameter(array)] = convention and self.convention(convention, node.op)
        return layouts

    def call(self, extra: Tensors | None = None, **changed: Any) -> Call:
        """The case as the engine gets it, in its own layouts."""
        arrays = self.reference.arrays | (extra or {})
        arrays = {name: laid_out(array, self.layout(name)) for name, array in arrays.items()}
        options = self.options | changed
        if "layers" in options:
            options["layers"] = [_described(node) for node in self.layers]
        if self.layout("momentum") == "old":
            options["momentum"] = 1 - options["momentum"]
        if "cross_entropy" in self.ops and self.convention("targets", "cross_entropy") == "one_hot":
            one_hot = arrays["targets"][..., None] == np.arange(self.reference.classes)
            arrays["targets"] = one_hot.astype(self.dtype)
        shapes = {
            name: laid_out(tensor.truth, self.layout(name)).shape
            for name, tensor in self.reference.expected.items()
        }
        operation = self.operation
        if "earlier_dy" in arrays:  # only some of its tensors are judged, but all are computed
            gradients = {
                f"grad.{name}": arrays[name].shape
                for name in operation.differentiable
                if name in arrays
            }
            shapes = {"output": arrays["dy"].shape, **gradients}
            shapes |= {name: arrays[name].shape for name in operation.state}
        return Call(
            operation.name,
            operation.form,
            self.dtype,
            arrays,
            options,
            shapes,
            operation.state,
            self.steps,
        )

    def read(self, reply: Tensors) -> Tensors:
        """The engine's tensors in PyTorch's layouts."""
        return {
            name: laid_out(array, self.layout(name), undo=True) for name, array in reply.items()
        }


def _resolved(options: dict[str, Any]) -> dict[str, Any]:
    return {k: options[v.option] if isinstance(v, SameAs) else v for k, v in options.items()}


def _described(node: Node) -> dict[str, Any]:
    inner = {"layers": [_described(child) for child in node.layers]} if node.layers else {}
    return {"name": node.name, "op": node.op, **node.options, **inner}
