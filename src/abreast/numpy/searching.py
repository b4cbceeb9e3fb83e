"""Finding elements: those that are not zero, and the place of a number among sorted ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import ZERO, Value
from abreast.ir.program.boundary import DType
from abreast.ir.program.builder import integer
from abreast.ir.types import F64, I64
from abreast.numpy import library, primitives, reductions, scalars, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import BOOL, FLOAT64, INT64, Tensor, as_index, as_scalar, require, scalar

_MOST_KNOTS = 64
"""The most knots that are bisected. NumPy's `interp` looks near its last answer first."""
_FEW_POINTS = 32
_MOST_SCANNED = 512
"""The longest mask whose true elements are listed more quickly than by NumPy."""


@implements(np.flatnonzero)
def flatnonzero(t: Trace, a: Any) -> Any:
    mask = views.flat(t, primitives.cast(t, as_tensor(t, a), BOOL))
    if not t.calls_numpy(_positions):
        return t.call(np.nonzero, mask)[0]
    shape = [t.count([as_index(t, reductions.sum(t, mask))])]

    def compiled() -> Tensor:
        rows = primitives.nonzero(t, mask)
        return primitives.tabulate(t, shape, lambda i: rows.at(i, 0))

    large = library.Fallback(_positions, [mask], INT64, shape)
    return library.unless_small(t, t.at_most(mask.extents[0], _MOST_SCANNED), compiled, large)


def _positions(mask: Any) -> Any:
    return mask.nonzero()[0]


@implements(np.argwhere)
def argwhere(t: Trace, a: Any) -> Any:
    if not (a := as_tensor(t, a)).ndim:
        unsupported("the argwhere of an array with no axes is left to NumPy")
    positions = flatnonzero(t, a)

    def index(row: Any, axis: Any) -> Any:
        stride, length = integer(1), a.extents[-1]
        for k in range(a.ndim - 1):
            is_this = scalars.truth(t, axis == k)
            stride = t.select(is_this, t.count(a.extents[k + 1 :]), stride)
            length = t.select(is_this, a.extents[k], length)
        lines = t.apply(ops.QUOTIENT, as_index(t, positions.at(row)), stride)
        return scalar(t, [t.apply(ops.REMAINDER, lines, length)], INT64)

    shape = *positions.extents, integer(a.ndim)
    return primitives.tabulate(t, shape, index, (1, 0)) if a.ndim > 1 else positions[:, None]


def bisect(t: Trace, length: Value, is_before: Callable[[Value], Any]) -> Value:
    """The first position at which `is_before` fails, if it holds only before that one.

    The steps depend on the length alone, so the lanes of a vector take them together.
    """

    def step(iteration: Value, low: Value) -> Sequence[Value]:
        left = t.apply(ops.SHIFT_RIGHT, length, iteration)
        middle = t.add(low, t.apply(ops.SHIFT_RIGHT, t.add(left, 1), integer(1)))
        return [t.select(scalars.truth(t, is_before(t.subtract(middle, 1))), middle, low)]

    return t.repeat(_bit_length(t, length), [ZERO], step)[0]


def _bit_length(t: Trace, length: Value) -> Value:
    """The number of bits in a length, from the exponent of a float64, which holds it exactly."""
    bits = t.apply(ops.BITCAST, t.apply(ops.CAST, length, type=F64), type=I64)
    return t.maximum(t.subtract(t.apply(ops.SHIFT_RIGHT, bits, integer(52)), 1022), 0)


def sorts_before(a: Any, b: Any) -> Any:
    """Whether `a` sorts before `b`. A NaN comes after any number."""
    return (a < b) | ((b != b) & (a == a))


def insertion_point(
    t: Trace, length: Value, item: Callable[[Value], Any], key: Any, is_right: bool
) -> Value:
    """Where a key goes among sorted items of its own type."""

    def is_before(position: Value) -> Any:
        if is_right:
            return ~sorts_before(key, item(position))
        return sorts_before(item(position), key)

    return bisect(t, length, is_before)


def as_row(t: Trace, value: Any) -> Tensor:
    """An array of real numbers with one axis."""
    if (row := as_tensor(t, value)).ndim != 1 or row.dtype.kind == "c":
        unsupported("it is compiled only for real numbers along one axis")
    return row


def _common_type(t: Trace, row: Tensor, keys: Any) -> DType:
    """The dtype in which keys are compared with a row. A Python number counts as an array here."""
    dtype = keys.dtype if isinstance(keys, Tensor) else as_scalar(t, keys).dtype
    if dtype.kind == "c":
        unsupported("a search among complex numbers is left to NumPy")
    return np.result_type(row.dtype, dtype)


def _for_each(t: Trace, keys: Any, dtype: DType, function: Callable[[Any], Any]) -> Any:
    """A function of each key: a number for a number, and an array in C order for an array."""

    def element(*at: Any) -> Any:
        return function(scalars.convert(t, primitives.element_of(keys, at), dtype))

    shape = keys.extents if isinstance(keys, Tensor) else ()
    return primitives.tabulate(t, shape, element) if shape else primitives.computed(t, element)


@implements(np.searchsorted)
def searchsorted(t: Trace, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = as_row(t, a), primitives.operand(t, v)
    if not (isinstance(side, str) and side in ("left", "right")):
        unsupported("`side` is neither 'left' nor 'right'")
    if sorter is not None:
        a = _permuted(t, a, as_row(t, sorter))
    dtype = _common_type(t, a, v)

    def item(position: Value) -> Any:
        return scalars.convert(t, a.at(position), dtype)

    def place(key: Any) -> Any:
        return scalar(t, [insertion_point(t, a.extents[0], item, key, side == "right")], INT64)

    return _for_each(t, v, dtype, place)


def _permuted(t: Trace, row: Tensor, order: Tensor) -> Tensor:
    """A row in the order that some indices give, which are checked."""
    if order.dtype.kind not in "iu" or not np.can_cast(order.dtype, INT64):
        unsupported(f"a `sorter` of {order.dtype} is left to NumPy")
    primitives.same_extent(t, *row.extents, *order.extents)
    primitives.require_all(t, lambda index: (index >= 0) & (index < row.size), order)
    return primitives.tabulate(t, row.extents, lambda i: row.at(order.at(i)))


@implements(np.digitize)
def digitize(t: Trace, x: Any, bins: Any, right: Any = False) -> Any:
    x, bins, is_left = primitives.operand(t, x), as_row(t, bins), not right
    dtype, (length,) = _common_type(t, bins, x), bins.extents
    falls = _direction(t, bins)

    def item(position: Value) -> Any:
        mirrored = t.subtract(length, t.add(position, 1))
        return scalars.convert(t, bins.at(t.select(falls, mirrored, position)), dtype)

    def place(key: Any) -> Any:
        found = insertion_point(t, length, item, key, is_left)
        return scalar(t, [t.select(falls, t.subtract(length, found), found)], INT64)

    return _for_each(t, x, dtype, place)


def _direction(t: Trace, bins: Tensor) -> Value:
    """Whether some edges fall. They are checked to go one way."""
    falls = bins[0] > bins[-1]

    def is_in_order(a: Any, b: Any) -> Any:
        return scalars.select(t, falls, a >= b, a <= b)

    require(t, reductions.all(t, primitives.elementwise(t, is_in_order, bins[:-1], bins[1:])))
    return scalars.truth(t, falls)


@implements(np.interp)
def interp(t: Trace, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = primitives.operand(t, x), as_row(t, xp), as_row(t, fp)
    t.check(t.less(0, knots := primitives.same_extent(t, xp.extents[0], fp.extents[0])))
    below, above = (
        scalars.convert(t, fp[end] if given is None else given, FLOAT64)
        for given, end in ((left, 0), (right, -1))
    )

    def knot(position: Value) -> list[Any]:
        return [scalars.convert(t, each.at(position), FLOAT64) for each in (xp, fp)]

    def value(key: Any) -> Any:
        passed = bisect(t, knots, lambda position: knot(position)[0] <= key)
        first = knot(t.maximum(t.subtract(passed, 1), 0))
        second = knot(t.minimum(passed, t.subtract(knots, 1)))
        inside = _interpolated(t, key, *first, *second)
        # With a single knot, NumPy gives its value even for a NaN.
        inside = scalars.select(t, scalar(t, [knots], INT64) == 1, first[1], inside)
        return scalars.select(
            t, key < first[0], below, scalars.select(t, key > second[0], above, inside)
        )

    if not (isinstance(x, Tensor) and x.ndim):
        return _for_each(t, x, FLOAT64, value)
    is_small = t.any([t.at_most(knots, _MOST_KNOTS), t.at_most(t.count(x.extents), _FEW_POINTS)])
    large = library.Fallback(np.interp, (x, xp, fp, left, right), FLOAT64, x.extents)
    return library.unless_small(t, is_small, lambda: _for_each(t, x, FLOAT64, value), large)


def _interpolated(t: Trace, x: Any, x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    """A point on the line between two knots, from the other end where an infinity spoils it."""
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = scalars.select(t, y == y, y, slope * (x - x1) + y1)
    y = scalars.select(t, (x == x0) | ((y != y) & (y0 == y1)), y0, y)
    return scalars.select(t, x == x, y, x)
