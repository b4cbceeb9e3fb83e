"""Compensated sums, which keep their rounding errors and add them last, and Python's `sum`.

That compensates Python's floats from 3.12, and from 3.14 ints that are added to floats too, and
complex numbers. Its steps also run on the host, to carry a sum from one piece to the next.
"""

import math
import sys

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, by_type, fma, select, transparent

_TOTALS: tuple[type, ...] = ()
_ITEMS: tuple[type, ...] = ()
if sys.version_info >= (3, 14):
    _TOTALS, _ITEMS = (float, complex), (bool, int, float)
elif sys.version_info >= (3, 12):
    _TOTALS = _ITEMS = (float,)


def exact_sum(a: Generic, b: Generic) -> Generic:
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


def exact_product(a: Generic, b: Generic) -> Generic:
    rounded = a * b
    return rounded, fma(a, b, -rounded)


def corrected(total: Generic, error: Generic) -> Generic:
    """A sum with its error added back, unless that is the NaN that an infinity leaves."""
    return select(np.isfinite(error), total + error, total)


def rounding_error(a: Generic, b: Generic) -> Generic:
    """The rounding error of a + b, in the steps that CPython's `sum` takes."""
    if isinstance(a + b, complex):
        return complex(rounding_error(a.real, b.real), rounding_error(a.imag, b.imag))
    large, small = (a, b) if abs(a) >= abs(b) else (b, a)
    return (large - (a + b)) + small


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
        return total + addend, error + rounding_error(total, addend)
    if isinstance(item, int):
        return total + item, error
    return _corrected(total, error) + item, 0.0


@transparent
def _corrected(total: Generic, error: Generic) -> Generic:
    """`corrected` as CPython does it, for the types of total that it compensates."""
    if not _is_any(type(total), _TOTALS):
        return total
    if type(total) is complex:
        return complex(_corrected(total.real, error.real), _corrected(total.imag, error.imag))
    return total + error.real if error.real and math.isfinite(error.real) else total


@transparent
def _is_any(kind: Generic, kinds: Generic) -> Generic:
    return any(kind is each for each in kinds)
