"""x**3 and x**4 in float64, as accurate as `power` for a fraction of its cost.

Plain products round two or three times. Here the last product takes in what the square lost.
"""

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import fma, select


def cube_or_fourth(x: Generic, exponent: Generic) -> Generic:
    # The correction must neither underflow nor overflow. At the limit, the result has overflowed.
    is_small, limit = abs(x) < 2.0**-200, 2.0 ** (1024 // exponent + 1)
    x = select(is_small, x * 2.0**100, x)
    x = select(limit < x, limit, x)
    x = select(x < -limit, -limit, x)
    square = x * x
    lost = fma(x, x, -square)
    if exponent == 3:
        result = fma(square, x, lost * x)
    else:
        result = fma(square, square, (lost + lost) * square)
    return select(is_small, result * 2.0 ** (-100 * exponent), result)
