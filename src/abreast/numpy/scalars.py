"""Arithmetic on single numbers. The kernel language's tracer says what each operation means."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.frontend.tracing import limits, numbers, operators
from abreast.frontend.tracing.context import Traps
from abreast.frontend.tracing.specs import FunctionTracer, KnownSpec, NumberSpec
from abreast.frontend.tracing.tracing import flatten, trace
from abreast.frontend.tracing.values import PARTS, Known, Number
from abreast.frontend.tracing.values import Value as Traced
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import FALSE, Const, Value
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.flatten import flatten_branches
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.program.boundary import DType
from abreast.ir.program.nodes import Monoid
from abreast.ir.types import F64, Type
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import BOOL, Scalar, as_scalar, is_number, scalar

OPERATORS = {f: op for f, op in operators.BY_FUNCTION.items() if not op.ufunc.signature}


class _Constant(NamedTuple):
    """A number whose value matters to what is traced, as an exponent's does."""

    parts: tuple[Const, ...]
    weak: bool

    def declare(self, tracer: FunctionTracer) -> Traced:
        return Number(self.parts, self.weak)


_Operand = NumberSpec | _Constant | KnownSpec


class _Traced(NamedTuple):
    function: kernel.Function
    results: tuple[NumberSpec, ...]
    is_tuple: bool


class _PythonTracer(FunctionTracer):
    """A tracer for Python's floats, whose powers are the C library's."""

    def apply(self, op: ops.Op, *args: Value, type: Type | None = None) -> Value:
        if op is ops.MATH["power"] and args[0].type is F64:
            op = ops.HOST_MATH[op]
        return super().apply(op, *args, type=type)


class _WithoutChecks(Rewriter):
    def statement(self, statement: kernel.Statement) -> None:
        if not isinstance(statement, kernel.Check):
            super().statement(statement)


def _convert(tracer: FunctionTracer, value: Traced, dtype: Known) -> Traced:
    return numbers.convert(tracer, value, dtype.value)


@functools.lru_cache(maxsize=4096)
def _traced(
    function: Any, operands: tuple[_Operand, ...], checks: bool, traps: Traps = ()
) -> _Traced:
    def body(tracer: FunctionTracer) -> Traced:
        tracer.traps = traps
        args: list[Any] = [operand.declare(tracer) for operand in operands]
        if function is _convert:
            result = _convert(tracer, *args)
        elif function in OPERATORS:
            result = operators.operate(tracer, OPERATORS[function], *args)
        else:
            result = tracer.usable(tracer.run(function, *args))
        if isinstance(result, tuple):
            return tuple(numbers.number(tracer, tracer.usable(item)) for item in result)
        return numbers.number(tracer, result)

    on_host = checks and all(getattr(operand, "weak", True) for operand in operands)
    try:
        written, result = trace(body, (_PythonTracer if on_host else FunctionTracer)(checks=True))
    except (ArithmeticError, ValueError) as error:
        unsupported(f"it always raises {type(error).__name__}")
    written = flatten_branches(simplify(written), max_cost=4)
    written = written if checks else _WithoutChecks().function(written)
    results = tuple(NumberSpec(number.dtype, number.weak) for number in flatten(result))
    return _Traced(remove_dead_code(simplify(written)), results, isinstance(result, tuple))


def inline(t: Trace, function: Any, *args: Any, constants: Sequence[int] = ()) -> Any:
    """Call a ufunc, a builtin or a function in the kernel language, on numbers.

    An argument that is no number is compiled in, as are known ones at the positions `constants`.
    """
    operands: list[_Operand] = []
    parts: list[Value] = []
    for position, arg in enumerate(args):
        if not is_number(arg):
            operands.append(KnownSpec(arg))
            continue
        number = as_scalar(t, arg)
        known = tuple(part for part in number.parts if isinstance(part, Const))
        if position in constants and known == number.parts:
            operands.append(_Constant(known, number.weak))
        else:
            operands.append(NumberSpec(number.dtype, number.weak))
            parts += number.parts
    traps = t.traps if isinstance(function, np.ufunc) else ()
    traced = _traced(function, tuple(operands), bool(traps) or not t.in_formula, traps)
    values = iter(t.evaluate(traced.function, parts))
    results = tuple(
        scalar(t, [next(values) for _ in PARTS[dtype]], dtype, weak)
        for dtype, weak in traced.results
    )
    return results if traced.is_tuple else results[0]


def fold(t: Trace, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a pure function on what is known. If that raises, so will Python when it gets here."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        t.check(FALSE)
        raise


def operate(t: Trace, function: Callable[..., Any], *args: Any) -> Any:
    """Apply one of Python's operators to numbers."""
    is_known = not any(isinstance(arg, Scalar) for arg in args)
    if is_known and limits.is_quick_to_fold(function, args):
        return fold(t, function, *args)
    operands = [as_scalar(t, arg) for arg in args]
    return inline(t, function, *operands, constants=[1] * (OPERATORS[function].symbol == "**"))


def convert(t: Trace, value: Any, dtype: DType) -> Any:
    """`dtype.type(value)`: NumPy's numbers wrap, and Python's must fit."""
    number = as_scalar(t, value)
    if number.dtype == dtype:
        return scalar(t, number.parts, dtype)
    if number.dtype.kind == "c" and dtype.kind not in "bc":
        unsupported("NumPy warns when it drops an imaginary part", "Take .real first.")
    return inline(t, _convert, number, dtype)


def stored(t: Trace, value: Any, dtype: DType) -> Any:
    """What `array[i] = value` stores. There some of NumPy's own numbers must fit, too."""
    number = as_scalar(t, value)
    if dtype.kind in "iu" and number.dtype.kind in "iuf" and not np.can_cast(number.dtype, dtype):
        number = Scalar(t, number.parts, number.dtype, weak=True)
    return convert(t, number, dtype)


def truth(t: Trace, value: Any) -> Value:
    return t.settled(as_scalar(t, convert(t, value, BOOL)).parts[0])


def select(t: Trace, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, for two numbers of one type that have both been computed."""
    first, second, holds = as_scalar(t, a), as_scalar(t, b), truth(t, condition)
    pairs = zip(first.parts, second.parts, strict=True)
    return scalar(t, [t.apply(ops.SELECT, holds, *p) for p in pairs], first.dtype, first.weak)


def choose(t: Trace, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`select` with only one side computed, so that the other may read out of range."""
    made: list[Scalar] = []

    def arm(compute: Callable[[], Any]) -> Sequence[Value]:
        made.append(as_scalar(t, compute()))
        return made[-1].parts

    parts = t.choose(truth(t, condition), lambda: arm(then), lambda: arm(otherwise))
    return scalar(t, parts, made[0].dtype, made[0].weak)


def combiner(function: Any, *dtypes: DType) -> kernel.Function:
    """A ufunc or a function in the kernel language, from two sets of numbers to one."""
    return _traced(function, (*map(NumberSpec, dtypes),) * 2, False).function


def monoid(t: Trace, function: Any, *neutral: Any, in_order: bool = False) -> Monoid:
    starts = [as_scalar(t, each) for each in neutral]
    parts = [part for start in starts for part in start.parts if isinstance(part, Const)]
    dtypes = tuple(start.dtype for start in starts)
    return Monoid(combiner(function, *dtypes), tuple(parts), in_order, dtypes)
