"""Arrays laid end to end.

The result is a formula that reads each element from the part that has it, where that part lies. So
it fuses into its consumer, and neighbouring lanes load neighbouring elements.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from abreast.arrays import orders, windows
from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions import views
from abreast.arrays.functions.creation import native, zeros
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.primitives import as_array, copied, elements_for, with_values
from abreast.arrays.graph import Call, Elementwise, Output, Scalar, Whole
from abreast.arrays.layouts import Layout
from abreast.arrays.orders import Order
from abreast.arrays.recording import Recording
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64, DType
from abreast.patterns.plans import SHORTEST_ROW
from abreast.patterns.specs import Column, trace_own
from abreast.patterns.strided_access import element_of_parts, itself
from abreast.runtime.floating_point import errors_are_acted_on

_MAX_PARTS = 8
_MAX_ARGUMENTS = 64
"""Of one formula. More parts than it can take are joined in groups first."""


def _joined(parts: Sequence[Array], axis: int, dtype: DType, order: Order = ()) -> Array:
    if order:
        joined = _joined([part.transpose(order) for part in parts], order.index(axis), dtype)
        restored: Array = orders.restored(joined, order)
        return restored
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    shape = (*before, sum([part.shape[axis] for part in parts]), *after)
    if not (parts := [part for part in parts if part.size]):
        return zeros(shape, dtype)
    if len(parts) == 1:
        return copied(parts[0], dtype)
    if len(parts) > (most := max(2, min(_MAX_PARTS, _MAX_ARGUMENTS // (3 + len(shape))))):
        groups = [parts[start : start + most] for start in range(0, len(parts), most)]
        return _joined([_joined(group, axis, dtype) for group in groups], axis, dtype)
    parts = [copied(part) if part._lens else part for part in parts]
    with Recording() as recording:
        space = shape
        if after and after[-1] < SHORTEST_ROW and all(_runs_on(part, axis) for part in parts):
            parts = [part.reshape(*before, -1) for part in parts]
            space = *before, math.prod(shape[axis:])
        node = recording.node(shape, Elementwise(_reading(parts, axis, dtype), (), space))
        recording.settle(node, at_once=any(part._is_volatile for part in parts))
        return Array(Output(node))


def _runs_on(part: Array, axis: int) -> bool:
    """Whether its axes from one on can be taken as one long row."""
    _, shape, strides = part._extent
    return Layout(0, shape[axis:], strides[axis:]).is_contiguous


def _reading(parts: Sequence[Array], axis: int, dtype: DType) -> Call:
    captured: list[Scalar | Whole] = []
    kinds, start = [], 0
    for part in parts:
        offset, shape, strides = part._extent
        strides = tuple([stride * (n > 1) for stride, n in zip(strides, shape, strict=True)])
        steps, given = windows.compiled_in(strides)
        numbers = start + shape[axis], offset - start * strides[axis], *given
        end, *place = [Scalar(INT64, (number,)) for number in numbers]
        captured += [end, Whole(part._owner._output), *place]
        kinds.append((part.dtype, steps))
        start += shape[axis]
    return Call(_traced(dtype, axis, tuple(kinds)), tuple(captured))


@functools.lru_cache(maxsize=256)
def _traced(dtype: DType, axis: int, kinds: tuple[tuple[DType, windows.Steps], ...]) -> Traced:
    offset = NumberSpec(INT64, weak=True)
    parts = [
        TupleSpec((IndexSpec(), Column(x), offset, windows.spec_of_steps(s))) for x, s in kinds
    ]
    known = KnownSpec(itself if dtype.names else dtype.type), KnownSpec(axis)
    indices = (IndexSpec(),) * len(kinds[0][1])
    return trace_own(element_of_parts, (*known, TupleSpec(tuple(parts))), indices)


def _parts(arrays: Any) -> list[Array]:
    if isinstance(arrays, Array) and arrays.ndim:
        return [*views.unstack(arrays)]
    if not isinstance(arrays, list | tuple) or not arrays:
        raise NeedsNumPy
    return [*map(as_array, arrays)]


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Array:
    """Join arrays along an axis that they have, or flattened if that is None."""
    parts = _parts(arrays)
    if axis is None:
        if any(type(x) in (int, float, complex) for x in arrays):
            raise NeedsNumPy
        parts, axis = [part.reshape(-1) for part in parts], 0
    if len({part.ndim for part in parts}) > 1 or not parts[0].ndim:
        raise NeedsNumPy
    axis, dtypes = normalize_axis_index(axis, parts[0].ndim), {part.dtype for part in parts}
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise NeedsNumPy
    dtype = native(np.result_type(*dtypes) if dtype is None else dtype)
    if any(x != dtype and (x.names or not np.can_cast(x, dtype, "same_kind")) for x in dtypes):
        raise NeedsNumPy
    if any(not np.can_cast(x, dtype) for x in dtypes - {dtype}) and errors_are_acted_on():
        raise NeedsNumPy
    is_c = all(part._layout is None for part in parts)
    return _joined(parts, axis, dtype, () if is_c else orders.of_join([x._extent for x in parts]))


concat = concatenate


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis."""
    parts = _parts(arrays)
    if len({part.shape for part in parts}) > 1:
        raise NeedsNumPy
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concatenate([views.expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@implements(np.hstack)
def hstack(arrays: Any, *, dtype: Any = None) -> Array:
    """Join arrays along their second axis, or vectors end to end."""
    parts = [*map(views.atleast_1d, _parts(arrays))]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@implements(np.vstack)
def vstack(arrays: Any, *, dtype: Any = None) -> Array:
    """Join arrays along their first axis. A vector is one row."""
    return concatenate([*map(views.atleast_2d, _parts(arrays))], 0, dtype=dtype)


@implements(np.dstack)
def dstack(arrays: Any) -> Array:
    """Join arrays along their third axis."""
    return concatenate([*map(views.atleast_3d, _parts(arrays))], 2)


@implements(np.column_stack)
def column_stack(arrays: Any) -> Array:
    """Join arrays along their second axis. A vector is one column."""
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in _parts(arrays)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    """Return an array with some values after its own, flattened unless an axis is given."""
    return concatenate([as_array(arr), as_array(values)], axis)


def _along(array: Array, axis: int, part: slice) -> Any:
    return array[(slice(None),) * axis + (part,)]


@implements(np.roll)
def roll(x: Any, /, shift: Any, axis: Any = None) -> Any:
    """Move the elements along some axes, or in C order. What leaves one end enters the other."""
    array, shift = as_array(x), with_values(shift)
    if axis is None:
        return roll(array.reshape(-1), shift, 0).reshape(array.shape)
    pairs = np.broadcast(shift, normalize_axis_tuple(axis, array.ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise NeedsNumPy
    order = orders.of_copy(array)
    for steps, along in pairs:
        cut = -int(steps) % (array.shape[along] or 1)
        halves = _along(array, along, slice(cut, None)), _along(array, along, slice(cut))
        array = _joined(halves, int(along), array.dtype, order)
    return array if pairs.size else copied(array, order=order)


def _copying(start: int, step: int) -> Function:
    def margin(array: Array, axis: int, width: int, _: Any) -> Any:
        if width + start > array.shape[axis]:
            raise NeedsNumPy
        inwards = _along(array, axis, slice(None, None, step))
        return views.flip(_along(inwards, axis, slice(start, start + width)), axis)

    return margin


def _stretched(edge: Array, array: Array, axis: int, width: int) -> Any:
    return views.broadcast_to(edge, (*array.shape[:axis], width, *array.shape[axis + 1 :]))


def _constant(array: Array, axis: int, width: int, value: Any) -> Any:
    return _stretched(as_array(elements_for(array.dtype, value)), array, axis, width)


def _edge(array: Array, axis: int, width: int, _: Any) -> Any:
    return _stretched(_along(array, axis, slice(1)), array, axis, width)


_MARGINS: dict[str, Function] = {
    "constant": _constant,
    "edge": _edge,
    "reflect": _copying(1, 1),
    "symmetric": _copying(0, 1),
    "wrap": _copying(0, -1),
}
"""What each mode puts before an array. What it puts after is the mirror image of that."""


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    """Return an array with margins: "constant", "edge", "reflect", "symmetric" or "wrap".

    NumPy does the other modes.
    """
    array, widths = as_array(array), np.asarray(pad_width)
    if not (margin := _MARGINS.get(mode)) or (constant_values is not None and mode != "constant"):
        raise NeedsNumPy
    if widths.dtype.kind != "i" or (widths < 0).any() or not (array.ndim and array.size):
        raise NeedsNumPy
    widths = np.broadcast_to(widths, (array.ndim, 2)).tolist()
    values = np.broadcast_to(
        np.asarray(0 if constant_values is None else constant_values), (array.ndim, 2)
    )
    order = orders.of_copy(array, "A") if array._layout else ()
    for axis, ((before, after), (low, high)) in enumerate(zip(widths, values, strict=True)):
        last = views.flip(margin(views.flip(array, axis), axis, after, high), axis)
        array = _joined([margin(array, axis, before, low), array, last], axis, array.dtype, order)
    return array
