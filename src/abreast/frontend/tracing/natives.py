"""The functions that the tracer carries out itself: those about structure, or about the machine.

Whatever can be written in the kernel language is in `prelude` instead.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from abreast.frontend.tracing import (
    indexing,
    intrinsics,
    merging,
    numbers,
    operators,
    sequences,
    unions,
    views,
)
from abreast.frontend.tracing.context import Context, LaunchShape
from abreast.frontend.tracing.values import (
    NONE,
    PARTS,
    Known,
    Namespace,
    Native,
    Number,
    Record,
    Series,
    SomeTuple,
    Stream,
    Struct,
    UnionValue,
    Value,
    View,
    ZeroDArray,
    describe,
    python_number,
    python_type,
    tuple_like,
    words_of,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, U32

Handler = TypeVar("Handler", bound=Callable[..., Value])

NATIVES: dict[object, Callable[..., Value]] = {}
"""For each function, a handler that takes the context and then the function's own arguments."""

ZERO, ONE, FALSE = Known(0), Known(1), Known(False)


def _handles(*functions: object) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        NATIVES.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _operator(op: operators.Operator, ctx: Context, /, *args: Value) -> Value:
    if len(args) != op.ufunc.nin:
        ctx.mistyped(f"{op.python.__name__} takes {op.ufunc.nin} operands, not {len(args)}")
    return ctx.operate(op, *args)


def _python_cast(kind: type, ctx: Context, value: Value = ZERO, /) -> Value:
    return numbers.to_python(ctx, value, kind)


def _numpy_cast(kind: type[np.generic], ctx: Context, value: Value = ZERO, /) -> Value:
    if sequences.is_array(value):
        return ctx.numpy.call(ctx, np.asarray, [value, Known(kind)], {})
    return numbers.convert(ctx, value, np.dtype(kind))


NATIVES |= {f: functools.partial(_operator, op) for f, op in operators.BY_FUNCTION.items()}
NATIVES[abs] = NATIVES[operator.abs]
NATIVES |= {kind: functools.partial(_python_cast, kind) for kind in (int, float)}
NATIVES |= {
    kind: functools.partial(_numpy_cast, kind)
    for kind in set(np.sctypeDict.values())
    if np.dtype(kind) in PARTS
}
NATIVES[operator.getitem] = indexing.subscript


@_handles(bool, operator.truth)
def _bool(ctx: Context, value: Value = FALSE, /) -> Value:
    return operators.python_bool(operators.truth(ctx, value))


@_handles(complex)
def _complex(ctx: Context, real: Value = ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return numbers.to_python(ctx, real, complex)
    return Number(tuple(numbers.to_python(ctx, x, float).value for x in (real, imag)), weak=True)


@_handles(type)
def _type(ctx: Context, value: Value, /) -> Value:
    if isinstance(value, UnionValue):
        cause = f"the type of this number depends on the path: it is {describe(value)}"
        ctx.unsupported(cause, "Use isinstance(), or give it one type on every path.")
    if isinstance(value, Namespace | Native | Stream) or python_type(value) is SomeTuple:
        ctx.unsupported(f"the type of this {describe(value)} is not kept", "Test for it outside.")
    ctx.inspected.update(merging.leaves(value))
    return Known(python_type(value))


@_handles(isinstance)
def _isinstance(ctx: Context, value: Value, kinds: Value, /) -> Value:
    if isinstance(value, UnionValue):
        return unions.by_option(ctx, lambda option: _isinstance(ctx, option, kinds), value)
    if not isinstance(kinds, tuple):
        if not isinstance(kinds, Known):
            ctx.unsupported(f"isinstance cannot test for {describe(kinds)}", "Name a class.")
        return operators.fold(ctx, issubclass, (_type(ctx, value), kinds))
    answers = [_isinstance(ctx, value, kind) for kind in kinds]
    return Known(any(operators.truth(ctx, answer) == ir.TRUE for answer in answers))


@_handles(len)
def _len(ctx: Context, value: Value, /) -> Value:
    if isinstance(value, tuple):
        return Known(len(value))
    if python_type(value) in sequences.ITERATORS:
        ctx.mistyped(f"{describe(value)} has no len()")
    length = sequences.as_series(ctx, value).length
    return Known(length.value) if isinstance(length, ir.Const) else python_number(length)


@_handles(range)
def _range(ctx: Context, first: Value, stop: Value | None = None, step: Value = ONE, /) -> Value:
    bounds = (ZERO, first, step) if stop is None else (first, stop, step)
    return sequences.make_range(ctx, *(_bound(ctx, n) for n in bounds))


def _bound(ctx: Context, value: Value) -> ir.Value:
    numbers.integer(ctx, value, "a bound")
    return numbers.to_python(ctx, value, int).value


@_handles(tuple)
def _tuple(ctx: Context, iterable: Value = (), /) -> Value:
    return tuple(sequences.all_items(ctx, iterable))


@_handles(list)
def _list(ctx: Context, iterable: Value = (), /) -> Value:
    return Record(list, sequences.all_items(ctx, iterable))


def _stream(ctx: Context, items: tuple[Value, ...]) -> Value:
    return Stream(functools.partial(sequences.fold, ctx, items), lambda: items)


@_handles(zip)
def _zip(ctx: Context, /, *iterables: Value, strict: Value = FALSE) -> Value:
    must_agree = operators.truth(ctx, strict)
    iterators = [id(each) for each in iterables if sequences.is_iterator(each)]
    if len(set(iterators)) < len(iterators):
        ctx.unsupported("zip cannot take one iterator twice here", "Use slices with a step.")
    if all(isinstance(iterable, tuple | Stream) for iterable in iterables):
        columns = [sequences.all_items(ctx, iterable) for iterable in iterables]
        if len(set(map(len, columns))) > 1:
            ctx.forbid(must_agree, ValueError, "zip() arguments have different lengths")
        return _stream(ctx, tuple(zip(*columns, strict=False)))
    series = [sequences.as_series(ctx, iterable) for iterable in iterables]
    length = series[0].length
    for other in series[1:]:
        differs = ctx.apply(ops.AND, must_agree, ctx.apply(ops.NOT_EQUAL, length, other.length))
        ctx.forbid(differs, ValueError, "zip() arguments have different lengths")
        is_shorter = ctx.apply(ops.LESS, length, other.length)
        length = ctx.apply(ops.SELECT, is_shorter, length, other.length)
    return Series(zip, length, lambda i: tuple(column.item(i) for column in series))


@_handles(map)
def _map(ctx: Context, function: Value, first: Value, /, *others: Value) -> Value:
    source = _zip(ctx, first, *others) if others else first

    def call(item: Value) -> Value:
        return ctx.call(function, sequences.all_items(ctx, item) if others else [item])

    def fold(state: Value, step: sequences.Step) -> Value:
        return sequences.fold(ctx, source, state, lambda item, state: step(call(item), state))

    def items() -> tuple[Value, ...] | None:
        given = sequences.fixed_items(ctx, source)
        return None if given is None else tuple(map(call, given))

    if isinstance(source, tuple | Stream):
        return Stream(fold, items)
    series = sequences.as_series(ctx, source)
    return Series(map, series.length, lambda i: call(series.item(i)))


@_handles(enumerate)
def _enumerate(ctx: Context, iterable: Value, start: Value = ZERO) -> Value:
    if not numbers.is_literal(start) or isinstance(numbers.constant_of(start), float):
        start = python_number(_bound(ctx, start))

    def counted(position: Value, item: Value) -> Value:
        return ctx.call(Known(operator.add), (position, start)), item

    if isinstance(iterable, tuple | Stream):
        items = sequences.all_items(ctx, iterable)
        return _stream(ctx, tuple(counted(Known(i), item) for i, item in enumerate(items)))
    series = sequences.as_series(ctx, iterable)
    return Series(enumerate, series.length, lambda i: counted(python_number(i), series.item(i)))


@_handles(reversed)
def _reversed(ctx: Context, sequence: Value, /) -> Value:
    if isinstance(sequence, tuple):
        return _stream(ctx, sequence[::-1])
    if sequences.is_iterator(sequence):
        ctx.mistyped(f"a {describe(sequence)} is not reversible")
    series = sequences.as_series(ctx, sequence)
    last = ctx.apply(ops.SUBTRACT, series.length, ir.ONE)
    return Series(reversed, series.length, lambda i: series.item(ctx.apply(ops.SUBTRACT, last, i)))


@_handles(intrinsics.fma)
def _fma(ctx: Context, *args: Value) -> Value:
    dtype, weak = numbers.promote([numbers.number(ctx, arg) for arg in args])
    operands = [numbers.convert(ctx, arg, dtype).value for arg in args]
    return Number((ctx.apply(ops.FMA, *operands),), weak)


@_handles(intrinsics.select)
def _select(ctx: Context, condition: Value, chosen: Value, otherwise: Value) -> Value:
    holds = operators.truth(ctx, condition)
    template = merging.checked(ctx, merging.unify(merging.generalise(chosen), otherwise, True))
    sides = [merging.leaves_as(ctx, side, template) for side in (chosen, otherwise)]
    return merging.rebuild(
        template, (ctx.apply(ops.SELECT, holds, *p) for p in zip(*sides, strict=True))
    )


@_handles(intrinsics.primitive)
def _primitive(ctx: Context, op: Known, *operands: Value) -> Value:
    return Number((ctx.apply(op.value, *(numbers.number(ctx, x).value for x in operands)),))


def _across_lanes(op: ops.Op, ctx: Context, value: Value, operand: Value) -> Value:
    other = numbers.number(ctx, operand).value
    return merging.rebuild(value, (ctx.apply(op, x, other) for x in merging.leaves(value)))


@_handles(intrinsics.rotate)
def _rotate(ctx: Context, value: Value, distance: Value) -> Value:
    return _across_lanes(ops.ROTATE, ctx, value, distance)


@_handles(intrinsics.compress)
def _compress(ctx: Context, value: Value, keep: Value) -> Value:
    return _across_lanes(ops.COMPRESS, ctx, value, keep)


@_handles(intrinsics.unchecked_cast)
def _unchecked_cast(ctx: Context, value: Value, dtype: Value) -> Value:
    type = PARTS[numbers.known_dtype(ctx, dtype)][0]
    return Number((numbers.cast(ctx, numbers.number(ctx, value).value, type),))


@_handles(intrinsics.compose)
def _compose(ctx: Context, real: Number, imag: Value) -> Value:
    return Number((real.value, numbers.convert(ctx, imag, real.dtype).value))


@_handles(intrinsics.by_type)
def _by_type(ctx: Context, function: Value, *operands: Value) -> Value:
    return ctx.by_type(lambda *given: ctx.call(function, given), *operands)


@_handles(intrinsics.of_floats)
def _of_floats(ctx: Context, op: Known, *operands: Value) -> Value:
    result = ctx.apply(op.value, *(numbers.to_python(ctx, x, float).value for x in operands))
    singles = [*filter(None, map(numbers.as_float32, operands))]
    if ctx.approximates and isinstance(result, ir.Var) and len(singles) == len(operands):
        ctx.in_float32[result] = functools.partial(ctx.apply, op.value, *singles)
    return python_number(result)


@_handles(intrinsics.forbid)
def _forbid(ctx: Context, condition: Value, exception: Known, message: Known) -> Value:
    ctx.forbid(operators.truth(ctx, condition), exception.value, message.value)
    return NONE


@_handles(intrinsics.assume)
def _assume(ctx: Context, condition: Value) -> Value:
    ctx.assume(operators.truth(ctx, condition))
    return NONE


@_handles(intrinsics.refuse)
def _refuse(ctx: Context, cause: Known, remedy: Known) -> Value:
    ctx.unsupported(cause.value, remedy.value)


NATIVES[intrinsics.thread_index] = lambda ctx: python_number(ctx.apply(ops.THREAD_INDEX))
NATIVES[intrinsics.block_index] = lambda ctx: python_number(ctx.apply(ops.BLOCK_INDEX))


NATIVES[intrinsics.block_shape] = lambda ctx: _launch(ctx).block
NATIVES[intrinsics.grid_shape] = lambda ctx: _launch(ctx).grid
NATIVES[intrinsics.is_known] = lambda ctx, x: Known(numbers.constant_of(x) is not None)


def _launch(ctx: Context) -> LaunchShape:
    if ctx.launch is None:
        ctx.unsupported(
            "simt can only be used in a kernel", "Decorate the function with @ab.kernel."
        )
    return ctx.launch


@_handles(intrinsics.barrier)
def _barrier(ctx: Context) -> Value:
    ctx.statements.append(ir.Barrier(ctx.span))
    return NONE


@_handles(intrinsics.fence)
def _fence(ctx: Context) -> Value:
    ctx.statements.append(ir.Fence(ctx.span))
    return NONE


@_handles(intrinsics.shuffle)
def _shuffle(ctx: Context, value: Value, lane: Value) -> Value:
    if isinstance(value, tuple):
        return tuple_like(value, [_shuffle(ctx, item, lane) for item in value])
    if isinstance(value, ZeroDArray):
        value = views.load(ctx, value.element)
    if isinstance(value, View) and not value.shape:
        value = views.convert(ctx, value, value.dtype)
    if not (numbers.is_scalar(value) or isinstance(value, Struct)):
        remedy = "Send a number, a record, or a tuple of them."
        ctx.mistyped(f"{describe(value)} cannot be sent to another thread", remedy)
    source = numbers.cast(ctx, numbers.number(ctx, lane).value, U32)
    received = (ctx.warp("shuffle", x, source)[0] for x in merging.leaves(value))
    return merging.rebuild(value, received)


@_handles(intrinsics.warp)
def _warp(ctx: Context, operation: Known, *conditions: Value) -> Value:
    mask = ctx.warp(operation.value, *(operators.truth(ctx, x) for x in conditions))
    return Number(mask) if mask else NONE


def _new_array(space: ir.Space, ctx: Context, shape: Value, dtype: Value) -> Value:
    element = numbers.known_dtype(ctx, dtype, records=True)
    lengths: list[int] = []
    for given in shape if isinstance(shape, tuple) and shape else (shape,):
        length = numbers.integer(ctx, given, "the length of an array")
        ctx.need_constant(length)
        if isinstance(length, ir.Var) or length.value < 1:
            ctx.unsupported(
                f"the shape of a {space} array must be positive, and known before the launch",
                "Compute it from literals, captured integers, arguments and simt.blockDim."
                " There is no dynamic shared memory, so pass the size as an argument.",
            )
        lengths.append(length.value)
    words = words_of(element)
    buffer = ir.Buffer(words[0], space, space, math.prod(lengths) * len(words), ctx.span)
    if space == "local" and not ctx.own_code:
        ctx.local_arrays.append(buffer)
    view = views.contiguous(ctx, buffer, element, [ir.Const(n, I64) for n in lengths])
    return replace(view, writable=True)


NATIVES[intrinsics.shared_array] = functools.partial(_new_array, "shared")
NATIVES[intrinsics.local_array] = functools.partial(_new_array, "local")


@_handles(intrinsics.atomic)
def _atomic(ctx: Context, update: Known, array: Value, index: Value, *values: Value) -> Value:
    def write(element: View, buffer: ir.Buffer) -> Value:
        dtype, space = element.dtype, buffer.space
        kinds = "iuf" if update.value in ("add", "exchange", "compare_exchange") else "iu"
        if element.shape:
            ctx.mistyped("an atomic updates one element", "Give an index for each axis.")
        if dtype.kind not in kinds or dtype.itemsize < 4 or space == "local":
            ctx.mistyped(
                f"there is no atomic {update.value} for a {space} array of {dtype}",
                "Use an argument or a shared array, of 32- or 64-bit numbers.",
            )
        if PARTS[dtype] != (buffer.element,):
            cause = "a field can be updated atomically only if all of its record has one type"
            ctx.unsupported(cause, "Keep that field in an array of its own.")
        operands = [numbers.convert(ctx, value, dtype).value for value in values]
        return Number((ctx.atomic(update.value, buffer, element.offset, operands),))

    return indexing.update(
        ctx, array, index, lambda part: views.in_buffer(ctx, part, functools.partial(write, part))
    )


@_handles(intrinsics.load_pair)
def _load_pair(ctx: Context, row: View, index: Value) -> Value:
    first = views.locate(ctx, row, [numbers.integer(ctx, index, "an index")])
    width = len(words_of(row.dtype))
    words = ctx.load(row.buffer, first.offset, 2 * width)
    return tuple(views.element_of(ctx, half, row.dtype) for half in (words[:width], words[width:]))
