"""NumPy's ufuncs on scalars. NumPy picks the loop's types; this module computes in them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from abreast.frontend.prelude import complex_ufuncs, real_ufuncs
from abreast.frontend.tracing import numbers, traps
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    INT64,
    PARTS,
    PYTHON_TYPES,
    UINT64,
    DType,
    Known,
    Number,
    Value,
    describe,
)
from abreast.ir import ops

_BITWISE = {"bitwise_and": ops.AND, "bitwise_or": ops.OR, "bitwise_xor": ops.XOR, "invert": ops.NOT}
_COMPARISONS = {
    "equal": ops.EQUAL,
    "not_equal": ops.NOT_EQUAL,
    "less": ops.LESS,
    "less_equal": ops.LESS_EQUAL,
}
_MIRRORED: dict[np.ufunc, np.ufunc] = {np.greater: np.less, np.greater_equal: np.less_equal}
_ARITHMETIC = {
    "add": ops.ADD,
    "subtract": ops.SUBTRACT,
    "multiply": ops.MULTIPLY,
    "negative": ops.NEGATE,
    "floor_divide": ops.FLOOR_DIVIDE,
    "remainder": ops.REMAINDER,
    **_COMPARISONS,
}
_ROUNDING = {"floor": ops.FLOOR, "ceil": ops.CEIL, "trunc": ops.TRUNC, "rint": ops.RINT}
_OPS_BY_KIND = {
    "b": {**_BITWISE, **_COMPARISONS, "add": ops.OR, "multiply": ops.AND},
    "i": {**_BITWISE, **_ARITHMETIC},
    "u": {**_BITWISE, **_ARITHMETIC},
    "f": {
        **_ARITHMETIC,
        **_ROUNDING,
        **ops.MATH,
        "divide": ops.DIVIDE,
        "sqrt": ops.SQRT,
        "absolute": ops.ABS,
        "fabs": ops.ABS,
        "copysign": ops.COPYSIGN,
    },
}
"""The ufuncs that are one op. The others are written in the prelude, under NumPy's names."""


def apply_ufunc(ctx: Context, ufunc: np.ufunc, args: Sequence[Value]) -> Value:
    name = ufunc.__name__
    if len(args) != ufunc.nin:
        ctx.unsupported(f"np.{name} takes {ufunc.nin} operands here", "Use its result, not `out`.")
    if not all(map(numbers.is_number, args)):
        ctx.mistyped(f"np.{name} cannot be applied to {_listed(args)}")
    if ufunc in _MIRRORED:
        return apply_ufunc(ctx, _MIRRORED[ufunc], args[::-1])
    if _compares_integers(ufunc, args):
        return _compare_integers(ctx, name, *args)
    loop = _loop(ufunc, tuple(map(_promoted_as, args)))
    if loop is None and all(numbers.dtype_of(arg).kind == "b" for arg in args):
        remedy = "Convert one with int(). Comparing an element gives NumPy's."
        ctx.mistyped(f"np.{name} cannot be applied to NumPy's bools", remedy)
    if loop is None or ufunc.signature:
        ctx.mistyped(f"np.{name} cannot be applied to {_listed(args)}")
    if not all(dtype in PARTS for dtype in loop):
        ctx.unsupported(
            f"NumPy computes np.{name} of {_listed(args)} in {loop[-1]}, which devices lack",
            "Convert the operand first, with np.float32().",
        )
    operands = [numbers.convert(ctx, arg, dtype) for arg, dtype in zip(args, loop, strict=False)]
    result = compute(ctx, name, operands)
    if ctx.traps and not ctx.promotes:
        traps.check_ufunc(ctx, name, operands, result)
    return result


def loop_for(ufunc: np.ufunc, args: Sequence[Value]) -> tuple[DType, ...] | None:
    """The dtypes that a ufunc converts some numbers to, and gives, if it is as simple as that."""
    is_simple = not _compares_integers(_MIRRORED.get(ufunc, ufunc), args)
    loop = _loop(ufunc, tuple(map(_promoted_as, args))) if is_simple else None
    return loop if loop and all(dtype in PARTS for dtype in loop) else None


def compute(ctx: Context, name: str, operands: Sequence[Number]) -> Value:
    """A ufunc on operands that already have its loop's types."""
    kind = operands[0].dtype.kind
    if (
        name == "power"
        and (ctx.approximates or kind != "f")
        and (shortcut := _constant_power(ctx, *operands))
    ):
        return shortcut
    if op := _OPS_BY_KIND.get(kind, {}).get(name):
        return Number((ctx.apply(op, *(operand.value for operand in operands)),))
    written = getattr(complex_ufuncs if kind == "c" else real_ufuncs, name, None)
    if written is None:
        ctx.unsupported(
            f"np.{name} of {_listed(operands)} is not available in device code",
            "Write it in terms of other functions, or call it outside.",
        )
    return ctx.run(written, *operands)


def _compares_integers(ufunc: np.ufunc, args: Sequence[Value]) -> bool:
    return ufunc.__name__ in _COMPARISONS and all(numbers.dtype_of(x).kind in "iu" for x in args)


def _listed(args: Sequence[Value]) -> str:
    return " and ".join(map(describe, args))


def _promoted_as(value: Value) -> DType | type:
    dtype = numbers.dtype_of(value)
    return PYTHON_TYPES[dtype.kind] if numbers.is_weak(value) and dtype.kind != "b" else dtype


def _loop(ufunc: np.ufunc, operands: tuple[DType | type, ...]) -> tuple[DType, ...] | None:
    if all(isinstance(operand, type) for operand in operands):
        operands = tuple(map(np.dtype, operands))
    try:
        return ufunc.resolve_dtypes((*operands, *[None] * ufunc.nout))
    except TypeError:
        return None


def _compare_integers(ctx: Context, name: str, a: Value, b: Value) -> Value:
    """Compare integers by value, even where no dtype holds both."""
    if _within_reach(a) != _within_reach(b):
        far_away = [x.value if isinstance(x, Known) else 0 for x in (a, b)]
        return numbers.constant(getattr(np, name)(*np.array(far_away, object)), np.dtype(bool))
    dtype = functools.reduce(np.promote_types, _narrowest(a, b))
    if dtype.kind != "f":
        return compute(ctx, name, [numbers.convert(ctx, x, dtype) for x in (a, b)])
    a, b = (
        numbers.convert(ctx, x, UINT64 if numbers.dtype_of(x) == UINT64 else INT64) for x in (a, b)
    )
    return ctx.run(real_ufuncs.signed_with_unsigned, Known(getattr(np, name)), a, b)


def _within_reach(value: Value) -> bool:
    return not isinstance(value, Known) or -(2**63) <= value.value < 2**64


def _narrowest(a: Value, b: Value) -> list[DType]:
    """The operands' dtypes, but for a literal that the other's can hold."""
    for literal, other in ((a, b), (b, a)):
        (type,) = PARTS[numbers.dtype_of(other)]
        if isinstance(literal, Known) and type.min <= literal.value <= type.max:
            return [type.dtype]
    return [numbers.dtype_of(a), numbers.dtype_of(b)]


def _constant_power(ctx: Context, base: Number, exponent: Number) -> Value | None:
    """A small whole power as products, which are quick, and in float64 round as `power` does."""
    real, *imaginary = exponent.parts
    power = numbers.constant_of(Number((real,)))
    if imaginary and numbers.constant_of(Number((imaginary[0],))) != 0:
        return None
    if power == 0.5 and not imaginary:
        return ctx.run(real_ufuncs.half_power, base)
    if power not in (1, 2, 3, 4):
        return None
    if power in (3, 4) and base.dtype == np.float64:
        return ctx.run(real_ufuncs.cube_or_fourth, base, Known(int(power)))
    result = base
    for factor in {1: (), 2: (base,), 3: (base, base), 4: (base, None)}[int(power)]:
        result = numbers.number(ctx, compute(ctx, "multiply", [factor or result, result]))
    return result
