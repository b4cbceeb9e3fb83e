"""The two float formats, what can be done to a float through its bits, and polynomials.

Nothing here converts between floats and 64-bit integers, or shifts a signed 64-bit integer right:
AVX2 has no instruction for either.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select

# NumPy's annotations cannot say "float32 or float64, the same throughout", so these only document.
Float: TypeAlias = Any
Bits: TypeAlias = Any  # An unsigned integer as wide as the Float.
Bool: TypeAlias = Any


class Format(NamedTuple):
    signed: Any
    unsigned: Any
    width: int
    mantissa_bits: int
    bias: int
    mantissa_mask: Bits
    sign_mask: Bits
    tiny: Float
    """The smallest normal number."""
    huge: Float
    """The largest finite number."""
    whole: Float
    """The least float from which all are integers."""
    rounder: Float
    """The addend that rounds a small number to an integer, and leaves it in the sum's low bits."""


def _describe(kind: Any, signed: Any, unsigned: Any) -> Format:
    info = np.finfo(kind)
    return Format(
        signed=signed,
        unsigned=unsigned,
        width=info.bits,
        mantissa_bits=info.nmant,
        bias=info.maxexp - 1,
        mantissa_mask=unsigned(2**info.nmant - 1),
        sign_mask=unsigned(2 ** (info.bits - 1)),
        tiny=info.smallest_normal,
        huge=info.max,
        whole=kind(2**info.nmant),
        rounder=kind(1.5 * 2**info.nmant),
    )


FORMATS: dict[np.dtype[Any], Format] = {
    np.dtype(np.float32): _describe(np.float32, np.int32, np.uint32),
    np.dtype(np.float64): _describe(np.float64, np.int64, np.uint64),
}


def by_type(**tables: Iterable[float]) -> dict[np.dtype[Any], tuple[Float, ...]]:
    """Typed constants, to be looked up by `x.dtype` while compiling."""
    return {np.dtype(name): tuple(map(np.dtype(name).type, row)) for name, row in tables.items()}


def to_bits(x: Float) -> Bits:
    return x.view(FORMATS[x.dtype].unsigned)


def from_bits(bits: Bits) -> Float:
    return bits.view(np.float32) if bits.dtype == np.uint32 else bits.view(np.float64)


def sign_bit(x: Float) -> Bits:
    return to_bits(x) & FORMATS[x.dtype].sign_mask


def flip_sign(x: Float, sign: Bits) -> Float:
    """-x if `sign`, which has no other bit set, has the sign bit."""
    return from_bits(to_bits(x) ^ sign)


def is_positive_normal(x: Float) -> Bool:
    """Whether x is positive, normal and finite.

    One comparison will do: raising the exponent by one carries infinity into the sign bit.
    """
    form = FORMATS[x.dtype]
    return (to_bits(x) + to_bits(form.tiny)).view(form.signed) >= 2 << form.mantissa_bits


def clamp(x: Float, low: Float, high: Float) -> Float:
    """x, brought within two bounds. A NaN stays a NaN."""
    x = select(high < x, high, x)
    return select(x < low, low, x)


def round_product(x: Float, factor: Float) -> tuple[Float, Bits]:
    """The integer nearest x * factor, as a float and in the low bits of a word.

    Products past a quarter of `Format.whole` keep their sign and size, but nothing finer.
    """
    rounder = FORMATS[x.dtype].rounder
    shifted = fma(x, factor, rounder)
    return shifted - rounder, to_bits(shifted)


def power_of_two(n: Float) -> Float:
    """2**n, for an integer n that makes it a normal number."""
    form = FORMATS[n.dtype]
    return from_bits(to_bits(n + (form.rounder + form.bias)) << form.mantissa_bits)


def scale(x: Float, n: Float) -> Float:
    """x * 2**n for x near 1 and any integer n. Only the second factor rounds or overflows."""
    limit = 2 * FORMATS[x.dtype].bias - 2
    n = clamp(n, -limit, limit)
    half = np.floor(0.5 * n)
    return x * power_of_two(half) * power_of_two(n - half)


def split_normal(x: Float) -> tuple[Float, Float]:
    """(n, f) such that x = 2**n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

    Subtracting the bits of sqrt(1/2) moves the step of the exponent field there from 1.
    """
    form = FORMATS[x.dtype]
    field = (to_bits(x) - to_bits(np.sqrt(x.dtype.type(0.5)))) & ~form.mantissa_mask
    fraction = from_bits(to_bits(x) - field) - 1
    if x.dtype == np.float32:
        return np.float32(field.view(form.signed) >> form.mantissa_bits), fraction
    biased = (field ^ form.sign_mask) >> form.mantissa_bits
    return from_bits(biased | to_bits(form.whole)) - (form.whole + 2048), fraction


def split_quickly(x: Float) -> tuple[Float, Float, Bool]:
    """`split_normal` for a float64, and whether it is right: all three from one sum of bits.

    It is right for positive normal numbers, except within a factor of three of either end.
    """
    form, least = FORMATS[x.dtype], to_bits(np.sqrt(np.float64(0.5)))
    raised = to_bits(x) + (to_bits(np.float64(2)) - least)
    fraction = from_bits((raised & form.mantissa_mask) + least) - 1
    n = from_bits(raised >> form.mantissa_bits | to_bits(form.whole)) - (form.whole + form.bias + 1)
    return n, fraction, raised.view(form.signed) >= 3 << form.mantissa_bits


def split(x: Float) -> tuple[Float, Float]:
    """`split_normal` for subnormal numbers too."""
    form = FORMATS[x.dtype]
    is_subnormal = x < form.tiny
    n, fraction = split_normal(select(is_subnormal, x * form.whole, x))
    return select(is_subnormal, n - form.mantissa_bits, n), fraction


_LONG = 12


def polynomial(x: Float, coefficients: tuple[Float, ...]) -> Float:
    """coefficients[0] + coefficients[1] * x + coefficients[2] * x**2 + ...

    Horner's rule takes the fewest operations, but each of its steps waits for the one before. A CPU
    has too few vectors in flight to hide a long chain of them, so a long polynomial goes two terms
    at a step, for the price of one multiplication.
    """
    if len(coefficients) < _LONG:
        return _horner(x, coefficients)
    # The constant term goes in alone, so that only one rounding is of its size.
    return fma(shallow_polynomial(x, coefficients[1:]), x, coefficients[0])


def shallow_polynomial(x: Float, coefficients: tuple[Float, ...]) -> Float:
    """`polynomial` two terms at a step: a shorter chain, but more roundings at full size."""
    square = x * x
    paired = (len(coefficients) - 1) // 2 * 2
    total = _horner(x, coefficients[paired:])
    evens, odds = reversed(coefficients[0:paired:2]), reversed(coefficients[1:paired:2])
    for even, odd in zip(evens, odds, strict=True):
        total = fma(total, square, fma(odd, x, even))
    return total


def _horner(x: Float, coefficients: tuple[Float, ...]) -> Float:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
