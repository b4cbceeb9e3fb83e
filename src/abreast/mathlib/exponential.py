"""Exponentials: exp(x) = 2**n exp(r), with n an integer and r small enough for a polynomial."""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib.coefficients import EXP, EXP2, EXP_TAIL, EXPM1, LN_2, LOG2_E
from abreast.mathlib.double_word import DoubleWord, ordered_fma, ordered_sum
from abreast.mathlib.floats import (
    FORMATS,
    Bits,
    Bool,
    Float,
    clamp,
    from_bits,
    polynomial,
    power_of_two,
    round_product,
    scale,
    shallow_polynomial,
    to_bits,
)


def exp(x: Float) -> Float:
    if x.dtype == np.float64:
        (high, low), n, n_bits = extended_exp((x, np.float64(-0.0)))
        result = scale_normal(high + low, n_bits)
        if not keeps_normal(n):
            result = scale_double_word((high, low), n)
        return result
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


def extended_exp(x: DoubleWord) -> tuple[DoubleWord, Float, Bits]:
    """exp(x) in float64 as a mantissa within 0.02 ulp, and n as `round_product` gives it.

    exp(r) = 1 + r (1 + r/2 + r**2 P(r)), and only the term with P needs no second word.
    """
    n, n_bits = round_product(x[0], LOG2_E)
    ln2, ln2_low = LN_2[n.dtype]
    r, r_low = fma(n, -ln2, x[0]), fma(n, -ln2_low, x[1])
    slope, slope_low = ordered_fma(r, 0.5, np.float64(1))
    high, low = ordered_fma(r, slope, np.float64(1))
    terms = EXP_TAIL[n.dtype]
    tail = fma(r * r, fma(r, shallow_polynomial(r, terms[1:]), terms[0]), slope_low)
    high, tail_low = ordered_fma(r, tail, high)
    return (high, tail_low + fma(r_low, high, low)), n, n_bits


def keeps_normal(n: Float) -> Bool:
    """Whether 2**n times a mantissa near 1 is sure to be a normal number."""
    return abs(n) < FORMATS[n.dtype].bias - 1


def scale_normal(mantissa: Float, n_bits: Bits) -> Float:
    """mantissa * 2**n in one integer addition, for an n that `keeps_normal`."""
    return from_bits(to_bits(mantissa) + (n_bits << FORMATS[mantissa.dtype].mantissa_bits))


def scale_double_word(mantissa: DoubleWord, n: Float) -> Float:
    """mantissa * 2**n for any n, rounded once.

    Subnormal numbers are evenly spaced, as are the floats from 1 to 2, so they are rounded there.
    """
    form, (high, low) = FORMATS[n.dtype], mantissa
    result = _scale_far(high + low, n)
    factor = power_of_two(clamp(n + (form.bias - 1), -2 * form.mantissa_bits, 0))
    raised, raised_low = ordered_sum(n.dtype.type(1), high * factor)
    subnormal = (raised + fma(low, factor, raised_low) - 1) * form.tiny
    return select((result <= form.tiny) & (n > -2 * form.bias), subnormal, result)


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
    result = scale_normal(mantissa, n_bits)
    if not keeps_normal(n):
        result = _scale_far(mantissa, n)
    return result


def _scale_far(mantissa: Float, n: Float) -> Float:
    """Far out the reduction fails and the mantissa is noise, but n alone gives 0 or infinity."""
    limit = 2 * FORMATS[n.dtype].bias
    return select(n > limit, np.inf, select(n < -limit, 0, scale(mantissa, n)))
