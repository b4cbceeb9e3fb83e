"""NumPy's ufuncs on real numbers that are not a single op. The operands have the loop's types."""

import math

import numpy as np

from abreast.frontend.prelude import float_bits, integers
from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import primitive, select
from abreast.ir import ops

frexp, ldexp = float_bits.frexp, float_bits.ldexp
nextafter, spacing = float_bits.nextafter, float_bits.spacing


def positive(x: Generic) -> Generic:
    return x


conjugate = positive
floor = ceil = trunc = positive  # Of integers and bools: for floats, each is an op.


def absolute(x: Generic) -> Generic:
    return select(x < 0, -x, x) if isinstance(x, np.signedinteger) else x


def sign(x: Generic) -> Generic:
    unit = type(x)(x > 0) - type(x)(x < 0)
    return select(x != x, x, unit)


def heaviside(x: Generic, at_zero: Generic) -> Generic:
    return select(x == 0, at_zero, select(x != x, x, type(x)(x > 0)))


def square(x: Generic) -> Generic:
    return x * x


def reciprocal(x: Generic) -> Generic:
    """For integers NumPy divides in floats and converts back, even the infinity from a zero."""
    if isinstance(x, np.floating):
        return 1 / x
    return select(x == 0, type(x)(np.float64(np.inf)), select(abs(x) == 1, x, 0))


def divmod(a: Generic, b: Generic) -> Generic:
    return a // b, a % b


def fmod(a: Generic, b: Generic) -> Generic:
    """Of integers: the remainder that has the sign of the dividend."""
    size = type(a)(integers.magnitude(a) % integers.magnitude(b))
    return select(a < 0, -size, size)


def modf(x: Generic) -> Generic:
    whole = np.trunc(x)
    return np.copysign(select(np.isinf(x), 0, x - whole), x), whole


def gcd(a: Generic, b: Generic) -> Generic:
    return type(a)(integers.euclid(integers.magnitude(a), integers.magnitude(b)))


def lcm(a: Generic, b: Generic) -> Generic:
    first, second = integers.magnitude(a), integers.magnitude(b)
    return type(a)(first // integers.euclid(first, second) * second)


def bitwise_count(x: Generic) -> Generic:
    return integers.count_ones(integers.magnitude(x))


def left_shift(x: Generic, count: Generic) -> Generic:
    return select(_within_width(count), primitive(ops.SHIFT_LEFT, x, count), 0)


def right_shift(x: Generic, count: Generic) -> Generic:
    beyond = x.dtype.type(-np.int8(x < 0))
    return select(_within_width(count), primitive(ops.SHIFT_RIGHT, x, count), beyond)


def _within_width(count: Generic) -> Generic:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def power(base: Generic, exponent: Generic) -> Generic:
    """Of integers, by squaring."""
    if exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    result = base.dtype.type(1)
    while exponent:
        result = select(exponent & 1, result * base, result)
        base, exponent = base * base, exponent >> 1
    return result


def float_power(base: Generic, exponent: Generic) -> Generic:
    return base**exponent


def half_power(x: Generic) -> Generic:
    """x ** 0.5, which differs from the square root at -0.0 and -inf."""
    return select(x == -np.inf, np.inf, np.sqrt(x) + 0.0)


def logaddexp(a: Generic, b: Generic) -> Generic:
    return np.maximum(a, b) + np.log1p(np.exp(-_distance(a, b)))


def logaddexp2(a: Generic, b: Generic) -> Generic:
    excess = np.log1p(np.exp2(-_distance(a, b))) * math.log2(math.e)
    return np.maximum(a, b) + select(a == b, 1, excess)


def _distance(a: Generic, b: Generic) -> Generic:
    """Zero between equal infinities too."""
    return select(a == b, 0, abs(a - b))


def degrees(x: Generic) -> Generic:
    return x * (180 / type(x)(np.pi))


def radians(x: Generic) -> Generic:
    return x * (type(x)(np.pi) / 180)


rad2deg, deg2rad = degrees, radians


def isnan(x: Generic) -> Generic:
    return x != x


def isinf(x: Generic) -> Generic:
    return abs(x) == np.inf if isinstance(x, np.floating) else np.False_


def isfinite(x: Generic) -> Generic:
    return abs(x) < np.inf if isinstance(x, np.floating) else np.True_


def signbit(x: Generic) -> Generic:
    return x.view(np.int32 if x.dtype == np.float32 else np.int64) < 0


def minimum(a: Generic, b: Generic) -> Generic:
    return select((a < b) | (a != a), a, b)


def maximum(a: Generic, b: Generic) -> Generic:
    return select((a > b) | (a != a), a, b)


def fmin(a: Generic, b: Generic) -> Generic:
    return select((a < b) | (b != b), a, b)


def fmax(a: Generic, b: Generic) -> Generic:
    return select((a > b) | (b != b), a, b)


def logical_not(x: Generic) -> Generic:
    return ~np.bool_(x)


def logical_and(a: Generic, b: Generic) -> Generic:
    return np.bool_(a) & np.bool_(b)


def logical_or(a: Generic, b: Generic) -> Generic:
    return np.bool_(a) | np.bool_(b)


def logical_xor(a: Generic, b: Generic) -> Generic:
    return np.bool_(a) ^ np.bool_(b)
