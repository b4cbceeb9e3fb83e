"""The `reduce` skeleton."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from abreast.arrays import execution, intake
from abreast.arrays.array import Array, arranged
from abreast.arrays.graph import Collective, Node, Output, Scalar, holding
from abreast.arrays.layouts import Shape
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import folding, in_order, operands
from abreast.arrays.skeletons.associativity import is_speculative, settled_type
from abreast.arrays.skeletons.axes import Around, around, checked_axis, reduction
from abreast.arrays.skeletons.regrouping import REMARK, regrouped
from abreast.arrays.structures import leaves
from abreast.capture.named_tuples import record_of
from abreast.capture.numbers import WEAK_DTYPES, dtype_of
from abreast.capture.reflection import Reflector
from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.values import DType, Known
from abreast.errors import ShapeError, TypingError
from abreast.runtime.floating_point import trapped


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
        initial = _checked(initial)
        columns = operands.take_exactly(recording, _as_columns(array, initial))
        columns = columns._replace(element=_named_like(initial, columns.element))
        along = _around(axis, columns.shape)
        run = functools.partial(_reduced, recording, function, columns, along, associative)
        if math.prod(columns.shape) and (limits := _integer_limits(function, columns, initial)):
            result = run(_with_numbers(initial, limits))
            totals = _numbers(result)
            if not any((totals[place] == limit).any() for place, limit in limits.items()):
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
    starts = (holding(np.full(along.kept, start)) for start in _numbers(initial))
    return arranged(_type_of(initial, columns.element), starts)


def _integer_limits(function: object, columns: Columns, initial: Any) -> dict[int, Any]:
    """By their places, stand-ins for the infinities that integers are only compared with.

    The totals then need not be floats, which would round them. One that is still its stand-in at
    the end may have been meant to stay infinite.
    """
    starts = _numbers(initial)
    places = [i for i, x in enumerate(starts) if type(x) is float and math.isinf(x)]
    if not places or (function in (min, max) and not isinstance(initial, tuple)):
        return {}
    first = _type_of(initial, columns.element)
    total = settled_type(Reflector().spec(function), first, columns.element)
    limits = {}
    for place, leaf in enumerate(leaves(total) if total else ()):
        if place in places and leaf.dtype.kind in "iu":
            limit = folding.limits(leaf.dtype)[starts[place] > 0]
            limits[place] = limit.item() if leaf.weak else limit
    return limits


def _with_numbers(initial: Any, changes: dict[int, Any]) -> Any:
    numbers = (changes.get(place, x) for place, x in enumerate(_numbers(initial)))

    def rebuilt(part: Any) -> Any:
        if not isinstance(part, tuple):
            return next(numbers)
        return getattr(record_of(part), "_make", tuple)(map(rebuilt, part))

    return rebuilt(initial)


def _in_parallel(
    recording: Recording,
    function: Callable[[Any, Any], Any],
    columns: Columns,
    along: Around,
    initial: Any,
    associative: bool,
) -> Any:
    """None if it cannot be done so."""
    element, is_extreme = columns.element, function is min or function is max
    if is_extreme and along.length and isinstance(element, NumberSpec):
        initial = _within_reach(function, initial, element.dtype)
        if element.dtype.kind == "f" and initial == initial:
            function, associative = _WITHOUT_NANS[function], True
    first, starts = _type_of(initial, element), _numbers(initial)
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
    """From the types that hold the elements too, to those of the function's results."""
    for position, dtype in enumerate(dtypes):
        output = Output(node, position)
        yield (
            output if output.dtype == dtype else Output(recording.map(dtype.type, [Array(output)]))
        )


def _as_columns(array: Any, initial: Any) -> Any:
    """With a tuple for a total, a list has either the arrays or the tuples of their elements."""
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
"""Python's `min` and `max` pass over every NaN but an initial one. Only so are they associative."""


def _around(axis: int | None, shape: Shape) -> Around:
    if axis is None:
        return around(shape, 0, len(shape))
    axis = checked_axis(axis, shape)
    return around(shape, axis, axis + 1)


def _checked(initial: Any) -> Any:
    if isinstance(initial, tuple):
        return getattr(record_of(initial), "_make", tuple)(map(_checked, initial))
    if type(initial) in WEAK_DTYPES:
        return initial
    number = intake.as_numpy(initial)
    if number.shape or number.dtype.kind not in "biufcV":
        remedy = "Give a number or a record, or a tuple of them."
        raise TypingError(f"`initial` cannot be {initial!r}", remedy=remedy)
    return number.astype(intake.device_dtype(number.dtype))[()]


def _numbers(initial: Any) -> list[Any]:
    if isinstance(initial, tuple):
        return [number for item in initial for number in _numbers(item)]
    return [initial]


def _named_like(initial: Any, element: Spec) -> Spec:
    """Where results may stand on either side of the function, elements take `initial`'s fields."""
    if not (isinstance(initial, tuple) and isinstance(element, TupleSpec)):
        return element
    if len(initial) != len(element.items):
        return element
    record = record_of(initial) or element.record
    return TupleSpec(tuple(map(_named_like, initial, element.items)), record)


def _type_of(initial: Any, element: Spec | None) -> Spec:
    if not isinstance(initial, tuple):
        return _spec_of(initial, element)
    items = element.items if isinstance(element, TupleSpec) else ()
    matches = items if len(items) == len(initial) else [None] * len(initial)
    return TupleSpec(tuple(map(_type_of, initial, matches)), record_of(initial))


def _within_reach(extreme: object, start: Any, dtype: DType) -> Any:
    """A start that loses to every integer of a dtype, as `inf` does in `min`, acts as its limit."""
    if dtype.kind not in "iu" or type(start) not in (int, float):
        return start
    limits = np.iinfo(dtype)
    return min(start, limits.max) if extreme is min else max(start, limits.min)


def _spec_of(start: Any, element: Spec | None) -> NumberSpec:
    """A Python int that the elements' dtype cannot hold, such as -1 for unsigned ones, is typed."""
    if type(start) not in WEAK_DTYPES:
        return NumberSpec(start.dtype)
    is_typed = isinstance(element, NumberSpec) and not element.weak and element.dtype.kind in "iu"
    if type(start) is not int or not is_typed:
        return NumberSpec(dtype_of(Known(start)), weak=True)
    assert isinstance(element, NumberSpec)
    if (limits := np.iinfo(element.dtype)).min <= start <= limits.max:
        return NumberSpec(WEAK_DTYPES[int], weak=True)
    own = np.array(start).dtype
    if np.promote_types(own, element.dtype).kind not in "iu":
        cause = f"no integer type holds both the initial value {start} and every {element.dtype}"
        raise TypingError(cause, remedy=f"Start from a {element.dtype}, or from a float.")
    return NumberSpec(intake.device_dtype(own))
