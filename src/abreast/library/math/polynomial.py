"""Polynomials by Horner's rule, which takes the fewest operations.

Its one long chain of dependencies does no harm, since every device runs many elements at once.
"""

from __future__ import annotations

from abreast.capture.intrinsics import fma
from abreast.library.math.floats import Float


def horner(x: Float, coefficients: tuple[Float, ...]) -> Float:
    """coefficients[0] + coefficients[1] * x + coefficients[2] * x**2 + ..."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
