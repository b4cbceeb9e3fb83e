"""Sine, cosine and tangent.

In general an angle is reduced by quarter turns, and its quadrant picks between two polynomials. For
float32's sine and cosine, where speed counts most, half turns and one polynomial halve the work.
"""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib import angles
from abreast.mathlib.coefficients import COS, INVERSE_PI, PI_IN_THREE, SIN, SIN_HALF_TURN
from abreast.mathlib.double_word import DoubleWord
from abreast.mathlib.floats import FORMATS, Bits, Float, flip_sign, round_product, sign_bit
from abreast.mathlib.polynomial import polynomial


def sin(x: Float) -> Float:
    if x.dtype == np.float64:
        quarters, r = angles.reduce(abs(x))
        return flip_sign(sine_in_quadrant(quarters, r), sign_bit(x))
    n, half_turns = round_product(x, INVERSE_PI)
    result = _sine_by_half_turns(x, n, half_turns)
    if abs(x) >= angles.HUGE_ANGLE[x.dtype]:
        quarters, r = angles.reduce_huge(abs(x))
        result = flip_sign(sine_in_quadrant(quarters, r), sign_bit(x))
    return result


def cos(x: Float) -> Float:
    if x.dtype == np.float64:
        quarters, r = angles.reduce(abs(x))
        return sine_in_quadrant(quarters + 1, r)
    n, half_turns = round_product(fma(abs(x), INVERSE_PI, 0.5), 1)
    result = _sine_by_half_turns(abs(x), n - 0.5, half_turns)
    if abs(x) >= angles.HUGE_ANGLE[x.dtype]:
        quarters, r = angles.reduce_huge(abs(x))
        result = sine_in_quadrant(quarters + 1, r)
    return result


def tan(x: Float) -> Float:
    quarters, r = angles.reduce(abs(x))
    sine, cosine = _sine_and_cosine(r)
    is_odd = (quarters & 1) == 1
    return flip_sign(select(is_odd, -cosine, sine) / select(is_odd, sine, cosine), sign_bit(x))


def sine_in_quadrant(quarters: Bits, r: DoubleWord) -> Float:
    """sin(quarters * pi/2 + r), for |r| <= pi/4."""
    sine, cosine = _sine_and_cosine(r)
    sign = (quarters >> 1) << (FORMATS[sine.dtype].width - 1)
    return flip_sign(select((quarters & 1) == 1, cosine, sine), sign)


def _sine_and_cosine(angle: DoubleWord) -> tuple[Float, Float]:
    r, low = angle
    square = r * r
    sine = r + fma(r * square, polynomial(square, SIN[r.dtype]), low)
    cosine = 1 + fma(square, polynomial(square, COS[r.dtype]), -r * low)
    return sine, cosine


def _sine_by_half_turns(x: Float, n: Float, half_turns: Bits) -> Float:
    """sin(r + half_turns * pi), where r = x - n pi is at most pi/2."""
    r = x
    for part in PI_IN_THREE[x.dtype]:
        r = fma(n, -part, r)
    square = r * r
    cube = fma(r, square, 0)  # Never -0.0, which times a negative P would turn r = -0.0 into 0.0.
    sine = fma(cube, polynomial(square, SIN_HALF_TURN[x.dtype]), r)
    return flip_sign(sine, half_turns << (FORMATS[x.dtype].width - 1))
