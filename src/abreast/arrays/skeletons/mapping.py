"""The skeletons that take each element on its own: `map`, `tabulate`, `map_rows` and `filter`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.columns import arranged, finished, selected
from abreast.arrays.graph import Elementwise, Output
from abreast.arrays.recording import Recording, element_of
from abreast.arrays.skeletons import operands
from abreast.arrays.skeletons.native import entered_natively
from abreast.errors import ConfigError, ShapeError, TypingError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.tracing import ArrayTracer, trace_call
from abreast.frontend.tracing.values import BOOL_, describe
from abreast.patterns.jobs import Shape
from abreast.runtime.floating_point import trapped


@entered_natively
def map(function: Callable[..., Any], /, *arrays: Any) -> Any:
    """Return the array of `function(x, y, ...)` for the elements of the arrays, broadcast together.

    If the function returns a tuple, the result is a tuple of arrays. If it returns a small array,
    the result has that array's axes last.
    """
    with Recording() as recording:
        if not arrays:
            remedy = "Give one for each of the function's parameters."
            raise ConfigError("map needs an array", remedy=remedy)
        given: list[Any] = []
        elements = []
        for array in arrays:
            parts, element = operands.of_sequence(array) or ((array,), None)
            given += [recording.number_or_array(part) for part in parts]
            elements.append(element or element_of(given[-1]))
        shape, columns = recording.broadcast(given)
        node = recording.elementwise(trapped(function), columns, (*elements,), shape, ArrayTracer)
        return _unpacked(finished(recording, node))


@entered_natively
def tabulate(function: Callable[..., Any], shape: int | Sequence[int]) -> Any:
    """Return the array of `function(i, j, ...)` for every index of `shape`."""
    with Recording() as recording:
        node = recording.tabulate(trapped(function), _as_shape(shape), ArrayTracer)
        return _unpacked(finished(recording, node))


def map_rows(function: Callable[..., Any], matrix: Any) -> Any:
    """Return the array of `function(row)` for the items along an array's first axis."""
    with Recording() as recording:
        rows = Array(recording.array(matrix))
        if rows.ndim < 2:
            cause = f"map_rows needs a matrix, not an array of shape {rows.shape}"
            raise ShapeError(cause, remedy="Use map for single elements.")
        node = recording.map_items(trapped(function), rows, ArrayTracer)
        return _unpacked(finished(recording, node))


def _unpacked(results: Any) -> Any:
    """The results, with the axes of any array that the function returned after their own."""
    if isinstance(results, tuple):
        return getattr(results, "_make", tuple)([_unpacked(each) for each in results])
    return results[ArrayTracer.FIELD] if results.dtype.names == (ArrayTracer.FIELD,) else results


def _as_shape(given: Any) -> Shape:
    try:
        shape = tuple(operator.index(n) for n in (given if np.iterable(given) else [given]))
    except TypeError:
        shape = (-1,)
    if any(length < 0 for length in shape):
        raise ShapeError(f"{given!r} is not a shape", remedy="Give whole numbers, none negative.")
    return shape


def filter(predicate: Callable[[Any], Any] | None, array: Any) -> Any:
    """Return the flat array of the elements for which `predicate` is true, in order.

    `array` may be a tuple of arrays, whose elements the predicate sees as tuples, or a generator
    expression. The length depends on the elements, so they are computed by the call itself.
    """
    with Recording() as recording:
        elements, reflector = operands.take_exactly(recording, array), Reflector()
        function = reflector.spec(bool if predicate is None else trapped(predicate))
        trace = functools.partial(
            trace_call, function, (elements.element,), values=reflector.arguments
        )
        if isinstance(result := trace().result, tuple):
            cause = f"the predicate returns a {describe(result)}, which is always true"
            raise TypingError(cause, remedy="Return one condition, joined with `and` or `or`.")
        call = recording.call(trace((BOOL_,)), reflector)
        flags = recording.node(elements.shape, Elementwise(call, elements.outputs))
        kept = selected(recording, operands.promoted(recording, elements), Output(flags))
        return arranged(kept.element, iter(kept.outputs))
