"""The skeletons that compute each element on its own: `map`, `tabulate` and `map_rows`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array, finished
from abreast.arrays.recording import Recording, element_of
from abreast.arrays.skeletons import operands
from abreast.arrays.skeletons.native import entered_natively
from abreast.errors import ConfigError, ShapeError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.tracing import ArrayTracer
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


def tabulate(function: Callable[..., Any], shape: int | Sequence[int]) -> Any:
    """Return the array of `function(i, j, ...)` for every index of `shape`."""
    with Recording() as recording:
        reflector = Reflector()
        spec = reflector.spec(trapped(function))
        node = recording.tabulate(spec, reflector, _as_shape(shape), ArrayTracer)
        return _unpacked(finished(recording, node))


def map_rows(function: Callable[..., Any], matrix: Any) -> Any:
    """Return the array of `function(row)` for the items along an array's first axis."""
    with Recording() as recording:
        rows = Array(recording.array(matrix))
        if rows.ndim < 2:
            cause = f"map_rows needs a matrix, not an array of shape {rows.shape}"
            raise ShapeError(cause, remedy="Use map for single elements.")
        node = recording.map_items(trapped(function), rows, len(rows), ArrayTracer)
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
