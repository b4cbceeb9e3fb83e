"""The specs of elements: numbers, and tuples of them at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from abreast.arrays.array import assembled
from abreast.arrays.graph import Output
from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.values import Number, Record, Value

Leaves = tuple[NumberSpec, ...]


def spec_of(result: Value) -> Spec:
    """Of what a traced function returns."""
    if isinstance(result, tuple):
        record = result.kind if isinstance(result, Record) else None
        return TupleSpec(tuple(map(spec_of, result)), record)
    assert isinstance(result, Number)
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


def arranged(element: Spec, outputs: Iterator[Output]) -> Any:
    """As `assembled`, but a `NamedTuple` of numbers becomes one of arrays."""
    if isinstance(element, TupleSpec) and (make := getattr(element.record, "_make", None)):
        return make([arranged(item, outputs) for item in element.items])
    return assembled(element, outputs)
