"""x**y = exp(y log(x)), in double words.

The exponential multiplies the logarithm's relative error by y log(x), which can reach 745.
"""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import select
from abreast.mathlib import double_word
from abreast.mathlib.exponential import (
    extended_exp,
    keeps_normal,
    precise_exp,
    scale_double_word,
    scale_normal,
)
from abreast.mathlib.floats import Float, is_positive_normal, split, split_quickly
from abreast.mathlib.logarithm import extended_log, precise_log


def power(x: Float, y: Float) -> Float:
    if x.dtype == np.float32:
        result = precise_exp(double_word.times(precise_log(abs(x)), y))
        if not (is_positive_normal(x) & np.isfinite(y)):
            result = _with_special_cases(result, x, y)
        return result
    binade, fraction, is_usual = split_quickly(x)
    if not is_usual:
        binade, fraction = split(abs(x))
    # A y that is not finite shows in n.
    (high, low), n, n_bits = extended_exp(double_word.times(extended_log(binade, fraction), y))
    result = scale_normal(high + low, n_bits)
    if not (is_usual & keeps_normal(n)):
        if not keeps_normal(n):
            result = scale_double_word((high, low), n)
        result = _with_special_cases(result, x, y)
    return result


def _with_special_cases(magnitude: Float, x: Float, y: Float) -> Float:
    """x**y, given what |x|**y is if both are finite and x is not zero."""
    regular = np.isfinite(x) & (x != 0) & np.isfinite(y)
    return _with_sign(select(regular, magnitude, _limit(abs(x), y)), x, y)


def _limit(base: Float, y: Float) -> Float:
    """base**y, when the base is zero or either of them is not finite."""
    growth = (base - 1) * y
    limit = select(growth > 0, np.inf, select(growth < 0, 0, growth))
    return select((base == 1) | (y == 0), 1, limit)


def _with_sign(magnitude: Float, x: Float, y: Float) -> Float:
    """x**y from |x|**y."""
    is_integer = np.floor(y) == y
    is_odd = is_integer & (np.floor(0.5 * y) != 0.5 * y)
    is_complex = (x < 0) & np.isfinite(x) & ~is_integer
    return select(is_complex, np.nan, select(is_odd, np.copysign(magnitude, x), magnitude))
