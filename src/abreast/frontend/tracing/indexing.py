"""Subscripts, with Python's negative indices and slices, and an `IndexError` past either end."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from abreast.frontend.prelude import integers
from abreast.frontend.tracing import flow, numbers, operators, sequences, unions, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    Computed,
    Known,
    Number,
    Record,
    Series,
    Struct,
    UnionValue,
    Value,
    View,
    ZeroDArray,
    describe,
    python_number,
    python_type,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64


def make_slice(start: Value, stop: Value, step: Value) -> Value:
    return Record(slice, (start, stop, step))


def subscript(ctx: Context, container: Value, index: Value) -> Value:
    match container, index:
        case Struct() | View(containers=()), Known(str(name)):
            return views.field(ctx, container, name)
        case _ if views.is_record(container):
            return subscript(ctx, views.as_tuple(ctx, container), index)
        case View(containers=()) | Computed(), _ if _is_numpys(container, index):
            return ctx.numpy.call(ctx, operator.getitem, [container, index], {})
        case View() as view, _:
            return _visit(ctx, view, _indices(view, index), functools.partial(views.read, ctx))
        case Number(weak=False), ():
            return container
        case ZeroDArray(element), () | Known(types.EllipsisType()):
            return container if index else views.load(ctx, element)
        case UnionValue(), _:
            return unions.by_option(ctx, lambda option: subscript(ctx, option, index), container)
        case Known(dict()), Known():
            return operators.fold(ctx, operator.getitem, (container, index))
        case tuple(), _ if _is_slice(index):
            items = container[_known_slice(ctx, index)]
            return Record(list, items) if python_type(container) is list else items
        case tuple(), Known(int(position)):
            if not -len(container) <= position < len(container):
                ctx.fail(IndexError, f"index {position} is out of range for {len(container)} items")
            return container[position]
        case Series(kind), _ if kind in sequences.ITERATORS:
            ctx.mistyped(f"{describe(container)} is not subscriptable")
    series = sequences.as_series(ctx, container)
    if _is_slice(index):
        start, step, length = _slice_bounds(ctx, index, series.length)

        def item(i: ir.Value) -> Value:
            return series.item(ctx.apply(ops.ADD, start, ctx.apply(ops.MULTIPLY, i, step)))

        return Series(series.kind, length, item)
    return series.item(wrapped(ctx, numbers.integer(ctx, index, "an index"), series.length, 0))


def assign_item(ctx: Context, container: Value, index: Value, value: Value) -> None:
    if isinstance(container, View) and views.is_record(container):
        _assign_field(ctx, container, index, value)
    elif sequences.is_array(container) and _is_numpys(container, index):
        ctx.numpy.call(ctx, operator.setitem, [writable(ctx, container), index, value], {})
    else:
        update(ctx, container, index, functools.partial(_fill, ctx, value))


def _is_numpys(array: Value, index: Value) -> bool:
    """Whether more is needed than integers and slices of memory, which records have too."""
    entries = index if type(index) is tuple else (index,)
    kinds = {python_type(x) for x in entries if not isinstance(x, ZeroDArray)}
    is_basic = kinds.isdisjoint((list, np.ndarray, types.EllipsisType, types.NoneType))
    return not (isinstance(array, View) and is_basic)


def _fill(ctx: Context, value: Value, part: View) -> Value:
    is_fields = part.dtype.names and isinstance(value, tuple) and python_type(value) is not list
    if not part.shape:
        views.write(ctx, part, value)
    elif is_fields or numbers.is_scalar(value) or views.is_record(value):
        element = views.convert(ctx, value, part.dtype)
        places = Series(list, part.shape[0], lambda i: views.locate(ctx, part, [i]))
        sequences.fold(ctx, places, (), lambda place, _: _fill(ctx, element, place))  # type: ignore[arg-type]
    elif part.dtype.names:
        _copy_records(ctx, value, part)
    else:
        ctx.numpy.call(ctx, operator.setitem, [part, Known(...), value], {})
    return ()


def _copy_records(ctx: Context, value: Value, row: View) -> None:
    """Assign a row of records, reading all before writing any, since the two may overlap."""
    length, *inner = row.shape
    if isinstance(length, ir.Var) and not inner:
        ctx.need_constant(length)
    if inner or isinstance(length, ir.Var) or length.value > sequences.MAX_UNROLLED:
        ctx.unsupported(
            f"only a whole row, of up to {sequences.MAX_UNROLLED} records, is assigned at once",
            "Assign the elements in a loop.",
        )
    items = [views.convert(ctx, x, row.dtype) for x in views.spread(ctx, value, length.value)]
    for i, item in enumerate(items):
        views.write(ctx, views.locate(ctx, row, [ir.Const(i, I64)]), item)


def _assign_field(ctx: Context, record: View, index: Value, value: Value) -> None:
    names, key = record.dtype.names or (), index.value if isinstance(index, Known) else None
    if type(key) is int and -len(names) <= key < len(names):
        key = names[key]
    if not isinstance(key, str):
        ctx.mistyped(f"{describe(index)} selects no field to write", "Name the field.")
    field = views.field_view(ctx, record, key)
    # As the one field of a record of its own, an array is filled like anything else.
    alone = np.dtype([(key, record.dtype[key])])
    views.write(ctx, replace(field, dtype=alone, shape=(), strides=()), (value,))


def update(ctx: Context, container: Value, index: Value, write: Callable[[View], Value]) -> Value:
    """`write` the part of an array that an index selects."""
    match container, index:
        case ZeroDArray(element), () | Known(types.EllipsisType()) if element.writable:
            return write(element)
        case ZeroDArray(element), _ if element.writable:
            ctx.mistyped("a 0-D array has no axis to index", "Write `array[()]`.")
    view = writable(ctx, container)
    return _visit(ctx, view, _indices(view, index), write)


def writable(ctx: Context, container: Value) -> View:
    """The memory of an array that is about to be written to."""
    array = container.element if isinstance(container, ZeroDArray) else container
    if isinstance(array, View) and array.writable:
        return array
    if isinstance(array, Computed):
        ctx.need_stored(array)
    if not ctx.is_kernel:
        ctx.unsupported(
            f"a device function cannot change this {describe(container)} in place",
            "Only a kernel can write to what it is given. Make a copy, as with `a = a.copy()`.",
        )
    if numbers.is_number(container):
        ctx.unsupported("a kernel cannot write to a number", "Pass an array, of shape () or (1,).")
    ctx.unsupported(
        f"a kernel cannot write to this {describe(container)}",
        "Pass a NumPy array or an ab.Array, or make one in the kernel, as with np.array.",
    )


def _indices(view: View, index: Value) -> Sequence[Value]:
    several = isinstance(index, tuple) and issubclass(python_type(index), tuple)
    return index if isinstance(index, tuple) and several and not view.containers else (index,)


def _is_slice(index: Value) -> bool:
    return isinstance(index, Record) and index.kind is slice


def _visit(
    ctx: Context, view: View, indices: Sequence[Value], use: Callable[[View], Value]
) -> Value:
    """`use` the part of a view that some indices select."""

    def general() -> Value:
        return use(_narrow(ctx, view, indices))

    if ctx.own_code or len(indices) != len(view.shape) or any(map(_is_slice, indices)):
        return general()
    # Wrapping a negative index would hide that the index is linear, so it gets a path of its own.
    plain = [_position(ctx, view, index) for index in indices]
    tests = [_in_range(ctx, i, length) for i, length in zip(plain, view.shape, strict=True)]
    usual = functools.reduce(functools.partial(ctx.apply, ops.AND), tests)
    return flow.branch(ctx, usual, lambda: use(views.locate(ctx, view, plain)), general)


def _narrow(ctx: Context, view: View, indices: Sequence[Value]) -> View:
    """The part of a view that some integers and slices select."""
    if len(indices) > len(view.shape):
        ctx.fail(IndexError, f"{len(indices)} indices are too many for a {describe(view)}")
    starts: list[ir.Value] = []
    shape: list[ir.Value] = []
    strides: list[ir.Value] = []
    for axis, (index, length) in enumerate(zip(indices, view.shape, strict=False)):
        if _is_slice(index):
            start, step, length = _slice_bounds(ctx, index, length)
            shape.append(length)
            strides.append(ctx.apply(ops.MULTIPLY, view.strides[axis], step))
        else:
            start = wrapped(ctx, _position(ctx, view, index), length, axis)
        starts.append(start)
    rest = views.locate(ctx, view, starts)
    return replace(rest, shape=(*shape, *rest.shape), strides=(*strides, *rest.strides))


def _position(ctx: Context, view: View, index: Value) -> ir.Value:
    masks = not view.containers and numbers.is_number(index) and numbers.dtype_of(index) == np.bool_
    if (
        masks
        or python_type(index) in (list, np.ndarray)
        or (isinstance(index, Known) and index.value in (None, ...))
    ):
        ctx.unsupported(
            f"indexing an array with {describe(index)} is not compiled", "Use integers and slices."
        )
    return numbers.integer(ctx, index, "an index")


def _in_range(ctx: Context, index: ir.Value, length: ir.Value) -> ir.Value:
    above, below = ctx.apply(ops.LESS_EQUAL, ir.ZERO, index), ctx.apply(ops.LESS, index, length)
    return ctx.apply(ops.AND, above, below) if ctx.checks else above


def wrapped(ctx: Context, index: ir.Value, length: ir.Value, axis: int | None = None) -> ir.Value:
    """The position for an index that may count from the end, checked to be in range."""
    if ctx.own_code:
        return index
    from_end = ctx.apply(ops.ADD, index, length)
    position = ctx.apply(ops.SELECT, ctx.apply(ops.LESS, index, ir.ZERO), from_end, index)
    which = "an axis" if axis is None else f"axis {axis}"
    message = f"index {{}} is out of bounds for {which} with size {{}}"
    ctx.require(_in_range(ctx, position, length), IndexError, message, index, length)
    return position


def _slice_bounds(ctx: Context, index: Value, length: ir.Value) -> tuple[ir.Value, ...]:
    """The first position, the step and the number of items."""
    assert isinstance(index, Record)
    given = [
        part if _is_none(part) else python_number(numbers.integer(ctx, part, "a slice's bound"))
        for part in index
    ]
    bounds = sequences.unpack(
        ctx, ctx.run(integers.slice_indices, *given, python_number(length)), 3
    )
    start, stop, step = (numbers.integer(ctx, bound, "a slice's bound") for bound in bounds)
    count = sequences.make_range(ctx, start, stop, step).length
    ctx.assume(ctx.apply(ops.LESS_EQUAL, count, length))
    return start, step, count


def _is_none(value: Value) -> bool:
    return isinstance(value, Known) and value.value is None


def _known_slice(ctx: Context, index: Value) -> slice:
    assert isinstance(index, Record)
    bounds = [None if _is_none(part) else numbers.constant_of(part) for part in index]
    if not all(isinstance(b, int) or _is_none(p) for b, p in zip(bounds, index, strict=True)):
        ctx.unsupported("a tuple can only be sliced by constants", "Use an array or a list.")
    return slice(*bounds)
