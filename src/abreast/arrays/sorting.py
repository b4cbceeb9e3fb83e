"""The `sort` and `argsort` skeletons."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays import sort_passes
from abreast.arrays.array import Array, assembled
from abreast.arrays.graph import Collective, Output, Shape
from abreast.arrays.recording import Columns, Recording
from abreast.capture.reflection import Reflector
from abreast.capture.tracing import trace_call
from abreast.errors import ShapeError
from abreast.library.ordering import Order

Key = Callable[[Any], Any]


def sort(
    x: Any,
    /,
    *,
    axis: int = -1,
    descending: bool = False,
    stable: bool = True,
    key: Key | None = None,
) -> Any:
    """Return the elements in order along an axis, or in the order of `key(element)`.

    Equal elements always keep their order, and NaN comes last, in either direction. A key may be a
    tuple. `x` may be a tuple of arrays, whose elements are then tuples.
    """
    with Recording() as recording:
        columns = recording.columns(x)
        outputs = _sorted(recording, columns, axis, bool(descending), key, indices=False)
        return assembled(columns.element, iter(outputs))


def argsort(
    x: Any,
    /,
    *,
    axis: int = -1,
    descending: bool = False,
    stable: bool = True,
    key: Key | None = None,
) -> Array:
    """Return the indices along an axis that put the elements in the order that `sort` gives."""
    with Recording() as recording:
        columns = recording.columns(x)
        (indices,) = _sorted(recording, columns, axis, bool(descending), key, indices=True)
        return Array(Output(recording.map(np.int64, [Array(indices)])))


def _sorted(
    recording: Recording,
    columns: Columns,
    axis: int,
    descending: bool,
    key: Key | None,
    indices: bool,
) -> list[Output]:
    """All the lines along the axis are sorted as one, by their numbers first."""
    shape, axis = columns.shape, _checked(axis, columns.shape)
    others = (*shape[:axis], *shape[axis + 1 :])
    lines, strides = math.prod(others), [math.prod(others[i + 1 :]) for i in range(len(others))]
    operands = list(columns.outputs)
    if lines > 1:
        operands.append(_ramp(recording, shape, [*strides[:axis], 0, *strides[axis:]], lines))
    if indices:
        along = [int(i == axis) for i in range(len(shape))]
        operands.append(_ramp(recording, shape, along, shape[axis]))

    reflector = Reflector()
    function, args = reflector.spec(_itself if key is None else key), (columns.element,)
    traced = trace_call(function, args, trace_call(function, args).dtypes)
    order, dtypes = Order(len(columns.outputs), descending, lines > 1), [x.dtype for x in operands]
    kept = slice(-1, None) if indices else slice(order.width)
    algorithm = functools.partial(sort_passes.run, order, traced, tuple(dtypes), lines, kept)
    recipe = Collective(algorithm, tuple(operands), recording.call(traced, reflector))
    node = recording.node((*others, shape[axis]), recipe, tuple(dtypes[kept]))
    recording.settle(node)
    outputs = [Output(node, position) for position in range(len(node.dtypes))]
    if axis == len(others):
        return outputs
    return [_last_axis_moved(recording, Array(output), axis, shape) for output in outputs]


def _itself(element: Any) -> Any:
    return element


def _checked(axis: Any, shape: Shape) -> int:
    if not shape:
        raise ShapeError("a 0-D array has no axis to sort along", remedy="Give it a dimension.")
    if not (hasattr(axis, "__index__") and -len(shape) <= operator.index(axis) < len(shape)):
        cause = f"an array of shape {shape} has no axis {axis!r}"
        raise ShapeError(cause, remedy=f"Give an integer from {-len(shape)} to {len(shape) - 1}.")
    return operator.index(axis) % len(shape)


def _dot(indices: Any, strides: Any) -> Any:
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))


def _ramp(recording: Recording, shape: Shape, strides: Sequence[int], limit: int) -> Output:
    """The array of each index's product with `strides`, which is less than `limit`."""
    kind, steps, reflector = np.uint32 if limit <= 2**32 else np.uint64, (*strides,), Reflector()
    function = reflector.spec(lambda *indices: kind(_dot(indices, steps)))
    return Output(recording.tabulate(function, reflector, shape))


def _last_axis_moved(recording: Recording, array: Array, axis: int, shape: Shape) -> Output:
    sources = (*range(axis), *range(axis + 1, len(shape)), axis)
    reflector = Reflector()
    function = reflector.spec(lambda *indices: array[tuple([indices[i] for i in sources])])
    return Output(recording.tabulate(function, reflector, shape))
