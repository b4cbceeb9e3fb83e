"""The `cmath` module: NumPy's functions in double precision, which raise as CPython's do."""

import math

import numpy as np

from abreast.frontend.prelude.math_functions import DOMAIN, RANGE, is_close
from abreast.frontend.tracing.intrinsics import Generic, forbid, select


def _never(z: Generic) -> Generic:
    return False


def _unary(compute: Generic, undefined: Generic = _never) -> Generic:
    def function(z: Generic, /) -> Generic:
        forbid(undefined(complex(z)), ValueError, DOMAIN)
        result = complex(compute(complex(z)))
        forbid(isinf(result) and isfinite(z), OverflowError, RANGE)
        return result

    return function


def _has_no_angle(angle: Generic, other: Generic) -> Generic:
    return math.isinf(angle) and not math.isnan(other)


def _predicate(test: Generic) -> Generic:
    return lambda z, /: bool(test(complex(z)))


sqrt, asin, acos, asinh, acosh = map(
    _unary, (np.sqrt, np.arcsin, np.arccos, np.arcsinh, np.arccosh)
)
_log, log10 = (_unary(f, lambda z: z == 0) for f in (np.log, np.log10))
exp = _unary(np.exp, lambda z: math.isinf(z.imag) and z.real > -math.inf)
sinh, cosh = (_unary(f, lambda z: _has_no_angle(z.imag, z.real)) for f in (np.sinh, np.cosh))
sin, cos = (_unary(f, lambda z: _has_no_angle(z.real, z.imag)) for f in (np.sin, np.cos))
tanh = _unary(np.tanh, lambda z: math.isinf(z.imag) and math.isfinite(z.real))
tan = _unary(np.tan, lambda z: math.isinf(z.real) and math.isfinite(z.imag))
atanh = _unary(np.arctanh, lambda z: abs(z.real) == 1 and z.imag == 0)
atan = _unary(np.arctan, lambda z: abs(z.imag) == 1 and z.real == 0)
isnan, isinf, isfinite = map(_predicate, (np.isnan, np.isinf, np.isfinite))


def log(z: Generic, base: Generic = None, /) -> Generic:
    if base is None:
        return _log(z)
    forbid(base == 1, ValueError, DOMAIN)
    return _log(z) / _log(base)


def phase(z: Generic, /) -> Generic:
    return math.atan2(complex(z).imag, complex(z).real)


def polar(z: Generic, /) -> Generic:
    return abs(complex(z)), phase(z)


def rect(r: Generic, phi: Generic, /) -> Generic:
    size, angle = np.float64(r), np.float64(phi)
    forbid(size != 0 and _has_no_angle(angle, size), ValueError, DOMAIN)
    angle = select((size == 0) & ~np.isfinite(angle), 0.0, angle)
    imag = select(angle == 0, select(size < 0, -angle, angle), size * np.sin(angle))
    return complex(size * np.cos(angle), imag)


def isclose(a: Generic, b: Generic, *, rel_tol: Generic = 1e-9, abs_tol: Generic = 0.0) -> Generic:
    return is_close(np.complex128(a), np.complex128(b), float(rel_tol), float(abs_tol))
