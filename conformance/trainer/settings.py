"""The [trainer] table of backcheck.toml, and the trials that it describes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.common.errors import InputError
from backcheck.conformance.cases.conventions import LARGEST_EPS
from backcheck.conformance.cases.records import Batch, Case, Operation
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.catalogue.models import DECODER, MAX_ACTIVATIONS, STEPS, TRAINING
from backcheck.oracle.architectures import decoder, parameter_shapes
from backcheck.oracle.weights import STYLES

FILES = {
    "weights_file": "weights.bin",
    "losses_file": "cpp_losses.txt",
    "gradients_file": "grads.bin",
    "final_weights_file": "final_weights.bin",
}
OPTIMIZER_OPTIONS = dict.fromkeys(("momentum", "weight_decay", "beta1", "beta2", "eps"), 0.0)
DEFAULTS: dict[str, Any] = {
    **DECODER,
    **TRAINING,
    **OPTIMIZER_OPTIONS,
    **FILES,
    "steps": STEPS,
    "tokens": [],
    "targets": [],
}
CHOICES: dict[str, Sequence[str]] = {
    "positions": ("none", "learned", "sinusoidal"),
    "activation": ("relu", "gelu", "gelu_tanh"),
    "optimizer": ("sgd", "adam", "adamw"),
}
MAX_PARAMETERS, MAX_STEPS, MAX_BLOCKS, MAX_TOKENS = 20_000_000, 1000, 100, 8192


def checked(table: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting, with the defaults that depend on others worked out."""
    values = {k: v for k, v in DEFAULTS.items() if k not in OPTIMIZER_OPTIONS} | dict(table)
    values["hidden"] = table.get("hidden", 4 * values["width"])
    for name in ("vocab", "context", "blocks", "width", "heads", "hidden", "lr"):
        _require(values[name] > 0, f"{name} must be more than 0")
    _require(values["width"] % values["heads"] == 0, "width must be a multiple of heads")
    _require(2 <= values["steps"] <= MAX_STEPS, f"steps must be from 2 to {MAX_STEPS:,}")
    _require(values["blocks"] <= MAX_BLOCKS, f"blocks is over the limit of {MAX_BLOCKS}")
    _require(values["context"] <= MAX_TOKENS, f"context is over the limit of {MAX_TOKENS:,}")
    shapes = parameter_shapes(decoder(**{name: values[name] for name in DECODER}))
    size = sum(math.prod(shape) for shape in shapes.values())
    _require(
        size <= MAX_PARAMETERS, f"sizes make {size:,} parameters; the limit is {MAX_PARAMETERS:,}"
    )
    for name in table.keys() & OPTIMIZER_OPTIONS:
        optimizer = values["optimizer"]
        _require(name in CATALOGUE[optimizer].options, f"{name} is not an option of {optimizer}")
        _require(values[name] < 1 or not name.startswith("beta"), f"{name} must be below 1")
    _require(values.get("eps", 0) <= LARGEST_EPS, f"eps must be at most {LARGEST_EPS}")
    for name in FILES:
        parts = re.split(r"[/\\:]", values[name])
        _require(
            all(parts) and ".." not in parts,
            f"{name} must be a path inside the program's working folder",
        )
    _require(len({values[name] for name in FILES}) == len(FILES), "file names must differ")

    values["tokens"] = _rows(
        "tokens", values["tokens"] or list(range(1, values["context"] + 1)), values
    )
    following = [[token + 1 for token in row] for row in values["tokens"]]
    values["targets"] = _rows("targets", values["targets"] or following, values)
    _require(
        list(map(len, following)) == list(map(len, values["targets"])),
        "targets must be as many as tokens",
    )
    count, length = sum(map(len, following)), len(following[0])
    per_block = 8 * values["width"] + 2 * values["hidden"] + values["heads"] * length
    activations = count * (values["vocab"] + values["blocks"] * per_block)
    _require(
        activations <= MAX_ACTIVATIONS,
        f"one step holds more than the limit of {MAX_ACTIVATIONS:,} values",
    )
    return values


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(
            f"trainer.{message}" if message.split()[0] in DEFAULTS else f"trainer: {message}"
        )


def _rows(name: str, given: list[Any], values: Mapping[str, Any]) -> list[list[int]]:
    rows = given if all(isinstance(row, list) for row in given) else [given]
    ids = [token for row in rows for token in row]
    valid = all(type(token) is int and 0 <= token < values["vocab"] for token in ids)
    _require(valid, f"{name} must be whole numbers from 0 to vocab - 1 = {values['vocab'] - 1}")
    even = len({len(row) for row in rows}) == 1 and 0 < len(rows[0]) <= values["context"]
    _require(even, f"{name} must be rows of one length, at most context = {values['context']}")
    _require(len(ids) <= MAX_TOKENS, f"{name} are over the limit of {MAX_TOKENS:,}")
    return rows


def trainer_operation(settings: Settings) -> tuple[Operation, Settings]:
    """The decoder, with one case for each style of weights, and the settings that it runs under."""
    values = dict(settings.trainer or checked({}))
    tokens, targets, steps = (values.pop(name) for name in ("tokens", "targets", "steps"))
    options = {name: value for name, value in values.items() if name not in FILES}

    def data(*_: object) -> tuple[np.ndarray, np.ndarray]:
        return np.array(tokens), np.array(targets)

    batches = (Batch((len(tokens), len(tokens[0])), style, data, True) for style in STYLES)
    cases = [Case(f"{own.style}-weights", {"steps": steps}, options, batch=own) for own in batches]
    # weights.bin has one layout, and the tokens are the program's own.
    fixed = settings.declaring({"weight_layout": "out_in", "targets": "indices"})
    return replace(CATALOGUE["decoder"], name="trainer", cases=cases), fixed
