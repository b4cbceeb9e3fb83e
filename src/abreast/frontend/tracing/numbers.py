"""Python's and NumPy's numbers: their types, and conversion between them. NumPy decides both."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

import numpy as np

from abreast.frontend.prelude import rounding
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    BOOL_,
    COMPLEX128,
    FLOAT64,
    INT64,
    PARTS,
    PYTHON_TYPES,
    UINT64,
    DType,
    Known,
    Number,
    UnionValue,
    Value,
    ZeroDArray,
    describe,
    is_element,
    python_number,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import BOOL, F64, I64, U64, Type

WEAK_DTYPES: dict[type, DType] = {bool: BOOL_, int: INT64, float: FLOAT64, complex: COMPLEX128}


def is_literal(value: Value) -> bool:
    return isinstance(value, Known) and type(value.value) in WEAK_DTYPES


def is_number(value: Value) -> bool:
    return isinstance(value, Number) or is_literal(value)


def is_indirect(value: Value) -> bool:
    """Whether it stands for a number that `Context.by_type` has to find."""
    return isinstance(value, UnionValue | ZeroDArray)


def is_scalar(value: Value) -> bool:
    return is_number(value) or is_indirect(value)


def is_weak(value: Value) -> bool:
    return value.weak if isinstance(value, Number) else is_literal(value)


def dtype_of(value: Value) -> DType:
    """The dtype of a number, and for a Python number the one that holds it."""
    if isinstance(value, Number):
        return value.dtype
    if isinstance(value, ZeroDArray):
        return value.element.dtype
    assert isinstance(value, Known)
    if type(value.value) is int and value.value > I64.max:
        return UINT64
    return WEAK_DTYPES[type(value.value)]


def constant_of(value: Value) -> float | None:
    """The value of a real number, if that is known while tracing."""
    match value:
        case Known(int(constant) | float(constant)) | Number((ir.Const(constant),)):
            return constant
    return None


def constant(value: complex, dtype: DType, weak: bool = False) -> Number:
    parts = (value.real, value.imag) if dtype.kind == "c" else (value,)
    return Number(tuple(map(ir.Const.of, parts, PARTS[dtype])), weak)  # type: ignore[arg-type]


def promote(values: Sequence[Value]) -> tuple[DType, bool]:
    """The dtype that NumPy gives a mixture of numbers, and whether all of them are weak."""
    weak = all(map(is_weak, values))
    if weak and len(dtypes := {dtype_of(value) for value in values}) == 1:
        return dtypes.pop(), True
    if weak and dtypes == {INT64, UINT64}:
        return UINT64, True
    kinds = [PYTHON_TYPES[dtype_of(v).kind]() if is_weak(v) else dtype_of(v) for v in values]
    return np.result_type(*kinds), weak


def mirrors(dtype: DType, option: Value) -> bool:
    """Whether a union's option of this dtype also holds a Python number: if that cannot fail."""
    if not is_weak(option) or np.result_type(dtype, PYTHON_TYPES[dtype_of(option).kind]()) != dtype:
        return False
    return dtype.kind in "fc" or holds(dtype, option)


def holds(dtype: DType, option: Value) -> bool:
    """Whether a dtype is sure to hold a Python number exactly."""
    if not isinstance(option, Known):
        own = dtype_of(option)
        return np.can_cast(own, dtype) and (own.kind not in "iu" or dtype.kind in "iu")
    try:
        with np.errstate(all="ignore"):
            return bool(dtype.type(option.value).item() == option.value or np.isnan(option.value))
    except (OverflowError, TypeError, ValueError):
        return False


def _stand_in(union: UnionValue, dtype: DType) -> Number | None:
    """An option that gives the same `dtype` as whichever is chosen does."""
    match [option for option in union.options if not is_weak(option)]:
        case [Number() as typed]:
            others = [option for option in union.options if option is not typed]
            if all(mirrors(typed.dtype, option) for option in others):
                is_exact = all(holds(typed.dtype, option) for option in others)
                if dtype == typed.dtype or (is_exact and dtype.kind not in "iu"):
                    return typed
    return None


def as_float32(value: Value) -> ir.Value | None:
    """The float32 that a number is known to be."""
    number = _stand_in(value, FLOAT64) if isinstance(value, UnionValue) else value
    return number.value if isinstance(number, Number) and number.dtype == np.float32 else None


def _each(ctx: Context, function: Callable[[Value], Value], value: Value) -> Number:
    return number(ctx, ctx.by_type(function, value))


def number(ctx: Context, value: Value) -> Number:
    """The value as a `Number` of its own type."""
    if isinstance(value, Number):
        return value
    if not is_literal(value):
        ctx.mistyped(f"a number is needed here, not {describe(value)}")
    return Number(convert(ctx, value, dtype_of(value)).parts, weak=True)


def integer(ctx: Context, value: Value, role: str) -> ir.Value:
    """The value as `operator.index` would give it. A uint64 saturates, to stay out of range."""
    if is_indirect(value):
        return _each(ctx, lambda each: python_number(integer(ctx, each, role)), value).value
    kind = dtype_of(value).kind if is_number(value) else ""
    if kind not in ("i", "u") and not (kind == "b" and is_weak(value)):
        example = ", such as simt.threadIdx.x" if ctx.is_kernel else ""
        remedy = "Convert it with int()." if kind else f"Give one integer{example}."
        ctx.mistyped(f"{role} must be an integer, not {describe(value)}", remedy)
    index = number(ctx, value).value
    if index.type is U64:
        limit = ir.Const(I64.max, U64)
        index = ctx.apply(ops.SELECT, ctx.apply(ops.LESS, index, limit), index, limit)
    return cast(ctx, index, I64)


def cast(ctx: Context, value: ir.Value, type: Type) -> ir.Value:
    if value.type is type:
        return value
    if type is BOOL:
        return ctx.apply(ops.NOT_EQUAL, value, ir.Const.of(0, value.type))
    return ctx.apply(ops.CAST, value, type=type)


def convert(ctx: Context, value: Value, dtype: DType) -> Number:
    """`dtype.type(value)`: NumPy scalars wrap, and Python numbers must fit."""
    if isinstance(value, Known) and is_literal(value):
        return _convert_literal(ctx, value.value, dtype)
    if isinstance(value, UnionValue):
        value = _stand_in(value, dtype) or value
    if is_indirect(value):
        return _each(ctx, lambda each: convert(ctx, each, dtype), value)
    source, types = number(ctx, value), PARTS[dtype]
    if source.dtype == dtype:
        return Number(source.parts)
    if dtype == BOOL_:
        truths = [cast(ctx, part, BOOL) for part in source.parts]
        return Number((functools.reduce(functools.partial(ctx.apply, ops.OR), truths),))
    if len(source.parts) > len(types):
        ctx.mistyped(f"cannot convert a complex number to {dtype}", "Take .real, .imag or abs().")
    if dtype.kind in "iu":
        return _convert_to_integer(ctx, source, dtype)
    if dtype == np.float32 and (quicker := ctx.in_float32.get(source.value)):
        return Number((quicker(),))
    parts = [cast(ctx, part, F64) if source.weak else part for part in source.parts]
    parts += [ir.Const.of(0, types[0])] * (len(types) - len(parts))
    return Number(tuple(cast(ctx, part, types[0]) for part in parts))


def _convert_literal(ctx: Context, literal: complex, dtype: DType) -> Number:
    try:
        with np.errstate(all="ignore"):
            return constant(dtype.type(literal).item(), dtype)
    except OverflowError:
        ctx.fail(OverflowError, f"Python integer {literal} out of bounds for {dtype}")
    except ValueError as error:
        ctx.fail(ValueError, str(error))
    except TypeError as error:
        ctx.mistyped(str(error))


def _convert_to_integer(ctx: Context, source: Number, dtype: DType) -> Number:
    value, (type,) = source.value, PARTS[dtype]
    if value.type.is_float:
        if not source.weak:
            return number(ctx, ctx.run(rounding.truncate, source, Known(dtype)))
        whole = UINT64 if dtype == UINT64 else INT64
        value = number(ctx, ctx.run(rounding.truncate_or_raise, source, Known(whole))).value
    if source.weak and (value.type.min < type.min or value.type.max > type.max):
        low = ir.Const(max(type.min, value.type.min), value.type)
        high = ir.Const(min(type.max, value.type.max), value.type)
        above, below = ctx.apply(ops.LESS_EQUAL, low, value), ctx.apply(ops.LESS_EQUAL, value, high)
        shown, details = ("", ()) if value.type is U64 else (" {}", (cast(ctx, value, I64),))
        message = f"Python integer{shown} out of bounds for {dtype}"
        ctx.require(ctx.apply(ops.AND, above, below), OverflowError, message, *details)
    return Number((cast(ctx, value, type),))


def to_python(ctx: Context, value: Value, kind: type) -> Number:
    """`int(value)`, `float(value)`, and so on."""
    if is_indirect(value) and kind is int:
        return _each(ctx, lambda each: to_python(ctx, each, int), value)
    source = value if is_indirect(value) else number(ctx, value)
    if kind is int and isinstance(source, Number) and source.dtype.kind != "c":
        # Converting as a Python number does is what raises for a value that does not fit.
        source = python_number(source.value)
    return Number(convert(ctx, source, WEAK_DTYPES[kind]).parts, weak=True)


def known_dtype(ctx: Context, value: Value, records: bool = False) -> DType:
    """The dtype that a value such as `np.float32` or `"u1"` names."""
    with contextlib.suppress(TypeError):
        if isinstance(value, Known):
            dtype: DType = np.dtype(value.value)
            if dtype in PARTS or (records and is_element(dtype)):
                return dtype
    ctx.mistyped("this is not a dtype that devices have", "Use a number's, such as np.float32.")
