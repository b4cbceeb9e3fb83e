"""The `reduce` skeleton."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays import intake
from abreast.arrays.array import arranged
from abreast.arrays.graph import Collective, Output, Scalar, holding
from abreast.arrays.layouts import Shape
from abreast.arrays.recording import Recording
from abreast.arrays.skeletons import operands, signs
from abreast.arrays.skeletons.axes import Around, around, checked_axis, reduction
from abreast.arrays.skeletons.combiners import combiner
from abreast.arrays.structures import leaves
from abreast.capture.named_tuples import record_of
from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.reflection import Reflector
from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.values import DType
from abreast.errors import ShapeError, TypingError


def reduce(
    function: Callable[[Any, Any], Any], array: Any, initial: Any, axis: int | None = None
) -> Any:
    """Combine the elements of an array in order: all of them, or those along one axis.

    `function` must be associative, but need not be commutative. `initial` counts once, on the left.
    If `initial` is a tuple, so is `array`, and the function combines tuples. `array` may also be a
    generator expression, as for `fromiter`.
    """
    with Recording() as recording:
        grouped = isinstance(initial, tuple) and isinstance(array, list)
        outputs, element, shape = operands.take(recording, tuple(array) if grouped else array)
        starts = _numbers(initial)
        if len(starts) != len(outputs):
            cause = f"{len(outputs)} arrays cannot start from {len(starts)} initial values"
            raise ShapeError(cause, remedy="Give one for each array.")
        along = _around(axis, shape)
        is_extreme = function is min or function is max
        if is_extreme and along.length and isinstance(element, NumberSpec):
            starts = [_within_reach(function, starts[0], element.dtype)]
            if element.dtype.kind == "f" and starts[0] == starts[0]:
                function = _WITHOUT_NANS[function]
        element, reflector = _named_like(initial, element), Reflector()
        first = tuple(map(_spec_of, starts, leaves(element)))
        traced, results = combiner(reflector.spec(function), first, element, outputs, starts)
        if not math.prod(shape):
            return arranged(element, map(functools.partial(_filled, along.kept), starts, results))
        starts = [*map(signs.fitted_start, starts, traced.dtypes)]
        parts = [part for scalar in map(Scalar.of, starts, traced.dtypes) for part in scalar.parts]
        outputs = signs.fitted(recording, outputs, traced.dtypes)
        call = recording.call(traced, reflector)
        algorithm = reduction(traced, parts, along, commutes=function is operator.add)
        node = recording.node(along.kept, Collective(algorithm, outputs, call))
        recording.settle(node)
        return arranged(element, operands.converted(recording, node, results))


def _filled(shape: Shape, start: Any, dtype: DType) -> Output:
    return holding(np.full(shape, start, None if signs.overflows(start, dtype) else dtype))


def _least(a: Any, b: Any) -> Any:
    return b if (b < a) | (a != a) else a


def _greatest(a: Any, b: Any) -> Any:
    return b if (b > a) | (a != a) else a


_WITHOUT_NANS: dict[object, Callable[[Any, Any], Any]] = {min: _least, max: _greatest}
"""Python's `min` and `max` pass over every NaN but an initial one. Only so are they associative."""


def _around(axis: int | None, shape: Shape) -> Around:
    if axis is None:
        return around(shape, 0, len(shape))
    axis = checked_axis(axis, shape)
    return around(shape, axis, axis + 1)


def _numbers(initial: Any) -> list[Any]:
    if isinstance(initial, tuple):
        return [number for item in initial for number in _numbers(item)]
    if type(initial) in WEAK_DTYPES:
        return [initial]
    number = intake.as_numpy(initial)
    if number.shape or number.dtype.kind not in "biufcV":
        remedy = "Give a number or a record, or a tuple of them."
        raise TypingError(f"`initial` cannot be {initial!r}", remedy=remedy)
    return [number.astype(intake.device_dtype(number.dtype))[()]]


def _named_like(initial: Any, element: Spec) -> Spec:
    """Results stand on either side of the function, so elements take the fields of `initial`."""
    if not isinstance(initial, tuple):
        return element
    if not isinstance(element, TupleSpec):
        element = TupleSpec((element,))
    if len(initial) != len(element.items):
        cause = f"`initial` has {len(initial)} items, but an element has {len(element.items)}"
        raise ShapeError(cause, remedy="Nest the tuples of both in the same way.")
    record = record_of(initial) or element.record
    return TupleSpec(tuple(map(_named_like, initial, element.items)), record)


def _within_reach(extreme: object, start: Any, dtype: DType) -> Any:
    """A start that loses to every integer of a dtype, as `inf` does in `min`, acts as its limit."""
    if dtype.kind not in "iu" or type(start) not in (int, float):
        return start
    limits = np.iinfo(dtype)
    return min(start, limits.max) if extreme is min else max(start, limits.min)


def _spec_of(start: Any, element: NumberSpec) -> NumberSpec:
    """A Python int that the elements' dtype cannot hold, such as -1 for unsigned ones, is typed."""
    if type(start) not in WEAK_DTYPES:
        return NumberSpec(start.dtype)
    if type(start) is not int or element.dtype.kind not in "iu":
        return NumberSpec(WEAK_DTYPES[type(start)], weak=True)
    if (limits := np.iinfo(element.dtype)).min <= start <= limits.max:
        return NumberSpec(WEAK_DTYPES[int], weak=True)
    own = np.array(start).dtype
    if np.promote_types(own, element.dtype).kind not in "iu":
        cause = f"no integer type holds both the initial value {start} and every {element.dtype}"
        raise TypingError(cause, remedy=f"Start from a {element.dtype}, or from a float.")
    return NumberSpec(intake.device_dtype(own))
