"""From PyTorch's layouts to an engine's. It is judged, and spoken to, in its own."""

from dataclasses import replace

import numpy as np

from backcheck.oracle.budget import Expected

# The order in which an engine holds PyTorch's axes.
AXES = {"in_out": (1, 0), "NHWC": (0, 2, 3, 1), "HWIO": (2, 3, 1, 0), "OHWI": (0, 2, 3, 1)}


def axis_order(rank: int, layout: str | None) -> tuple[int, ...]:
    axes = AXES.get(layout or "", ())
    return axes if len(axes) == rank else tuple(range(rank))


def laid_out(array: np.ndarray, layout: str | None) -> np.ndarray:
    if layout == "true_blocks":
        return ~array
    return array.transpose(axis_order(array.ndim, layout)) if layout in AXES else array


def in_pytorch_layout(array: np.ndarray, layout: str | None) -> np.ndarray:
    return array.transpose(np.argsort(axis_order(array.ndim, layout))) if array.ndim else array


def expected_in(expected: Expected, layout: str | None) -> Expected:
    if layout not in AXES:
        return expected
    fields = {
        n: laid_out(a, layout) for n, a in vars(expected).items() if isinstance(a, np.ndarray)
    }
    return replace(expected, **fields)  # type: ignore[arg-type]
