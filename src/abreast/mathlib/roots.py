"""The cube root, and the root of a sum of squares."""

from __future__ import annotations

import numpy as np

from abreast.frontend.tracing.intrinsics import fma, select
from abreast.mathlib.coefficients import CBRT_2, INVERSE_CBRT
from abreast.mathlib.double_word import exact_product
from abreast.mathlib.floats import FORMATS, Float, power_of_two, round_product, split
from abreast.mathlib.polynomial import polynomial


def cbrt(x: Float) -> Float:
    """Newton's method, from an estimate of the reciprocal root so that nothing is divided."""
    n, f = split(abs(x))
    thirds, _ = round_product(n, 1 / 3)
    spare = fma(thirds, -3, n)
    cube = (1 + f) * power_of_two(spare)
    inverse = polynomial(f, INVERSE_CBRT[x.dtype])
    inverse *= select(spare > 0, 1 / CBRT_2, select(spare < 0, CBRT_2, x.dtype.type(1)))
    if x.dtype == np.float64:
        inverse = fma(fma(-cube * inverse, inverse * inverse, 1), inverse * (1 / 3), inverse)
    slope = inverse * inverse
    root = cube * slope
    # The last step has an exact residual, so that a perfect cube gives its root.
    square, square_low = exact_product(root, root)
    root = fma(fma(square_low, root, fma(square, root, -cube)), slope * (-1 / 3), root)
    return select(np.isfinite(x) & (x != 0), np.copysign(root * power_of_two(thirds), x), x)


def hypot(x: Float, y: Float) -> Float:
    form = FORMATS[x.dtype]
    # Ordering makes the result symmetric. These orders of arguments keep a NaN from either side.
    large, small = max(abs(x), abs(y)), min(abs(y), abs(x))
    total = fma(large, large, small * small)
    result = np.sqrt(total)
    if not ((total >= form.tiny * form.whole) & (total <= form.huge)):
        shift = x.dtype.type(3 * form.bias // 4)
        shift = select(total > 1, -shift, shift)
        large, small = large * power_of_two(shift), small * power_of_two(shift)
        result = np.sqrt(fma(large, large, small * small)) * power_of_two(-shift)
        result = select(np.isinf(x) | np.isinf(y), np.inf, result)
    return result
