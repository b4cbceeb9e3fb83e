"""The `reduce` skeleton."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array, evaluate
from abreast.arrays.columns import arranged
from abreast.arrays.graph import Collective, Node, Output, Scalar, holding
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.running import execution
from abreast.arrays.skeletons import in_order, initials, operands
from abreast.arrays.skeletons.associativity import is_speculative
from abreast.arrays.skeletons.native import entered_natively
from abreast.arrays.skeletons.operands import checked_axis
from abreast.arrays.skeletons.regrouping import REMARK, regrouped
from abreast.errors import ShapeError
from abreast.frontend.tracing.named_tuples import record_of
from abreast.frontend.tracing.specs import NumberSpec
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape
from abreast.patterns.reduce.axis_driver import Around, around, reduction
from abreast.runtime.floating_point import trapped


@entered_natively
def reduce(
    function: Callable[[Any, Any], Any],
    array: Any,
    initial: Any,
    axis: int | None = None,
    *,
    associative: bool = False,
) -> Any:
    """Combine the elements of an array as `functools.reduce` does: all, or those along one axis.

    It runs in parallel where `function` can be seen to allow that, or is said to be `associative`,
    and otherwise in order. `array` may be a tuple of arrays, whose elements are then tuples, or a
    generator expression.
    """
    with Recording() as recording:
        initial = initials.checked(initial)
        columns = operands.take_exactly(recording, _as_columns(array, initial))
        columns = columns._replace(element=initials.named_like(initial, columns.element))
        along = _around(axis, columns.shape)
        run = functools.partial(_reduced, recording, function, columns, along, associative)
        if limits := initials.integer_limits(function, columns, initial):
            result = run(initials.with_numbers(initial, limits))
            totals = initials.numbers_of(result)
            if not any((totals[place] == limit).any() for place, limit in limits.items()):
                return result
            evaluate(result := run(initial))  # Its type rests on the elements, so it is no model.
            return result
        return run(initial)


def _reduced(
    recording: Recording,
    function: Callable[[Any, Any], Any],
    columns: Columns,
    along: Around,
    associative: bool,
    initial: Any,
) -> Any:
    result = _in_parallel(recording, function, columns, along, initial, associative)
    if result is not None:
        return result
    if math.prod(columns.shape):
        return in_order.reduce(recording, trapped(function), columns, along, initial)
    starts = (holding(np.full(along.kept, start)) for start in initials.numbers_of(initial))
    return arranged(initials.type_of(initial, columns.element), starts)


def _in_parallel(
    recording: Recording,
    function: Callable[[Any, Any], Any],
    columns: Columns,
    along: Around,
    initial: Any,
    associative: bool,
) -> Any:
    """Record a reduction in parallel, or return None if it must go in order."""
    element, is_extreme = columns.element, function is min or function is max
    if is_extreme and along.length and isinstance(element, NumberSpec):
        initial = initials.within_reach(function, initial, element.dtype)
        if element.dtype.kind == "f" and initial == initial:
            function, associative = _WITHOUT_NANS[function], True
    first, starts = initials.type_of(initial, element), initials.numbers_of(initial)
    found = regrouped(recording, function, columns, first, associative, starts)
    if found is None:
        return None
    call, (outputs, element, shape), results, is_sum = found
    if not math.prod(shape):
        return arranged(element, map(functools.partial(_filled, along.kept), starts, results))
    dtypes = call.traced.dtypes
    parts = [part for scalar in map(Scalar.of, starts, dtypes) for part in scalar.parts]
    algorithm = reduction(call.traced, parts, along, commutes=is_sum)
    node = recording.node(along.kept, Collective(algorithm, outputs, call))
    if is_speculative(call.traced) and not execution.succeeds(node):
        return None
    node.remark = REMARK
    recording.settle(node)
    return arranged(element, _converted(recording, node, results))


def _converted(recording: Recording, node: Node, dtypes: Sequence[DType]) -> Iterator[Output]:
    """A node's arrays, from the types that hold the elements too to the function's own."""
    for output, dtype in zip(node.outputs, dtypes, strict=True):
        is_same = output.dtype == dtype
        yield output if is_same else Output(recording.map(dtype.type, [Array(output)]))


def _as_columns(array: Any, initial: Any) -> Any:
    """An operand as a tuple of arrays, if the total is a tuple and it lists arrays or tuples."""
    if not (isinstance(initial, tuple) and isinstance(array, list) and array):
        return array
    if not all(isinstance(row, tuple | list) for row in array):
        return tuple(array)
    if len(set(map(len, array))) > 1:
        raise ShapeError("this list's rows differ in length", remedy="Make the rows equal.")
    columns = [_as_columns([*column], ()) for column in zip(*array, strict=True)]
    return getattr(record_of(array[0]), "_make", tuple)(columns)


def _filled(shape: Shape, start: Any, dtype: DType) -> Output:
    return holding(np.full(shape, start, dtype))


def _least(a: Any, b: Any) -> Any:
    return b if (b < a) | (a != a) else a


def _greatest(a: Any, b: Any) -> Any:
    return b if (b > a) | (a != a) else a


_WITHOUT_NANS: dict[object, Callable[[Any, Any], Any]] = {min: _least, max: _greatest}
"""Associative forms of Python's `min` and `max`, which pass over all NaNs but an initial one."""


def _around(axis: int | None, shape: Shape) -> Around:
    if axis is None:
        return around(shape, 0, len(shape))
    axis = checked_axis(axis, shape)
    return around(shape, axis, axis + 1)
