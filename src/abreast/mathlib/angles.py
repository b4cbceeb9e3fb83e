"""Reduce an angle to a count of quarter turns and a remainder of at most an eighth of a turn.

A float can lie within 2**-61 of a multiple of pi/2, so the remainder needs far more of pi than one
float holds. Moderate angles subtract it in three parts (Cody and Waite). Huge ones multiply by just
those bits of 2/pi that matter at their exponent (Payne and Hanek).
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from abreast.frontend.tracing.intrinsics import fma
from abreast.mathlib import double_word
from abreast.mathlib.coefficients import INVERSE_PI, PI, PI_IN_THREE, TWO_OVER_PI
from abreast.mathlib.double_word import DoubleWord
from abreast.mathlib.floats import FORMATS, Bits, Float, from_bits, round_product, to_bits

Word: TypeAlias = Any  # A uint64.

HUGE_ANGLE: dict[np.dtype[Any], float] = {
    np.dtype(np.float32): 2.0**18,
    np.dtype(np.float64): 2.0**40,
}
_WORDS: dict[np.dtype[Any], tuple[Word, ...]] = {
    np.dtype(np.float32): tuple(map(np.uint64, TWO_OVER_PI[:6])),
    np.dtype(np.float64): tuple(map(np.uint64, TWO_OVER_PI)),
}


def reduce(angle: Float) -> tuple[Bits, DoubleWord]:
    """(quarters, r) such that angle = quarters * pi/2 + r, up to whole turns, for an angle >= 0.

    Only the low two bits of `quarters` count. An angle that is not finite gives a NaN.
    """
    first, second, third = PI_IN_THREE[angle.dtype]
    n, quarters = round_product(angle, 2 * INVERSE_PI)
    product, product_low = double_word.exact_product(n, -0.5 * second)
    high, low = double_word.ordered_sum(fma(n, -0.5 * first, angle), product)
    low += fma(n, -0.5 * third, product_low)
    if angle >= HUGE_ANGLE[angle.dtype]:
        quarters, (high, low) = reduce_huge(angle)
    return quarters, (high, low)


def reduce_huge(angle: Float) -> tuple[Bits, DoubleWord]:
    """`reduce` for any angle from 1 up, by way of a 128-bit fraction of a turn."""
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
