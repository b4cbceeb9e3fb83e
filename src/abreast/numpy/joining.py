"""Joining arrays, and padding and rolling them.

These copy slices into a new array, since each is one plain pass. A formula would have to choose
among the parts at each element.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.numpy import layouts, primitives, scalars, views
from abreast.numpy.axes import with_depth, with_rank
from abreast.numpy.primitives import as_tensor, assign
from abreast.numpy.registry import implements
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import (
    Tensor,
    as_axis,
    as_dtype,
    as_extent,
    as_index,
    is_number,
    python_int,
)
from abreast.numpy.views import as_items, narrow

_MAX_PARTS = 32
"""Each is a kernel to compile."""
_PAD_MODES = "constant", "edge", "reflect", "symmetric", "wrap"


def _parts(t: Trace, arrays: Any) -> list[Tensor]:
    if not isinstance(arrays, tuple | list | Tensor):
        unsupported("what is joined is no sequence")
    parts = [as_tensor(t, part) for part in arrays]
    if not 0 < len(parts) <= _MAX_PARTS:
        unsupported(f"a join of {len(parts)} arrays is left to NumPy")
    return parts


@implements(np.concatenate, np.concat)
def concatenate(t: Trace, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = _parts(t, arrays)
    if axis is None:
        if any(map(is_number, arrays)):
            unsupported("a number is joined without an axis")
        parts, axis = [views.flat(t, part) for part in parts], 0
    kind = primitives.result_type(t, *parts) if dtype is None else as_dtype(dtype)
    if not all(np.can_cast(part.dtype, kind, "same_kind") for part in parts):
        unsupported(f"NumPy refuses to join these as {kind}")
    along = as_axis(axis, parts[0].ndim)
    shape = _joined_shape(t, parts, along)
    result = primitives.allocate(t, shape, kind, layouts.joined_order(parts))
    start: Value = ZERO
    for part in parts:
        assign(t, narrow(result, along, start, part.extents[along]), part)
        start = t.add(start, part.extents[along])
    return result


def _joined_shape(t: Trace, parts: Sequence[Tensor], along: int) -> list[Value]:
    if len({part.ndim for part in parts}) > 1:
        unsupported("the arrays do not have the same number of axes")
    return [
        as_extent(t, t.add(*column)) if axis == along else primitives.same_extent(t, *column)
        for axis, column in enumerate(zip(*(part.extents for part in parts), strict=True))
    ]


@implements(np.stack)
def stack(t: Trace, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = _parts(t, arrays)
    along = as_axis(axis, parts[0].ndim + 1)
    return concatenate(t, [views.expand_dims(t, x, along) for x in parts], along, dtype=dtype)


@implements(np.hstack)
def hstack(t: Trace, tup: Any, *, dtype: Any = None) -> Any:
    parts = [with_rank(part, 1) for part in _parts(t, tup)]
    return concatenate(t, parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.vstack)
def vstack(t: Trace, tup: Any, *, dtype: Any = None) -> Any:
    return concatenate(t, [with_rank(part, 2) for part in _parts(t, tup)], 0, dtype=dtype)


@implements(np.dstack)
def dstack(t: Trace, tup: Any) -> Any:
    return concatenate(t, [*map(with_depth, _parts(t, tup))], 2)


@implements(np.column_stack)
def column_stack(t: Trace, tup: Any) -> Any:
    columns = [x if x.ndim > 1 else views.transpose(t, with_rank(x, 2)) for x in _parts(t, tup)]
    return concatenate(t, columns, 1)


@implements(np.append)
def append(t: Trace, arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate(t, _parts(t, [arr, values]), axis)


@implements(np.roll)
def roll(t: Trace, a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_tensor(t, a)
    if axis is None:
        return views.reshape(t, roll(t, views.flat(t, a), shift, 0), a.shape)
    offsets, order = _offsets(t, a, as_items(shift), as_items(axis)), layouts.kept_order(a)
    inner = [k for k in order if a.extents[k] != ONE][-1:]
    # The lanes that compare indices would be several times as wide as small elements.
    if inner and [*offsets] == inner and a.dtype.itemsize >= 4:
        return _rolled_rows(t, a, inner[0], offsets[inner[0]], order)
    result = primitives.allocate(t, a.extents, a.dtype, order)
    for wraps in itertools.product((False, True), repeat=len(offsets)):
        source, target = a, result
        for (k, offset), is_wrapped in zip(offsets.items(), wraps, strict=True):
            rest = t.subtract(a.extents[k], offset)
            start, place, length = (rest, ZERO, offset) if is_wrapped else (ZERO, offset, rest)
            source, target = narrow(source, k, start, length), narrow(target, k, place, length)
        assign(t, target, source)
    return result


def _offsets(t: Trace, a: Tensor, shifts: Sequence[Any], axes: Sequence[Any]) -> dict[int, Value]:
    """How far forwards each axis is rolled, which is less than its length."""
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        unsupported("the shifts do not match the axes")
    totals: dict[int, Any] = {}
    count = len(axes) if len(shifts) == 1 else len(shifts)
    for i in range(count):
        k = as_axis(axes[i % len(axes)], a.ndim)
        totals[k] = totals.get(k, 0) + python_int(t, as_index(t, shifts[i % len(shifts)]))
    return {
        k: as_index(t, total % python_int(t, t.maximum(a.extents[k], 1)))
        for k, total in totals.items()
        if a.extents[k] != ONE
    }


def _rolled_rows(t: Trace, a: Tensor, axis: int, offset: Value, order: Sequence[int]) -> Tensor:
    """A formula, so that a periodic stencil is one pass. Each arm reads consecutive elements."""

    def element(*at: Any) -> Any:
        def read(index: Value) -> Any:
            return a.at(*at[:axis], index, *at[axis + 1 :])

        index = t.subtract(as_index(t, at[axis]), offset)
        wraps = at[axis] < python_int(t, offset)
        return scalars.choose(
            t, wraps, lambda: read(t.add(index, a.extents[axis])), lambda: read(index)
        )

    return primitives.tabulate(t, a.extents, element, order)


@implements(np.pad)
def pad(t: Trace, array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """Margins are filled an axis at a time, each across the margins of those before it."""
    array = as_tensor(t, array)
    values = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in _PAD_MODES or not array.ndim:
        unsupported("this way of padding is left to NumPy")
    widths = [(_width(t, a), _width(t, b)) for a, b in _pairs(pad_width, array.ndim)]
    shape = [as_extent(t, t.add(n, *pair)) for n, pair in zip(array.extents, widths, strict=True)]
    result = primitives.allocate(t, shape, array.dtype, layouts.fortran_or_c_order(t, array))
    # Band `k` has the margins of the first `k` axes.
    bands = [result]
    for axis in reversed(range(array.ndim)):
        bands.insert(0, narrow(bands[0], axis, widths[axis][0], array.extents[axis]))
    assign(t, bands[0], array)
    for axis, constants in enumerate(_constants(t, values, array.ndim)):
        starts = ZERO, t.add(widths[axis][0], array.extents[axis])
        for side, (start, width) in enumerate(zip(starts, widths[axis], strict=True)):
            if width != ZERO:
                margin = constants[side]
                if mode != "constant":
                    margin = _margin(t, bands[axis], axis, width, mode, is_after=bool(side))
                assign(t, narrow(bands[axis + 1], axis, start, width), margin)
    return result


def _width(t: Trace, width: Any) -> Value:
    if not (is_number(width) and primitives.result_type(t, width).kind == "i"):
        unsupported("a width is no signed integer")
    return as_extent(t, width)


def _constants(t: Trace, values: Any, rank: int) -> list[tuple[Any, Any]]:
    """NumPy makes an array of them first, which gives them one type."""
    pairs = _pairs(values, rank)
    if not all(is_number(value) for pair in pairs for value in pair):
        unsupported("the constants are not numbers")
    kind = np.result_type(*(primitives.result_type(t, x) for pair in pairs for x in pair))
    return [(scalars.convert(t, a, kind), scalars.convert(t, b, kind)) for a, b in pairs]


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """Numbers or nested sequences, broadcast to a pair for each axis."""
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
