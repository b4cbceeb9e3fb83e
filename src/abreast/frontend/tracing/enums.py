"""Members of `IntEnum` and `IntFlag`: ints to Python, int64s to NumPy, and flags among flags."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from abreast.frontend.tracing import numbers
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import Number, Value, python_type, tuple_like
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64

_OF_FLAGS = {"&", "|", "^", "~"}
_HARMLESS = {"__new__", "__init__", "__str__", "__repr__", "__format__", "__reduce_ex__"}


def is_plain(kind: type) -> bool:
    """Whether a class of enum leaves the special methods of numbers as `enum` has them."""

    def is_own(name: str) -> bool:
        module = getattr(getattr(kind, name), "__module__", None)
        return callable(getattr(int, name)) and module not in (None, "enum", "builtins")

    special = (name for name in vars(int) if name.startswith("__") and name not in _HARMLESS)
    return not any(map(is_own, special))


def is_member(value: Value) -> bool:
    return isinstance(value, Number) and value.enum is not None


def member(kind: type, value: ir.Value) -> Number:
    return Number((value,), weak=True, enum=kind)


def as_number(value: Value, for_numpy: bool) -> Value:
    """A value with numbers for its members, in tuples too. NumPy takes one for an int64."""
    if isinstance(value, tuple):
        return tuple_like(value, [as_number(item, for_numpy) for item in value])
    if isinstance(value, Number) and value.enum:
        return Number(value.parts, weak=not for_numpy)
    return value


def operate(
    ctx: Context,
    symbol: str,
    in_python: Callable[..., Any],
    plainly: Callable[..., Value],
    args: Sequence[Value],
) -> Value:
    """An operator with a member among its operands. `plainly` applies it to plain numbers."""
    among_ints = all(numbers.is_weak(x) and issubclass(python_type(x), int) for x in args)
    flags = [kind for kind in map(python_type, args) if issubclass(kind, enum.IntFlag)]
    is_asked = flags and python_type(args[0]) in (int, flags[0])
    if not (is_asked and among_ints and symbol in _OF_FLAGS):
        return plainly(*(as_number(x, not all(map(numbers.is_weak, args))) for x in args))
    if None not in (known := [*map(numbers.constant_of, args)]):
        result = in_python(*(python_type(x)(value) for x, value in zip(args, known, strict=True)))
        return member(type(result), ir.Const(int(result), I64))
    if symbol == "~" or vars(flags[0]).get("_boundary_") is not enum.KEEP:
        cause = f"`{symbol}` of a {flags[0].__name__} that is computed on a device"
        ctx.unsupported(f"{cause} is not compiled", "Convert it with int() first.")
    bits = numbers.number(ctx, plainly(*(as_number(x, False) for x in args)))
    if bits.value.type is I64:
        message = f"a {flags[0].__name__} cannot be negative on a device: convert it with int()"
        ctx.forbid(ctx.apply(ops.LESS, bits.value, ir.ZERO), ValueError, message)
    return replace(bits, enum=flags[0])
