"""NumPy's `//` and `%`, which round down, from operations that round towards zero."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import primitive, select
from abreast.ir import ops


def floor_divide(a: Generic, b: Generic) -> Generic:
    return _divide_floats(a, b)[0] if isinstance(a, np.floating) else _divide_integers(a, b)[0]


def remainder(a: Generic, b: Generic) -> Generic:
    return _divide_floats(a, b)[1] if isinstance(a, np.floating) else _divide_integers(a, b)[1]


def _divide_integers(a: Generic, b: Generic) -> Generic:
    quotient = primitive(ops.QUOTIENT, a, b)
    rest = select(b == 0, 0, a - quotient * b)
    # Asking about the operands' signs, and not the rest's, lets their ranges settle it.
    rounded_up = ((a < 0) ^ (b < 0)) & (rest != 0)
    return quotient - rounded_up, select(rounded_up, rest + b, rest)


def _divide_floats(a: Generic, b: Generic) -> Generic:
    rest = np.fmod(a, b)
    rounded_up = (rest != 0) & ((rest < 0) ^ (b < 0))
    nearly = (a - rest) / b - rounded_up
    whole = np.floor(nearly)
    quotient = select(nearly == 0, np.copysign(nearly, a / b), whole + (nearly - whole > 0.5))
    rest = select(rest == 0, np.copysign(rest, b), select(rounded_up, rest + b, rest))
    return select(b == 0, a / b, quotient), rest
