"""Remainders and floor division: C's exact `fmod`, and NumPy's `//` and `%`, which round down."""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, fma, primitive, select
from abreast.ir import ops
from abreast.mathlib.floats import FORMATS, Float, from_bits, split, to_bits


def floor_divide(a: Generic, b: Generic) -> Generic:
    return _divide_floats(a, b)[0] if isinstance(a, np.floating) else _divide_integers(a, b)[0]


def remainder(a: Generic, b: Generic) -> Generic:
    return _divide_floats(a, b)[1] if isinstance(a, np.floating) else _divide_integers(a, b)[1]


def _divide_integers(a: Generic, b: Generic) -> Generic:
    quotient = primitive(ops.QUOTIENT, a, b)
    rest = select(b == 0, 0, a - quotient * b)
    # Asking about the operands' signs, and not the rest's, lets their ranges settle it.
    rounded_up = ((a < 0) ^ (b < 0)) & (rest != 0)
    return quotient - rounded_up, select(rounded_up, rest + b, rest)


def _divide_floats(a: Generic, b: Generic) -> Generic:
    rest = np.fmod(a, b)
    rounded_up = (rest != 0) & ((rest < 0) ^ (b < 0))
    nearly = (a - rest) / b - rounded_up
    whole = np.floor(nearly)
    quotient = select(nearly == 0, np.copysign(nearly, a / b), whole + (nearly - whole > 0.5))
    rest = select(rest == 0, np.copysign(rest, b), select(rounded_up, rest + b, rest))
    return select(b == 0, a / b, quotient), rest


def fmod(x: Float, y: Float) -> Float:
    dividend, divisor = abs(x), abs(y)
    quotient = dividend / divisor
    remainder = _remainder(dividend, divisor, quotient)
    if (quotient >= FORMATS[x.dtype].whole) & (dividend < np.inf) & (divisor > 0):
        remainder = _long_division(dividend, divisor)
    return np.copysign(remainder, x)


def _remainder(dividend: Float, divisor: Float, quotient: Float) -> Float:
    """The remainder, which is exact for as long as the quotient's whole part fits a mantissa.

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
