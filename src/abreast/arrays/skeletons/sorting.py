"""The `sort` and `argsort` skeletons."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from abreast.arrays import jobs
from abreast.arrays.array import Array, arranged
from abreast.arrays.graph import Collective, Output
from abreast.arrays.layouts import Shape
from abreast.arrays.planning.plans import Read
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import operands, shares, sort_parts
from abreast.arrays.skeletons.axes import checked_axis
from abreast.arrays.skeletons.sort_passes import Digits, Items, Sorting, one_pass
from abreast.capture.reflection import Reflector
from abreast.capture.specs import IndexSpec, KnownSpec, PartialSpec, TupleSpec
from abreast.capture.tracing import Traced, trace_call
from abreast.library.ordering import Order, Place, digit, numbers_in, own_row, places
from abreast.library.windows import itself, position_of
from abreast.runtime.buffers import Buffer
from abreast.runtime.floating_point import trapped

Key = Callable[[Any], Any]
T = TypeVar("T")

_CPU_BITS, _GPU_BITS = 11, 8
"""Of a digit."""
_PLACE = TupleSpec((IndexSpec(), IndexSpec()), Place)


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
        columns = operands.take(recording, x)
        outputs = _sorted(recording, columns, axis, bool(descending), key, indices=False)
        return arranged(columns.element, iter(outputs))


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
        columns = operands.take(recording, x)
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
    if any(dtype.names for dtype in trace_call(function, args).dtypes):
        function = PartialSpec(KnownSpec(numbers_in), (function,))
    traced = trace_call(function, args, trace_call(function, args).dtypes)
    order, dtypes = Order(len(columns.outputs), descending, lines > 1), [x.dtype for x in parts]
    kept = slice(-1, None) if indices else slice(order.width)
    algorithm = functools.partial(_run, order, traced, tuple(dtypes), shape[axis:], kept)
    recipe = Collective(algorithm, tuple(parts), recording.call(traced, reflector), verb="sorts")
    node = recording.node((*others, shape[axis]), recipe, tuple(dtypes[kept]))
    recording.settle(node)
    outputs = [Output(node, position) for position in range(len(node.dtypes))]
    if axis == len(others):
        return outputs
    return [_last_axis_moved(recording, Array(output), axis, shape) for output in outputs]


def _run(
    order: Order, key: Traced, dtypes: jobs.DTypes, axes: Shape, kept: slice, job: jobs.Job
) -> Items:
    """Sort along the first of the last `axes`, and return some columns. Two copies live at a time.

    Unless each line is given to a core, all are sorted as one, by their numbers first.
    """
    if not job.size:
        return job.empty(0, job.dtypes)
    sorting, captured = Sorting(order, key, dtypes, job.device), shares.resident(job.captured)
    job = job._replace(dtypes=dtypes, arguments=shares.resident(job.arguments))
    lines, parts = job.size // axes[0], [*range(len(dtypes))]
    if sort_parts.suits_lines(sorting, lines, axes[0]):
        del parts[order.width]
        items = _stored(job, parts)
        sorting = Sorting(order._replace(by_line=False), key, _picked(dtypes, parts), job.device)
        return sort_parts.sort_lines(sorting, captured, items, axes[0], math.prod(axes[1:]))[kept]
    items = _stored(job, parts)
    if sort_parts.suits(sorting, job.size):
        items, sizes = sort_parts.into_parts(sorting, captured, items)
        if sort_parts.are_even(sizes):
            sort_parts.sort_each(sorting, captured, items, sizes)
            return items[kept]
    digits = Digits(_CPU_BITS if job.device.vector_bytes else _GPU_BITS, digit, own_row, _PLACE)
    for place in places(key.dtypes, lines, digits.bits):
        items = one_pass(sorting, digits, [*captured, *place], items)[0]
    return items[kept]


def _stored(job: jobs.Job, parts: Sequence[int]) -> Items:
    """Some of a job's outputs. They are read twice, so any that must be computed are stored."""
    plan, given = job.plan, (x for x in job.arguments if isinstance(x, Buffer))
    # A step after the first that is no `Read` may have buffers of its own among the arguments.
    leading = itertools.takewhile(lambda step: isinstance(step, Read), plan.steps)
    read = {(step, 0): next(given) for step, _ in enumerate(leading)}
    computed = [part for part in parts if plan.outputs[part] not in read]
    rest = plan._replace(outputs=_picked(plan.outputs, computed))
    storing = job._replace(plan=rest, dtypes=_picked(job.dtypes, computed))
    made = iter(jobs.store(storing) if computed else ())
    return tuple([next(made) if part in computed else read[plan.outputs[part]] for part in parts])


def _picked(items: Sequence[T], positions: Sequence[int]) -> tuple[T, ...]:
    return tuple([items[position] for position in positions])


def _ramp(recording: Recording, shape: Shape, strides: Sequence[int], limit: int) -> Output:
    """The array of each index's product with `strides`, which is less than `limit`."""
    kind, steps, reflector = np.uint32 if limit <= 2**32 else np.uint64, (*strides,), Reflector()
    function = reflector.spec(lambda *indices: kind(position_of(0, steps, *indices)))
    return Output(recording.tabulate(function, reflector, shape))


def _last_axis_moved(recording: Recording, array: Array, axis: int, shape: Shape) -> Output:
    sources = (*range(axis), *range(axis + 1, len(shape)), axis)
    reflector = Reflector()
    function = reflector.spec(lambda *indices: array[tuple([indices[i] for i in sources])])
    return Output(recording.tabulate(function, reflector, shape))
