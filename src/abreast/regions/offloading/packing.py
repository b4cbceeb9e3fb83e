"""Elements that are `struct.pack(...)` or `int.to_bytes(...)`, as records of the same bytes."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import struct
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.tracing import numbers, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.expressions import Expressions
from abreast.frontend.tracing.values import (
    NONE,
    DType,
    Known,
    Number,
    Struct,
    Value,
    fields_of,
    is_element,
    python_type,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import UNSIGNED
from abreast.regions.offloading.finding import last_name

_KINDS = {**dict.fromkeys("bhilqn", "i"), **dict.fromkeys("BHILQN", "u"), "f": "f", "d": "f"}
_ORDERS = {"<": "<", ">": ">", "!": ">"}
_TO_BYTES = {"self": NONE, "length": Known(1), "byteorder": Known("big"), "signed": Known(False)}


@functools.lru_cache(maxsize=256)
def dtype_of(format: str) -> DType:
    """The record that a format of `struct` describes."""
    prefix, formats, offsets = format[0] if format[:1] in tuple("@=<>!") else "@", [], []
    codes = ""
    for count, code in re.findall(r"(\d*)([^\s\d])", format.removeprefix(prefix)):
        if code not in (*_KINDS, "x") or not 0 < int(count or 1) <= 64:
            raise UnsupportedError(f"the format `{count}{code}` is left to Python")
        for _ in range(int(count or 1)):
            codes, size = codes + code, struct.calcsize(prefix + code)
            if code != "x":
                formats.append(f"{_ORDERS.get(prefix, '=')}{_KINDS[code]}{size}")
                offsets.append(struct.calcsize(prefix + codes) - size)
    names, size = [f"f{i}" for i in range(len(formats))], struct.calcsize(format)
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    dtype: DType = np.dtype(layout)
    if not is_element(dtype.newbyteorder("=")):
        raise UnsupportedError(f"the format {format!r} is left to Python")
    return dtype


def packed(scope: Expressions, node: ast.expr) -> Value | None:
    """The bytes of an element, or None if it packs nothing."""
    if not (isinstance(node, ast.Call) and last_name(node.func) in ("pack", "to_bytes")):
        return None
    ctx, function = scope.ctx, node.func
    if is_method := last_name(function) == "to_bytes":
        function = getattr(function, "value", ast.Constant(None))
    target = scope.evaluate(function)
    args, options = scope.arguments(node)
    match target:
        case Known(struct.pack) if args and not options:
            format = _constant(ctx, args[0], str)
            return ctx.by_type(lambda *given: _pack(ctx, format, given), *args[1:])
        case Known(types.BuiltinMethodType(__self__=struct.Struct() as layout, __name__="pack")):
            if not options:
                return ctx.by_type(lambda *given: _pack(ctx, layout.format, given), *args)
        case Known(type() as kind) if kind is int and is_method:
            return _to_bytes(ctx, args, options)
        case _ if is_method and numbers.is_number(target):
            return _to_bytes(ctx, [target, *args], options)
    return None


def _constant(ctx: Context, value: Value, kind: type) -> Any:
    if not (isinstance(value, Known) and type(value.value) is kind):
        ctx.unsupported("the layout of the bytes is not written as a literal", "")
    return value.value


def _to_bytes(ctx: Context, args: Sequence[Value], options: Mapping[str, Value]) -> Value:
    try:
        bound = inspect.signature(int.to_bytes).bind(*args, **options)
    except TypeError as error:
        ctx.mistyped(f"to_bytes(): {error}")
    number, length, byteorder, signed = (_TO_BYTES | bound.arguments).values()
    if python_type(number) not in (int, bool):
        ctx.mistyped("only an int has to_bytes()")
    size, order = _constant(ctx, length, int), _constant(ctx, byteorder, str)
    if not 1 <= size <= 8 or order not in ("big", "little"):
        ctx.unsupported("to_bytes is compiled for 1 to 8 bytes", "")
    is_signed = _constant(ctx, signed, bool)
    word = numbers.convert(ctx, number, np.dtype(np.int64 if is_signed else np.uint64))
    if size < 8:
        low = -(2 ** (8 * size - 1)) * is_signed
        bounds = [ir.Const(n, word.value.type) for n in (low, low + 256**size - 1)]
        for smaller, larger in ((bounds[0], word.value), (word.value, bounds[1])):
            ctx.require(ctx.apply(ops.LESS_EQUAL, smaller, larger), OverflowError, "")
    octets = views.bytes_of(ctx, word)[:size]
    return _record(ctx, octets if order == "little" else octets[::-1])


def _pack(ctx: Context, format: str, values: Sequence[Value]) -> Value:
    dtype = dtype_of(format)
    if len(values) != len(fields := fields_of(dtype).values()):
        ctx.mistyped(f"{format!r} packs {len(fields)} items")
    octets: list[ir.Value] = [ir.Const(0, UNSIGNED[8])] * dtype.itemsize
    for value, (field, offset) in zip(values, fields, strict=True):
        own = views.bytes_of(ctx, _fitted(ctx, value, field.newbyteorder("=")))
        octets[offset : offset + len(own)] = own if field.isnative else own[::-1]
    return _record(ctx, octets)


def _fitted(ctx: Context, value: Value, dtype: DType) -> Number:
    if dtype.kind != "f":
        numbers.integer(ctx, value, "a packed item")
        whole = value if numbers.is_weak(value) else numbers.to_python(ctx, value, int)
        return numbers.convert(ctx, whole, dtype)
    number = numbers.convert(ctx, numbers.to_python(ctx, value, float), dtype)
    size = ctx.apply(ops.ABS, number.value)
    ctx.require(ctx.apply(ops.LESS, size, ir.Const.of(np.inf, size.type)), OverflowError, "")
    return number


def _record(ctx: Context, octets: Sequence[ir.Value]) -> Struct | Number:
    """A record of some bytes, in the widest words that divide it, for quick stores."""
    size = np.gcd(len(octets), 8)
    return views.element_of(ctx, octets, np.dtype([("words", f"u{size}", (len(octets) // size,))]))
