"""Joining arrays, and rolling them.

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
from abreast.numpy import primitives, views
from abreast.numpy.axes import with_depth, with_rank
from abreast.numpy.primitives import as_tensor, assign
from abreast.numpy.splicing import spliced
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    Tensor,
    as_axes,
    as_axis,
    as_dtype,
    as_extent,
    as_index,
    for_each_axis,
    is_number,
    python_int,
)
from abreast.numpy.views import as_items, narrow

MOST_FUSED_PARTS = 8
"""The most parts that one formula chooses among."""
_MAX_PARTS = 32
"""The most parts that are copied, since each is a kernel to compile."""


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
        return spliced(t, [(x, x.extents[along]) for x in parts], shape, along, kind, order)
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
    offsets = _offsets(t, a, for_each_axis(t, shift), as_items(axis))
    order = primitives.kept_order(a)
    inner = [k for k in order if a.extents[k] != ONE][-1:]
    # The lanes that compare indices would be several times as wide as small elements.
    is_quick = [*offsets] == inner and a.dtype.itemsize >= 4
    if offsets and (is_quick or t.fuses_results):  # So a periodic stencil is one pass.
        for k, offset in offsets.items():
            rest = t.subtract(a.extents[k], offset)
            halves = (narrow(a, k, rest, offset), offset), (narrow(a, k, ZERO, rest), rest)
            a = spliced(t, halves, a.extents, k, a.dtype, order)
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


@implements(np.fft.fftshift)
def fftshift(t: Trace, x: Any, axes: Any = None) -> Any:
    return _rolled_by_half(t, as_tensor(t, x), axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(t: Trace, x: Any, axes: Any = None) -> Any:
    return _rolled_by_half(t, as_tensor(t, x), axes, -1)


def _rolled_by_half(t: Trace, a: Tensor, axes: Any, sign: int) -> Any:
    if not (rolled := as_axes(axes, a.ndim)):
        unsupported("a shift along no axes is left to NumPy")
    return roll(t, a, [sign * (a.shape[axis] // 2) for axis in rolled], rolled)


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
