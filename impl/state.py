"""Strict loading of named arrays, for models and optimizers alike."""

from collections.abc import Mapping

import numpy as np

from backcheck.common.errors import InputError
from backcheck.impl.arrays import Array


def copy_state(source: Mapping[str, Array], target: Mapping[str, Array]) -> None:
    """Copy each array into its namesake. Nothing is written unless all names and shapes agree."""
    for problem, names in (
        ("lacks", target.keys() - source.keys()),
        ("has unexpected", source.keys() - target.keys()),
    ):
        if names:
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InputError(f"the saved state {problem} {min(names)!r}{others}")
    for name, array in target.items():
        if np.shape(source[name]) != array.shape:
            raise InputError(
                f"the saved {name!r} has shape {np.shape(source[name])}, expected {array.shape}"
            )
    for name, array in target.items():
        array[...] = source[name]
