"""Encoding a site's element as columns of numbers, and boxing those as Python's objects."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.device import HostArray
from abreast.frontend.prelude.exact_functions import NaN
from abreast.frontend.tracing import numbers
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.expressions import Expressions
from abreast.frontend.tracing.specs import NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.values import (
    Number,
    Record,
    SomeTuple,
    UnionValue,
    Value,
    describe,
    python_type,
    tuple_like,
)
from abreast.ir import ops
from abreast.regions.offloading import packing


class _Listed:
    """Marks the items of a list."""


class _Mixed:
    """Marks a choice, and the numbers of different types that it is made among."""


class Boxable(NamedTuple):
    """Encodes an element so that `boxed` can make exactly what Python would have."""

    def encode(self, scope: Expressions, element: ast.expr) -> Value:
        return packing.packed(scope, element) or _marked(
            scope.ctx, scope.evaluate(element), element
        )


def _marked(ctx: Context, value: Value, written: ast.expr | None = None) -> Value:
    if isinstance(value, UnionValue):
        return Record(_Mixed, (Number((value.chosen,)), *(_marked(ctx, x) for x in value.options)))
    if isinstance(value, tuple) and value:
        if python_type(value) is SomeTuple:
            ctx.unsupported(f"its elements are a {describe(value)}", "")
        if python_type(value) is list and not isinstance(written, ast.List | ast.ListComp):
            ctx.unsupported("a list that is not written in the element might be shared", "")
        parts = getattr(written, "elts", [])
        if len(parts) != len(value) or any(isinstance(part, ast.Starred) for part in parts):
            parts = [None] * len(value)
        items = [_marked(ctx, *pair) for pair in zip(value, parts, strict=True)]
        return Record(_Listed, items) if python_type(value) is list else tuple_like(value, items)
    if not numbers.is_number(ctx.usable(value)):
        ctx.unsupported(f"its elements are not numbers: {describe(value)}", "")
    number = numbers.number(ctx, value)
    for part in number.parts:
        if part.type.is_float:
            ctx.require(ctx.apply(ops.EQUAL, part, part), NaN, "")
    return number


def boxed(element: Spec, columns: Iterator[HostArray]) -> list[Any]:
    if isinstance(element, NumberSpec):
        return _numbers(element, next(columns))
    assert isinstance(element, TupleSpec)
    if element.record is _Mixed:
        return _mixed(element.items[1:], next(columns), columns)
    rows = zip(*[boxed(item, columns) for item in element.items], strict=True)
    if element.record is None:
        return list(rows)
    return list(map(getattr(element.record, "_make", list), rows))


def _numbers(element: NumberSpec, column: HostArray) -> list[Any]:
    if column.dtype.names:
        column = column.view(f"V{column.itemsize}")
    items: list[Any] = column.tolist() if element.weak or element.dtype.names else list(column)
    return items


def _mixed(options: tuple[Spec, ...], chosen: HostArray, columns: Iterator[HostArray]) -> list[Any]:
    places, groups = [], []
    for number, option in enumerate(options):
        places.append(np.flatnonzero(chosen == number))
        groups.append(boxed(option, iter([next(columns)[places[-1]]])))
    if whole := [group for group in groups if len(group) == len(chosen)]:
        return whole[0]
    objects = np.empty(len(chosen), object)
    for place, group in zip(places, groups, strict=True):
        objects[place] = np.fromiter(group, object, len(group))
    items: list[Any] = objects.tolist()
    return items
