"""The [sequential] table: a model of the user's own, as two cases."""

import math
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance.cases.conventions import LARGEST_EPS
from backcheck.conformance.cases.records import REQUIRED, Batch, Case
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.config import training
from backcheck.conformance.config.models import MAX_PARAMETERS, own_cases
from backcheck.conformance.config.values import as_choice, as_table, typed_table
from backcheck.oracle.architectures import Node, parameter_shapes

MAX_VALUES = 5_000_000  # in the input, and in any one parameter
LAYERS = [
    name
    for name, op in CATALOGUE.items()
    if op.form == "layer" and op.output and next(iter(op.arrays)) in ("x", "ids")
]
CHOICES = {
    "mode": ("nearest", "bilinear"),
    "nonlinearity": ("tanh", "relu"),
    "pairing": ("halves", "interleaved"),
}


def sequential_cases(value: Any) -> tuple[Case, ...]:
    defaults: dict[str, Any] = {
        "input": [],
        "layers": [],
        "loss": "cross_entropy",
    } | training.DEFAULTS
    table = defaults | typed_table("sequential", value, training.KEYS | defaults, training.CHOICES)
    batch = Batch(_shape("sequential.input", table.pop("input")))
    table["layers"] = _layers("", table["layers"])
    sizes = [math.prod(shape) for shape in parameter_shapes(table["layers"]).values()]
    if not 0 < sum(sizes) <= MAX_PARAMETERS:
        raise InputError(f"sequential needs 1 to {MAX_PARAMETERS:,} parameters")
    training.check_training("sequential", table)
    return own_cases(table, batch)


def _layers(prefix: str, tables: Any) -> list[Node]:
    if not isinstance(tables, list) or not tables:
        raise InputError(f"sequential: {prefix}layers must be a list of at least one layer")
    return [_layer(f"{prefix}{index}", table) for index, table in enumerate(tables)]


def _layer(name: str, value: Any) -> Node:
    label = f"sequential.layers.{name}"
    table = as_table(label, value)
    op = as_choice(f"{label}.op", table.pop("op", None), [*LAYERS, "residual"])
    if op == "residual":
        inner = typed_table(label, table, {"layers": []}, {})
        return Node(name, op, layers=tuple(_layers(f"{name}.", inner.get("layers"))))
    operation = CATALOGUE[op]
    kinds: dict[str, Any] = {
        k: d if isinstance(d, int | float) else 1
        for k, d in operation.options.items()
        if k != "training" and k not in operation.arrays
    }
    arrays = [a for a in operation.parameters if a not in operation.left_out(table)]
    special = _pairs_and_axes(label, table) if {"oblong", "dim"} & {*kinds} else {}
    plain = {key: item for key, item in table.items() if key not in special.keys() & kinds}
    table = special | typed_table(label, plain, kinds | {array: [] for array in arrays}, CHOICES)
    if table.get("eps", 0) > LARGEST_EPS:
        raise InputError(f"{label}.eps must be at most {LARGEST_EPS}, or a wrong engine could pass")
    optional = ["bias"] if "biases" in operation.conventions else []
    for key in [*arrays, *(k for k, d in operation.options.items() if d is REQUIRED)]:
        if key not in table and key not in optional:
            raise InputError(f"{label}: {op} needs {key}")
    shapes = {a: _shape(f"{label}.{a}", table.pop(a)) for a in arrays if a in table}
    return Node(name, op, shapes, table)


def _pairs_and_axes(label: str, table: dict[str, Any]) -> dict[str, Any]:
    """The options that may be a pair of sizes, or a negative number."""
    pairs = {k: table[k] for k in ("kernel", "stride", "padding") if type(table.get(k)) is list}
    for key, pair in pairs.items():
        if len(pair) != 2 or not all(type(size) is int and size >= 0 for size in pair):
            raise InputError(f"{label}.{key} must be a size, or a pair such as [2, 3], not {pair}")
    if pairs:
        return pairs | {"oblong": True}
    return {"dim": table["dim"]} if type(table.get("dim")) is int else {}


def _shape(name: str, sizes: list[Any]) -> tuple[int, ...]:
    if not sizes or not all(type(size) is int and size > 0 for size in sizes):
        raise InputError(f"{name} must be a shape such as [4, 784], not {sizes}")
    if math.prod(sizes) > MAX_VALUES:
        raise InputError(f"{name} has more than the limit of {MAX_VALUES:,} values")
    return tuple(sizes)
