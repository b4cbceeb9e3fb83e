"""Typing the function of a reduction or a scan, which is given its own results on either side."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.graph import Output
from abreast.arrays.skeletons import signs
from abreast.arrays.structures import Leaves, leaves, spec_of, with_leaves
from abreast.capture.specs import NumberSpec, Spec
from abreast.capture.tracing import Traced, trace_call
from abreast.capture.values import INT64, PYTHON_TYPES, UINT64, DType
from abreast.errors import TypingError


class Combiner(NamedTuple):
    traced: Traced
    """In dtypes that hold the first value, the elements and the results alike."""
    results: tuple[DType, ...]


def combiner(
    function: Spec,
    first: Leaves,
    element: Spec,
    outputs: Sequence[Output],
    starts: Sequence[Any] = (),
) -> Combiner:
    """`first` is the leftmost operand of all, which is arranged as an element is.

    Where `starts` or the elements overflow the integer type that was chosen, the other is taken.
    """
    chosen = _combiner(function, first, element, (False,) * len(first))
    given = itertools.zip_longest(starts, outputs, leaves(element), chosen.traced.dtypes)
    flips = tuple(
        signs.overflows(start, dtype) or signs.elements_overflow(output, leaf, dtype)
        for start, output, leaf, dtype in given
    )
    return _combiner(function, first, element, flips) if any(flips) else chosen


@functools.lru_cache(maxsize=1024)
def _combiner(function: Spec, first: Leaves, element: Spec, flips: tuple[bool, ...]) -> Combiner:
    elements = leaves(element)

    def arguments(*sides: Leaves) -> tuple[Spec, ...]:
        return tuple(with_leaves(element, iter(side)) for side in sides)

    def returned(left: Leaves, right: Leaves) -> Leaves:
        results = leaves(spec_of(trace_call(function, arguments(left, right)).result))
        if len(results) != len(elements):
            cause = f"the function returns {len(results)} values, but takes {len(elements)} a side"
            raise TypingError(cause, remedy="Make it return what it takes.")
        return results

    results = returned(first, elements)
    while True:
        working = tuple(map(_holding, map(_joined, results, elements), first))
        working = tuple(map(_flipped, working, flips))
        later = tuple(map(_joined, results, returned(working, working)))
        if later == results:
            both, into = arguments(working, working), _dtypes(working)
            return Combiner(trace_call(function, both, into, wraps=False), _dtypes(results))
        results = later


def _dtypes(numbers: Leaves) -> tuple[DType, ...]:
    return tuple(number.dtype for number in numbers)


def _joined(a: NumberSpec, b: NumberSpec) -> NumberSpec:
    """Python numbers stay what they are among themselves, so that their integers never wrap.

    NumPy would round signed integers and `uint64` to floats. Instead `a`, the function's result,
    decides, unless it is a Python int: then it can be checked to fit the other's type.
    """
    if a.dtype.names or b.dtype.names:
        if a.dtype != b.dtype:
            cause = f"{a.dtype} and {b.dtype} cannot be combined"
            raise TypingError(cause, remedy="Start from, and return, a record like the elements.")
        return a
    dtype = np.promote_types(a.dtype, b.dtype)
    if signs.clash(a.dtype, b.dtype):
        dtype = UINT64 if (b if a.weak else a).dtype == UINT64 else INT64
    return NumberSpec(dtype, a.weak and b.weak)


def _flipped(number: NumberSpec, flip: bool) -> NumberSpec:
    return number._replace(dtype=signs.OPPOSITE.get(number.dtype, number.dtype)) if flip else number


def _holding(number: NumberSpec, first: NumberSpec) -> NumberSpec:
    """A Python number needs room only for its kind, as in NumPy."""
    if not first.weak or number.dtype.names:
        return _joined(number._replace(weak=False), first)
    return number._replace(dtype=np.result_type(number.dtype, PYTHON_TYPES[first.dtype.kind]()))
