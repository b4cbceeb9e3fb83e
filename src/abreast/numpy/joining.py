"""Joining arrays, and padding and rolling them.

These copy slices into a new array, since each is one plain pass. A formula has to choose among the
parts at each element, which pays only if it is fused into what reads it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.ir.program import orders
from abreast.ir.program.boundary import Array, DType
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
    for_each_axis,
    is_number,
    python_bool,
    python_int,
)
from abreast.numpy.views import as_items, narrow
from abreast.patterns.plans import SHORTEST_ROW

MOST_FUSED_PARTS = 8
"""A formula chooses among no more."""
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
    order = orders.of_join([[*map(part.stride_rank, range(part.ndim))] for part in parts])
    if t.fuses_results and len(parts) <= MOST_FUSED_PARTS:
        return _spliced(t, [(x, x.extents[along]) for x in parts], shape, along, kind, order)
    result = primitives.allocate(t, shape, kind, order)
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


def _spliced(
    t: Trace,
    parts: Sequence[tuple[Any, Value]],
    shape: Sequence[Value],
    axis: int,
    dtype: DType,
    order: Sequence[int],
) -> Tensor:
    """A formula for arrays or numbers laid end to end along an axis, each with its length.

    Only one part is read for an element, so that neighbouring lanes load neighbouring elements.
    """
    inner = [k for k in order[order.index(axis) :] if k == axis or shape[k] != ONE]
    if inner[1:] and t.is_below(shape[inner[-1]], SHORTEST_ROW):
        width = t.count(shape[k] for k in inner[1:])
        merged = [(_with_long_rows(t, x, n, inner), t.count([n, width])) for x, n in parts]
        if all(part is not None for part, _ in merged):
            whole = _spliced(t, merged, _merged_shape(t, shape, inner), axis, dtype, order)
            return Tensor(t, whole.alias(t.array(dtype, shape, order)))

    def element(*at: Any, first: int = 0, start: Value = ZERO) -> Any:
        (part, length), index = parts[first], as_index(t, at[axis])

        def read() -> Any:
            place = *at[:axis], t.subtract(index, start), *at[axis + 1 :]
            return scalars.convert(t, primitives.element_of(part, place), dtype)

        if first == len(parts) - 1:
            return read()
        end = t.add(start, length)
        is_inside = python_bool(t, t.less(index, end))
        return scalars.choose(t, is_inside, read, lambda: element(*at, first=first + 1, start=end))

    return primitives.tabulate(t, shape, element, order)


def _merged_shape(t: Trace, shape: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    """A shape in which the first of some axes has taken in the others."""
    lengths = dict.fromkeys(axes, ONE) | {axes[0]: t.count(shape[k] for k in axes)}
    return [lengths.get(k, extent) for k, extent in enumerate(shape)]


def _with_long_rows(t: Trace, part: Any, length: Value, axes: Sequence[int]) -> Any:
    """A view in which the innermost axes are one, or None if there may be gaps between them."""
    if not isinstance(part, Tensor):
        return part
    rows = part.viewed(part.axes[k] for k in axes)
    if rows.extents[0] == ONE != length or not rows.is_contiguous(range(rows.ndim)):
        return None
    strides = [ONE if k in axes else part.stride(own) for k, own in enumerate(part.axes)]
    shape = _merged_shape(t, part.extents, axes)
    return Tensor(t, part.alias(Array(part.dtype, (*shape,), (*strides,), part.order, False)))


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
    offsets, order = _offsets(t, a, for_each_axis(t, shift), as_items(axis)), layouts.kept_order(a)
    inner = [k for k in order if a.extents[k] != ONE][-1:]
    # The lanes that compare indices would be several times as wide as small elements.
    is_quick = [*offsets] == inner and a.dtype.itemsize >= 4
    if offsets and (is_quick or t.fuses_results):  # So a periodic stencil is one pass.
        for k, offset in offsets.items():
            rest = t.subtract(a.extents[k], offset)
            halves = (narrow(a, k, rest, offset), offset), (narrow(a, k, ZERO, rest), rest)
            a = _spliced(t, halves, a.extents, k, a.dtype, order)
        return a
    if not offsets:
        return primitives.cast(t, a, a.dtype, order)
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


@implements(np.pad)
def pad(t: Trace, array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """Margins are filled an axis at a time, each across the margins of those before it."""
    array = as_tensor(t, array)
    values = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in _PAD_MODES or not array.ndim:
        unsupported("this way of padding is left to NumPy")
    widths = [(_width(t, a), _width(t, b)) for a, b in _pairs(t, pad_width, array.ndim)]
    shape = [as_extent(t, t.add(n, *pair)) for n, pair in zip(array.extents, widths, strict=True)]
    order, constants = layouts.fortran_or_c_order(t, array), _constants(t, values, array)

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
                padded = _spliced(t, parts, grown, axis, array.dtype, order)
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
