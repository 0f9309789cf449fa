"""How a model is trained: the keys that every table of a model shares."""

from collections.abc import Mapping, Sequence
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance.cases.conventions import LARGEST_EPS
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.catalogue.models import STEPS, TRAINING

MAX_STEPS = 1000
OPTIMIZERS = [name for name, op in CATALOGUE.items() if op.form == "optimizer"]
LOSSES = [name for name, op in CATALOGUE.items() if op.form == "layer" and not op.output]

DEFAULTS: dict[str, Any] = {**TRAINING, "steps": STEPS}
# Each key with a value of its kind. An optimizer's options have no default here, but PyTorch's.
KEYS: dict[str, Any] = {
    option: default for name in OPTIMIZERS for option, default in CATALOGUE[name].options.items()
} | DEFAULTS
CHOICES: dict[str, Sequence[str]] = {"optimizer": OPTIMIZERS, "loss": LOSSES}


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def check_training(table: str, values: Mapping[str, Any], needs_curve: bool = False) -> None:
    """With `steps = 0`, one step is judged and no curve."""
    optimizer, steps = values["optimizer"], values["steps"]
    require(values["lr"] > 0, f"{table}.lr must be more than 0")
    require(
        2 <= steps <= MAX_STEPS or not (steps or needs_curve),
        f"{table}.steps must be from 2 to {MAX_STEPS:,}" + ", or 0" * (not needs_curve),
    )
    for name in values.keys() & KEYS.keys() - DEFAULTS.keys():
        known = name in CATALOGUE[optimizer].options
        require(known, f"{table}.{name} is not an option of {optimizer}")
        is_decay = name in ("beta1", "beta2", "alpha", "rho")
        require(not is_decay or values[name] < 1, f"{table}.{name} must be below 1")
    require(values.get("eps", 0) <= LARGEST_EPS, f"{table}.eps must be at most {LARGEST_EPS}")
