"""The array type, and checks of inputs that NumPy would silently misread."""

import numpy as np

Array = np.ndarray


def check_floats(x: Array) -> None:
    """Refuse integers where they would silently wrap around or be truncated."""
    if x.dtype.kind != "f":
        raise TypeError(f"expected floating-point values, not {x.dtype}")


def check_indices(indices: Array, size: int, what: str) -> None:
    """Refuse anything but integers in 0..size-1: NumPy would count a negative one from the end."""
    if indices.dtype.kind not in "iu":
        raise TypeError(f"each {what} must be an integer, not {indices.dtype}")
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        raise ValueError(f"{what} {outside[0]} is outside 0..{size - 1}")
