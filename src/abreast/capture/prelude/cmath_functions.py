"""The `cmath` module, which stands to NumPy's complex functions as `math` does to its real ones."""

import numpy as np

from abreast.capture.intrinsics import compose, select
from abreast.capture.prelude import comparisons, operands
from abreast.capture.prelude.generic import Generic


def _unary(compute: Generic) -> Generic:
    def function(z: Generic, /) -> Generic:
        return operands.like(compute(*operands.complexes(z)), z)

    return function


def _predicate(test: Generic) -> Generic:
    def function(z: Generic, /) -> Generic:
        return bool(test(*operands.complexes(z)))

    return function


sqrt, exp, log10, phase = map(_unary, (np.sqrt, np.exp, np.log10, np.angle))
sin, cos, tan = map(_unary, (np.sin, np.cos, np.tan))
asin, acos, atan = map(_unary, (np.arcsin, np.arccos, np.arctan))
sinh, cosh, tanh = map(_unary, (np.sinh, np.cosh, np.tanh))
asinh, acosh, atanh = map(_unary, (np.arcsinh, np.arccosh, np.arctanh))
isnan, isinf, isfinite = map(_predicate, (np.isnan, np.isinf, np.isfinite))


def log(z: Generic, base: Generic = None, /) -> Generic:
    if base is None:
        return operands.like(np.log(*operands.complexes(z)), z)
    number, radix = operands.complexes(z, base)
    return operands.like(np.log(number) / np.log(radix), z, base)


def polar(z: Generic, /) -> Generic:
    return operands.like(abs(*operands.complexes(z)), z), phase(z)


def rect(r: Generic, phi: Generic, /) -> Generic:
    size, angle = operands.floats(r, phi)
    imag = select(angle == 0, select(size < 0, -angle, angle), size * np.sin(angle))
    return operands.like(compose(size * np.cos(angle), imag), r, phi)


def isclose(a: Generic, b: Generic, *, rel_tol: Generic = 1e-9, abs_tol: Generic = 0.0) -> Generic:
    return comparisons.is_close(np.complex128(a), np.complex128(b), rel_tol, abs_tol)
