"""x**y = exp(y log(x)), in double words.

The exponential multiplies the logarithm's relative error by y log(x), which can reach 745.
"""

from __future__ import annotations

import numpy as np

from abreast.capture.intrinsics import select
from abreast.library.math import double_word
from abreast.library.math.exponential import precise_exp
from abreast.library.math.floats import Float, is_positive_normal
from abreast.library.math.logarithm import precise_log


def power(x: Float, y: Float) -> Float:
    result = precise_exp(double_word.times(precise_log(abs(x)), y))
    if not (is_positive_normal(x) & np.isfinite(y)):
        regular = np.isfinite(x) & (x != 0) & np.isfinite(y)
        result = _with_sign(select(regular, result, _limit(abs(x), y)), x, y)
    return result


def _limit(base: Float, y: Float) -> Float:
    """base**y, when the base is zero or either of them is not finite."""
    growth = (base - 1) * y
    limit = select(growth > 0, np.inf, select(growth < 0, 0, growth))
    return select((base == 1) | (y == 0), 1, limit)


def _with_sign(magnitude: Float, x: Float, y: Float) -> Float:
    """x**y from |x|**y."""
    is_integer = np.floor(y) == y
    is_odd = is_integer & (np.floor(0.5 * y) != 0.5 * y)
    is_complex = (x < 0) & np.isfinite(x) & ~is_integer
    return select(is_complex, np.nan, select(is_odd, np.copysign(magnitude, x), magnitude))
