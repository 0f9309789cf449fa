"""Checks the keys and values of a TOML table, and says what is wrong with them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.spelling import suggestion
from backcheck.conformance.cases.conventions import CONVENTIONS


def as_table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, not {value!r}")
    table = {key.lower().replace("-", "_"): item for key, item in value.items()}
    if len(table) < len(value):
        raise InputError(f"{name} has the same key twice, spelt in two ways")
    return table


def require_known(prefix: str, key: str, known: Sequence[str]) -> None:
    if key not in known:
        misplaced = key in CONVENTIONS and prefix.startswith(("trainer", "pytest", "sequential"))
        hint = (
            "; a convention goes above the first [table]" if misplaced else suggestion(key, known)
        )
        raise InputError(f"there is no setting {prefix}{key}{hint}")


def as_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    for choice in choices:
        if isinstance(value, str) and value.strip().lower().replace("-", "_") == choice.lower():
            return choice
    raise InputError(f"{name} cannot be {value!r}{suggestion(str(value), choices)}")


def as_like(name: str, value: Any, default: Any) -> Any:
    """The value, if it is of the default's kind."""
    if type(default) is float and type(value) in (int, float) and 0 <= value < math.inf:
        return float(value)
    if type(value) is type(default) is not float and not (type(value) is int and value < 0):
        return value
    kinds = {bool: "true or false", int: "a whole number, 0 or more", float: "a number, 0 or more"}
    kind = kinds.get(type(default), "a list" if isinstance(default, list) else "text in quotes")
    raise InputError(f"{name} must be {kind}, not {value!r}")


def typed_table(
    name: str, value: Any, defaults: Mapping[str, Any], choices: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    table = as_table(name, value)
    for key, item in table.items():
        require_known(f"{name}.", key, list(defaults))
        label = f"{name}.{key}"
        table[key] = (
            as_choice(label, item, choices[key])
            if key in choices
            else as_like(label, item, defaults[key])
        )
    return table
