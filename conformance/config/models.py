"""The tables [mlp], [cnn], [decoder] and [encoder]: a built-in model at the user's own sizes."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from backcheck.conformance.cases.records import Batch, Case
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.config import training
from backcheck.conformance.config.training import check_training, require
from backcheck.conformance.config.values import typed_table
from backcheck.oracle.architectures import parameter_shapes
from backcheck.oracle.names import Shape

MAX_PARAMETERS, MAX_WITHOUT_CURVE = 20_000_000, 200_000_000
MAX_BLOCKS, MAX_TOKENS, MAX_BATCH = 100, 8192, 4096
BATCH, LENGTH = 4, 5
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "tanh", "sigmoid")
CHOICES: dict[str, Sequence[str]] = training.CHOICES | {
    "positions": ("none", "learned", "sinusoidal"),
    "activation": ACTIVATIONS,
}


def keys_of(op: str) -> dict[str, Any]:
    """Each with a value of its kind. An operation that is no built-in model has none."""
    if op not in ("mlp", "cnn", "decoder", "encoder"):
        return {}
    length = {"length": LENGTH} if op in ("decoder", "encoder") else {}
    return training.KEYS | dict(CATALOGUE[op].options) | {"batch": BATCH} | length


def model_cases(op: str, given: Mapping[str, Any]) -> tuple[Case, ...]:
    table = typed_table(op, dict(given), keys_of(op), CHOICES)
    values = with_sizes_checked(op, op, training.DEFAULTS | dict(CATALOGUE[op].options), table)
    check_training(op, values)
    rows = values.pop("batch", BATCH)
    length = values.pop("length", values.get("context", LENGTH))
    require(0 < rows <= MAX_BATCH, f"{op}.batch must be from 1 to {MAX_BATCH:,}")
    longest = values.get("context", MAX_TOKENS)
    require(0 < length <= longest, f"{op}.length must be from 1 to {longest:,}")
    return own_cases(values, Batch((rows, *_sample_shape(op, values, length))))


def own_cases(values: Mapping[str, Any], batch: Batch) -> tuple[Case, ...]:
    """One step, and a curve unless it has no steps."""
    options = {name: value for name, value in values.items() if name != "steps"}
    curve = Case("yours-curve", {"steps": values["steps"]}, options, batch=batch)
    return Case("yours", {}, options, batch=batch), *([curve] if values["steps"] else [])


def _sample_shape(op: str, values: Mapping[str, Any], length: int) -> Shape:
    match op:
        case "mlp":
            return (values["sizes"][0],)
        case "cnn":
            return 1, values["image_size"], values["image_size"]
        case "encoder":
            return length, values["width"]
    return (length,)


def with_sizes_checked(
    label: str, op: str, defaults: Mapping[str, Any], table: Mapping[str, Any]
) -> dict[str, Any]:
    """Every setting of the model, with the defaults that depend on others worked out."""
    values, build = {**defaults, **table}, CATALOGUE[op].reference
    names = list(inspect.signature(build).parameters)
    if "width" in names:
        values["hidden"] = table.get("hidden", 4 * values["width"])
    for name in (name for name in names if type(values[name]) in (int, list)):
        sizes = values[name] if isinstance(values[name], list) else [values[name]]
        require(all(type(size) is int for size in sizes), f"{label}.{name} must be whole numbers")
        require(min(sizes, default=0) > 0, f"{label}.{name} must be more than 0")
    limits = {"blocks": MAX_BLOCKS, "context": MAX_TOKENS}
    for name in limits.keys() & names:
        require(
            values[name] <= limits[name], f"{label}.{name} is over the limit of {limits[name]:,}"
        )
    is_divisible = "heads" not in names or values["width"] % values["heads"] == 0
    require(is_divisible, f"{label}.width must be a multiple of heads")
    require(op != "mlp" or len(values["sizes"]) > 1, f"{label}.sizes needs two sizes or more")
    is_whole = op != "cnn" or (len(values["channels"]) == 2 and values["image_size"] >= 16)
    require(is_whole, f"{label} needs two channels, and an image_size of 16 or more")

    shapes = parameter_shapes(build(**{name: values[name] for name in names}))
    size = sum(map(math.prod, shapes.values()))
    limit = MAX_PARAMETERS if values["steps"] else MAX_WITHOUT_CURVE
    advice = f" ({MAX_WITHOUT_CURVE:,} with steps = 0)" * (limit == MAX_PARAMETERS and label == op)
    require(
        size <= limit, f"{label}: sizes make {size:,} parameters; the limit is {limit:,}{advice}"
    )
    return values
