"""The `math` module.

A function of floats acts like NumPy's, in its operands' precision and with NaN in place of an
exception. Its result is a Python float only if every operand is a Python number. The functions that
give integers or truths give Python's, and raise as Python does.
"""

import numpy as np

from abreast.capture import intrinsics
from abreast.capture.intrinsics import primitive, refuse, select
from abreast.capture.prelude import comparisons, compensated, integers, operands
from abreast.capture.prelude.generic import Generic
from abreast.ir import ops


def _unary(compute: Generic) -> Generic:
    def function(x: Generic, /) -> Generic:
        return operands.like(compute(*operands.floats(x)), x)

    return function


def _binary(compute: Generic) -> Generic:
    def function(x: Generic, y: Generic, /) -> Generic:
        return operands.like(compute(*operands.floats(x, y)), x, y)

    return function


def _special(name: str) -> Generic:
    """A function that NumPy lacks."""
    op = ops.MATH[name]
    return _unary(lambda x: primitive(op, x))


def _predicate(test: Generic) -> Generic:
    def function(x: Generic, /) -> Generic:
        return bool(test(*operands.floats(x)))

    return function


def _to_integer(rounding: Generic) -> Generic:
    def function(x: Generic, /) -> Generic:
        return int(x if isinstance(x, int | np.integer) else rounding(*operands.floats(x)))

    return function


def _ulp(x: Generic) -> Generic:
    """The largest float has no neighbour above, so it takes the gap of the float below it."""
    size = abs(x)
    gap = np.spacing(select(size == np.finfo(x.dtype).max, size * 0.75, size))
    return select(np.isinf(x), size, gap)


def _remainder(x: Generic, y: Generic) -> Generic:
    """Reducing by twice the divisor first tells whether the quotient is odd, which breaks ties."""
    divisor = abs(y)
    rest = np.fmod(abs(x), 2 * divisor)
    odd = rest >= divisor
    rest = select(odd, rest - divisor, rest)
    beyond = select(odd, rest >= divisor - rest, rest > divisor - rest)
    return np.copysign(1, x) * select(beyond, rest - divisor, rest)


sqrt, cbrt, fabs, ulp = map(_unary, (np.sqrt, np.cbrt, np.fabs, _ulp))
exp, exp2, expm1 = map(_unary, (np.exp, np.exp2, np.expm1))
log2, log10, log1p = map(_unary, (np.log2, np.log10, np.log1p))
sin, cos, tan = map(_unary, (np.sin, np.cos, np.tan))
asin, acos, atan = map(_unary, (np.arcsin, np.arccos, np.arctan))
sinh, cosh, tanh = map(_unary, (np.sinh, np.cosh, np.tanh))
asinh, acosh, atanh = map(_unary, (np.arcsinh, np.arccosh, np.arctanh))
degrees, radians = map(_unary, (np.degrees, np.radians))
erf, erfc, gamma, lgamma = map(_special, ("erf", "erfc", "gamma", "lgamma"))
atan2, copysign, pow = map(_binary, (np.arctan2, np.copysign, np.power))
fmod, remainder = map(_binary, (np.fmod, _remainder))
isnan, isinf, isfinite = map(_predicate, (np.isnan, np.isinf, np.isfinite))
floor, ceil, trunc = map(_to_integer, (np.floor, np.ceil, np.trunc))


def log(x: Generic, base: Generic = None, /) -> Generic:
    if base is None:
        return operands.like(np.log(*operands.floats(x)), x)
    number, radix = operands.floats(x, base)
    return operands.like(np.log(number) / np.log(radix), x, base)


def fma(x: Generic, y: Generic, z: Generic, /) -> Generic:
    return operands.like(intrinsics.fma(*operands.floats(x, y, z)), x, y, z)


def nextafter(x: Generic, y: Generic, /, *, steps: Generic = None) -> Generic:
    if steps is not None:
        refuse("math.nextafter takes no `steps` in device code", "Call it once for each step.")
    return operands.like(np.nextafter(*operands.floats(x, y)), x, y)


def modf(x: Generic, /) -> Generic:
    fraction, whole = np.modf(*operands.floats(x))
    return operands.like(fraction, x), operands.like(whole, x)


def frexp(x: Generic, /) -> Generic:
    fraction, exponent = np.frexp(*operands.floats(x))
    return operands.like(fraction, x), int(exponent)


def ldexp(x: Generic, i: Generic, /) -> Generic:
    (fraction,) = operands.floats(x)
    return operands.like(np.ldexp(fraction, np.int64(int(operands.integer(i)))), x)


def isclose(a: Generic, b: Generic, *, rel_tol: Generic = 1e-9, abs_tol: Generic = 0.0) -> Generic:
    return comparisons.is_close(np.float64(a), np.float64(b), rel_tol, abs_tol)


def hypot(*coordinates: Generic) -> Generic:
    sides = operands.floats(*coordinates)
    return operands.like(np.hypot(*sides) if len(sides) == 2 else _norm(sides), *coordinates)


def dist(p: Generic, q: Generic, /) -> Generic:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    if isinstance(p, tuple) and isinstance(q, tuple):
        return hypot(*[_difference(a, b) for a, b in zip(p, q, strict=False)])
    return _norm(_difference(a, b) for a, b in zip(p, q, strict=False))


_difference = _binary(np.subtract)


def _norm(sides: Generic) -> Generic:
    """The root of the sum of squares. It is done again, scaled, if a square was out of range."""
    total = _sum_of_squares(sides, 1)
    info = np.finfo(type(total))
    root = sqrt(total)
    if not (total >= info.smallest_normal / info.eps) & (total <= info.max):
        shift = 3 * info.maxexp // 4
        scale = type(total)(select(total < 1, 2.0**shift, 2.0**-shift))
        root = sqrt(_sum_of_squares(sides, scale)) / scale
        root = select(any(np.isinf(side) for side in sides), np.inf, root)
    return root


def _sum_of_squares(sides: Generic, scale: Generic) -> Generic:
    total, error = 0.0, 0.0
    for side in sides:
        total, lost = compensated.exact_sum(total, (side * scale) * (side * scale))
        error += lost
    return compensated.corrected(total, error)


def fsum(items: Generic, /) -> Generic:
    refuse(
        "math.fsum needs a list of partial sums, for which a device function has no memory",
        "Use sum(), or np.sum() on a row.",
    )


def prod(items: Generic, /, *, start: Generic = 1) -> Generic:
    for item in items:
        start = start * item
    return start


def sumprod(p: Generic, q: Generic, /) -> Generic:
    """Like CPython, this sums products of Python floats in three words (Ogita, Rump and Oishi)."""
    total, middle, low = 0, 0.0, 0.0
    for a, b in zip(p, q, strict=True):
        if type(total + a * b) is float:
            product, product_error = compensated.exact_product(float(a), float(b))
            total, total_error = compensated.exact_sum(float(total), product)
            middle, first_error = compensated.exact_sum(middle, product_error)
            middle, second_error = compensated.exact_sum(middle, total_error)
            low = low + first_error + second_error
        else:
            total = total + a * b
    if type(total) is float and np.isfinite(total):
        rounded, error = compensated.exact_sum(middle, total)
        return low + error + rounded
    return total


def gcd(*numbers: Generic) -> Generic:
    if not numbers:
        return 0
    divisor = integers.wide_magnitude(numbers[0])
    for number in numbers[1:]:
        divisor = integers.euclid(divisor, integers.wide_magnitude(number))
    return int(divisor)


def lcm(*numbers: Generic) -> Generic:
    sizes = [integers.wide_magnitude(number) for number in numbers]
    if not all(sizes):
        return 0
    multiple = 1
    for size in sizes:
        multiple *= int(size // integers.euclid(size, np.uint64(multiple)))
    return multiple


def isqrt(n: Generic, /) -> Generic:
    if operands.integer(n) < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    return int(integers.square_root(np.uint64(n)))


def factorial(n: Generic, /) -> Generic:
    if operands.integer(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    return prod(range(int(n), 1, -1))


def perm(n: Generic, k: Generic = None, /) -> Generic:
    if k is None:
        return factorial(n)
    n, k = _counts(n, k)
    return 0 if k > n else prod(range(n, n - k, -1))


def comb(n: Generic, k: Generic, /) -> Generic:
    """Cancelling before each product, so that only a result that is too large overflows."""
    n, k = _counts(n, k)
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        common = integers.euclid(ways, taken + 1)
        ways = (ways // common) * ((n - taken) // ((taken + 1) // common))
    return ways


def _counts(n: Generic, k: Generic) -> Generic:
    if operands.integer(n) < 0:
        raise ValueError("n must be a non-negative integer")
    if operands.integer(k) < 0:
        raise ValueError("k must be a non-negative integer")
    return int(n), int(k)
