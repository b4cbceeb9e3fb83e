"""Python's `sum`. From 3.12 it keeps the rounding errors of Python's floats, and adds them last.

From 3.14 it keeps those of ints that are added to floats too, and of complex numbers. These
functions also run as they are, on the host, to carry a sum from one piece to the next.
"""

import math
import sys

from abreast.frontend.prelude import compensated
from abreast.frontend.prelude.generic import Generic, transparent
from abreast.frontend.tracing.intrinsics import by_type

_TOTALS: tuple[type, ...] = ()
_ITEMS: tuple[type, ...] = ()
if sys.version_info >= (3, 14):
    _TOTALS, _ITEMS = (float, complex), (bool, int, float)
elif sys.version_info >= (3, 12):
    _TOTALS = _ITEMS = (float,)


@transparent
def sum(items: Generic, /, start: Generic = 0) -> Generic:
    if not isinstance(start, bool | tuple | list):
        return finished(*continued(items, start, 0.0))
    for item in items:
        start = start + item
    return start


@transparent
def continued(items: Generic, total: Generic, error: Generic) -> Generic:
    for item in items:
        total, error = by_type(_add, total, error, item) if _TOTALS else (total + item, error)
    return total, error


@transparent
def finished(total: Generic, error: Generic) -> Generic:
    return by_type(_corrected, total, error) if _TOTALS else total


@transparent
def _add(total: Generic, error: Generic, item: Generic) -> Generic:
    if not _is_any(type(total), _TOTALS):
        return total + item, error
    if type(item) is type(total) or _is_any(type(item), _ITEMS):
        addend = float(item) if isinstance(item, int) else item
        return total + addend, error + compensated.rounding_error(total, addend)
    if isinstance(item, int):
        return total + item, error
    return _corrected(total, error) + item, 0.0


@transparent
def _corrected(total: Generic, error: Generic) -> Generic:
    """The error of a sum that met an infinity is NaN, and must not spoil it."""
    if not _is_any(type(total), _TOTALS):
        return total
    if type(total) is complex:
        return complex(_corrected(total.real, error.real), _corrected(total.imag, error.imag))
    return total + error.real if error.real and math.isfinite(error.real) else total


@transparent
def _is_any(kind: Generic, kinds: Generic) -> Generic:
    return any(kind is each for each in kinds)
