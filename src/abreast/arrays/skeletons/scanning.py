"""The `scan` skeleton."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from abreast.arrays import windows
from abreast.arrays.array import Array, arranged
from abreast.arrays.graph import Collective, Output
from abreast.arrays.layouts import Layout
from abreast.arrays.recording import Recording
from abreast.arrays.skeletons import operands, signs
from abreast.arrays.skeletons.axes import around, checked_axis
from abreast.arrays.skeletons.combiners import combiner
from abreast.arrays.skeletons.prefixes import scanning
from abreast.arrays.structures import leaves
from abreast.capture.reflection import Reflector
from abreast.capture.specs import NumberSpec
from abreast.errors import ShapeError


def scan(function: Callable[[Any, Any], Any], array: Any, axis: int | None = None) -> Any:
    """Return the running totals along an axis, as `itertools.accumulate` gives them.

    `function` must be associative, but need not be commutative. `array` may be a tuple of arrays,
    whose elements the function combines as tuples, or a generator expression. A 1-D array needs
    no `axis`.
    """
    with Recording() as recording:
        outputs, element, shape = operands.take(recording, array)
        if axis is None and len(shape) != 1:
            cause = f"scan needs a 1-D array, not one of shape {shape}"
            raise ShapeError(cause, remedy="Give an `axis`, or flatten it.")
        axis = checked_axis(0 if axis is None else axis, shape)
        floats = isinstance(element, NumberSpec) and element.dtype.kind == "f"
        if floats and (function is min or function is max):
            along = Layout(0, shape, tuple([int(each == axis) for each in range(len(shape))]))
            places = Array(windows.positions(along, recording.site))
            given = [Array(outputs[0]), places, math.inf if function is min else -math.inf]
            outputs = (Output(recording.map(_without_later_nans, given)),)
        reflector = Reflector()
        traced, results = combiner(reflector.spec(function), leaves(element), element, outputs)
        outputs = signs.fitted(recording, outputs, traced.dtypes)
        algorithm = scanning(traced, around(shape, axis, axis + 1))
        call = recording.call(traced, reflector)
        node = recording.node(shape, Collective(algorithm, outputs, call, verb="scans"))
        recording.settle(node)
        return arranged(element, operands.converted(recording, node, results))


def _without_later_nans(x: Any, position: int, loser: Any) -> Any:
    """Python's `min` and `max` keep a NaN that comes first, and pass over all others."""
    return type(x)(loser) if math.isnan(x) and position > 0 else x
