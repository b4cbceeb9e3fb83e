"""The error function and its complement."""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma
from abreast.mathlib.coefficients import ERF, ERFC, LOG2_E
from abreast.mathlib.double_word import exact_product
from abreast.mathlib.exponential import expand
from abreast.mathlib.floats import Float, by_type, round_product, scale
from abreast.mathlib.polynomial import polynomial

# Where erf has rounded to 1, and where erfc has rounded to 0.
_LIMITS = by_type(float32=(4, 10.1), float64=(6, 27.3))


def erf(x: Float) -> Float:
    """One formula for the whole line, with no exponential, division or choice in it.

    erfc falls too steeply for a polynomial, but its eighth root does not. Raising that root and
    subtracting from 1 would lose a small erf to cancellation, so each root is held by its distance
    from 1: the eighth root is 1 - u/8, and the square root is 1 - v/2. Then erf is v - v**2/4,
    which cannot exceed 1.
    """
    a = min(abs(x), _LIMITS[x.dtype][0])
    u = fma(a, polynomial(a, ERF[x.dtype]), a)
    v = fma(u * u, polynomial(u, (-3 / 16, 1 / 64, -1 / 2048)), u)  # 2 - 2 (1 - u/8)**4
    return np.copysign(fma(-0.25 * v, v, v), x)


def erfc(x: Float) -> Float:
    """1 - erf(x) loses nothing for as long as erf(x) is below 1/2."""
    return 1 - erf(x) if x < 0.47 else _tail(min(x, _LIMITS[x.dtype][1]))


def _tail(x: Float) -> Float:
    """exp(-x**2) / (1 + 2 x), times a correction that stays between 1.1 and 1.3."""
    exponent = exact_product(-x, x)
    n, _ = round_product(exponent[0], LOG2_E)
    r, tail = expand(exponent, n)
    # Both factors are kept as their excess over 1, which rounds more finely.
    gaussian, correction = r + tail, polynomial((x - 3) / (x + 3), ERFC[x.dtype])
    product = 1 + (gaussian + fma(gaussian, correction, correction))
    return scale(product / fma(2, x, 1), n)
