"""The skeletons that compute each element on its own: `map`, `tabulate` and `map_rows`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays import intake
from abreast.arrays.graph import Elementwise, Output, Scalar, Shape
from abreast.arrays.recording import Recording
from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.reflection import Reflector
from abreast.capture.specs import ArraySpec, IndexSpec, NumberSpec, RowCallSpec
from abreast.errors import ConfigError, DTypeError, ShapeError, public
from abreast.ir.types import I64, U64


@public
def map(function: Callable[..., Any], /, *arrays: Any) -> Any:
    """Return the array of `function(x, y, ...)` for the elements of the arrays, broadcast together.

    If the function returns a tuple, the result is a tuple of arrays.
    """
    with Recording() as recording:
        if not arrays:
            raise ConfigError(
                "map needs an array", remedy="Give one for each of the function's parameters."
            )
        operands = tuple([as_operand(recording, array) for array in arrays])
        weak = (type(array) in WEAK_DTYPES for array in arrays)
        call = recording.call(function, tuple([NumberSpec(x.dtype, next(weak)) for x in operands]))
        shape = broadcast_shape([x.node.shape for x in operands if isinstance(x, Output)])
        return recording.finish(
            recording.node(shape, Elementwise(call, operands)), call.traced.result
        )


@public
def tabulate(function: Callable[..., Any], shape: int | Sequence[int], /) -> Any:
    """Return the array of `function(i, j, ...)` for every index of `shape`."""
    with Recording() as recording:
        space = _as_shape(shape)
        call = recording.call(function, (IndexSpec(),) * len(space))
        return recording.finish(
            recording.node(space, Elementwise(call, (), space)), call.traced.result
        )


@public
def map_rows(function: Callable[..., Any], matrix: Any, /) -> Any:
    """Return the array of `function(row)` for each row of a matrix, which it sees as a 1-D array."""
    with Recording() as recording:
        rows = recording.operand(matrix)
        shape, reflector = rows.node.shape, Reflector()
        if len(shape) < 2:
            raise ShapeError(
                f"map_rows needs a matrix, not shape {shape}", remedy="Use map for elements."
            )
        spec = RowCallSpec(reflector.spec(function), ArraySpec(rows.dtype, len(shape)))
        call = recording.reflected(spec, reflector.arguments, (IndexSpec(),))
        call = call._replace(captured=(*call.captured, rows, *shape))
        node = recording.node(shape[:1], Elementwise(call, (), shape[:1]))
        return recording.finish(node, call.traced.result)


def as_operand(recording: Recording, data: Any) -> Output | Scalar:
    """A number is passed as an argument, and a range is computed where it is used."""
    if type(data) is int and not I64.min <= data <= I64.max:
        if not 0 <= data <= U64.max:
            raise DTypeError(f"{data} does not fit in 64 bits", remedy="Convert it with float().")
        return Scalar.of(data, U64.dtype)
    if type(data) in WEAK_DTYPES:
        return Scalar.of(data, WEAK_DTYPES[type(data)])
    if isinstance(data, np.generic):
        return Scalar.of(data.item(), intake.device_dtype(data.dtype))
    return as_array_operand(recording, data)


def as_array_operand(recording: Recording, data: Any) -> Output:
    if not isinstance(data, range):
        return recording.operand(data)
    reflector, space = Reflector(), (len(data),)
    spec = RowCallSpec(reflector.spec(int), reflector.spec(data))
    call = recording.reflected(spec, reflector.arguments, (IndexSpec(),))
    return Output(recording.node(space, Elementwise(call, (), space)))


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"arrays of shapes {' and '.join(str(shape) for shape in shapes)} cannot be broadcast together",
            remedy="Counting from the last axis, their lengths must be equal or 1.",
        ) from None


def _as_shape(given: Any) -> Shape:
    try:
        shape = tuple(operator.index(n) for n in (given if np.iterable(given) else [given]))
    except TypeError:
        shape = (-1,)
    if any(length < 0 for length in shape):
        raise ShapeError(f"{given!r} is not a shape", remedy="Give whole numbers, none negative.")
    return shape
