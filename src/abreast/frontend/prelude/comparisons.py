"""Comparisons that are more than one op."""

import numpy as np

from abreast.frontend.prelude.generic import Generic, transparent
from abreast.frontend.tracing.intrinsics import select, unchecked_cast


def signed_with_unsigned(compare: Generic, a: Generic, b: Generic) -> Generic:
    """One operand is an int64 and the other a uint64."""
    by_sign = compare(-np.int8(a < 0), -np.int8(b < 0))
    return select((a < 0) | (b < 0), by_sign, compare(np.uint64(a), np.uint64(b)))


def int_with_float(compare: Generic, a: Generic, b: Generic) -> Generic:
    """Rounding the int keeps the order unless it makes the two equal; then the float is whole."""
    if float(a) != float(b):
        return compare(float(a), float(b))
    if float(a) == 2.0**63:
        return compare(isinstance(a, float), isinstance(b, float))
    return compare(unchecked_cast(a, np.int64), unchecked_cast(b, np.int64))


@transparent
def tuples(compare: Generic, a: Generic, b: Generic) -> Generic:
    for x, y in zip(a, b, strict=False):
        if x != y:
            return compare(x, y)
    return compare(len(a), len(b))


@transparent
def contains(container: Generic, wanted: Generic) -> Generic:
    return any(item == wanted for item in container)


def is_close(a: Generic, b: Generic, rel_tol: Generic, abs_tol: Generic) -> Generic:
    """Python's test, which unlike NumPy's is symmetric."""
    if (rel_tol < 0) | (abs_tol < 0):
        raise ValueError("tolerances must be non-negative")
    allowed = np.fmax(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return bool((a == b) | ((abs(a - b) <= allowed) & np.isfinite(a) & np.isfinite(b)))
