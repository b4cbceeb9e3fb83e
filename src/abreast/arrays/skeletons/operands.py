"""What skeletons take: arrays, Python's sequences, tuples of those, and generator expressions.

A function sees the elements as iterating would give them: those of a list, a `range` or `bytes` are
Python's numbers.
"""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays.columns import has_unions, spec_of
from abreast.arrays.memory.layouts import MAX_AXES
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import comprehensions
from abreast.errors import DTypeError, ShapeError, TypingError
from abreast.frontend.tracing import tables
from abreast.frontend.tracing.named_tuples import record_of
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.specs import NumberSpec, Spec, TupleSpec, UnionSpec
from abreast.frontend.tracing.values import INT64
from abreast.patterns.jobs import Shape
from abreast.patterns.strided_access import itself


def take(recording: Recording, data: object) -> Columns:
    """An operand's columns, one for each number of an element, with NumPy's types for a list."""
    is_empty = type(data) in (list, tuple) and not data
    return (
        recording.columns(data) if is_empty else promoted(recording, take_exactly(recording, data))
    )


def take_exactly(recording: Recording, data: object) -> Columns:
    if isinstance(data, types.GeneratorType):
        return comprehensions.record(recording, data, None)
    if not isinstance(data, tuple) or all(map(_is_number, data)):
        if (sequence := of_sequence(data)) is None:
            return recording.columns(data)
        outputs = tuple(map(recording.array, sequence[0]))
        return Columns(outputs, sequence[1], outputs[0].node.shape)
    parts = [take_exactly(recording, item) for item in data]
    if len(shapes := {part.shape for part in parts}) != 1:
        cause = f"arrays of shapes {sorted(shapes)} cannot be taken together"
        raise ShapeError(cause, remedy="Give arrays of one shape.")
    element = TupleSpec(tuple(part.element for part in parts), record_of(data))
    return Columns(tuple(x for part in parts for x in part.outputs), element, shapes.pop())


def promoted(recording: Recording, columns: Columns) -> Columns:
    if not has_unions(columns.element):
        return columns
    node = recording.elementwise(itself, columns.outputs, (columns.element,), columns.shape)
    assert recording.newest.call is not None
    return Columns(tuple(node.outputs), spec_of(recording.newest.call.traced.result), columns.shape)


def of_sequence(data: Any) -> tuple[tuple[object, ...], Spec] | None:
    """The arrays that hold one of Python's sequences, and the element that they make."""
    if type(data) is range:
        return (data,), NumberSpec(INT64, weak=True)
    if type(data) in tables.BUFFERS and (table := tables.as_table(data)):
        return (data,), NumberSpec(table.data.dtype, weak=True)
    if type(data) in (list, tuple) and not data:
        return (np.empty(0, INT64),), NumberSpec(INT64, weak=True)
    if not (isinstance(data, list | tuple) and (flat := _flattened(data))):
        return None
    items, shape = flat
    if (mixture := tables.as_mixture(items)) is None:
        if int in set(map(type, items)):
            cause = (
                "no type of 64 bits holds all the integers of this list, or it has other objects"
            )
            raise DTypeError(cause, remedy="Convert its items, as with float() or int().")
        return None
    specs = [NumberSpec(table.data.dtype, table.weak) for table in mixture.options]
    arrays = [table.data.reshape(shape) for table in mixture.options]
    if len(specs) == 1:
        return (*arrays,), specs[0]
    return (mixture.chosen.reshape(shape), *arrays), UnionSpec(tuple(specs))


def _flattened(data: Sequence[Any]) -> tuple[Sequence[Any], Shape] | None:
    """The items and the shape of nested rows. None if there are none, or ragged rows or arrays."""
    items, shape = data, [len(data)]
    while items and isinstance(items[0], list | tuple | range) and len(shape) <= MAX_AXES:
        are_rows = all(isinstance(row, list | tuple | range) for row in items)
        if not are_rows or len(set(map(len, items))) > 1:
            return None
        items, shape = [*itertools.chain.from_iterable(items)], [*shape, len(items[0])]
    is_flat = items and not any(hasattr(kind, "__len__") for kind in set(map(type, items)))
    return (items, tuple(shape)) if is_flat else None


def _is_number(data: object) -> bool:
    return type(data) in WEAK_DTYPES or isinstance(data, np.number | np.bool_)


def checked_axis(axis: Any, shape: Shape) -> int:
    """The user's axis, counted from 0."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypingError(f"`axis` cannot be {axis!r}", remedy="Give one integer.")
    if not -len(shape) <= (index := operator.index(axis)) < len(shape):
        remedy = "Count axes from 0, or from -1 for the last." if shape else "Give it a dimension."
        raise ShapeError(f"an array of shape {shape} has no axis {index}", remedy=remedy)
    return index % len(shape)
