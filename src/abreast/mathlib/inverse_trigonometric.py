"""The inverse trigonometric functions.

Each result is a multiple of pi/4, plus or minus the arcsine or arctangent of at most 1/2.
"""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib.coefficients import ARCSIN, ARCTAN, PI
from abreast.mathlib.floats import FORMATS, Bool, Float
from abreast.mathlib.polynomial import polynomial


def arcsin(x: Float) -> Float:
    is_steep, angle = _folded_arcsin(abs(x))
    return np.copysign(select(is_steep, _add_eighths(-2 * angle, 2), angle), x)


def arccos(x: Float) -> Float:
    is_steep, angle = _folded_arcsin(abs(x))
    angle = np.copysign(angle, x)
    eighths = select(is_steep, select(x < 0, 4, x.dtype.type(0)), 2)
    return _add_eighths(select(is_steep, 2 * angle, -angle), eighths)


def arctan(x: Float) -> Float:
    eighths, angle = _first_quadrant(abs(x), x.dtype.type(1))
    return np.copysign(_add_eighths(angle, eighths), x)


def arctan2(y: Float, x: Float) -> Float:
    rise, run = abs(y), abs(x)
    total = rise + run
    if (total == 0) | (total > 0.5 * FORMATS[x.dtype].huge):
        rise, run = _tame(rise, run)
    eighths, angle = _first_quadrant(rise, run)
    is_left = np.signbit(x)
    eighths, angle = select(is_left, 4 - eighths, eighths), select(is_left, -angle, angle)
    return np.copysign(_add_eighths(angle, eighths), y)


def _folded_arcsin(a: Float) -> tuple[Bool, Float]:
    """(False, arcsin(a)), or past 1/2, where the slope grows without bound, (True, arccos(a)/2)."""
    is_steep = a > 0.5
    square = select(is_steep, fma(a, -0.5, 0.5), a * a)
    t = select(is_steep, np.sqrt(square), a)
    return is_steep, fma(t * square, polynomial(square, ARCSIN[a.dtype]), t)


def _first_quadrant(rise: Float, run: Float) -> tuple[Float, Float]:
    """(eighths, angle) such that arctan(rise / run) = eighths * pi/4 + angle.

    The vector is turned back by that many eighths of a turn first, so one division is enough.
    """
    is_flat, is_steep = 2 * rise <= run, rise >= 2 * run
    eighths = select(is_flat, 0, select(is_steep, 2, run.dtype.type(1)))
    turned_rise = select(is_flat, rise, select(is_steep, -run, rise - run))
    turned_run = select(is_flat, run, select(is_steep, rise, rise + run))
    t = turned_rise / turned_run
    square = t * t
    return eighths, fma(t * square, polynomial(square, ARCTAN[t.dtype]), t)


def _tame(rise: Float, run: Float) -> tuple[Float, Float]:
    """A vector in the same direction whose sum cannot overflow, and whose slope is not NaN."""
    both_infinite = np.isinf(rise) & np.isinf(run)
    both_zero = (rise == 0) & (run == 0)
    return select(both_infinite, 1, 0.25 * rise), select(both_infinite | both_zero, 1, 0.25 * run)


def _add_eighths(angle: Float, eighths: Float) -> Float:
    """angle + eighths * pi/4."""
    pi, pi_low = PI[angle.dtype]
    return fma(eighths, 0.25 * pi, fma(eighths, 0.25 * pi_low, angle))
