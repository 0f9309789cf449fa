"""Reads backcheck.toml."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.text_files import read_text
from backcheck.conformance.cases.conventions import CONVENTIONS, EVERYWHERE
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.config.models import keys_of, model_cases
from backcheck.conformance.config.sequential import sequential_cases
from backcheck.conformance.config.trainer import trainer_values
from backcheck.conformance.config.values import (
    as_choice,
    as_like,
    as_table,
    require_known,
    typed_table,
)
from backcheck.conformance.engines.command import parse_command

NAME = "backcheck.toml"
MAX_BYTES = 1 << 20
PROMISES = ("gradients", "bad_input")

PYTEST: dict[str, Any] = {
    "adapter": "",
    "exec": "",
    "python": "",
    "seed": 0,
    "timeout": 60.0,
    "audit": False,
}


def folders_of(command: str) -> list[Path]:
    """Where a command's settings are looked for: beside the files that it names, then here."""
    paths = [Path(word) for word in reversed(parse_command(command))]
    return [*(path.parent for path in paths if path.is_absolute()), Path()]


def load(path: Path | None, *folders: Path) -> Settings:
    """From `path`, or else from the first of the folders that has a backcheck.toml."""
    found = [folder / NAME for folder in folders if (folder / NAME).is_file()]
    unread = [own for own in found[1:] if path is None and not own.samefile(found[0])]
    path = path or next(iter(found), None)
    if path is None:
        return Settings(searched=tuple(dict.fromkeys(folders)))
    text = read_text(path, MAX_BYTES)
    try:
        settings = _settings(as_table("the file", tomllib.loads(text)), path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except InputError as error:
        error.args = (f"{path}: {error}",)
        raise
    return replace(settings, path=path, unread=tuple(dict.fromkeys(unread)))


def declarations(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the Python API. A user's own reference has no other formula to choose from."""
    for name in keywords:
        require_known("", name, list(EVERYWHERE))
    spelt = {name: _as_in_toml(value) for name, value in keywords.items()}
    return {name: _convention(name, value) for name, value in spelt.items()}


def _as_in_toml(value: Any) -> Any:
    """torch.float16 and np.float16 are "float16"."""
    if isinstance(value, bool | int | float | str):
        return float(value) if isinstance(value, float) else value
    return getattr(value, "__name__", str(value)).removeprefix("torch.")


def _settings(document: dict[str, Any], folder: Path) -> Settings:
    references: tuple[Operation, ...] = ()
    if "references" in document:
        from backcheck.conformance.references.loading import load_references

        references = load_references(folder / as_like("references", document.pop("references"), ""))
    operations = CATALOGUE | {operation.name: operation for operation in references}
    trainer = trainer_values(document.pop("trainer", {}), references)
    pytest = typed_table("pytest", document.pop("pytest", {}), PYTEST, {})
    own_cases = {}
    if "sequential" in document:
        own_cases["sequential"] = sequential_cases(document.pop("sequential"))
    conventions: dict[str, Any] = {}
    by_operation: dict[str, dict[str, Any]] = {}
    for key, value in document.items():
        name = next((own for own in operations if own.lower() == key), None)
        if name and isinstance(value, dict):
            table, sizes = as_table(key, value), {} if operations[name].is_users else keys_of(name)
            if of_model := {own: table.pop(own) for own in list(table) if own in sizes}:
                own_cases[name] = model_cases(name, of_model)
            known = [*operations[name].all_conventions, *EVERYWHERE, *PROMISES, *sizes]
            for own, choice in table.items():
                require_known(f"{key}.", own, known)
                by_operation.setdefault(name, {})[own] = _convention(own, choice)
        else:
            require_known("", key, [*CONVENTIONS, "references", "trainer", "sequential", "pytest"])
            conventions[key] = _convention(key, value)
    return Settings(conventions, by_operation, own_cases, references, trainer, pytest)


def _convention(name: str, value: Any) -> Any:
    convention = CONVENTIONS[name]
    if convention.limits is None:
        return as_choice(name, value, convention.choices)
    number, (low, high) = as_like(name, value, 0.0), convention.limits
    if not low <= number <= high:
        span = f"at least {low:g}" if math.isinf(high) else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {span}, not {number:g}: a wrong engine could pass")
    return number
