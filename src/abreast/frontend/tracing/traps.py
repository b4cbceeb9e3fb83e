"""Checks for the floating-point errors that `np.errstate`, or a filter of warnings, makes fatal."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from abreast.frontend.tracing import numbers
from abreast.frontend.tracing.context import Context, Traps
from abreast.frontend.tracing.values import BOOL_, Number, Value
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import BOOL, I64

_WORDS = {"divide": "divide by zero", "over": "overflow", "invalid": "invalid value"}
_DIVISIONS = {"divide", "floor_divide", "remainder", "fmod", "divmod"}
_NEVER_OVERFLOW = {"log", "log2", "log10", "log1p", "arctanh"}
_WRAPPING = {
    "add": (ops.ADD, ops.ADD_OVERFLOWS),
    "subtract": (ops.SUBTRACT, ops.SUBTRACT_OVERFLOWS),
    "multiply": (ops.MULTIPLY, ops.MULTIPLY_OVERFLOWS),
}


class Trapped(NamedTuple):
    """A function that is to be traced with checks."""

    function: object
    traps: Traps


def check_ufunc(ctx: Context, name: str, operands: Sequence[Number], result: Value) -> None:
    """Check a ufunc for errors, which are told from a NaN or an infinity that no operand had."""
    if not isinstance(result, Number):
        return
    given = [part for x in operands for part in x.parts if part.type.is_float]
    last = operands[-1] if name in _DIVISIONS else operands[0]
    is_zero = ctx.apply(ops.NOT, numbers.convert(ctx, last, BOOL_).value)
    if result.dtype.kind in "iu" and name in _DIVISIONS:
        _trap(ctx, "divide", name, is_zero)
    if result.dtype.kind not in "fc":
        return
    is_nan, is_infinite = (functools.partial(_any, ctx, test) for test in (_is_nan, _is_infinite))
    had_nan = is_nan(given)
    _trap(ctx, "invalid", name, _but_not(ctx, is_nan(result.parts), had_nan))
    is_new = _but_not(
        ctx, is_infinite(result.parts), ctx.apply(ops.OR, had_nan, is_infinite(given))
    )
    at_a_pole = ir.TRUE if name in _NEVER_OVERFLOW else is_zero
    _trap(ctx, "divide", name, ctx.apply(ops.AND, is_new, at_a_pole))
    _trap(ctx, "over", name, _but_not(ctx, is_new, at_a_pole))


def check_operator(ctx: Context, name: str, args: Sequence[Value], result: Value) -> None:
    """Check whether an operator wraps: NumPy's integer scalars warn of it, though ufuncs do not."""
    if not (name in _WRAPPING and isinstance(result, Number) and result.dtype.kind in "iu"):
        return
    a, b = (numbers.convert(ctx, arg, result.dtype).value for arg in args)
    op, overflows = _WRAPPING[name]
    if a.type is I64:
        wraps = ctx.apply(overflows, a, b)
    elif a.type.bits < 64:
        exact = ctx.apply(op, *(numbers.cast(ctx, x, I64) for x in (a, b)))
        wraps = ctx.apply(ops.NOT_EQUAL, exact, numbers.cast(ctx, result.value, I64))
    elif name == "multiply":
        most = ctx.apply(ops.FLOOR_DIVIDE, ir.Const(a.type.max, a.type), a)
        wraps = ctx.apply(ops.AND, numbers.cast(ctx, a, BOOL), ctx.apply(ops.LESS, most, b))
    else:
        wraps = ctx.apply(ops.LESS, *((result.value, a) if name == "add" else (a, b)))
    _trap(ctx, "over", f"scalar {name}", wraps)


def _trap(ctx: Context, kind: str, name: str, happens: ir.Value) -> None:
    if exception := dict(ctx.traps).get(kind):
        ctx.forbid(happens, exception, f"{_WORDS[kind]} encountered in {name}")


def _is_nan(ctx: Context, x: ir.Value) -> ir.Value:
    return ctx.apply(ops.NOT_EQUAL, x, x)


def _is_infinite(ctx: Context, x: ir.Value) -> ir.Value:
    return ctx.apply(ops.EQUAL, ctx.apply(ops.ABS, x), ir.Const(math.inf, x.type))


def _any(
    ctx: Context, test: Callable[[Context, ir.Value], ir.Value], parts: Sequence[ir.Value]
) -> ir.Value:
    either = functools.partial(ctx.apply, ops.OR)
    return functools.reduce(either, [ir.FALSE, *(test(ctx, part) for part in parts)])


def _but_not(ctx: Context, a: ir.Value, b: ir.Value) -> ir.Value:
    return ctx.apply(ops.AND, a, ctx.apply(ops.NOT, b))
