"""The number types that an engine works in."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

HALF = ("float16", "bfloat16")
FUNCTION_ERROR = 1e-6  # of exp, tanh and the like in common libraries


@dataclass(frozen=True)
class Precision:
    storage: str = "float32"  # of its inputs and results
    inner: str = "float32"  # of the values in between
    tf32: bool = False  # matrix products round their operands
    function_error: float = FUNCTION_ERROR
    budget_factor: float = 1.0

    @property
    def half(self) -> str | None:
        """The half-precision type that is involved, if one is."""
        return max({self.storage, self.inner} & set(HALF), key=epsilon, default=None)

    @property
    def coarsest(self) -> str:
        return max(self.storage, self.inner, key=epsilon)

    @property
    def is_plain(self) -> bool:
        """Whether it is float32 or float64, with nothing declared that widens a budget."""
        return not self.half and self == Precision(self.storage, self.storage)

    @property
    def eps(self) -> float:
        return epsilon(self.coarsest)


def dtype_named(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


@functools.cache
def limits(name: str) -> Any:
    if name == "bfloat16":
        import ml_dtypes

        return ml_dtypes.finfo(ml_dtypes.bfloat16)
    return np.finfo(name)


def epsilon(name: str) -> float:
    return float(limits(name).eps)


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind not in "iub"  # NumPy does not count bfloat16 among its floats


def in_dtype(array: np.ndarray, name: str) -> np.ndarray:
    """Integers and booleans stay as they are."""
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype_named(name) if is_float(np.asarray(array)) else None)


def largest(array: np.ndarray) -> float:
    """The size of its largest finite value."""
    sizes = np.abs(array.astype(np.float64, copy=False))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
