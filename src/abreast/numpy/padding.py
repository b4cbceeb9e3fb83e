"""Padding an array. As with a join, slices are copied unless the result may be fused."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.numpy import primitives, scalars, views
from abreast.numpy.primitives import as_tensor, assign
from abreast.numpy.splicing import spliced
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Tensor, as_extent, is_number
from abreast.numpy.views import as_items, narrow

_MODES = "constant", "edge", "reflect", "symmetric", "wrap"


@implements(np.pad)
def pad(t: Trace, array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """An array with margins, filled an axis at a time, each across those of the axes before it."""
    array = as_tensor(t, array)
    values = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in _MODES or not array.ndim:
        unsupported("this way of padding is left to NumPy")
    widths = [(_width(t, a), _width(t, b)) for a, b in _pairs(t, pad_width, array.ndim)]
    shape = [as_extent(t, t.add(n, *pair)) for n, pair in zip(array.extents, widths, strict=True)]
    order, constants = primitives.fortran_or_c_order(t, array), _constants(t, values, array)

    def margin(inside: Tensor, axis: int, side: int) -> Any:
        if mode == "constant":
            return constants[axis][side]
        return _margin(t, inside, axis, widths[axis][side], mode, is_after=bool(side))

    if t.fuses_results:
        padded = array
        for axis, (before, after) in enumerate(widths):
            if not (t.is_below(before, 1) and t.is_below(after, 1)):
                first, last = (margin(padded, axis, side) for side in range(2))
                parts = (first, before), (padded, array.extents[axis]), (last, after)
                grown = *padded.extents[:axis], shape[axis], *padded.extents[axis + 1 :]
                padded = spliced(t, parts, grown, axis, array.dtype, order)
        return primitives.cast(t, array, array.dtype, order) if padded is array else padded
    # Band `k` has the margins of the first `k` axes.
    bands = [primitives.allocate(t, shape, array.dtype, order)]
    for axis in reversed(range(array.ndim)):
        bands.insert(0, narrow(bands[0], axis, widths[axis][0], array.extents[axis]))
    assign(t, bands[0], array)
    for axis in range(array.ndim):
        starts = ZERO, t.add(widths[axis][0], array.extents[axis])
        for side, (start, width) in enumerate(zip(starts, widths[axis], strict=True)):
            if width != ZERO:
                place = narrow(bands[axis + 1], axis, start, width)
                assign(t, place, margin(bands[axis], axis, side))
    return bands[-1]


def _width(t: Trace, width: Any) -> Value:
    if not (is_number(width) and primitives.result_type(t, width).kind == "i"):
        unsupported("a width is no signed integer")
    return as_extent(t, width)


def _constants(t: Trace, values: Any, array: Tensor) -> list[list[Any]]:
    """The elements that go before and after each axis. NumPy first gives them all one type."""
    pairs = _pairs(t, values, array.ndim)
    if not all(is_number(value) for pair in pairs for value in pair):
        unsupported("the constants are not numbers")
    kind = np.result_type(*(primitives.result_type(t, x) for pair in pairs for x in pair))
    return [[scalars.stored(t, scalars.convert(t, x, kind), array.dtype) for x in p] for p in pairs]


def _pairs(t: Trace, given: Any, rank: int) -> list[tuple[Any, Any]]:
    """Numbers, nested sequences or an array, broadcast to a pair for each axis."""
    if isinstance(given, Tensor):
        table = views.broadcast_to(t, given, (rank, 2))
        return [(table.at(axis, 0), table.at(axis, 1)) for axis in range(rank)]
    is_nested = any(isinstance(item, tuple | list) for item in as_items(given))
    rows = given if is_nested else [as_items(given)]
    lengths = {len(row) if isinstance(row, tuple | list) else 0 for row in rows}
    if len(rows) not in (1, rank) or lengths not in ({1}, {2}):
        unsupported("the pairs do not match the axes")
    return [(row[0], row[-1]) for row in rows] * (rank // len(rows))


def _margin(t: Trace, a: Tensor, axis: int, width: Value, mode: str, is_after: bool) -> Any:
    """A view of the elements that go before an array along an axis, or after it."""
    skipped = int(mode == "reflect")
    length = ONE if mode == "edge" else width
    spare = t.subtract(a.extents[axis], t.add(length, skipped))
    t.check(t.at_most(0, spare))
    start = spare if is_after != (mode == "wrap") else t.add(skipped)
    elements = narrow(a, axis, start, length)
    return views.flip(t, elements, axis) if mode in ("reflect", "symmetric") else elements
