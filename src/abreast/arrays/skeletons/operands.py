"""What `reduce`, `scan` and `filter` take: arrays, tuples of them, and generator expressions."""

from __future__ import annotations

import types
from collections.abc import Iterator, Sequence

from abreast.arrays.graph import Node, Output
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import comprehensions, signs
from abreast.capture.named_tuples import record_of
from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.values import INT64, DType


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


def converted(recording: Recording, node: Node, dtypes: Sequence[DType]) -> Iterator[Output]:
    """A scan's first result is an element, which need not fit the type of the others."""
    for position, dtype in enumerate(dtypes):
        yield signs.converted(recording, Output(node, position), dtype)
