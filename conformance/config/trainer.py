"""The [trainer] table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from backcheck.common.spelling import suggestion
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.catalogue.models import DECODER, MAX_ACTIVATIONS
from backcheck.conformance.config import training
from backcheck.conformance.config.models import CHOICES, MAX_TOKENS, with_sizes_checked
from backcheck.conformance.config.training import check_training, require
from backcheck.conformance.config.values import typed_table

# In the program's working folder: what it is given, and what it writes.
GIVEN_FILES = {
    "weights_file": "weights.bin",
    "safetensors_file": "weights.safetensors",
    "batch_file": "batch.bin",
}
FILES = GIVEN_FILES | {
    "losses_file": "cpp_losses.txt",
    "gradients_file": "grads.bin",
    "final_weights_file": "final_weights.bin",
    "moments_file": "moments.bin",
}
OF_THE_DECODER: dict[str, Any] = {**DECODER, "tokens": [], "targets": [], "batch": 0}
KEYS = OF_THE_DECODER | training.KEYS | FILES | {"model": ""}


def trainer_values(value: Any, references: Sequence[Operation] = ()) -> dict[str, Any]:
    """Every setting, with its default where the table has none."""
    table = typed_table("trainer", value, KEYS, CHOICES)
    if "model" in table:
        values = FILES | _of_module(table, {own.name: own for own in references})
    else:
        defaults = OF_THE_DECODER | training.DEFAULTS | FILES
        values = _with_tokens(with_sizes_checked("trainer", "decoder", defaults, table))
    check_training("trainer", values, needs_curve=True)
    for name in FILES:
        parts = re.split(r"[/\\:]", values[name])
        is_inside = all(parts) and ".." not in parts
        require(is_inside, f"trainer.{name} must be a path inside the program's working folder")
    require(len({values[name] for name in FILES}) == len(FILES), "trainer: file names must differ")
    return values


def _of_module(table: Mapping[str, Any], references: Mapping[str, Operation]) -> dict[str, Any]:
    """It is trained as its reference says, but for what the table says otherwise."""
    name = table["model"]
    require(
        name in references,
        f"trainer.model: the file of `references` marks no {name}{suggestion(name, references)}",
    )
    model = references[name]
    require(model.form == "model", f"trainer.model: {name} needs `train` in backcheck.reference")
    for key in table.keys() & OF_THE_DECODER:
        require(False, f"trainer.{key} is for the built-in decoder; {name} has its own")
    own = {key: value for key, value in model.options.items() if key in training.KEYS}
    if table.get("optimizer", own["optimizer"]) != own["optimizer"]:
        own = {"lr": own["lr"]}
    steps = max(case.steps for case in model.cases) or training.DEFAULTS["steps"]
    return own | {"steps": steps} | dict(table)


def _with_tokens(values: dict[str, Any]) -> dict[str, Any]:
    rows, length = values["batch"], values["context"]
    if rows:
        is_free = not (values["tokens"] or values["targets"])
        require(is_free, "trainer.batch draws random tokens, so leave out tokens and targets")
    else:
        tokens = _rows("tokens", values["tokens"] or list(range(1, length + 1)), values)
        following = [[token + 1 for token in row] for row in tokens]
        targets = _rows("targets", values["targets"] or following, values)
        is_even = list(map(len, tokens)) == list(map(len, targets))
        require(is_even, "trainer.targets must be as many as tokens")
        values |= {"tokens": tokens, "targets": targets}
        rows, length = len(tokens), len(tokens[0])
    require(rows * length <= MAX_TOKENS, f"trainer.tokens are over the limit of {MAX_TOKENS:,}")
    per_block = 8 * values["width"] + 2 * values["hidden"] + values["heads"] * length
    require(
        rows * length * (values["vocab"] + values["blocks"] * per_block) <= MAX_ACTIVATIONS,
        f"trainer: one step holds more than the limit of {MAX_ACTIVATIONS:,} values",
    )
    return values


def _rows(name: str, given: list[Any], values: Mapping[str, Any]) -> list[list[int]]:
    rows = given if all(isinstance(row, list) for row in given) else [given]
    vocab, context = values["vocab"], values["context"]
    valid = all(type(token) is int and 0 <= token < vocab for row in rows for token in row)
    require(valid, f"trainer.{name} must be whole numbers from 0 to vocab - 1 = {vocab - 1}")
    even = len({len(row) for row in rows}) == 1 and 0 < len(rows[0]) <= context
    require(even, f"trainer.{name} must be rows of one length, at most context = {context}")
    return rows
