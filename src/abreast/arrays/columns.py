"""Elements that are numbers or nested tuples: their specs, and the arrays that hold them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from abreast.arrays.array import Array
from abreast.arrays.graph import Collective, Node, Output, Ready
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.running import execution
from abreast.frontend.tracing import flow, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.specs import NumberSpec, Spec, TupleSpec, UnionSpec
from abreast.frontend.tracing.values import Number, Record, Struct, Value
from abreast.patterns.filter import COMPACTION

Leaves = tuple[NumberSpec, ...]


def spec_of(result: Value) -> Spec:
    """The spec of what a traced function returns."""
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
    """How an element's tuples are nested."""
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


def finished(recording: Recording, node: Node) -> Any:
    """The newest node's arrays, arranged in tuples as its function's results are."""
    assert recording.newest.call is not None
    structure = recording.newest.call.traced.result
    recording.settle(node)
    if not isinstance(structure, tuple):
        return Array(Output(node))
    return arranged(spec_of(structure), iter(node.outputs))


def arranged(element: Spec, outputs: Iterator[Output]) -> Any:
    """Arrays in the tuples that one element has: the inverse of `operands.take`."""
    if not isinstance(element, TupleSpec):
        return Array(next(outputs))
    return getattr(element.record, "_make", tuple)([arranged(x, outputs) for x in element.items])


def selected(recording: Recording, elements: Columns, flags: Output) -> Columns:
    """The elements whose flags are true. It runs at once, since their number is the shape."""
    dtypes = tuple([output.dtype for output in elements.outputs])
    recipe = Collective(COMPACTION, (*elements.outputs, flags), verb="filters")
    at_most = recording.node(elements.shape, recipe, dtypes)
    buffers = tuple(map(execution.read, at_most.outputs))
    node = Node((buffers[0].size,), dtypes, Ready(buffers))
    return Columns(tuple(node.outputs), elements.element, node.shape)
