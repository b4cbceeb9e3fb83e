"""Typing the function of a reduction or a scan, which is given its own results on either side."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abreast.arrays.columns import Leaves, leaves, spec_of, with_leaves
from abreast.errors import TypingError, UnsupportedError
from abreast.frontend.tracing.specs import LiteralSpec, NumberSpec, Spec, TentativeTracer
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.values import PYTHON_TYPES, DType


class Combiner(NamedTuple):
    traced: Traced
    """The function, in dtypes that hold the first value, the elements and the results alike."""
    totals: Leaves
    """The types that the function's results have in Python."""
    working: Leaves


class _NoCommonType(Exception):
    """Raised when signed integers meet uint64, which NumPy would round to floats."""


@functools.lru_cache(maxsize=1024)
def combiner(function: Spec, first: Leaves, element: Spec) -> Combiner | None:
    """Type a function from its leftmost operand on. None if no one type holds all its values."""
    with contextlib.suppress(_NoCommonType):
        return _combiner(function, first, element)
    return None


def _combiner(function: Spec, first: Leaves, element: Spec) -> Combiner:
    elements = leaves(element)

    def arguments(*sides: Sequence[Spec]) -> tuple[Spec, ...]:
        return tuple(with_leaves(element, iter(side)) for side in sides)

    def returned(left: Sequence[Spec], right: Leaves) -> Leaves:
        results = leaves(
            spec_of(trace_call(function, arguments(left, right), (), TentativeTracer).result)
        )
        if len(results) != len(elements):
            cause = f"the function returns {len(results)} values, but takes {len(elements)} a side"
            raise TypingError(cause, remedy="Make it return what it takes.")
        return results

    # A Python number that is only passed on takes the type of the elements, as a literal would.
    ones = [LiteralSpec.of(PYTHON_TYPES[x.dtype.kind](1)) if x.weak else x for x in first]
    totals = returned(first, elements)
    with contextlib.suppress(UnsupportedError):
        totals = returned(ones, elements) if first != elements else totals
    while (later := tuple(map(_joined, totals, returned(totals, elements)))) != totals:
        totals = later
    working = tuple(map(_holding, map(_joined, totals, elements), first))
    while (later := tuple(map(_joined, working, returned(working, working)))) != working:
        working = later
    traced = trace_call(function, arguments(working, working), _dtypes(working), wraps=False)
    return Combiner(traced, totals, working)


def _dtypes(numbers: Leaves) -> tuple[DType, ...]:
    return tuple(number.dtype for number in numbers)


def _joined(a: NumberSpec, b: NumberSpec) -> NumberSpec:
    """The type of two numbers. Python's stay Python's, so that their integers never wrap."""
    if a.dtype.names or b.dtype.names:
        if a.dtype != b.dtype:
            cause = f"{a.dtype} and {b.dtype} cannot be combined"
            raise TypingError(cause, remedy="Start from, and return, a record like the elements.")
        return a
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.kind == "f" and {a.dtype.kind, b.dtype.kind} == {"i", "u"}:
        raise _NoCommonType
    return NumberSpec(dtype, a.weak and b.weak)


def _holding(number: NumberSpec, first: NumberSpec) -> NumberSpec:
    """A type that holds `first` too. A Python number needs room only for its kind, as in NumPy."""
    if not first.weak or number.dtype.names:
        return _joined(number._replace(weak=False), first)
    return number._replace(dtype=np.result_type(number.dtype, PYTHON_TYPES[first.dtype.kind]()))
