"""The `sort` and `argsort` skeletons."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.columns import arranged
from abreast.arrays.graph import Collective, Output
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import operands
from abreast.arrays.skeletons.operands import checked_axis
from abreast.arrays.views.strided_access import reshaped
from abreast.errors import ConfigError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import KnownSpec, PartialSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.patterns.jobs import Driver, Shape
from abreast.patterns.sort.driver import sort_along
from abreast.patterns.sort.ordering import Order, numbers_in
from abreast.patterns.strided_access import itself, position_of
from abreast.runtime.floating_point import trapped

Key = Callable[[Any], Any]
KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
    key: Key | None = None,
) -> Any:
    """Return the elements in order along an axis, or in the order of `key(element)`.

    Equal elements always keep their order, whatever `kind` is, and NaN comes last, in either
    direction. A key may be a tuple. `x` may be a tuple of arrays, whose elements are then tuples.
    """
    with Recording() as recording:
        columns = operands.take(recording, x)
        key = _checked_key(columns, kind, order, key)
        outputs = _sorted(recording, columns, axis, bool(descending), key, indices=False)
        return arranged(columns.element, iter(outputs))


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
    key: Key | None = None,
) -> Array:
    """Return the indices along an axis that put the elements in the order that `sort` gives."""
    with Recording() as recording:
        columns = operands.take(recording, x)
        key = _checked_key(columns, kind, order, key)
        (indices,) = _sorted(recording, columns, axis, bool(descending), key, indices=True)
        return Array(Output(recording.map(np.int64, [Array(indices)])))


def _checked_key(columns: Columns, kind: str | None, order: Any, key: Key | None) -> Key | None:
    """The key, or that of NumPy's `order`: the fields that it names, and then the others."""
    if kind not in KINDS:
        raise ConfigError(f"`kind` cannot be {kind!r}", remedy="Leave it out: all are stable.")
    if order is None:
        return key
    fields = columns.outputs[0].dtype.names or ()
    named = [*order] if isinstance(order, list | tuple) else [order]
    if key or len(columns.outputs) > 1 or not all(name in fields for name in named):
        remedy = "Name fields of an array of records, or else give `key`."
        raise ConfigError(f"these elements cannot be sorted by the order {order!r}", remedy=remedy)
    names = (*dict.fromkeys([*named, *fields]),)
    return lambda record: tuple([record[name] for name in names])


def _sorted(
    recording: Recording,
    columns: Columns,
    axis: int | None,
    descending: bool,
    key: Key | None,
    indices: bool,
) -> list[Output]:
    if axis is None:
        flat = (math.prod(columns.shape),)
        outputs = tuple([reshaped(x, flat, recording.site) for x in columns.outputs])
        columns, axis = Columns(outputs, columns.element, flat), 0
    shape, axis = columns.shape, checked_axis(axis, columns.shape)
    others = (*shape[:axis], *shape[axis + 1 :])
    lines, strides = math.prod(others), [math.prod(others[i + 1 :]) for i in range(len(others))]
    parts = list(columns.outputs)
    if lines > 1:
        parts.append(_ramp(recording, shape, [*strides[:axis], 0, *strides[axis:]], lines))
    if indices:
        along = [int(i == axis) for i in range(len(shape))]
        parts.append(_ramp(recording, shape, along, shape[axis]))

    reflector = Reflector()
    function, args = reflector.spec(itself if key is None else trapped(key)), (columns.element,)
    trace = functools.partial(trace_call, values=reflector.arguments)
    if any(dtype.names for dtype in trace(function, args).dtypes):
        function = PartialSpec(KnownSpec(numbers_in), (function,))
    traced = trace(function, args, trace(function, args).dtypes)
    order, dtypes = Order(len(columns.outputs), descending, lines > 1), [x.dtype for x in parts]
    kept = slice(-1, None) if indices else slice(order.width)
    algorithm = Driver(sort_along, (order, traced, tuple(dtypes), shape[axis:], indices))
    recipe = Collective(algorithm, tuple(parts), recording.call(traced, reflector), verb="sorts")
    node = recording.node((*others, shape[axis]), recipe, tuple(dtypes[kept]))
    recording.settle(node)
    if axis == len(others):
        return node.outputs
    return [_last_axis_moved(recording, Array(output), axis, shape) for output in node.outputs]


def _ramp(recording: Recording, shape: Shape, strides: Sequence[int], limit: int) -> Output:
    """The array of each index's product with `strides`, which is less than `limit`."""
    kind, steps = np.uint32 if limit <= 2**32 else np.uint64, (*strides,)
    return Output(recording.tabulate(lambda *at: kind(position_of(0, steps, *at)), shape))


def _last_axis_moved(recording: Recording, array: Array, axis: int, shape: Shape) -> Output:
    sources = (*range(axis), *range(axis + 1, len(shape)), axis)
    return Output(recording.tabulate(lambda *at: array[tuple([at[i] for i in sources])], shape))
