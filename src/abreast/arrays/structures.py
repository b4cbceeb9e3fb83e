"""The specs of elements: numbers, and tuples of them at any depth."""

from __future__ import annotations

from collections.abc import Iterator

from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.values import Number, Record, Struct, Value

Leaves = tuple[NumberSpec, ...]


def spec_of(result: Value) -> Spec:
    """Of what a traced function returns."""
    if isinstance(result, tuple):
        record = result.kind if isinstance(result, Record) else None
        return TupleSpec(tuple(map(spec_of, result)), record)
    assert isinstance(result, Number | Struct)
    return NumberSpec(result.dtype, result.weak)


def leaves(element: Spec) -> Leaves:
    if isinstance(element, TupleSpec):
        return tuple([leaf for item in element.items for leaf in leaves(item)])
    assert isinstance(element, NumberSpec)
    return (element,)


def with_leaves(element: Spec, given: Iterator[NumberSpec]) -> Spec:
    if isinstance(element, TupleSpec):
        return element._replace(items=tuple([with_leaves(item, given) for item in element.items]))
    return next(given)
