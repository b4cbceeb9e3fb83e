"""Polynomials by Horner's rule, which takes the fewest operations.

Each of its steps waits for the one before. A CPU has too few vectors in flight to hide a long chain
of them, so a long polynomial goes two terms at a step, for the price of one multiplication.
"""

from __future__ import annotations

from abreast.frontend.tracing.intrinsics import fma
from abreast.mathlib.floats import Float

_LONG = 12


def polynomial(x: Float, coefficients: tuple[Float, ...]) -> Float:
    """coefficients[0] + coefficients[1] * x + coefficients[2] * x**2 + ..."""
    if len(coefficients) < _LONG:
        return _horner(x, coefficients)
    # The constant term goes in alone, so that only one rounding is of its size.
    return fma(shallow_polynomial(x, coefficients[1:]), x, coefficients[0])


def shallow_polynomial(x: Float, coefficients: tuple[Float, ...]) -> Float:
    """`polynomial` two terms at a step: a shorter chain, but more roundings at full size."""
    square = x * x
    paired = (len(coefficients) - 1) // 2 * 2
    total = _horner(x, coefficients[paired:])
    evens, odds = reversed(coefficients[0:paired:2]), reversed(coefficients[1:paired:2])
    for even, odd in zip(evens, odds, strict=True):
        total = fma(total, square, fma(odd, x, even))
    return total


def _horner(x: Float, coefficients: tuple[Float, ...]) -> Float:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
