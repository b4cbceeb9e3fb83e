"""Twice the precision, from pairs of floats that stand for their sum.

Results are not renormalised, so the low word may grow to a few units in the high word's last place.
"""

from __future__ import annotations

from typing import TypeAlias

from abreast.frontend.prelude.summation import exact_product, exact_sum
from abreast.frontend.tracing.intrinsics import fma
from abreast.mathlib.floats import Float

DoubleWord: TypeAlias = tuple[Float, Float]


def ordered_sum(large: Float, small: Float) -> DoubleWord:
    """The exact sum, provided that `large` has no bits below the last place of `small`."""
    high = large + small
    return high, small - (high - large)


def ordered_fma(a: Float, b: Float, large: Float) -> DoubleWord:
    """a * b + large, provided that `large` is zero or at least twice the size of the product."""
    high = fma(a, b, large)
    return high, fma(a, b, large - high)


def ordered_add(large: DoubleWord, small: DoubleWord) -> DoubleWord:
    """`add`, for high words that suit `ordered_sum`."""
    high, low = ordered_sum(large[0], small[0])
    return high, low + (large[1] + small[1])


def add(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    high, low = exact_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def times(a: DoubleWord, b: Float) -> DoubleWord:
    high, low = exact_product(a[0], b)
    return high, fma(a[1], b, low)


def multiply(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    high, low = times(a, b[0])
    return high, fma(a[0], b[1], low)


def divide(a: Float, b: DoubleWord) -> DoubleWord:
    reciprocal = 1 / b[0]
    high = a * reciprocal
    return high, fma(-high, b[1], fma(-high, b[0], a)) * reciprocal
