"""Sine, cosine and tangent, their inverses, and the reduction of angles.

An angle is reduced to a count of quarter turns and a remainder of at most an eighth of a turn. A
float can lie within 2**-61 of a multiple of pi/2, so the remainder needs far more of pi than one
float holds. Moderate angles subtract it in three parts (Cody and Waite). Huge ones multiply by just
those bits of 2/pi that matter at their exponent (Payne and Hanek).

The quadrant then picks between two polynomials. For float32's sine and cosine, where speed counts
most, half turns and one polynomial halve the work.

An inverse is a multiple of pi/4, plus or minus the arcsine or arctangent of at most 1/2.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from abreast.frontend.prelude.summation import exact_product
from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib import double_word
from abreast.mathlib.coefficients import (
    ARCSIN,
    ARCTAN,
    COS,
    INVERSE_PI,
    PI,
    PI_IN_THREE,
    SIN,
    SIN_HALF_TURN,
    TWO_OVER_PI,
)
from abreast.mathlib.double_word import DoubleWord
from abreast.mathlib.floats import (
    FORMATS,
    Bits,
    Bool,
    Float,
    flip_sign,
    from_bits,
    polynomial,
    round_product,
    sign_bit,
    to_bits,
)

Word: TypeAlias = Any  # A uint64.

HUGE_ANGLE: dict[np.dtype[Any], float] = {
    np.dtype(np.float32): 2.0**18,
    np.dtype(np.float64): 2.0**40,
}
_WORDS: dict[np.dtype[Any], tuple[Word, ...]] = {
    np.dtype(np.float32): tuple(map(np.uint64, TWO_OVER_PI[:6])),
    np.dtype(np.float64): tuple(map(np.uint64, TWO_OVER_PI)),
}


def reduce_angle(angle: Float) -> tuple[Bits, DoubleWord]:
    """(quarters, r) such that angle = quarters * pi/2 + r, up to whole turns, for an angle >= 0.

    Only the low two bits of `quarters` count. An angle that is not finite gives a NaN.
    """
    first, second, third = PI_IN_THREE[angle.dtype]
    n, quarters = round_product(angle, 2 * INVERSE_PI)
    product, product_low = exact_product(n, -0.5 * second)
    high, low = double_word.ordered_sum(fma(n, -0.5 * first, angle), product)
    low += fma(n, -0.5 * third, product_low)
    if angle >= HUGE_ANGLE[angle.dtype]:
        quarters, (high, low) = reduce_huge(angle)
    return quarters, (high, low)


def reduce_huge(angle: Float) -> tuple[Bits, DoubleWord]:
    """`reduce_angle` for any angle from 1 up, by way of a 128-bit fraction of a turn."""
    form = FORMATS[angle.dtype]
    bits = to_bits(angle)
    mantissa = np.uint64((bits & form.mantissa_mask) + (form.mantissa_mask + 1))
    # Earlier bits of 2/pi contribute only whole turns. The table's word of zeros adds 64.
    start = np.uint64(bits >> form.mantissa_bits) - (form.bias + form.mantissa_bits + 2 - 64)
    first, second, third = _window(_WORDS[angle.dtype], start)
    middle = mantissa * second
    low = middle + _multiply_high(mantissa, third)
    high = mantissa * first + _multiply_high(mantissa, second) + np.uint64(low < middle)
    # An eighth of a turn more makes the top two bits the nearest quarter.
    high += 1 << 61
    fraction, fraction_low = _centred_fraction(_shift_in(high, low, 2), low << 2, angle)
    pi, pi_low = PI[angle.dtype]
    r, r_low = double_word.multiply((fraction, fraction_low), (0.5 * pi, 0.5 * pi_low))
    return form.unsigned(high >> 62), (r + (angle - angle), r_low)


def _window(words: tuple[Word, ...], start: Word) -> tuple[Word, Word, Word]:
    """The 192 bits from bit `start` on. All lanes walk the table together, so nothing gathers."""
    a = b = c = d = np.uint64(0)
    for i in range(len(words)):
        word = words[i]
        if np.uint64(i) < (start >> 6) + 4:
            a, b, c, d = b, c, d, word
    offset = start & 63
    return _shift_in(a, b, offset), _shift_in(b, c, offset), _shift_in(c, d, offset)


def _centred_fraction(high: Word, low: Word, like: Float) -> DoubleWord:
    """(high * 2**64 + low) / 2**128 - 1/2, from three mantissas' worth of its bits."""
    form = FORMATS[like.dtype]
    size = form.mantissa_bits
    first = _one_point(high, like) - 1.5
    high, low = _shift_in(high, low, size), low << size
    second = (_one_point(high, like) - 1) / form.whole
    third = (_one_point(_shift_in(high, low, size), like) - 1) / (form.whole * form.whole)
    total, error = double_word.ordered_sum(first, second)
    return double_word.ordered_sum(total, error + third)


def _one_point(word: Word, like: Float) -> Float:
    """The float from 1 to 2 whose mantissa is the top of the word."""
    form = FORMATS[like.dtype]
    return from_bits(form.unsigned(word >> (64 - form.mantissa_bits)) | to_bits(like.dtype.type(1)))


def _shift_in(high: Word, low: Word, count: Word) -> Word:
    """The upper word of a pair that is shifted left by 0 to 63 bits."""
    return (high << count) | (low >> 1 >> (63 - count))


def _multiply_high(a: Word, b: Word) -> Word:
    """The upper word of the 128-bit product."""
    a_high, a_low, b_high, b_low = a >> 32, a & 0xFFFFFFFF, b >> 32, b & 0xFFFFFFFF
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & 0xFFFFFFFF)
    return a_high * b_high + (first >> 32) + (second >> 32)


def sin(x: Float) -> Float:
    if x.dtype == np.float64:
        quarters, r = reduce_angle(abs(x))
        return flip_sign(sine_in_quadrant(quarters, r), sign_bit(x))
    n, half_turns = round_product(x, INVERSE_PI)
    result = _sine_by_half_turns(x, n, half_turns)
    if abs(x) >= HUGE_ANGLE[x.dtype]:
        quarters, r = reduce_huge(abs(x))
        result = flip_sign(sine_in_quadrant(quarters, r), sign_bit(x))
    return result


def cos(x: Float) -> Float:
    if x.dtype == np.float64:
        quarters, r = reduce_angle(abs(x))
        return sine_in_quadrant(quarters + 1, r)
    n, half_turns = round_product(fma(abs(x), INVERSE_PI, 0.5), 1)
    result = _sine_by_half_turns(abs(x), n - 0.5, half_turns)
    if abs(x) >= HUGE_ANGLE[x.dtype]:
        quarters, r = reduce_huge(abs(x))
        result = sine_in_quadrant(quarters + 1, r)
    return result


def tan(x: Float) -> Float:
    quarters, r = reduce_angle(abs(x))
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
