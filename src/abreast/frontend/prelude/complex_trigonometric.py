"""The trigonometric and hyperbolic functions of complex numbers, and their inverses.

Each family is the other turned by a right angle. The inverses use the formulas of Kahan's "Branch
Cuts for Complex Elementary Functions". Accuracy and special values are as in `complex_exponential`.
"""

import numpy as np

from abreast.frontend.prelude.complex_exponential import LN2, log_of_size, sqrt, times_large_exp
from abreast.frontend.tracing.intrinsics import Generic, compose, select


def sinh(z: Generic) -> Generic:
    x, y = z.real, z.imag
    cosine, sine, even = np.cos(y), np.sin(y), np.cosh(x)
    real, imag = _product(np.sinh(x), cosine), _product(even, sine)
    if even == np.inf:
        real, imag = _far_from_the_axis(z, np.sign(x) * cosine, sine)
    return compose(real, imag)


def cosh(z: Generic) -> Generic:
    x, y = z.real, z.imag
    cosine, sine, even = np.cos(y), np.sin(y), np.cosh(x)
    real, imag = even * cosine, _product(np.sinh(x), sine)
    if even == np.inf:
        real, imag = _far_from_the_axis(z, cosine, np.sign(x) * sine)
    return compose(real, imag)


def _far_from_the_axis(z: Generic, a: Generic, b: Generic) -> Generic:
    """a and b times exp(abs(x)) / 2, which is the size of both sinh(x) and cosh(x) out here."""
    real, imag = times_large_exp(abs(z.real), a, b, 0.5)
    return select(np.isinf(z.real) & np.isnan(a), np.inf, real), select(b == 0, b, imag)


def _product(a: Generic, b: Generic) -> Generic:
    """a * b, where a zero stands for an exact one, which a NaN cannot change."""
    return select(np.isnan(a) & (b == 0), b, select(np.isnan(b) & (a == 0), a, a * b))


def tanh(z: Generic) -> Generic:
    x, y = z.real, z.imag
    cosine, sine = np.cos(y), np.sin(y)
    odd = np.sinh(x)
    if abs(odd) > 1 / np.finfo(x.dtype).eps:
        imag = 4 * sine * cosine * np.exp(-2 * abs(x))
        limit = select(np.isinf(x), compose(np.sign(x), 0), complex(np.nan, np.nan))
        return select(np.isnan(imag), limit, compose(np.sign(x), imag))
    size = odd * odd + cosine * cosine
    real = odd * np.sqrt(1 + odd * odd) / size
    return compose(select(x == 0, x, real), select(y == 0, y, sine * cosine / size))


def arcsin(z: Generic) -> Generic:
    x, y = z.real, z.imag
    if _dwarfs_one(z):
        return compose(np.arctan2(x, abs(y)), np.copysign(log_of_size(z) + LN2, y))
    below, above = _roots_about_one(z)
    real = np.arctan2(x, below.real * above.real - below.imag * above.imag)
    return compose(select(x == 0, x, real), _height(below, above))


def arccos(z: Generic) -> Generic:
    x, y = z.real, z.imag
    if _dwarfs_one(z):
        return compose(np.arctan2(abs(y), x), -np.copysign(log_of_size(z) + LN2, y))
    below, above = _roots_about_one(z)
    real = 2 * np.arctan2(below.real, above.real)
    return compose(select(x == 0, np.pi / 2, real), -_height(below, above))


def _dwarfs_one(z: Generic) -> Generic:
    limit = 1 / np.finfo(z.dtype).eps
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _roots_about_one(z: Generic) -> Generic:
    """sqrt(1 - z) and sqrt(1 + z), with the sign of a zero imaginary part kept."""
    return sqrt(compose(1 - z.real, -z.imag)), sqrt(compose(1 + z.real, z.imag))


def _height(below: Generic, above: Generic) -> Generic:
    """The imaginary part of the arcsine. The two products have opposite signs: nothing cancels."""
    return np.arcsinh(below.real * above.imag - below.imag * above.real)


def arccosh(z: Generic) -> Generic:
    angle = arccos(z)
    return compose(abs(angle.imag), np.copysign(angle.real, z.imag))


def arctanh(z: Generic) -> Generic:
    x, y = abs(z.real), z.imag
    if _dwarfs_one(z):
        half_size = np.hypot(0.5 * x, 0.5 * y)
        real = select(np.isinf(z), 0, 0.25 * x / half_size / half_size)
        imag = select(np.isnan(y) | np.isnan(half_size), np.nan, np.copysign(np.pi / 2, y))
    else:
        real = select(x == 0, 0, 0.25 * np.log1p(4 * x / ((1 - x) * (1 - x) + y * y)))
        imag = 0.5 * np.arctan2(2 * y, (1 - x) * (1 + x) - y * y)
        if (x == 1) & (abs(y) < np.finfo(y.dtype).eps):
            real = 0.5 * (LN2 - np.log(abs(y)))  # Beside the pole, y * y may underflow.
    return compose(np.copysign(real, z.real), imag)


def cos(z: Generic) -> Generic:
    return cosh(compose(-z.imag, z.real))


def _turned(odd_function: Generic) -> Generic:
    """z -> f(iz) / i."""

    def function(z: Generic) -> Generic:
        result = odd_function(compose(-z.imag, z.real))
        return compose(result.imag, -result.real)

    return function


sin, tan, arcsinh, arctan = map(_turned, (sinh, tanh, arcsin, arctanh))
