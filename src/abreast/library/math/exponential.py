"""Exponentials: exp(x) = 2**n exp(r), with n an integer and r small enough for a polynomial."""

from __future__ import annotations

import numpy as np

from abreast.capture.intrinsics import fma, select
from abreast.library.math.coefficients import EXP, EXP2, EXPM1, LN_2, LOG2_E
from abreast.library.math.double_word import DoubleWord, ordered_sum
from abreast.library.math.floats import (
    FORMATS,
    Bits,
    Float,
    clamp,
    from_bits,
    power_of_two,
    round_product,
    scale,
    to_bits,
)
from abreast.library.math.polynomial import polynomial


def exp(x: Float) -> Float:
    n, n_bits = round_product(x, LOG2_E)
    r = reduce(x, n)
    return _times_power_of_two(fma(polynomial(r, EXP[x.dtype]), r, 1), n, n_bits)


def exp2(x: Float) -> Float:
    n, n_bits = round_product(x, 1)
    r = x - n
    return _times_power_of_two(fma(polynomial(r, EXP2[x.dtype]), r, 1), n, n_bits)


def expm1(x: Float) -> Float:
    form = FORMATS[x.dtype]
    # Outside these bounds the result is -1 or overflows, as it does at them.
    n, r, tail = _expand_word(clamp(x, -form.mantissa_bits, form.bias))
    result = _scaled_minus_one(n, r, tail)
    if n > form.bias:
        result = scale(1 + (r + tail), n)
    return np.copysign(result, x)


def moderate_expm1(x: Float) -> Float:
    """expm1(x), for an x whose exponential is far from both overflow and underflow."""
    n, r, tail = _expand_word(x)
    return _scaled_minus_one(n, r, tail)


def precise_exp(x: DoubleWord) -> Float:
    """exp(x), so close before its one rounding that a result which is a float comes out exactly."""
    n, n_bits = round_product(x[0], LOG2_E)
    r, tail = expand(x, n)
    high, low = ordered_sum(r.dtype.type(1), r)
    return _times_power_of_two(high + (low + tail), n, n_bits)


def reduce(x: Float, n: Float) -> Float:
    """x - n log(2), rounded once: with n the nearest multiple, the inner step is exact."""
    ln2, ln2_low = LN_2[x.dtype]
    return fma(n, -ln2_low, fma(n, -ln2, x))


def expand(x: DoubleWord, n: Float) -> tuple[Float, Float]:
    """(r, tail) such that exp(x) = 2**n (1 + r + tail), for the n nearest x / log(2)."""
    ln2, ln2_low = LN_2[n.dtype]
    r, r_low = fma(n, -ln2, x[0]), fma(n, -ln2_low, x[1])
    square, quotient = r * r, polynomial(r, EXPM1[n.dtype])
    return r, fma(square, quotient, r_low * fma(square, quotient, 1 + r))


def _expand_word(x: Float) -> tuple[Float, Float, Float]:
    n, _ = round_product(x, LOG2_E)
    r, tail = expand((x, x.dtype.type(-0.0)), n)
    return n, r, tail


def _scaled_minus_one(n: Float, r: Float, tail: Float) -> Float:
    """2**n (1 + r + tail) - 1, with the terms that may cancel taken first."""
    power = power_of_two(n)
    return fma(power, tail, fma(power, r, power - 1))


def _times_power_of_two(mantissa: Float, n: Float, n_bits: Bits) -> Float:
    """mantissa * 2**n: one integer addition, unless the result is out of the normal range."""
    form = FORMATS[n.dtype]
    result = from_bits(to_bits(mantissa) + (n_bits << form.mantissa_bits))
    if not abs(n) < form.bias - 1:
        # Far out the reduction fails and the mantissa is noise, but n alone gives 0 or infinity.
        limit = 2 * form.bias
        result = select(n > limit, np.inf, select(n < -limit, 0, scale(mantissa, n)))
    return result
