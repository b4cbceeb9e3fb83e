"""The initial value of a reduction: a number or nested tuples of them, and its type."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from abreast.arrays.columns import leaves
from abreast.arrays.memory import intake
from abreast.arrays.recording import Columns
from abreast.arrays.skeletons.terms import settled_type
from abreast.errors import TypingError
from abreast.frontend.tracing.named_tuples import record_of
from abreast.frontend.tracing.numbers import WEAK_DTYPES, dtype_of
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.values import DType, Known, limits


def checked(initial: Any) -> Any:
    if isinstance(initial, tuple):
        return getattr(record_of(initial), "_make", tuple)(map(checked, initial))
    if type(initial) in WEAK_DTYPES:
        return initial
    number = intake.as_numpy(initial)
    if number.shape or number.dtype.kind not in "biufcV":
        remedy = "Give a number or a record, or a tuple of them."
        raise TypingError(f"`initial` cannot be {initial!r}", remedy=remedy)
    return number.astype(intake.device_dtype(number.dtype))[()]


def numbers_of(initial: Any) -> list[Any]:
    if isinstance(initial, tuple):
        return [number for item in initial for number in numbers_of(item)]
    return [initial]


def with_numbers(initial: Any, changes: dict[int, Any]) -> Any:
    numbers = (changes.get(place, x) for place, x in enumerate(numbers_of(initial)))

    def rebuilt(part: Any) -> Any:
        if not isinstance(part, tuple):
            return next(numbers)
        return getattr(record_of(part), "_make", tuple)(map(rebuilt, part))

    return rebuilt(initial)


def named_like(initial: Any, element: Spec) -> Spec:
    """An element with `initial`'s fields, since results may stand on either side of a function."""
    if not (isinstance(initial, tuple) and isinstance(element, TupleSpec)):
        return element
    if len(initial) != len(element.items):
        return element
    record = record_of(initial) or element.record
    return TupleSpec(tuple(map(named_like, initial, element.items)), record)


def type_of(initial: Any, element: Spec | None) -> Spec:
    if not isinstance(initial, tuple):
        return _spec_of(initial, element)
    items = element.items if isinstance(element, TupleSpec) else ()
    matches = items if len(items) == len(initial) else [None] * len(initial)
    return TupleSpec(tuple(map(type_of, initial, matches)), record_of(initial))


def _spec_of(start: Any, element: Spec | None) -> NumberSpec:
    """A start's type. A Python int that the elements cannot hold, such as -1, gets a dtype."""
    if type(start) not in WEAK_DTYPES:
        return NumberSpec(start.dtype)
    if not (
        type(start) is int
        and isinstance(element, NumberSpec)
        and not element.weak
        and element.dtype.kind in "iu"
    ):
        return NumberSpec(dtype_of(Known(start)), weak=True)
    if (limits := np.iinfo(element.dtype)).min <= start <= limits.max:
        return NumberSpec(WEAK_DTYPES[int], weak=True)
    own = np.array(start).dtype
    if np.promote_types(own, element.dtype).kind not in "iu":
        cause = f"no integer type holds both the initial value {start} and every {element.dtype}"
        raise TypingError(cause, remedy=f"Start from a {element.dtype}, or from a float.")
    return NumberSpec(intake.device_dtype(own))


def within_reach(extreme: object, start: Any, dtype: DType) -> Any:
    """A start, or a dtype's limit if it loses to all its integers, as `inf` does in `min`."""
    if dtype.kind not in "iu" or type(start) not in (int, float):
        return start
    limits = np.iinfo(dtype)
    return min(start, limits.max) if extreme is min else max(start, limits.min)


def integer_limits(function: object, columns: Columns, initial: Any) -> dict[int, Any]:
    """Stand-ins, by their places, for the infinities that integers are only compared with.

    The totals then need not be floats, which would round them. One that is still its stand-in at
    the end may have been meant to stay infinite.
    """
    starts = numbers_of(initial)
    places = [i for i, x in enumerate(starts) if type(x) is float and math.isinf(x)]
    is_extreme = function in (min, max) and not isinstance(initial, tuple)
    if not places or is_extreme or not math.prod(columns.shape):
        return {}
    first = type_of(initial, columns.element)
    total = settled_type(Reflector().spec(function), first, columns.element)
    bounds = {}
    for place, leaf in enumerate(leaves(total) if total else ()):
        if place in places and leaf.dtype.kind in "iu":
            limit = limits(leaf.dtype)[starts[place] > 0]
            bounds[place] = limit.item() if leaf.weak else limit
    return bounds
