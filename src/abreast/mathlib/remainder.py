"""The exact remainder of a division, with the sign of the dividend."""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib.floats import FORMATS, Float, from_bits, split, to_bits


def fmod(x: Float, y: Float) -> Float:
    dividend, divisor = abs(x), abs(y)
    quotient = dividend / divisor
    remainder = _remainder(dividend, divisor, quotient)
    if (quotient >= FORMATS[x.dtype].whole) & (dividend < np.inf) & (divisor > 0):
        remainder = _long_division(dividend, divisor)
    return np.copysign(remainder, x)


def _remainder(dividend: Float, divisor: Float, quotient: Float) -> Float:
    """Exact for as long as the quotient's whole part fits a float's mantissa.

    Rounding may have carried the quotient up to the next integer, but no further. An infinite
    divisor is bounded because its quotient is zero, and zero times infinity is NaN.
    """
    remainder = fma(-np.trunc(quotient), min(divisor, FORMATS[divisor.dtype].huge), dividend)
    return select(remainder < 0, remainder + divisor, remainder)


def _long_division(dividend: Float, divisor: Float) -> Float:
    """Divide by the divisor times falling powers of two, a mantissa of quotient at a time."""
    form = FORMATS[divisor.dtype]
    _, fraction = split(divisor)
    while dividend >= divisor:
        leading_bit = from_bits(to_bits(dividend) & ~form.mantissa_mask)
        multiple = max(leading_bit * (2 / form.whole) * (1 + fraction), divisor)
        dividend = _remainder(dividend, multiple, dividend / multiple)
    return dividend
