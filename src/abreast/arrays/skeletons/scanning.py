"""The `scan` skeleton."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from abreast.arrays.array import Array
from abreast.arrays.columns import arranged
from abreast.arrays.graph import Collective, Output
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.running import execution
from abreast.arrays.skeletons import in_order, operands
from abreast.arrays.skeletons.associativity import is_speculative
from abreast.arrays.skeletons.native import entered_natively
from abreast.arrays.skeletons.operands import checked_axis
from abreast.arrays.skeletons.regrouping import REMARK, regrouped
from abreast.arrays.views import strided_access
from abreast.errors import ShapeError
from abreast.frontend.tracing.specs import NumberSpec
from abreast.patterns.reduce.axis_driver import around
from abreast.patterns.scan.driver import scanning
from abreast.runtime.floating_point import trapped


@entered_natively
def scan(
    function: Callable[[Any, Any], Any],
    array: Any,
    axis: int | None = None,
    *,
    associative: bool = False,
) -> Any:
    """Return the running totals along an axis, as `itertools.accumulate` gives them.

    It runs in parallel where `function` can be seen to allow that, or is said to be `associative`,
    and otherwise in order. `array` may be a tuple of arrays, whose elements the function combines
    as tuples, or a generator expression. A 1-D array needs no `axis`.
    """
    with Recording() as recording:
        columns = operands.take_exactly(recording, array)
        if axis is None and len(columns.shape) != 1:
            cause = f"scan needs a 1-D array, not one of shape {columns.shape}"
            raise ShapeError(cause, remedy="Give an `axis`, or flatten it.")
        axis = checked_axis(0 if axis is None else axis, columns.shape)
        if (result := _in_parallel(recording, function, columns, axis, associative)) is not None:
            return result
        along = around(columns.shape, axis, axis + 1)
        return in_order.scan(recording, trapped(function), columns, along)


def _in_parallel(
    recording: Recording, function: object, columns: Columns, axis: int, associative: bool
) -> Any:
    """Record a scan in parallel, or return None if it must go in order."""
    outputs, element, shape = columns

    def positions() -> Output:
        along = Layout(0, shape, tuple([int(each == axis) for each in range(len(shape))]))
        return strided_access.positions(along, recording.site)

    floats = isinstance(element, NumberSpec) and element.dtype.kind == "f"
    if floats and (function is min or function is max):
        given = [Array(outputs[0]), Array(positions()), math.inf if function is min else -math.inf]
        columns = columns._replace(outputs=(Output(recording.map(_without_later_nans, given)),))
    found = regrouped(recording, function, columns, element, associative, positions=positions)
    if found is None:
        return None
    call, (outputs, element, _), *_ = found
    algorithm = scanning(call.traced, around(shape, axis, axis + 1))
    node = recording.node(shape, Collective(algorithm, outputs, call, verb="scans"))
    if is_speculative(call.traced) and not execution.succeeds(node):
        return None
    node.remark = REMARK
    recording.settle(node)
    return arranged(element, iter(node.outputs))


def _without_later_nans(x: Any, position: int, loser: Any) -> Any:
    """An element, or a loser for a later NaN: Python's `min` and `max` keep only a first one."""
    return type(x)(loser) if math.isnan(x) and position > 0 else x
