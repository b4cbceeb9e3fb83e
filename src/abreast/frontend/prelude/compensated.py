"""Sums and products that also return their rounding error, so that it can be added back later."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import fma, select


def exact_sum(a: Generic, b: Generic) -> Generic:
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


def exact_product(a: Generic, b: Generic) -> Generic:
    rounded = a * b
    return rounded, fma(a, b, -rounded)


def corrected(total: Generic, error: Generic) -> Generic:
    """The error of a sum that met an infinity is NaN, and must not spoil it."""
    return select(np.isfinite(error), total + error, total)


def rounding_error(a: Generic, b: Generic) -> Generic:
    """Of a + b, in the steps that CPython's `sum` takes."""
    if isinstance(a + b, complex):
        return complex(rounding_error(a.real, b.real), rounding_error(a.imag, b.imag))
    large, small = (a, b) if abs(a) >= abs(b) else (b, a)
    return (large - (a + b)) + small
