"""The error function, the gamma function, and their relatives erfc and lgamma.

Gamma and its logarithm both come from one double-word logarithm of gamma. Stirling's series gives
that from 10 up. Arguments between -10 and 10 climb there by gamma(x + 1) = x gamma(x), and lower
ones are reflected.
"""

from __future__ import annotations

import numpy as np

from abreast.frontend.prelude.summation import exact_product, exact_sum
from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib import double_word
from abreast.mathlib.coefficients import (
    ERF,
    ERFC,
    LGAMMA_NEAR_1,
    LGAMMA_NEAR_2,
    LOG2_E,
    PI,
    STIRLING,
    STIRLING_OFFSET,
)
from abreast.mathlib.double_word import DoubleWord
from abreast.mathlib.exponential import expand, precise_exp
from abreast.mathlib.floats import Bool, Float, by_type, polynomial, round_product, scale
from abreast.mathlib.logarithm import precise_log
from abreast.mathlib.trigonometric import sine_in_quadrant

# Where erf has rounded to 1, and where erfc has rounded to 0.
_ERF_LIMITS = by_type(float32=(4, 10.1), float64=(6, 27.3))


def erf(x: Float) -> Float:
    """erf(x), by one formula for the whole line, with no exponential, division or choice in it.

    erfc falls too steeply for a polynomial, but its eighth root does not. Raising that root and
    subtracting from 1 would lose a small erf to cancellation, so each root is held by its distance
    from 1: the eighth root is 1 - u/8, and the square root is 1 - v/2. Then erf is v - v**2/4,
    which cannot exceed 1.
    """
    a = min(abs(x), _ERF_LIMITS[x.dtype][0])
    u = fma(a, polynomial(a, ERF[x.dtype]), a)
    v = fma(u * u, polynomial(u, (-3 / 16, 1 / 64, -1 / 2048)), u)  # 2 - 2 (1 - u/8)**4
    return np.copysign(fma(-0.25 * v, v, v), x)


def erfc(x: Float) -> Float:
    """erfc(x), which is 1 - erf(x) with nothing lost for as long as erf(x) is below 1/2."""
    return 1 - erf(x) if x < 0.47 else _erfc_tail(min(x, _ERF_LIMITS[x.dtype][1]))


def _erfc_tail(x: Float) -> Float:
    """exp(-x**2) / (1 + 2 x), times a correction that stays between 1.1 and 1.3."""
    exponent = exact_product(-x, x)
    n, _ = round_product(exponent[0], LOG2_E)
    r, tail = expand(exponent, n)
    # Both factors are kept as their excess over 1, which rounds more finely.
    gaussian, correction = r + tail, polynomial((x - 3) / (x + 3), ERFC[x.dtype])
    product = 1 + (gaussian + fma(gaussian, correction, correction))
    return scale(product / fma(2, x, 1), n)


_STIRLING_FROM = 10


def gamma(x: Float) -> Float:
    logarithm, sign = _log_gamma(min(x, x.dtype.type(200)))  # gamma(200) overflows.
    result = np.copysign(precise_exp(logarithm), sign)
    return select(_is_pole(x), select(x == 0, np.copysign(np.inf, x), np.nan), result)


def lgamma(x: Float) -> Float:
    (high, low), _ = _log_gamma(x)
    result = select(_is_pole(x) | np.isinf(high) | np.isinf(x), np.inf, high + low)
    # Around the zeros at 1 and 2, a small absolute error is not a small relative one.
    if abs(x - 1) <= 0.125:
        result = fma(x - 1, polynomial(x - 1, LGAMMA_NEAR_1[x.dtype]), 0)
    if abs(x - 2) <= 0.125:
        result = (x - 2) * polynomial(x - 2, LGAMMA_NEAR_2[x.dtype])
    return result


def _is_pole(x: Float) -> Bool:
    return (x <= 0) & (np.floor(x) == x)


def _log_gamma(x: Float) -> tuple[DoubleWord, Float]:
    """log|gamma(x)| and a number with the sign of gamma(x), for a finite x that is not a pole."""
    if x > -_STIRLING_FROM:
        direction = x.dtype.type(1)
        y, divisor = _climb(x)
    else:
        direction = x.dtype.type(-1)
        y, divisor = (-x, x.dtype.type(0)), _reflection(x)
    high, low = _stirling(y)
    log_high, log_low = _log_magnitude(divisor)
    total = double_word.add((direction * high, direction * low), (-log_high, -log_low))
    return total, divisor[0]


def _climb(x: Float) -> tuple[DoubleWord, DoubleWord]:
    """(y, divisor) such that gamma(x) = gamma(y) / divisor, with y at least 10."""
    steps = x.dtype.type(0)
    y, divisor = (x, steps), (x.dtype.type(1), steps)
    while y[0] < _STIRLING_FROM:
        divisor = double_word.multiply(divisor, y)
        steps += 1
        y = exact_sum(x, steps)
    return y, divisor


def _reflection(x: Float) -> DoubleWord:
    """-x sin(pi x) / pi, which is 1 / (gamma(x) gamma(-x))."""
    within_turn = fma(-2, np.rint(0.5 * x), x)
    n, quarters = round_product(within_turn, 2)
    sine = sine_in_quadrant(quarters, double_word.times(PI[x.dtype], fma(n, -0.5, within_turn)))
    return double_word.times(double_word.divide(-x, PI[x.dtype]), sine)


def _stirling(y: DoubleWord) -> DoubleWord:
    """(y - 1/2) (log(y) - 1) + (log(2 pi) - 1)/2 + a series in 1/y: no term overflows early."""
    kind = y[0].dtype
    zero = kind.type(0)
    log_less_one = double_word.ordered_add(_log_magnitude(y), (kind.type(-1), zero))
    leading = double_word.multiply(
        double_word.ordered_add(y, (kind.type(-0.5), zero)), log_less_one
    )
    inverse = 1 / y[0]
    series = exact_product(inverse, polynomial(inverse * inverse, STIRLING[kind]))
    return double_word.ordered_add(leading, double_word.ordered_add(STIRLING_OFFSET[kind], series))


def _log_magnitude(x: DoubleWord) -> DoubleWord:
    high, low = precise_log(abs(x[0]))
    return high, low + x[1] / x[0]
