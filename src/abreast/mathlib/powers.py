"""Powers and roots: x**y, the cube root, and the root of a sum of squares.

x**y is exp(y log(x)), in double words. The exponential multiplies the logarithm's relative error by
y log(x), which can reach 745.
"""

from __future__ import annotations

import numpy as np

from abreast.frontend.prelude.summation import exact_product
from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib import double_word
from abreast.mathlib.coefficients import CBRT_2, INVERSE_CBRT
from abreast.mathlib.exponential import (
    extended_exp,
    keeps_normal,
    precise_exp,
    scale_double_word,
    scale_normal,
)
from abreast.mathlib.floats import (
    FORMATS,
    Float,
    is_positive_normal,
    polynomial,
    power_of_two,
    round_product,
    split,
    split_quickly,
)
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


def cbrt(x: Float) -> Float:
    """The cube root, by Newton's method from the reciprocal root so that nothing is divided."""
    n, f = split(abs(x))
    thirds, _ = round_product(n, 1 / 3)
    spare = fma(thirds, -3, n)
    cube = (1 + f) * power_of_two(spare)
    inverse = polynomial(f, INVERSE_CBRT[x.dtype])
    inverse *= select(spare > 0, 1 / CBRT_2, select(spare < 0, CBRT_2, x.dtype.type(1)))
    if x.dtype == np.float64:
        inverse = fma(fma(-cube * inverse, inverse * inverse, 1), inverse * (1 / 3), inverse)
    slope = inverse * inverse
    root = cube * slope
    # The last step has an exact residual, so that a perfect cube gives its root.
    square, square_low = exact_product(root, root)
    root = fma(fma(square_low, root, fma(square, root, -cube)), slope * (-1 / 3), root)
    return select(np.isfinite(x) & (x != 0), np.copysign(root * power_of_two(thirds), x), x)


def hypot(x: Float, y: Float) -> Float:
    form = FORMATS[x.dtype]
    # Ordering makes the result symmetric. These orders of arguments keep a NaN from either side.
    large, small = max(abs(x), abs(y)), min(abs(y), abs(x))
    total = fma(large, large, small * small)
    result = np.sqrt(total)
    if not ((total >= form.tiny * form.whole) & (total <= form.huge)):
        shift = x.dtype.type(3 * form.bias // 4)
        shift = select(total > 1, -shift, shift)
        large, small = large * power_of_two(shift), small * power_of_two(shift)
        result = np.sqrt(fma(large, large, small * small)) * power_of_two(-shift)
        result = select(np.isinf(x) | np.isinf(y), np.inf, result)
    return result
