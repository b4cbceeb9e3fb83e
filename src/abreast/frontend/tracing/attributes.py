"""Attributes and methods of the tracer's values."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from abreast.frontend import prelude
from abreast.frontend.prelude import number_methods
from abreast.frontend.tracing import merging, numbers, operators, sequences, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.intrinsics import ComputedAttribute
from abreast.frontend.tracing.values import (
    PARTS,
    STABLE_MODULES,
    Computed,
    DType,
    Known,
    Namespace,
    Native,
    Number,
    Record,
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

_OF_ZERO_D_ARRAYS: dict[str, Value] = {"shape": (), "ndim": Known(0), "size": Known(1)}


def attribute(ctx: Context, value: Value, name: str) -> Value:
    match value:
        case Namespace(attributes=read) if name in read:
            return read[name]
        case Namespace() | Known(type()) if not _is_constant(value):
            ctx.unsupported(
                f"`.{name}` of this {describe(value)} was not captured",
                f"Write `name.{name}` on the captured name itself, and pass that on.",
            )
        case ZeroDArray() if name in _OF_ZERO_D_ARRAYS:
            return _OF_ZERO_D_ARRAYS[name]
        case UnionValue() | ZeroDArray():
            return _of_indirect(ctx, value, name)
        case Record() if name in getattr(value.kind, "_fields", ()):
            return value[int(value.kind._fields.index(name))]
        case Record() if name == "_replace" and _has_plain_replace(value.kind):
            return Native(functools.partial(_replaced, ctx, value))
        case _ if views.has_field(value, name) and not _shadows_field(value, name):
            return views.field(ctx, value, name)
        case Struct() | View(shape=()):
            return _of_record(ctx, value, name)
        case Known(int(known)) if name == "bit_length":
            return Native(lambda args, kwargs: Known(known.bit_length()))
        case Known(types.ModuleType() as module) if isinstance(
            computed := vars(module).get(name), ComputedAttribute
        ):
            return ctx.run(computed.function)
        case Known(known) if getter := _library_property(type(known), name):
            return ctx.run(getter, value)
        case Known() if name in ("real", "imag") or not numbers.is_literal(value):
            return operators.fold(ctx, getattr, (value, Known(name)))
        case Number(enum=type()) if name == "value":
            return python_number(value.value)
    if not hasattr(python_type(value), name):
        ctx.mistyped(f"{describe(value)} has no attribute `{name}`")
    if numbers.is_number(value):
        found = _of_number(ctx, numbers.number(ctx, value), name)
    else:
        found = _of_array(ctx, value, name) if sequences.is_array(value) else None
    if found is None:
        ctx.unsupported(
            f"`.{name}` of {describe(value)} is not available in device code",
            "Write it out with operators and loops.",
        )
    return found


def _of_indirect(ctx: Context, value: Value, name: str) -> Value:
    def call(args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        return ctx.by_type(lambda x: ctx.call(attribute(ctx, x, name), args, kwargs), value)

    if any(callable(getattr(python_type(x), name, None)) for x in merging.options_of(value)):
        return Native(call)
    return ctx.by_type(lambda number: attribute(ctx, number, name), value)


def _has_plain_replace(kind: type) -> bool:
    return getattr(getattr(kind, "_replace", None), "__module__", "") == "collections"


def _replaced(
    ctx: Context, record: Record, args: Sequence[Value], changes: Mapping[str, Value]
) -> Value:
    fields = record.kind._fields
    if args or not changes.keys() <= {*fields}:
        ctx.mistyped(f"_replace() takes only the keywords {', '.join(fields)}")
    return Record(record.kind, map(changes.get, fields, record))


def _shadows_field(value: Value, name: str) -> bool:
    return sequences.is_array(value) and hasattr(np.ndarray, name)


def _of_record(ctx: Context, record: Struct | View, name: str) -> Value:
    if name == "dtype":
        return Known(record.dtype)
    if name == "copy":
        return Native(lambda args, kwargs: views.convert(ctx, record, record.dtype))
    return views.field(ctx, record, name)


def _library_property(kind: type, name: str) -> Callable[..., object] | None:
    return prelude.written_as(getattr(getattr(kind, name, None), "fget", None))


def _is_constant(value: Value) -> bool:
    """Whether a class is NumPy's or Python's, since the user's own may change between calls."""
    return isinstance(value, Known) and value.value.__module__ in STABLE_MODULES


def keywords(ctx: Context, value: Value) -> Mapping[str, Value]:
    """What `**value` passes on."""
    if not (isinstance(value, Namespace) and value.kind == "dict"):
        ctx.unsupported("`**` can only pass on a function's own keywords", "Name each keyword.")
    return value.attributes


def _method(ctx: Context, function: object, receiver: Value) -> Value | None:
    def call(args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        return ctx.call(Known(function), (receiver, *args), kwargs)

    return Native(call) if function else None


def _of_number(ctx: Context, number: Number, name: str) -> Value | None:
    if python_type(number) is bool or number.enum:
        number = numbers.to_python(ctx, number, int)
    real, *imaginary = number.parts
    match name:
        case "real":
            return Number((real,), number.weak)
        case "imag":
            return Number((*imaginary,) or (ir.Const.of(0, real.type),), number.weak)
        case "dtype":
            ctx.inspected.add(real)
            return Known(number.dtype)
        case "view":
            return Native(lambda args, named: _reinterpret(ctx, number, [*args, *named.values()]))
    own = _method(ctx, getattr(number_methods, name, None), number)
    return own if own or number.weak else ctx.numpy.attribute(ctx, number, name)


def _reinterpret(ctx: Context, number: Number, args: Sequence[Value]) -> Value:
    dtype: DType = numbers.known_dtype(ctx, args[0] if args else Known(number.dtype))
    if dtype.itemsize != number.dtype.itemsize or {dtype.kind, number.dtype.kind} & {"b", "c"}:
        ctx.unsupported(f"{number.dtype} cannot be viewed as {dtype}", "Use a type of equal size.")
    if dtype == number.dtype:
        return number
    return Number((ctx.apply(ops.BITCAST, number.value, type=PARTS[dtype][0]),))


def _of_array(ctx: Context, array: Value, name: str) -> Value | None:
    """An array's attribute. Those that need no arithmetic are found here, for records too."""
    array = sequences.as_array(ctx, array)
    shape = array.shape
    match name, array:
        case "shape", _:
            return tuple(map(python_number, shape))
        case "ndim", _:
            return Known(len(shape))
        case "size", _:
            return python_number(
                functools.reduce(functools.partial(ctx.apply, ops.MULTIPLY), shape)
            )
        case "dtype", _:
            return Known(array.dtype)
        case "real" | "imag", Computed(dtype, _, element) if dtype.kind == "c":
            half = np.finfo(dtype).dtype
            return replace(array, dtype=half, element=lambda at: attribute(ctx, element(at), name))
        case "real" | "imag", View(buffer, dtype, offset) if dtype.kind == "c":
            half = np.finfo(dtype).dtype
            skipped = ir.Const((name == "imag") * half.itemsize // buffer.element.size, I64)
            return replace(array, dtype=half, offset=ctx.apply(ops.ADD, offset, skipped))
        case "T", View(strides=strides):
            return replace(array, shape=shape[::-1], strides=strides[::-1])
    return ctx.numpy.attribute(ctx, array, name)
