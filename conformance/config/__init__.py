"""Reads backcheck.toml."""

import tomllib
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.text_files import read_text
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.config.sequential import sequential_cases
from backcheck.conformance.config.values import (
    as_choice,
    as_like,
    as_table,
    require_known,
    typed_table,
)
from backcheck.conformance.conventions import CONVENTIONS, EVERYWHERE
from backcheck.conformance.engines.command import parse_command
from backcheck.conformance.settings import Settings
from backcheck.conformance.trainer.settings import CHOICES, DEFAULTS, checked
from backcheck.conformance.trial import conventions_of

NAME = "backcheck.toml"
MAX_BYTES = 1 << 20

PYTEST: dict[str, Any] = {"adapter": "", "exec": "", "python": "", "seed": 0, "timeout": 60.0}


def folders_of(command: str) -> list[Path]:
    """Where a command's settings are looked for: beside the files that it names, then here."""
    paths = [Path(word) for word in reversed(parse_command(command))]
    return [*(path.parent for path in paths if path.is_absolute()), Path()]


def load(path: Path | None, *folders: Path) -> Settings:
    """From `path`, or else from the first of the folders that has a backcheck.toml."""
    path = path or next((folder / NAME for folder in folders if (folder / NAME).is_file()), None)
    if path is None:
        return Settings()
    text = read_text(path, MAX_BYTES)
    try:
        return _settings(as_table("the file", tomllib.loads(text)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _settings(document: dict[str, Any]) -> Settings:
    trainer = checked(typed_table("trainer", document.pop("trainer", {}), DEFAULTS, CHOICES))
    pytest = typed_table("pytest", document.pop("pytest", {}), PYTEST, {})
    sequential = sequential_cases(document.pop("sequential")) if "sequential" in document else ()
    conventions = {}
    for key, value in document.items():
        if key in CATALOGUE and key not in CONVENTIONS and isinstance(value, dict):
            known = [*conventions_of(key), *EVERYWHERE[1:]]
            for name, choice in as_table(key, value).items():
                require_known(f"{key}.", name, known)
                conventions[f"{key}.{name}"] = _convention(name, choice)
        else:
            require_known("", key, [*CONVENTIONS, "trainer", "sequential", "pytest"])
            conventions[key] = _convention(key, value)
    return Settings(conventions, sequential, trainer, pytest)


def _convention(name: str, value: Any) -> Any:
    convention = CONVENTIONS[name]
    if isinstance(convention.default, str):
        return as_choice(name, value, convention.choices)
    return as_like(name, value, convention.default)
