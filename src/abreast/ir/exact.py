"""Reference meanings of the ops that NumPy has no function for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Values = np.ndarray[Any, Any]


def quotient(a: Values, b: Values) -> Values:
    """Division that rounds towards zero. A zero divisor gives 0, and min / -1 wraps."""
    divided: Values = (a - np.fmod(a, b)) // b
    return divided


def shift(direction: np.ufunc) -> Callable[[Values, Values], Values]:
    """A shift whose count is taken modulo the width, as processors take it."""
    return lambda a, count: direction(a, count & (8 * a.itemsize - 1))


def overflows(operation: np.ufunc) -> Callable[[Values, Values], Values]:
    """The test of whether an operation's wrapped result differs from that in Python's integers."""
    return lambda a, b: operation(a, b).astype(object) != operation(a.astype(object), b)


def fma(a: Values, b: Values, c: Values) -> Values:
    """a * b + c, rounded once, by Boldo and Melquiond's rounding to odd."""
    if a.dtype == np.float32:
        return _add_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
    product, product_error = _two_product(a, b)
    total, total_error = _two_sum(product, c)
    fused: Values = total + _add_to_odd(total_error, product_error)
    finite = np.isfinite(a) & np.isfinite(b)
    plain = ~finite | (a == 0) | (b == 0)
    fused = np.where(plain, total, np.where(np.isfinite(c), fused, c))
    # The error terms are exact only well away from overflow and underflow.
    tame = (abs(product) > 2.0**-900) & (np.max(np.abs([a, b, c, product]), axis=0) < 2.0**900)
    for i in np.flatnonzero(~plain & np.isfinite(c) & ~tame):
        fused[i] = _fma_in_integers(a[i], b[i], c[i])
    return fused


def _fma_in_integers(*operands: float) -> float:
    """a * b + c as a quotient of integers, which Python rounds correctly."""
    (a, a_unit), (b, b_unit), (c, c_unit) = (x.as_integer_ratio() for x in operands)
    numerator = a * b * c_unit + c * a_unit * b_unit
    try:
        return numerator / (a_unit * b_unit * c_unit)
    except OverflowError:
        return np.inf if numerator > 0 else -np.inf


def _two_sum(a: Values, b: Values) -> tuple[Values, Values]:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _two_product(a: Values, b: Values) -> tuple[Values, Values]:
    def halves(x: Values) -> tuple[Values, Values]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _add_to_odd(a: Values, b: Values) -> Values:
    """The sum, moved to its odd neighbour if inexact, so that a second rounding is harmless."""
    total, error = _two_sum(a, b)
    inexact_and_even = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total)
