"""The distribution function of the standard normal, which NumPy lacks."""

import numpy as np

from backcheck.impl.arrays import Array
from backcheck.impl.speed.vectors import cache_sized_pieces

# P, highest power first, such that Φ(x) = 1 / (1 + exp(-x P(x²))) to within 3e-8, a quarter of
# float32's epsilon. It is the minimax fit on 0 ≤ x ≤ 6.5, and keeps growing beyond.
COEFFICIENTS = (
    3.51234123e-09,
    -2.64526671e-07,
    7.92948875e-06,
    -1.10612387e-04,
    -6.51899517e-05,
    7.26661691e-02,
    1.59576988,
)


def normal_cdf(x: Array) -> Array:
    """Φ(x) = (1 + erf(x / √2)) / 2. In float32, a polynomial is faster than SciPy's function."""
    if x.dtype != np.float32:
        from scipy.special import ndtr

        return ndtr(x)
    cdf = np.empty(x.shape, x.dtype)
    with np.errstate(over="ignore"):  # where anything overflows, Φ is 0 or 1, and comes out so
        for piece, result in cache_sized_pieces(x.ravel(), cdf.ravel()):
            result[...] = 1 / (1 + np.exp(-piece * _polynomial(piece * piece)))
    return cdf


def _polynomial(x: Array) -> Array:
    """np.polyval(COEFFICIENTS, x), without a new array for each term."""
    y = COEFFICIENTS[0] * x
    for coefficient in COEFFICIENTS[1:-1]:
        y += coefficient
        y *= x
    return y + COEFFICIENTS[-1]
