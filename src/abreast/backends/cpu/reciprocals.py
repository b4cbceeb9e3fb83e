"""Dividing vectors of 64-bit integers by a constant, as a multiplication by its reciprocal.

LLVM would take the lanes apart, since no vector unit has the high half of a 64-bit product. Its
time to compile a row of such divisions then grows with the square of their number, or faster.
The method is Granlund and Montgomery's.
"""

from __future__ import annotations

from abreast.backends.cpu.writer import Operand, Writer
from abreast.ir.kernel.nodes import Const

_HALF = 32
_LOW = 2**_HALF - 1


def needs_reciprocal(divisor: Const) -> bool:
    """Whether LLVM needs help to divide: it has vectors for narrow types, and shifts for 2**n."""
    return divisor.type.bits == 64 and abs(int(divisor.value)).bit_count() > 1


def quotient(out: Writer, dividend: Operand, divisor: Const) -> Operand:
    """Emit a division by a constant, rounded towards zero."""
    size = abs(int(divisor.value))
    if not divisor.type.is_signed:
        return _of_64_bits(out, dividend, size)
    sign = out.binary("ashr", dividend, 63)
    whole = _of_63_bits(out, _negated_where(out, sign, dividend), size)
    return _negated_where(out, sign if divisor.value > 0 else out.binary("xor", sign, -1), whole)


def _of_63_bits(out: Writer, dividend: Operand, divisor: int) -> Operand:
    """Divide a number of up to 2 ** 63: times that, the reciprocal's error is less than a step."""
    shift = divisor.bit_length() - 1
    return out.binary("lshr", _high_product(out, dividend, 2 ** (64 + shift) // divisor + 1), shift)


def _of_64_bits(out: Writer, dividend: Operand, divisor: int) -> Operand:
    """Divide any unsigned number, by a reciprocal of 65 bits.

    The top one adds the dividend, in a mean that cannot overflow.
    """
    shift = divisor.bit_length() - 1
    product = _high_product(out, dividend, 2 ** (65 + shift) // divisor + 1 - 2**64)
    mean = out.binary("add", product, out.binary("lshr", out.binary("sub", dividend, product), 1))
    return out.binary("lshr", mean, shift)


def _high_product(out: Writer, x: Operand, factor: int) -> Operand:
    """The high half of an unsigned 64-bit product, from four products of halves."""

    def high(a: Operand) -> Operand:
        return out.binary("lshr", a, _HALF)

    def multiply_add(a: Operand, b: int, c: Operand) -> Operand:
        return out.binary("add", out.binary("mul", a, b), c)

    x_high, x_low = high(x), out.binary("and", x, _LOW)
    factor_high, factor_low = divmod(factor, 2**_HALF)
    first = multiply_add(x_high, factor_low, high(out.binary("mul", x_low, factor_low)))
    second = multiply_add(x_low, factor_high, out.binary("and", first, _LOW))
    return multiply_add(x_high, factor_high, out.binary("add", high(first), high(second)))


def _negated_where(out: Writer, sign: Operand, x: Operand) -> Operand:
    """`x`, negated in the lanes where `sign` is -1. In the others `sign` is 0."""
    return out.binary("sub", out.binary("xor", x, sign), sign)
