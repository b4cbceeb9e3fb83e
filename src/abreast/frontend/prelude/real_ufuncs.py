"""NumPy's ufuncs on real numbers that are not a single op. The operands have the loop's types."""

import math

import numpy as np

from abreast.frontend.prelude import integers
from abreast.frontend.tracing.intrinsics import Generic, fma, primitive, select
from abreast.ir import ops

_WORDS: dict[Generic, Generic] = {np.float32: np.uint32, np.float64: np.uint64}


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
    """1 / x. For integers NumPy divides in floats and converts back, even a zero's infinity."""
    if isinstance(x, np.floating):
        return 1 / x
    return select(x == 0, type(x)(np.float64(np.inf)), select(abs(x) == 1, x, 0))


def divmod(a: Generic, b: Generic) -> Generic:
    return a // b, a % b


def fmod(a: Generic, b: Generic) -> Generic:
    """The remainder of integers that has the sign of the dividend."""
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
    """The power of integers, by squaring."""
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


def cube_or_fourth(x: Generic, exponent: Generic) -> Generic:
    """x**3 or x**4 in float64, as accurate as `power` for a fraction of its cost.

    Plain products round two or three times. Here the last product takes in what the square lost.
    """
    # The correction must neither underflow nor overflow. At the limit, the result has overflowed.
    is_small, limit = abs(x) < 2.0**-200, 2.0 ** (1024 // exponent + 1)
    x = select(is_small, x * 2.0**100, x)
    x = select(limit < x, limit, x)
    x = select(x < -limit, -limit, x)
    square = x * x
    lost = fma(x, x, -square)
    if exponent == 3:
        result = fma(square, x, lost * x)
    else:
        result = fma(square, square, (lost + lost) * square)
    return select(is_small, result * 2.0 ** (-100 * exponent), result)


def logaddexp(a: Generic, b: Generic) -> Generic:
    return np.maximum(a, b) + np.log1p(np.exp(-_distance(a, b)))


def logaddexp2(a: Generic, b: Generic) -> Generic:
    excess = np.log1p(np.exp2(-_distance(a, b))) * math.log2(math.e)
    return np.maximum(a, b) + select(a == b, 1, excess)


def _distance(a: Generic, b: Generic) -> Generic:
    """abs(a - b), which is zero between equal infinities too."""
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


def signed_with_unsigned(compare: Generic, a: Generic, b: Generic) -> Generic:
    """Compare an int64 with a uint64 by value, whichever comes first."""
    by_sign = compare(-np.int8(a < 0), -np.int8(b < 0))
    return select((a < 0) | (b < 0), by_sign, compare(np.uint64(a), np.uint64(b)))


def logical_not(x: Generic) -> Generic:
    return ~np.bool_(x)


def logical_and(a: Generic, b: Generic) -> Generic:
    return np.bool_(a) & np.bool_(b)


def logical_or(a: Generic, b: Generic) -> Generic:
    return np.bool_(a) | np.bool_(b)


def logical_xor(a: Generic, b: Generic) -> Generic:
    return np.bool_(a) ^ np.bool_(b)


# Taking a float apart, and stepping to its neighbour. All of these are exact.


def _bits(x: Generic) -> Generic:
    return x.view(_WORDS[type(x)])


def _power_of_two(n: Generic, kind: Generic) -> Generic:
    """2**n, which must be a normal number."""
    info = np.finfo(kind)
    return (_WORDS[kind](n + (info.maxexp - 1)) << info.nmant).view(kind)


def frexp(x: Generic) -> Generic:
    info = np.finfo(x.dtype)
    subnormal = abs(x) < info.smallest_normal
    normal = select(subnormal, x * 2.0**info.nmant, x)
    field = np.int32(_bits(abs(normal)) >> info.nmant)
    exponent = field - select(subnormal, np.int32(info.nmant), 0) + info.minexp
    fraction = (_bits(normal) & ~_bits(type(x)(np.inf))) | _bits(type(x)(0.5))
    ordinary = np.isfinite(x) & (x != 0)
    return select(ordinary, fraction.view(x.dtype), x), select(ordinary, exponent, 0)


def ldexp(x: Generic, n: Generic) -> Generic:
    """x * 2**n, in two factors of which only the second can round or overflow."""
    reach = np.finfo(x.dtype).maxexp - 3
    fraction, exponent = frexp(x)
    exponent = _within(exponent + np.int32(_within(n, 4 * reach)), 2 * reach)
    half = exponent >> 1
    return fraction * _power_of_two(half, type(x)) * _power_of_two(exponent - half, type(x))


def _within(n: Generic, limit: Generic) -> Generic:
    return np.minimum(np.maximum(n, -limit), limit)


def nextafter(x: Generic, towards: Generic) -> Generic:
    stepped = select((x < towards) == (x > 0), _bits(x) + 1, _bits(x) - 1).view(x.dtype)
    stepped = select(x == 0, np.copysign(np.finfo(x.dtype).smallest_subnormal, towards), stepped)
    return select((x < towards) | (x > towards), stepped, select(x != x, x, towards))


def spacing(x: Generic) -> Generic:
    """The step away from zero, which is upwards from either zero."""
    start = select(x == 0, 0, x)
    return select(np.isfinite(x), (_bits(start) + 1).view(x.dtype) - start, np.nan)
