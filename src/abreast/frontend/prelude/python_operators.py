"""Where Python's operators differ from NumPy's: they raise, and they divide integers exactly.

An arithmetic function is named for a kind of number and a ufunc. Its operands are Python numbers
that have been given NumPy's 64-bit types, so that the operators used here do not check again.
"""

import numpy as np

from abreast.frontend.prelude import complex_exponential
from abreast.frontend.tracing.intrinsics import (
    Generic,
    compose,
    primitive,
    transparent,
    unchecked_cast,
)
from abreast.ir import ops

TOO_LARGE = "the result does not fit in 64 bits, which is all that a device has for a Python int"
LEAST = -(2**63)


def int_negative(a: Generic) -> Generic:
    if a == LEAST:
        raise OverflowError(TOO_LARGE)
    return -a


def int_absolute(a: Generic) -> Generic:
    if a == LEAST:
        raise OverflowError(TOO_LARGE)
    return abs(a)


def int_floor_divide(a: Generic, b: Generic) -> Generic:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if (b == -1) & (a == LEAST):
        raise OverflowError(TOO_LARGE)
    return a // b


def int_remainder(a: Generic, b: Generic) -> Generic:
    if b == 0:
        raise ZeroDivisionError("integer modulo by zero")
    return a % b


def int_divide(a: Generic, b: Generic) -> Generic:
    if b == 0:
        raise ZeroDivisionError("division by zero")
    if (a >= -(2**53)) & (a <= 2**53) & (b >= -(2**53)) & (b <= 2**53) | (a == 0):
        return a / b
    size = _long_division(abs(a).view(np.uint64), abs(b).view(np.uint64))
    return -size if (a < 0) != (b < 0) else size


def _long_division(a: Generic, b: Generic) -> Generic:
    """a / b, rounded once: 63 bits of the quotient, the last of which stands for all the rest."""
    quotient, rest, scale = a // b, a % b, np.float64(1)
    while quotient < 2**62:
        carries = rest >= b - rest
        quotient, rest, scale = 2 * quotient + carries, 2 * rest - b * carries, scale / 2
    return np.float64(quotient | (rest != 0)) * scale


def int_left_shift(a: Generic, count: Generic) -> Generic:
    if count < 0:
        raise ValueError("negative shift count")
    if (a << count) >> count != a:
        raise OverflowError(TOO_LARGE)
    return a << count


def int_right_shift(a: Generic, count: Generic) -> Generic:
    if count < 0:
        raise ValueError("negative shift count")
    return a >> count


def int_power(base: Generic, exponent: Generic) -> Generic:
    if exponent < 0:
        raise ValueError("an int to a negative power would be a float: write float(base) ** n")
    if exponent == 2:
        return _product(base, base)
    if exponent == 3:
        return _product(_product(base, base), base)
    result = np.int64(1)
    while exponent:
        if exponent & 1:
            result = _product(result, base)
        exponent >>= 1
        if exponent:
            base = _product(base, base)
    return result


def _product(a: Generic, b: Generic) -> Generic:
    if primitive(ops.MULTIPLY_OVERFLOWS, a, b):
        raise OverflowError(TOO_LARGE)
    return a * b


def float_divide(a: Generic, b: Generic) -> Generic:
    if b == 0:
        raise ZeroDivisionError("float division by zero")
    return a / b


def float_floor_divide(a: Generic, b: Generic) -> Generic:
    if b == 0:
        raise ZeroDivisionError("float floor division by zero")
    return a // b


def float_remainder(a: Generic, b: Generic) -> Generic:
    if b == 0:
        raise ZeroDivisionError("float modulo by zero")
    return a % b


def float_power(base: Generic, exponent: Generic) -> Generic:
    if (exponent < 0) & (exponent > -np.inf) and base == 0:
        raise ZeroDivisionError("0.0 cannot be raised to a negative power")
    if np.floor(exponent) < exponent and (base < 0) & (base > -np.inf):
        raise ValueError("a negative float to a fractional power would be complex: use complex()")
    result = base**exponent
    if np.isinf(result) & np.isfinite(base) & np.isfinite(exponent):
        raise OverflowError("numerical result out of range")
    return result


def complex_divide(a: Generic, b: Generic) -> Generic:
    """a / b by Smith's method, like NumPy's, but dividing where that multiplies by a reciprocal."""
    if b == 0:
        raise ZeroDivisionError("complex division by zero")
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = b.real + b.imag * ratio
        return compose((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)
    ratio = b.real / b.imag
    scale = b.real * ratio + b.imag
    return compose((a.real * ratio + a.imag) / scale, (a.imag * ratio - a.real) / scale)


def complex_absolute(z: Generic) -> Generic:
    size = abs(z)
    if np.isinf(size) & np.isfinite(z):
        raise OverflowError("absolute value too large")
    return size


def complex_power(base: Generic, exponent: Generic) -> Generic:
    if (exponent.real < 0) | (exponent.imag != 0) and base == 0:
        raise ZeroDivisionError("0.0 to a negative or complex power")
    n = exponent.real
    if complex_exponential.is_whole(exponent) & (abs(n) <= 100):
        result = complex_exponential.whole_power(base, np.int32(abs(n)))
        if n < 0:
            result = complex_divide(np.complex128(1), result)
    else:
        result = base**exponent
    if np.isinf(result):
        raise OverflowError("complex exponentiation")
    return result


# Comparisons


def compare_int_with_float(compare: Generic, a: Generic, b: Generic) -> Generic:
    """Compare exactly. Rounding the int keeps the order, or ties it with a float that is whole."""
    if float(a) != float(b):
        return compare(float(a), float(b))
    if float(a) == 2.0**63:
        return compare(isinstance(a, float), isinstance(b, float))
    return compare(unchecked_cast(a, np.int64), unchecked_cast(b, np.int64))


@transparent
def compare_tuples(compare: Generic, a: Generic, b: Generic) -> Generic:
    for x, y in zip(a, b, strict=False):
        if x != y:
            return compare(x, y)
    return compare(len(a), len(b))


@transparent
def contains(container: Generic, wanted: Generic) -> Generic:
    return any(item == wanted for item in container)
