"""Arrays in buffers, and the records in them: where an element is, and how its words are read."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from abreast.frontend.tracing import flow, numbers
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    PYTHON_TYPES,
    Computed,
    DType,
    Number,
    Series,
    Struct,
    Value,
    View,
    describe,
    fields_of,
    words_of,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import BOOL, I64, UNSIGNED, Type

Words = Sequence[ir.Value]


def contiguous(ctx: Context, buffer: ir.Buffer, dtype: DType, shape: Sequence[ir.Value]) -> View:
    """A whole buffer, as an array in C order."""
    strides: list[ir.Value] = [_length_in(buffer, dtype.itemsize)] if shape else []
    for length in reversed(shape[1:]):
        strides.insert(0, product(ctx, length, strides[0]))
    return View(buffer, dtype, ir.ZERO, tuple(shape), tuple(strides))


def product(ctx: Context, a: ir.Value, b: ir.Value) -> ir.Value:
    return a if b == ir.ONE else b if a == ir.ONE else ctx.apply(ops.MULTIPLY, a, b)


def is_contiguous(ctx: Context, view: View, order: Sequence[int]) -> bool:
    """Whether it is sure to have no gaps, with its axes in an order, the outermost first."""

    def factors(*values: ir.Value) -> tuple[int, Counter[ir.Value]]:
        constant, others, pending = 1, Counter[ir.Value](), [*values]
        while pending:
            match value := pending.pop(), ctx.definitions.get(value):
                case ir.Const(known), _:
                    constant *= known
                case _, ir.Apply(op=ops.MULTIPLY, args=args):
                    pending += args
                case _:
                    others[value] += 1
        return constant, others

    axes = [axis for axis in order if view.shape[axis] != ir.ONE]
    words = _length_in(view.buffer, view.dtype.itemsize)
    return all(
        factors(view.strides[axis]) == factors(words, *(view.shape[k] for k in axes[inner:]))
        for inner, axis in enumerate(axes, 1)
    )


def locate(ctx: Context, view: View, indices: Sequence[ir.Value]) -> View:
    """The part of a view at some leading indices, which must be in range and not negative."""
    offset, rest = view.offset, slice(len(indices), None)
    for index, stride in zip(indices, view.strides, strict=False):
        offset = ctx.apply(ops.ADD, offset, ctx.apply(ops.MULTIPLY, index, stride))
    return replace(view, offset=offset, shape=view.shape[rest], strides=view.strides[rest])


def read(ctx: Context, view: View) -> Value:
    """The element in a view that has no axes left, or else the view itself."""
    if view.shape or (view.writable and view.dtype.names and ctx.is_kernel):
        return view
    element = load(ctx, view)
    return as_python(ctx, element) if view.weak else element


def item_of(ctx: Context, array: View | Computed, i: ir.Value) -> Value:
    """An element or a row, at an index that is in range."""
    if isinstance(array, View):
        return read(ctx, locate(ctx, array, [i]))
    if len(array.shape) == 1:
        return array.element([i])
    shape, order = array.shape[1:], tuple(axis - 1 for axis in array.order if axis)
    return replace(array, shape=shape, element=lambda at: array.element([i, *at]), order=order)


def element_at(ctx: Context, array: View | Computed, indices: Sequence[ir.Value]) -> Value:
    """The element at indices that are known to be in range."""
    if isinstance(array, Computed):
        return array.element(indices)
    return load(ctx, locate(ctx, array, indices))


def as_python(ctx: Context, element: Value) -> Value:
    """An element as `tolist` would give it."""
    if isinstance(element := as_tuple(ctx, element), tuple):
        return tuple(as_python(ctx, field) for field in element)
    assert isinstance(element, Number)
    if element.dtype == np.uint64:
        return replace(element, weak=True)
    return numbers.to_python(ctx, element, PYTHON_TYPES[element.dtype.kind])


def in_buffer(ctx: Context, view: View, access: Callable[[ir.Buffer], Value]) -> Value:
    """`access` whichever buffer the view is in."""
    return flow.switch(ctx, [functools.partial(access, b) for b in view.buffers], view.chosen)


def load(ctx: Context, element: View) -> Number | Struct:
    count = _length_in(element.buffer, element.dtype.itemsize).value

    def access(buffer: ir.Buffer) -> Value:
        return element_of(ctx, ctx.load(buffer, element.offset, count), element.dtype)

    loaded = in_buffer(ctx, element, access)
    assert isinstance(loaded, Number | Struct)
    return loaded


def write(ctx: Context, element: View, value: Value) -> None:
    """Store an element, but not a user's record's gaps, which may be another view's fields."""
    word = element.buffer.element
    words = _recut(ctx, convert(ctx, value, element.dtype).parts, word)
    used = used_bytes(element.dtype)[:: word.size] if ctx.is_kernel else [True] * len(words)
    groups = itertools.groupby(range(len(words)), used.__getitem__)
    runs = [[*run] for is_used, run in groups if is_used]

    def access(buffer: ir.Buffer) -> Value:
        for run in runs:
            at = ctx.apply(ops.ADD, element.offset, ir.Const(run[0], I64))
            ctx.store(buffer, at, [words[i] for i in run])
        return ()

    in_buffer(ctx, element, access)


def used_bytes(dtype: DType) -> list[bool]:
    """For each byte of an element, whether it is a number's and not a gap between fields."""
    used = [not dtype.base.names] * dtype.base.itemsize
    for inner, offset in fields_of(dtype.base).values():
        used[offset : offset + inner.itemsize] = used_bytes(inner)
    return used * math.prod(dtype.shape)


def element_of(ctx: Context, words: Words, dtype: DType) -> Number | Struct:
    parts = _recut(ctx, words, words_of(dtype)[0])
    return Struct(parts, dtype) if dtype.names else Number(parts)


def bytes_of(ctx: Context, number: Number) -> tuple[ir.Value, ...]:
    return _recut(ctx, number.parts, UNSIGNED[8])


def is_record(value: Value) -> bool:
    return isinstance(value, Struct) or (isinstance(value, View) and not value.shape)


def has_field(value: Value, name: str) -> bool:
    return isinstance(value, Struct | View) and name in (value.dtype.names or ())


def field(ctx: Context, records: Value, name: str) -> Value:
    """A field of one record, or of an array of them."""
    if isinstance(records, View):
        return read(ctx, field_view(ctx, records, name))
    assert isinstance(records, Struct)
    dtype, offset = _field(ctx, records.dtype, name)
    size = records.parts[0].type.size
    return _held(ctx, records.parts[offset // size : (offset + dtype.itemsize) // size], dtype)


def field_view(ctx: Context, records: View, name: str) -> View:
    dtype, offset = _field(ctx, records.dtype, name)
    inner = contiguous(ctx, records.buffer, dtype.base, [ir.Const(n, I64) for n in dtype.shape])
    return replace(
        records,
        dtype=dtype.base,
        offset=ctx.apply(ops.ADD, records.offset, _length_in(records.buffer, offset)),
        shape=records.shape + inner.shape,
        strides=records.strides + inner.strides,
    )


def as_tuple(ctx: Context, value: Value) -> Value:
    """A record's fields, in order. Anything else is left as it is."""
    if not is_record(value):
        return value
    assert isinstance(value, Struct | View)
    return tuple(field(ctx, value, name) for name in fields_of(value.dtype))


def convert(ctx: Context, value: Value, dtype: DType) -> Number | Struct:
    """What an array of `dtype` would store. Records are filled field by field, in order."""
    if not dtype.names:
        return numbers.convert(ctx, value, dtype)
    if is_record(value) and isinstance(value, Struct | View) and value.dtype == dtype:
        return value if isinstance(value, Struct) else load(ctx, value)
    fields, (word, *_) = fields_of(dtype).values(), words_of(dtype)
    words: list[ir.Value] = [ir.Const.of(0, word)] * len(words_of(dtype))
    for (inner, offset), item in zip(fields, spread(ctx, value, len(fields)), strict=True):
        given = _recut(ctx, _parts(ctx, item, inner), word)
        words[offset // word.size : offset // word.size + len(given)] = given
    return Struct(tuple(words), dtype)


def _field(ctx: Context, dtype: DType, name: str) -> tuple[DType, int]:
    if name not in (fields := fields_of(dtype)):
        ctx.mistyped(f"there is no field {name!r}", f"The fields are: {', '.join(fields)}.")
    return fields[name]


def _held(ctx: Context, words: Words, dtype: DType) -> Value:
    """A field of a copied record. One that is an array is picked from, having no memory."""
    if not dtype.shape:
        return element_of(ctx, words, dtype)
    length, row = dtype.shape[0], np.dtype((dtype.base, dtype.shape[1:]))
    size = len(words) // length
    items = tuple(_held(ctx, words[i * size : (i + 1) * size], row) for i in range(length))
    return Series(np.ndarray, ir.Const(length, I64), functools.partial(flow.pick, ctx, items))


def _parts(ctx: Context, value: Value, dtype: DType) -> Words:
    if not dtype.shape:
        return convert(ctx, value, dtype).parts
    row = np.dtype((dtype.base, dtype.shape[1:]))
    if row.shape and not row.base.names and _rank(value) <= len(row.shape):
        return [*_parts(ctx, value, row)] * dtype.shape[0]
    return [part for item in spread(ctx, value, dtype.shape[0]) for part in _parts(ctx, item, row)]


def _rank(value: Value) -> int:
    match value:
        case (first, *_):
            return 1 + _rank(first)
        case Series(_, ir.Const(length), item) if length:
            return 1 + _rank(item(ir.ZERO))
    return len(value.shape) if isinstance(value, View | Computed) else 0


def spread(ctx: Context, value: Value, count: int) -> Sequence[Value]:
    """A value as so many items. As in NumPy, a single number fills every place."""
    item: Callable[[ir.Value], Value]
    match as_tuple(ctx, value):
        case tuple() as items if len(items) == count:
            return items
        case Series(_, length, item):
            pass
        case View(shape=(length, *_)) | Computed(shape=(length, *_)) as array:
            item = functools.partial(item_of, ctx, array)
        case _ if numbers.is_scalar(value):
            return [value] * count
        case _:
            ctx.mistyped(f"a {describe(value)} cannot fill {count} places")
    fits = ctx.apply(ops.EQUAL, length, ir.Const(count, I64))
    ctx.require(fits, ValueError, f"{{}} values cannot fill {count} places", length)
    return [item(ir.Const(i, I64)) for i in range(count)]


def _length_in(buffer: ir.Buffer, size: int) -> ir.Const:
    return ir.Const(size // buffer.element.size, I64)


def _recut(ctx: Context, words: Words, type: Type) -> tuple[ir.Value, ...]:
    """The same bytes, the lowest first, as words of another type."""
    if all(word.type is type for word in words):
        return tuple(words)
    bits = math.gcd(type.bits, *(word.type.bits for word in words))
    narrow, wide, count = UNSIGNED[bits], UNSIGNED[type.bits], type.bits // bits

    def piece(word: ir.Value, shift: int) -> ir.Value:
        word = _as(ctx, word, UNSIGNED[word.type.bits])
        shifted = ctx.apply(ops.SHIFT_RIGHT, word, ir.Const(shift, word.type))
        return numbers.cast(ctx, numbers.cast(ctx, shifted, narrow), wide)

    def joined(high: ir.Value, low: ir.Value) -> ir.Value:
        return ctx.apply(ops.OR, ctx.apply(ops.SHIFT_LEFT, high, ir.Const(bits, wide)), low)

    pieces = [piece(word, shift) for word in words for shift in range(0, word.type.bits, bits)]
    groups = (pieces[i : i + count] for i in range(0, len(pieces), count))
    return tuple(_as(ctx, functools.reduce(joined, reversed(group)), type) for group in groups)


def _as(ctx: Context, word: ir.Value, type: Type) -> ir.Value:
    if word.type is type or BOOL in (word.type, type):
        return numbers.cast(ctx, word, type)
    return ctx.apply(ops.BITCAST, word, type=type)
