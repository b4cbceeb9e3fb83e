"""What `reduce`, `scan` and `filter` take: arrays, tuples of them, and generator expressions."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Node, Output
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import comprehensions
from abreast.arrays.structures import leaves
from abreast.capture.named_tuples import record_of
from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.values import INT64, UINT64, DType


def take(recording: Recording, data: object) -> Columns:
    """A function sees the items of a range or a generator as Python would give them."""
    if isinstance(data, types.GeneratorType):
        return comprehensions.record(recording, data, None)
    columns = recording.columns(data)
    return columns._replace(element=_as_python_gives(columns.element, data))


def _as_python_gives(element: Spec, data: object) -> Spec:
    if isinstance(data, range):
        return NumberSpec(INT64, weak=True)
    if isinstance(data, tuple) and isinstance(element, TupleSpec):
        return TupleSpec(tuple(map(_as_python_gives, element.items, data)), record_of(data))
    return element


def fitted(
    recording: Recording, outputs: Sequence[Output], element: Spec, dtypes: Sequence[DType]
) -> tuple[Output, ...]:
    """A pattern casts its elements to `dtypes` as NumPy does, but Python's ints must not wrap."""
    return tuple(
        _as(recording, output, dtype) if leaf.weak and (output.dtype, dtype) in _CHECKED else output
        for output, leaf, dtype in zip(outputs, leaves(element), dtypes, strict=True)
    )


def converted(recording: Recording, node: Node, dtypes: Sequence[DType]) -> Iterator[Output]:
    """A scan's first result is an element, which need not fit the type of the others."""
    return (_as(recording, Output(node, position), dtype) for position, dtype in enumerate(dtypes))


def _as(recording: Recording, output: Output, dtype: DType) -> Output:
    if output.dtype == dtype:
        return output
    return Output(recording.map(_CHECKED.get((output.dtype, dtype), dtype.type), [Array(output)]))


def _unsigned(x: np.int64) -> np.uint64:
    return np.uint64(int(x))


_CHECKED: dict[object, Callable[[Any], Any]] = {(UINT64, INT64): int, (INT64, UINT64): _unsigned}
