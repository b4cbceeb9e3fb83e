"""The `math` module. Its functions of floats take and give Python's, and raise as CPython's do.

Where it can be, an error is told from the operands and not from the result. Then the result is dead
code if it is only rounded to float32, which `of_floats` has a quicker way to do.
"""

import math

import numpy as np

from abreast.frontend.prelude import integers, summation
from abreast.frontend.tracing import intrinsics
from abreast.frontend.tracing.intrinsics import (
    Generic,
    by_type,
    forbid,
    of_floats,
    refuse,
    select,
    transparent,
)
from abreast.ir import ops

DOMAIN, RANGE = "math domain error", "math range error"
_LARGEST_FOR_EXP, _LARGEST_FOR_COSH = 709.782712893384, 710.4758600739439
_OPS = {**ops.MATH, "sqrt": ops.SQRT, "fabs": ops.ABS, "copysign": ops.COPYSIGN}
_ROUNDS_INTEGERS = not hasattr(np.int64, "__floor__")
"""Then `math.floor` takes one of NumPy's integers for a float."""


def _never(x: Generic) -> Generic:
    return False


def _unary(name: str, undefined: Generic = _never, overflows: Generic = _never) -> Generic:
    @transparent
    def function(x: Generic, /) -> Generic:
        forbid(undefined(float(x)), ValueError, DOMAIN)
        forbid(overflows(float(x)) and not isinf(x), OverflowError, RANGE)
        return of_floats(_OPS[name], x)

    return function


def _binary(name: str) -> Generic:
    return transparent(lambda x, y, /: of_floats(_OPS[name], x, y))


def _predicate(test: Generic) -> Generic:
    return transparent(lambda x, /: bool(test(float(x))))


def _to_integer(rounding: Generic) -> Generic:
    def function(x: Generic, /) -> Generic:
        if isinstance(x, int) or (isinstance(x, np.integer) and not _ROUNDS_INTEGERS):
            return int(x)
        return int(rounding(x if isinstance(x, np.floating) else float(x)))

    return function


def _gamma(name: str, is_pole: Generic) -> Generic:
    def function(x: Generic, /) -> Generic:
        forbid(is_pole(float(x)), ValueError, DOMAIN)
        return _unless_overflowed(of_floats(_OPS[name], x), x)

    return function


def _unless_overflowed(result: Generic, *given: Generic) -> Generic:
    forbid(isinf(result) and all(isfinite(x) for x in given), OverflowError, RANGE)
    return result


cbrt, fabs, erf, erfc = map(_unary, ("cbrt", "fabs", "erf", "erfc"))
atan, tanh, asinh = map(_unary, ("arctan", "tanh", "arcsinh"))
sqrt = _unary("sqrt", lambda x: x < 0)
exp, expm1 = (_unary(f, overflows=lambda x: x > _LARGEST_FOR_EXP) for f in ("exp", "expm1"))
exp2 = _unary("exp2", overflows=lambda x: x >= 1024)
sinh, cosh = (_unary(f, overflows=lambda x: abs(x) > _LARGEST_FOR_COSH) for f in ("sinh", "cosh"))
_log, log2, log10 = (_unary(f, lambda x: x <= 0) for f in ("log", "log2", "log10"))
log1p = _unary("log1p", lambda x: x <= -1)
sin, cos, tan = (_unary(f, lambda x: abs(x) == math.inf) for f in ("sin", "cos", "tan"))
asin, acos = (_unary(f, lambda x: abs(x) > 1) for f in ("arcsin", "arccos"))
acosh = _unary("arccosh", lambda x: x < 1)
atanh = _unary("arctanh", lambda x: abs(x) >= 1)
gamma = _gamma("gamma", lambda x: x <= 0 and np.floor(x) == x)
lgamma = _gamma("lgamma", lambda x: -math.inf < x <= 0 and np.floor(x) == x)
atan2, copysign = map(_binary, ("arctan2", "copysign"))
isnan, isinf, isfinite = map(_predicate, (np.isnan, np.isinf, np.isfinite))
floor, ceil, trunc = map(_to_integer, (np.floor, np.ceil, np.trunc))


@transparent
def log(x: Generic, base: Generic = None, /) -> Generic:
    return _log(x) if base is None else _log(x) / _log(base)


@transparent
def degrees(x: Generic, /) -> Generic:
    return float(x) * (180 / math.pi)


@transparent
def radians(x: Generic, /) -> Generic:
    return float(x) * (math.pi / 180)


@transparent
def pow(x: Generic, y: Generic, /) -> Generic:
    base, exponent = float(x), float(y)
    is_complex = -math.inf < base < 0 and np.floor(exponent) < exponent
    forbid(is_complex or (base == 0 and -math.inf < exponent < 0), ValueError, DOMAIN)
    return _unless_overflowed(float(np.power(base, exponent)), base, exponent)


@transparent
def fmod(x: Generic, y: Generic, /) -> Generic:
    forbid((isinf(x) or y == 0) and not (isnan(x) or isnan(y)), ValueError, DOMAIN)
    return of_floats(_OPS["fmod"], x, y)


def remainder(x: Generic, y: Generic, /) -> Generic:
    """IEEE's remainder. Reducing by twice the divisor tells an odd quotient, which breaks ties."""
    divisor = fabs(y)
    rest = fmod(fabs(x), 2 * divisor)
    odd = rest >= divisor
    rest = select(odd, rest - divisor, rest)
    beyond = select(odd, rest >= divisor - rest, rest > divisor - rest)
    return copysign(1, x) * select(beyond, rest - divisor, rest)


def ulp(x: Generic, /) -> Generic:
    """The gap above a float. The largest has no neighbour there, so it takes the gap below."""
    size = fabs(x)
    gap = np.spacing(select(size == np.finfo(np.float64).max, size * 0.75, size))
    return float(select(isinf(x), size, gap))


def fma(x: Generic, y: Generic, z: Generic, /) -> Generic:
    result = intrinsics.fma(float(x), float(y), float(z))
    is_invalid = isnan(result) and not (isnan(x) or isnan(y) or isnan(z))
    forbid(is_invalid, ValueError, "invalid operation in fma")
    return _unless_overflowed(result, x, y, z)


def nextafter(x: Generic, y: Generic, /, *, steps: Generic = None) -> Generic:
    if steps is not None:
        refuse("math.nextafter takes no `steps` in device code", "Call it once for each step.")
    return float(np.nextafter(float(x), float(y)))


def modf(x: Generic, /) -> Generic:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


def frexp(x: Generic, /) -> Generic:
    fraction, exponent = np.frexp(float(x))
    return float(fraction), int(exponent)


def ldexp(x: Generic, i: Generic, /) -> Generic:
    return _unless_overflowed(
        float(np.ldexp(float(x), np.int64(int(integers.checked_index(i))))), x
    )


def isclose(a: Generic, b: Generic, *, rel_tol: Generic = 1e-9, abs_tol: Generic = 0.0) -> Generic:
    return is_close(np.float64(a), np.float64(b), float(rel_tol), float(abs_tol))


def is_close(a: Generic, b: Generic, rel_tol: Generic, abs_tol: Generic) -> Generic:
    """Python's test, which unlike NumPy's is symmetric."""
    if (rel_tol < 0) | (abs_tol < 0):
        raise ValueError("tolerances must be non-negative")
    allowed = np.fmax(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return bool((a == b) | ((abs(a - b) <= allowed) & np.isfinite(a) & np.isfinite(b)))


@transparent
def hypot(*coordinates: Generic) -> Generic:
    if len(coordinates) == 2:
        return of_floats(_OPS["hypot"], *coordinates)
    return _norm([np.float64(x) for x in coordinates])


@transparent
def dist(p: Generic, q: Generic, /) -> Generic:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    if isinstance(p, tuple) and isinstance(q, tuple):
        return hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=False)])
    return _norm(np.float64(a) - np.float64(b) for a, b in zip(p, q, strict=False))


def _norm(sides: Generic) -> Generic:
    """The root of the sum of squares. It is done again, scaled, if a square was out of range."""
    total = _sum_of_squares(sides, 1)
    info = np.finfo(np.float64)
    root = np.sqrt(total)
    if not (total >= info.smallest_normal / info.eps) & (total <= info.max):
        shift = 3 * info.maxexp // 4
        scale = select(total < 1, 2.0**shift, 2.0**-shift)
        root = np.sqrt(_sum_of_squares(sides, scale)) / scale
        root = select(any(np.isinf(side) for side in sides), np.inf, root)
    return float(root)


def _sum_of_squares(sides: Generic, scale: Generic) -> Generic:
    total, error = 0.0, 0.0
    for side in sides:
        total, lost = summation.exact_sum(total, (side * scale) * (side * scale))
        error += lost
    return summation.corrected(total, error)


def fsum(items: Generic, /) -> Generic:
    refuse(
        "math.fsum needs a list of partial sums, for which a device function has no memory",
        "Use sum(), or np.sum() on a row.",
    )


@transparent
def prod(items: Generic, /, *, start: Generic = 1) -> Generic:
    for item in items:
        start = start * item
    return start


@transparent
def sumprod(p: Generic, q: Generic, /) -> Generic:
    """A dot product. As in CPython, floats are summed in three words (Ogita, Rump and Oishi)."""
    total, middle, low = 0, 0.0, 0.0
    for a, b in zip(p, q, strict=True):
        total, middle, low = by_type(_add_product, total, middle, low, a, b)
    if isinstance(total, float) and (middle or low) and isfinite(total):
        rounded, error = summation.exact_sum(middle, total)
        return low + error + rounded
    return total


@transparent
def _add_product(total: Generic, middle: Generic, low: Generic, a: Generic, b: Generic) -> Generic:
    if type(total + a * b) is not float:
        return total + a * b, middle, low
    product, product_error = summation.exact_product(float(a), float(b))
    total, total_error = summation.exact_sum(float(total), product)
    middle, first_error = summation.exact_sum(middle, product_error)
    middle, second_error = summation.exact_sum(middle, total_error)
    return total, middle, low + first_error + second_error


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
    if integers.checked_index(n) < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    return int(integers.square_root(np.uint64(n)))


def factorial(n: Generic, /) -> Generic:
    if integers.checked_index(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    return prod(range(int(n), 1, -1))


def perm(n: Generic, k: Generic = None, /) -> Generic:
    if k is None:
        return factorial(n)
    n, k = _counts(n, k)
    return 0 if k > n else prod(range(n, n - k, -1))


def comb(n: Generic, k: Generic, /) -> Generic:
    """The binomial coefficient. It cancels before each product, so only a huge result overflows."""
    n, k = _counts(n, k)
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        common = integers.euclid(ways, taken + 1)
        ways = (ways // common) * ((n - taken) // ((taken + 1) // common))
    return ways


def _counts(n: Generic, k: Generic) -> Generic:
    if integers.checked_index(n) < 0:
        raise ValueError("n must be a non-negative integer")
    if integers.checked_index(k) < 0:
        raise ValueError("k must be a non-negative integer")
    return int(n), int(k)
