"""Python's operators: ufuncs on NumPy scalars, and with more checks on Python's own numbers."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from abreast.errors import MissingNameError
from abreast.frontend.prelude import python_operators
from abreast.frontend.tracing import (
    enums,
    limits,
    merging,
    named_tuples,
    numbers,
    sequences,
    traps,
    ufuncs,
    unions,
)
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    BOOL_,
    INT64,
    PARTS,
    UINT64,
    Closure,
    Known,
    Namespace,
    Native,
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


class Operator(NamedTuple):
    symbol: str
    python: Callable[..., Any]
    ufunc: np.ufunc

    @property
    def in_place(self) -> Callable[..., Any] | None:
        return getattr(operator, f"__i{self.python.__name__.strip('_')}__", None)


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: Operator("+", operator.add, np.add),
    ast.Sub: Operator("-", operator.sub, np.subtract),
    ast.Mult: Operator("*", operator.mul, np.multiply),
    ast.MatMult: Operator("@", operator.matmul, np.matmul),
    ast.Div: Operator("/", operator.truediv, np.divide),
    ast.FloorDiv: Operator("//", operator.floordiv, np.floor_divide),
    ast.Mod: Operator("%", operator.mod, np.remainder),
    ast.Pow: Operator("**", operator.pow, np.power),
    ast.LShift: Operator("<<", operator.lshift, np.left_shift),
    ast.RShift: Operator(">>", operator.rshift, np.right_shift),
    ast.BitAnd: Operator("&", operator.and_, np.bitwise_and),
    ast.BitOr: Operator("|", operator.or_, np.bitwise_or),
    ast.BitXor: Operator("^", operator.xor, np.bitwise_xor),
    ast.USub: Operator("-", operator.neg, np.negative),
    ast.UAdd: Operator("+", operator.pos, np.positive),
    ast.Invert: Operator("~", operator.invert, np.invert),
    ast.Eq: Operator("==", operator.eq, np.equal),
    ast.NotEq: Operator("!=", operator.ne, np.not_equal),
    ast.Lt: Operator("<", operator.lt, np.less),
    ast.LtE: Operator("<=", operator.le, np.less_equal),
    ast.Gt: Operator(">", operator.gt, np.greater),
    ast.GtE: Operator(">=", operator.ge, np.greater_equal),
}
MOD, ABS = OPERATORS[ast.Mod], Operator("abs()", operator.abs, np.absolute)
BY_FUNCTION = {op.python: op for op in (*OPERATORS.values(), ABS)}

_ORDERINGS = {"<", "<=", ">", ">="}
_COMPARISONS = {"==", "!=", *_ORDERINGS}
_BITWISE = {"<<", ">>", "&", "|", "^", "~"}
_NEVER_LARGER = {">>", "&", "|", "^", "//", "%"}
_UNDEFINED = {"f": _BITWISE, "c": {"//", "%", *_BITWISE, *_ORDERINGS}}
_OVERFLOWS = {
    "add": ops.ADD_OVERFLOWS,
    "subtract": ops.SUBTRACT_OVERFLOWS,
    "multiply": ops.MULTIPLY_OVERFLOWS,
}


def operate(ctx: Context, op: Operator, *args: Value) -> Value:
    if any(map(sequences.is_array, args)):
        return ctx.numpy.call(ctx, op.python, args, {})
    if op.ufunc is np.matmul:
        ctx.mistyped(f"unsupported operand type(s) for @: {' and '.join(map(describe, args))}")
    if any(map(numbers.is_indirect, args)):
        meets_numpy = any(not any(map(numbers.is_weak, merging.options_of(x))) for x in args)
        if meets_numpy and (converted := unions.converted_for(ctx, op.ufunc, args)):
            return operate(ctx, op, *converted)
        return ctx.by_type(functools.partial(operate, ctx, op), *args)
    if any(map(enums.is_member, args)):
        return enums.operate(ctx, op.symbol, op.python, functools.partial(operate, ctx, op), args)
    known = [arg.value for arg in args if isinstance(arg, Known)]
    if len(known) == len(args) and limits.is_quick_to_fold(op.python, known):
        return fold(ctx, op.python, args)
    if all(map(numbers.is_weak, args)):
        return _on_python_numbers(ctx, op, args)
    if [*map(python_type, args)] == [complex, np.float64] and op.symbol not in _ORDERINGS:
        # NumPy's float64 is a float to Python's complex, which is asked first.
        return _on_python_numbers(ctx, op, [args[0], numbers.to_python(ctx, args[1], float)])
    if all(map(numbers.is_number, args)):
        result = ufuncs.apply_ufunc(ctx, op.ufunc, args)
        if ctx.traps and not ctx.promotes:
            traps.check_operator(ctx, op.ufunc.__name__, args, result)
        return result
    require_plain(ctx, *map(python_type, args))
    kinds = {list if python_type(arg) is list else tuple for arg in args if isinstance(arg, tuple)}
    joined = functools.partial(Record, list) if kinds == {list} else tuple
    match op.symbol, args:
        case "+", (tuple() as a, tuple() as b) if len(kinds) == 1:
            ctx.limit_items(limits.count_items(a + b))
            return joined(a + b)
        case "*", (tuple() as a, Known(int(times))) | (Known(int(times)), tuple() as a):
            ctx.limit_items(limits.count_items(a) * times)
            return joined(tuple(a) * times)
        case symbol, (tuple() as a, tuple() as b) if symbol in _COMPARISONS and len(kinds) == 1:
            return ctx.run(python_operators.compare_tuples, Known(op.python), a, b)
        case "==" | "!=", (Known(None | str()), other) | (other, Known(None | str())):
            if isinstance(other, Number | Closure | tuple):
                return Known(op.symbol == "!=")
    _unsupported_operands(ctx, op, args)


def call_ufunc(ctx: Context, ufunc: np.ufunc, args: Sequence[Value]) -> Value:
    """A ufunc of whatever stands for single numbers."""

    def apply(*given: Value) -> Value:
        return ufuncs.apply_ufunc(ctx, ufunc, [enums.as_number(x, for_numpy=True) for x in given])

    if any(map(numbers.is_indirect, args)):
        args = unions.converted_for(ctx, ufunc, args) or args
    return ctx.by_type(apply, *args)


def fold(ctx: Context, function: Callable[..., Any], args: Sequence[Value]) -> Value:
    """Call a pure function on known objects. What it raises is raised only if control gets here."""
    try:
        return lift(function(*(arg.value for arg in args if isinstance(arg, Known))))
    except MissingNameError as error:
        ctx.unsupported(error.cause, error.remedy)
    except (ArithmeticError, LookupError, ValueError) as error:
        ctx.fail(type(error), str(error))
    except (TypeError, AttributeError) as error:
        ctx.mistyped(str(error))


def lift(known: object) -> Value:
    """A Python object that will not change, as a value of the tracer."""
    if isinstance(known, np.generic) and known.dtype in PARTS:
        return numbers.constant(known.item(), known.dtype)
    if isinstance(known, tuple):
        items = map(lift, known)
        return Record(kind, items) if (kind := named_tuples.record_of(known)) else tuple(items)
    return Known(known)


def require_plain(ctx: Context, *kinds: type) -> None:
    for cause in filter(None, map(named_tuples.why_not_plain, kinds)):
        ctx.unsupported(cause, named_tuples.REMEDY)


def truth(ctx: Context, value: Value) -> ir.Value:
    match value:
        case Known(known):
            return ir.TRUE if known else ir.FALSE
        case Number() | UnionValue() | ZeroDArray():
            return numbers.convert(ctx, value, BOOL_).value
        case tuple():
            require_plain(ctx, python_type(value))
            return ir.TRUE if value else ir.FALSE
        case Closure() | Native():
            return ir.TRUE
        case View(containers=(_, *_), shape=(length, *_)):
            return ctx.apply(ops.NOT_EQUAL, length, ir.ZERO)
        case Series(kind, length) if kind is range:
            return ctx.apply(ops.NOT_EQUAL, length, ir.ZERO)
    ctx.mistyped(f"the truth of a {describe(value)} is ambiguous", "Use len(), any() or all().")


def python_bool(condition: ir.Value) -> Value:
    return Known(condition.value) if isinstance(condition, ir.Const) else python_number(condition)


def _unsupported_operands(ctx: Context, op: Operator, args: Sequence[Value]) -> NoReturn:
    listed = " and ".join(map(describe, args))
    if any(isinstance(arg, View | Series | Struct | Namespace | tuple) for arg in args):
        ctx.unsupported(f"{op.symbol} of {listed} is not compiled", "Loop over the elements.")
    ctx.mistyped(f"unsupported operand type(s) for {op.symbol}: {listed}")


def _on_python_numbers(ctx: Context, op: Operator, args: Sequence[Value]) -> Value:
    dtype, _ = numbers.promote(args)
    if op.symbol in _UNDEFINED.get(dtype.kind, ()):
        _unsupported_operands(ctx, op, args)
    if op.symbol in _COMPARISONS:
        result = _compare(ctx, op, *args)
    elif dtype == BOOL_ and op.symbol in ("&", "|", "^"):
        result = ufuncs.apply_ufunc(ctx, op.ufunc, args)
    elif dtype.kind in "biu":
        result = _on_python_integers(ctx, op, args)
    else:
        operands = [numbers.convert(ctx, arg, dtype) for arg in args]
        result = _checked(ctx, op, "complex" if dtype.kind == "c" else "float", operands)
    return Number(numbers.number(ctx, result).parts, weak=True)


def _on_python_integers(ctx: Context, op: Operator, args: Sequence[Value]) -> Value:
    name = op.ufunc.__name__
    if name == "power" and (numbers.constant_of(args[1]) or 0) < 0:
        return _on_python_numbers(ctx, op, [numbers.to_python(ctx, a, float) for a in args])
    match name, args:
        case "divide", (x, Known(int(n))) if 0 < n < 2**1000 and n.bit_count() == 1:
            return _on_python_numbers(ctx, op, [numbers.to_python(ctx, x, float), Known(float(n))])
    # An int that needs all 64 bits stays unsigned, under operators that cannot make it larger.
    unsigned = op.symbol in _NEVER_LARGER and UINT64 in map(numbers.dtype_of, args)
    operands = [numbers.convert(ctx, arg, UINT64 if unsigned else INT64) for arg in args]
    if name in _OVERFLOWS and ctx.checks:
        overflows = ctx.apply(_OVERFLOWS[name], *(operand.value for operand in operands))
        ctx.forbid(overflows, OverflowError, python_operators.TOO_LARGE)
    result = _checked(ctx, op, "int", operands)
    return numbers.convert(ctx, result, INT64) if unsigned and _fits_signed(op, *args) else result


def _fits_signed(op: Operator, left: Value, right: Value) -> bool:
    """Whether the result is sure to be below 2**63, so that an array of them need not wrap."""
    is_small = [numbers.dtype_of(x) != UINT64 for x in (left, right)]
    least = {">>": 1, "//": 2}.get(op.symbol)
    if least:
        return is_small[0] or (numbers.constant_of(right) or 0) >= least
    return op.symbol in ("%", "&") and any(is_small)


def _checked(ctx: Context, op: Operator, kind: str, operands: Sequence[Number]) -> Value:
    """Apply Python's operator: the prelude's function for it, or else it is the same as NumPy's."""
    name = op.ufunc.__name__
    different = getattr(python_operators, f"{kind}_{name}", None)
    if different and (ctx.checks or name == "divide"):
        return ctx.run(different, *operands)
    return ufuncs.compute(ctx, name, operands)


def _compare(ctx: Context, op: Operator, a: Value, b: Value) -> Value:
    """Compare Python's numbers. It compares an int with a float exactly, where NumPy rounds."""
    kinds = {numbers.dtype_of(a).kind, numbers.dtype_of(b).kind}
    small = any(abs(c) < 2**53 for x in (a, b) if (c := numbers.constant_of(x)) is not None)
    if kinds in ({"i", "f"}, {"u", "f"}) and not small:
        a, b = (
            x if numbers.dtype_of(x).kind == "f" else numbers.to_python(ctx, x, int) for x in (a, b)
        )
        return ctx.run(python_operators.compare_int_with_float, Known(op.python), a, b)
    if "c" in kinds and not kinds.isdisjoint("iu") and not small:
        ctx.unsupported("an int is not compared with a complex number", "Convert it with float().")
    return ufuncs.apply_ufunc(ctx, op.ufunc, (a, b))
