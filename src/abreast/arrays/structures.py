"""The specs of elements: numbers, and tuples of them at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from abreast.frontend.tracing import flow, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.specs import NumberSpec, Spec, TupleSpec, UnionSpec
from abreast.frontend.tracing.values import Number, Record, Struct, Value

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


def shape_of(element: Spec) -> tuple[Any, ...] | None:
    """How its tuples are nested."""
    return tuple(map(shape_of, element.items)) if isinstance(element, TupleSpec) else None


def has_unions(element: Spec) -> bool:
    if isinstance(element, TupleSpec):
        return any(map(has_unions, element.items))
    return isinstance(element, UnionSpec)


def assembled(ctx: Context, element: Spec, stored: Iterator[Number | Struct]) -> Value:
    """What a function sees of the numbers that are stored for an element."""
    if isinstance(element, TupleSpec):
        items = [assembled(ctx, item, stored) for item in element.items]
        return Record(element.record, items) if element.record else tuple(items)
    if isinstance(element, UnionSpec):
        (chosen,) = next(stored).parts
        return flow.pick(ctx, [assembled(ctx, each, stored) for each in element.options], chosen)
    assert isinstance(element, NumberSpec)
    return views.as_python(ctx, next(stored)) if element.weak else next(stored)


def with_leaves(element: Spec, given: Iterator[Spec]) -> Spec:
    if isinstance(element, TupleSpec):
        return element._replace(items=tuple([with_leaves(item, given) for item in element.items]))
    return next(given)
