"""NumPy's ufuncs on complex numbers. The operands have the loop's types.

The arithmetic takes NumPy's steps in NumPy's order, so that it rounds and overflows alike.
"""

import numpy as np

from abreast.frontend.prelude import complex_exponential, complex_trigonometric, real_ufuncs
from abreast.frontend.tracing.intrinsics import Generic, compose, select

sqrt, power = complex_exponential.sqrt, complex_exponential.power
exp, exp2, expm1 = complex_exponential.exp, complex_exponential.exp2, complex_exponential.expm1
log, log2 = complex_exponential.log, complex_exponential.log2
log10, log1p = complex_exponential.log10, complex_exponential.log1p

sin, arcsin = complex_trigonometric.sin, complex_trigonometric.arcsin
cos, arccos = complex_trigonometric.cos, complex_trigonometric.arccos
tan, arctan = complex_trigonometric.tan, complex_trigonometric.arctan
sinh, arcsinh = complex_trigonometric.sinh, complex_trigonometric.arcsinh
cosh, arccosh = complex_trigonometric.cosh, complex_trigonometric.arccosh
tanh, arctanh = complex_trigonometric.tanh, complex_trigonometric.arctanh

positive, square, float_power = real_ufuncs.positive, real_ufuncs.square, real_ufuncs.float_power
logical_not, logical_and = real_ufuncs.logical_not, real_ufuncs.logical_and
logical_or, logical_xor = real_ufuncs.logical_or, real_ufuncs.logical_xor


def negative(z: Generic) -> Generic:
    return compose(-z.real, -z.imag)


def conjugate(z: Generic) -> Generic:
    return compose(z.real, -z.imag)


def add(a: Generic, b: Generic) -> Generic:
    return compose(a.real + b.real, a.imag + b.imag)


def subtract(a: Generic, b: Generic) -> Generic:
    return compose(a.real - b.real, a.imag - b.imag)


def multiply(a: Generic, b: Generic) -> Generic:
    return compose(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide(a: Generic, b: Generic) -> Generic:
    """a / b by Smith's method: both numbers are first divided by the larger part of `b`."""
    wide, ratio, size = _smith(b)
    real = select(wide, a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = select(wide, a.imag - a.real * ratio, a.imag * ratio - a.real)
    scale = 1 / size
    return select(
        b == 0, compose(a.real * np.inf, a.imag * np.inf), compose(real * scale, imag * scale)
    )


def reciprocal(z: Generic) -> Generic:
    wide, ratio, size = _smith(z)
    return compose(select(wide, 1, ratio) / size, -select(wide, ratio, 1) / size)


def _smith(z: Generic) -> Generic:
    """Whether the real part is the larger, the other part over it, and abs(z)**2 over it."""
    wide = abs(z.real) >= abs(z.imag)
    large, small = select(wide, (z.real, z.imag), (z.imag, z.real))
    ratio = small / large
    return wide, ratio, large + small * ratio


def absolute(z: Generic) -> Generic:
    return np.hypot(z.real, z.imag)


def sign(z: Generic) -> Generic:
    """z / abs(z). An infinite number has a direction only if just one of its parts is infinite."""
    size = abs(z)
    if size == np.inf:
        along_real = select(np.isinf(z.imag), complex(np.nan, np.nan), _unit(z.real))
        return select(np.isinf(z.real), along_real, compose(type(size)(0), _unit(z.imag)))
    return select(size == 0, 0, compose(z.real / size, z.imag / size))


def _unit(x: Generic) -> Generic:
    return select(x > 0, type(x)(1), -1)


def rint(z: Generic) -> Generic:
    return compose(np.rint(z.real), np.rint(z.imag))


def isnan(z: Generic) -> Generic:
    return np.isnan(z.real) | np.isnan(z.imag)


def isinf(z: Generic) -> Generic:
    return np.isinf(z.real) | np.isinf(z.imag)


def isfinite(z: Generic) -> Generic:
    return np.isfinite(z.real) & np.isfinite(z.imag)


def equal(a: Generic, b: Generic) -> Generic:
    return (a.real == b.real) & (a.imag == b.imag)


def not_equal(a: Generic, b: Generic) -> Generic:
    return ~equal(a, b)


def less(a: Generic, b: Generic) -> Generic:
    """a < b, by real part and then by imaginary part. A NaN in either leaves a number unordered."""
    by_real = (a.real < b.real) & ~np.isnan(a.imag) & ~np.isnan(b.imag)
    return by_real | ((a.real == b.real) & (a.imag < b.imag))


def less_equal(a: Generic, b: Generic) -> Generic:
    return less(a, b) | equal(a, b)


def minimum(a: Generic, b: Generic) -> Generic:
    return select((a <= b) | isnan(a), a, b)


def maximum(a: Generic, b: Generic) -> Generic:
    return select((a >= b) | isnan(a), a, b)


def fmin(a: Generic, b: Generic) -> Generic:
    return select((a <= b) | isnan(b), a, b)


def fmax(a: Generic, b: Generic) -> Generic:
    return select((a >= b) | isnan(b), a, b)
