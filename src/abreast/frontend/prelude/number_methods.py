"""The methods of numbers. The tracer has already checked that the number's type has the method."""

import numpy as np

from abreast.frontend.prelude import integers
from abreast.frontend.tracing.intrinsics import Generic


def conjugate(x: Generic) -> Generic:
    if isinstance(x, np.complexfloating):
        return np.conjugate(x)
    if isinstance(x, complex):
        return complex(x.real, -x.imag)
    return int(x) if isinstance(x, bool) else x


conj = conjugate


def item(x: Generic) -> Generic:
    if isinstance(x, np.inexact):
        return float(x) if isinstance(x, np.floating) else complex(x)
    return int(x) if isinstance(x, np.integer) else bool(x)


def is_integer(x: Generic) -> Generic:
    return isinstance(x, int | np.integer) or bool(x - np.floor(x) == 0)


def bit_length(x: Generic) -> Generic:
    return int(integers.bit_length(integers.wide_magnitude(x)))


def bit_count(x: Generic) -> Generic:
    return int(np.bitwise_count(x))
