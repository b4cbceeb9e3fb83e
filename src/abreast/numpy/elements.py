"""Functions of single numbers that NumPy's functions need."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.frontend.tracing.intrinsics import select
from abreast.numpy import scalars
from abreast.numpy.trace import Trace


@functools.cache
def first_best(holds_against: np.ufunc, is_ordered: bool) -> Callable[..., Any]:
    """A function that picks one of two elements with its position. A NaN beats any number.

    If the pair `is_ordered`, the earlier comes first, and the positions need not be compared.
    """

    def combine(a: Any, i: Any, b: Any, j: Any) -> Any:
        wins = holds_against(a, b) | (a != a)
        if not is_ordered:
            wins &= (i < j) | ~(holds_against(b, a) | (b != b))
        return select(wins, a, b), select(wins, i, j)

    return combine


@functools.cache
def flagged_best(beats: np.ufunc) -> Callable[..., Any]:
    """A function that picks one of two floats, blind to NaNs, and joins the flags for those."""

    def combine(a: Any, has_nan: Any, b: Any, meets_nan: Any) -> Any:
        return select(beats(a, b), a, b), has_nan | meets_nan

    return combine


def sorts_before(a: Any, b: Any) -> Any:
    """A NaN comes after any number."""
    return (a < b) | ((b != b) & (a == a))


def interpolated(t: Trace, x: Any, x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    """On the line between two knots. Where an infinity spoils it, it is drawn from the other."""
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = scalars.select(t, y == y, y, slope * (x - x1) + y1)
    y = scalars.select(t, (x == x0) | ((y != y) & (y0 == y1)), y0, y)
    return scalars.select(t, x == x, y, x)
