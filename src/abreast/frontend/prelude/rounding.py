"""Rounding to integers, and to decimal places: exactly as Python does, or by scaling as NumPy."""

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.prelude import integers
from abreast.frontend.tracing.intrinsics import Generic, compose, fma, select, unchecked_cast

_EXACT_PLACES = 22
"""10**22 is the last power of ten that a float64 holds."""


def python_float(x: Generic, places: Generic) -> Generic:
    """The float nearest to the decimal that is nearest to x.

    Scaling rounds, which matters only if it lands on a tie; then its error says on which side x is.
    Scaling back is one correctly rounded operation on exact operands.
    """
    if (places < -_EXACT_PLACES) | (places > _EXACT_PLACES):
        raise UnsupportedError(
            "a device cannot round a float exactly to more than 22 places: use np.round"
        )
    scale = _power_of_ten(abs(places))
    if places >= 0:
        scaled = x * scale
        rounded = _nearest(scaled, fma(x, scale, -scaled)) / scale
    else:
        scaled = x / scale
        rounded = _nearest(scaled, fma(-scaled, scale, x)) * scale
    return float(select(abs(scaled) < 2.0**53, np.copysign(rounded, x), x))


def _nearest(x: Generic, error: Generic) -> Generic:
    whole = np.rint(x)
    return select((abs(x - whole) == 0.5) & (error != 0), x + np.copysign(0.5, error), whole)


def python_int(n: Generic, places: Generic) -> Generic:
    """`round(n, places)`, with ties to even. Past 19 places, half a unit is beyond 64 bits."""
    if places >= 0:
        return int(n)
    if places < -19:
        return 0
    unit = np.uint64(10) ** np.uint64(-places)
    units, rest = np.divmod(integers.wide_magnitude(n), unit)
    size = int((units + (rest + (units & 1) > unit >> 1)) * unit)
    return -size if n < 0 else size


def numpy_number(x: Generic, places: Generic) -> Generic:
    if isinstance(x, np.complexfloating):
        return compose(numpy_number(x.real, places), numpy_number(x.imag, places))
    if isinstance(x, np.bool_):
        return np.rint(x)
    scale = _power_of_ten(abs(int(integers.checked_index(places))))
    if places < 0:
        return type(x)(np.rint(x / scale) * scale)
    return x if isinstance(x, np.integer) else np.rint(x * scale) / scale


def _power_of_ten(n: Generic) -> Generic:
    """10.0**n by repeated products, whose roundings are NumPy's. The usual few need no loop."""
    power = 1.0
    for bit, factor in ((1, 1e1), (2, 1e2), (4, 1e4), (8, 1e8)):
        power *= select(min(n, 15) & bit, factor, 1.0)
    for _ in range(15, min(n, 309)):
        power *= 10.0
    return power


# From floats to integers


def truncate(x: Generic, dtype: Generic) -> Generic:
    """NumPy's cast, which leaves what is out of range to the processor: here, always x86-64."""
    if dtype == np.uint64:
        high = _truncate_or_least(x - 2.0**63, np.int64).view(np.uint64) ^ 2**63
        return select(x >= 2.0**63, high, _truncate_or_least(x, np.int64).view(np.uint64))
    wide = np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64
    return dtype.type(_truncate_or_least(x, wide))


def _truncate_or_least(x: Generic, kind: Generic) -> Generic:
    least = np.iinfo(kind).min
    return select(abs(x) < -float(least), unchecked_cast(x, kind), least)


def truncate_or_raise(x: Generic, dtype: Generic) -> Generic:
    """`int(x)`, in 64 bits."""
    fits = (x > -1.0) & (x < 2.0**64) if dtype == np.uint64 else (x >= -(2.0**63)) & (x < 2.0**63)
    if x != x:
        raise ValueError("cannot convert float NaN to integer")
    if not fits:
        raise OverflowError(f"cannot convert {x} to a 64-bit integer")
    return unchecked_cast(x, dtype)
