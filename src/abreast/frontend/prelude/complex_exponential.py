"""Roots, exponentials, logarithms and powers of complex numbers.

Each result is within a few units in the last place of its larger part. The sign of a zero picks the
side of a branch cut, and infinities and NaNs follow Annex G of the C standard, as NumPy's do.
"""

import math

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, compose, fma, select

LN2 = math.log(2)
_MULTIPLIED_BELOW = 100


def sqrt(z: Generic) -> Generic:
    """The root. Its larger part comes from a sum that cannot cancel, and the smaller from that."""
    x, y = abs(z.real), abs(z.imag)
    info, size = np.finfo(x.dtype), np.maximum(x, y)
    # The scale is a square, and keeps the sum clear of overflow and of subnormal numbers.
    up, down = select(size > info.max / 4, (0.5, 2.0), (type(x)(1), type(x)(1)))
    up, down = select(size < 4 * info.smallest_normal, (1 / info.eps, info.eps), (up, down))
    scaled = x * (up * up)
    large = np.sqrt(0.5 * (scaled + np.hypot(scaled, y * (up * up)))) * down
    small = select(size == 0, 0, y / (2 * large))
    real, imag = select(z.real < 0, (small, large), (large, small))
    return select(y == np.inf, compose(y, z.imag), compose(real, np.copysign(imag, z.imag)))


def exp(z: Generic) -> Generic:
    x, y = z.real, z.imag
    cosine, sine, size = np.cos(y), np.sin(y), np.exp(x)
    real, imag = size * cosine, size * sine
    if size == np.inf:
        real, imag = times_large_exp(x, cosine, sine, 1)
    if np.isinf(x) & ~np.isfinite(y):
        real, imag = size, size * 0
    return compose(real, select(y == 0, y, imag))


def times_large_exp(x: Generic, a: Generic, b: Generic, weight: Generic) -> Generic:
    """a and b times weight * exp(x), which may be finite although exp(x) is not."""
    root = np.exp(0.25 * x)
    return [factor * (weight * root) * root * root * root for factor in (a, b)]


def exp2(z: Generic) -> Generic:
    return exp(_scaled(z, LN2))


def expm1(z: Generic) -> Generic:
    """exp(z) - 1, with cos(y) - 1 from the half angle, so that nothing cancels near zero."""
    x, y = z.real, z.imag
    half = np.sin(0.5 * y)
    return compose(np.expm1(x) * np.cos(y) - 2 * half * half, np.exp(x) * np.sin(y))


def log(z: Generic) -> Generic:
    return compose(log_of_size(z), np.arctan2(z.imag, z.real))


def log_of_size(z: Generic) -> Generic:
    """log(abs(z)) without abs(z), which could overflow, and near 1 would round the answer away."""
    x, y = abs(z.real), abs(z.imag)
    large, small = np.maximum(x, y), np.minimum(x, y)
    ratio = select(large == small, 1, small / large)
    return select(np.isinf(z), np.inf, np.log(large) + 0.5 * np.log1p(ratio * ratio))


def log2(z: Generic) -> Generic:
    return _scaled(log(z), math.log2(math.e))


def log10(z: Generic) -> Generic:
    return _scaled(log(z), math.log10(math.e))


def log1p(z: Generic) -> Generic:
    x, y = z.real, z.imag
    if (abs(x) < 0.5) & (abs(y) < 0.5):
        real = 0.5 * np.log1p(fma(x, 2 + x, y * y))
    else:
        real = log_of_size(compose(1 + x, y))
    return compose(real, np.arctan2(y, 1 + x))


def _scaled(z: Generic, factor: Generic) -> Generic:
    """z * factor, part by part: a complex product would turn an infinity into NaN."""
    return compose(z.real * factor, z.imag * factor)


def power(base: Generic, exponent: Generic) -> Generic:
    """The power. As in NumPy, small whole ones multiply, which is exact for Gaussian integers."""
    n = exponent.real
    if exponent == 0:
        return type(base)(1)
    if base == 0:
        return type(base)(select(n > 0, 0, complex(np.nan, np.nan)))
    if not (is_whole(exponent) & (abs(n) < _MULTIPLIED_BELOW)):
        return exp(exponent * log(base))
    if (n > 0) & (n <= 3):
        return select(n == 1, base, base * select(n == 2, base, base * base))
    product = whole_power(base, np.int32(abs(n)))
    return select(n < 0, 1 / product, product)


def is_whole(z: Generic) -> Generic:
    return (z.imag == 0) & (z.real == np.floor(z.real))


def whole_power(base: Generic, count: Generic) -> Generic:
    result = type(base)(1)
    if count == 2:
        return result * (base * base)
    while count:
        result = select(count & 1, result * base, result)
        base, count = base * base, count >> 1
    return result
