"""Reads backcheck.toml."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from conformance.cases import REQUIRED, Case
from conformance.catalogue import CATALOGUE
from conformance.catalogue.models import STEPS, TRAINING
from conformance.conventions import CONVENTIONS, EVERYWHERE
from conformance.engines.process import parse_command
from conformance.settings import Settings
from conformance.spelling import suggestion
from conformance.text_files import read_text
from conformance.trainer.settings import CHOICES, DEFAULTS, checked
from conformance.trial import conventions_of
from impl.errors import InputError
from oracle.architectures import Node, parameter_shapes

NAME = "backcheck.toml"
MAX_BYTES = 1 << 20
MAX_VALUES = 5_000_000  # in the input of a user's Sequential, and in its parameters

PYTEST: dict[str, Any] = {"adapter": "", "exec": "", "python": "", "seed": 0, "timeout": 60.0}
LOSSES = [name for name, op in CATALOGUE.items() if op.form == "layer" and not op.output]
LAYERS = [name for name, op in CATALOGUE.items() if op.layer and op.output and name != "attention"]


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
        return _settings(_table("the file", tomllib.loads(text)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _settings(document: dict[str, Any]) -> Settings:
    trainer = checked(_typed("trainer", document.pop("trainer", {}), DEFAULTS, CHOICES))
    pytest = _typed("pytest", document.pop("pytest", {}), PYTEST, {})
    sequential = _sequential(document.pop("sequential")) if "sequential" in document else ()
    conventions = {}
    for key, value in document.items():
        if key in CATALOGUE and key not in CONVENTIONS and isinstance(value, dict):
            known = [*conventions_of(key), *EVERYWHERE[1:]]
            for name, choice in _table(key, value).items():
                _require_known(f"{key}.", name, known)
                conventions[f"{key}.{name}"] = _convention(name, choice)
        else:
            _require_known("", key, [*CONVENTIONS, "trainer", "sequential", "pytest"])
            conventions[key] = _convention(key, value)
    return Settings(conventions, sequential, trainer, pytest)


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, not {value!r}")
    table = {key.lower().replace("-", "_"): item for key, item in value.items()}
    if len(table) < len(value):
        raise InputError(f"{name} has the same key twice, spelt in two ways")
    return table


def _require_known(prefix: str, key: str, known: Sequence[str]) -> None:
    if key not in known:
        misplaced = key in CONVENTIONS and prefix.startswith(("trainer", "pytest", "sequential"))
        hint = (
            "; a convention goes above the first [table]" if misplaced else suggestion(key, known)
        )
        raise InputError(f"there is no setting {prefix}{key}{hint}")


def _convention(name: str, value: Any) -> Any:
    convention = CONVENTIONS[name]
    if isinstance(convention.default, str):
        return _choice(name, value, convention.choices)
    return _like(name, value, convention.default)


def _choice(name: str, value: Any, choices: Sequence[str]) -> str:
    for choice in choices:
        if isinstance(value, str) and value.strip().lower().replace("-", "_") == choice.lower():
            return choice
    raise InputError(f"{name} cannot be {value!r}{suggestion(str(value), choices)}")


def _like(name: str, value: Any, default: Any) -> Any:
    """The value, if it is of the default's kind."""
    if type(default) is float and type(value) in (int, float) and 0 <= value < math.inf:
        return float(value)
    if type(value) is type(default) is not float and not (type(value) is int and value < 0):
        return value
    kinds = {bool: "true or false", int: "a whole number, 0 or more", float: "a number, 0 or more"}
    kind = kinds.get(type(default), "a list" if isinstance(default, list) else "text in quotes")
    raise InputError(f"{name} must be {kind}, not {value!r}")


def _typed(
    name: str, value: Any, defaults: Mapping[str, Any], choices: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    table = _table(name, value)
    for key, item in table.items():
        _require_known(f"{name}.", key, list(defaults))
        label = f"{name}.{key}"
        table[key] = (
            _choice(label, item, choices[key])
            if key in choices
            else _like(label, item, defaults[key])
        )
    return table


def _sequential(value: Any) -> tuple[Case, ...]:
    defaults: dict[str, Any] = {
        "input": [],
        "layers": [],
        "loss": "cross_entropy",
        "steps": STEPS,
        **TRAINING,
    }
    table = defaults | _typed("sequential", value, defaults, CHOICES | {"loss": LOSSES})
    table["input"] = _shape("sequential.input", table["input"])
    table["layers"] = _layers("", table["layers"])
    sizes = [math.prod(shape) for shape in parameter_shapes(table["layers"]).values()]
    if not 0 < sum(sizes) <= MAX_VALUES or not 2 <= table["steps"] <= 1000:
        raise InputError(f"sequential needs 1 to {MAX_VALUES:,} parameters, and 2 to 1,000 steps")
    return Case("yours", table | {"steps": 0}), Case("yours-curve", table)


def _layers(prefix: str, tables: Any) -> list[Node]:
    if not isinstance(tables, list) or not tables:
        raise InputError(f"sequential: {prefix}layers must be a list of at least one layer")
    return [_layer(f"{prefix}{index}", table) for index, table in enumerate(tables)]


def _layer(name: str, value: Any) -> Node:
    label = f"sequential.layers.{name}"
    table = _table(label, value)
    op = _choice(f"{label}.op", table.pop("op", None), [*LAYERS, "residual"])
    if op == "residual":
        inner = _typed(label, table, {"layers": []}, {})
        return Node(name, op, layers=tuple(_layers(f"{name}.", inner.get("layers"))))
    operation = CATALOGUE[op]
    kinds = {
        k: d if isinstance(d, int | float) else 1
        for k, d in operation.options.items()
        if k != "training"
    }
    table = _typed(label, table, kinds | {array: [] for array in operation.parameters}, {})
    optional = ["bias"] if op in ("linear", "conv2d") else []
    for key in [*operation.parameters, *(k for k, d in operation.options.items() if d == REQUIRED)]:
        if key not in table and key not in optional:
            raise InputError(f"{label}: {op} needs {key}")
    shapes = {a: _shape(f"{label}.{a}", table.pop(a)) for a in operation.parameters if a in table}
    return Node(name, op, shapes, table)


def _shape(name: str, sizes: list[Any]) -> tuple[int, ...]:
    if not sizes or not all(type(size) is int and size > 0 for size in sizes):
        raise InputError(f"{name} must be a shape such as [4, 784], not {sizes}")
    if math.prod(sizes) > MAX_VALUES:
        raise InputError(f"{name} has more than the limit of {MAX_VALUES:,} values")
    return tuple(sizes)
