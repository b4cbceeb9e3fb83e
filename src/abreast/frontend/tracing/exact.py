"""Tracing with CPython's and NumPy's own last bits, for code that never asked to be compiled.

`math` calls the host's C library, and only functions that are known to give the same bits can be
called. Whatever Python would raise or warn of fails a check, and then the caller runs the original.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.prelude import (
    builtin_functions,
    exact_functions,
    number_methods,
    python_operators,
    summation,
)
from abreast.frontend.tracing import intrinsics, numbers, operators
from abreast.frontend.tracing.context import ArrayLibrary
from abreast.frontend.tracing.intrinsics import is_transparent
from abreast.frontend.tracing.named_tuples import is_plain_named_tuple
from abreast.frontend.tracing.specs import FunctionTracer
from abreast.frontend.tracing.values import (
    PARTS,
    Known,
    Number,
    Value,
    describe,
    members,
    python_type,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import F64, Type

Args = Sequence[Value]


_REPLACED: dict[object, Callable[..., Any]] = {
    math.dist: exact_functions.dist,
    python_operators.contains: exact_functions.contains,
    python_operators.compare_tuples: exact_functions.compare_tuples,
}
_TRANSPARENT = {
    *(abs, all, any, bool, divmod, enumerate, isinstance, len, list, map, max, min, range),
    *(reversed, sum, tuple, type, zip, math.prod, operator.getitem),
    *(intrinsics.by_type, intrinsics.refuse, builtin_functions.any, builtin_functions.best_of),
    *operators.BY_FUNCTION,
    *filter(is_transparent, [*vars(exact_functions).values(), *vars(summation).values()]),
}
"""The functions that only pass values on or apply operators, and are traced as the user's."""
_OF_ANY_NUMBERS = {
    *(int, float, summation.rounding_error),
    *members(math, "comb factorial gcd isqrt lcm perm isfinite isinf isnan"),
    *members(number_methods, "bit_count bit_length conjugate is_integer item"),
}
_OF_PYTHON_NUMBERS = {complex, pow, round, math.ceil, math.floor, math.trunc}
_OF_FLOATS = members(
    math,
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf erfc exp exp2 expm1"
    " fabs fmod hypot log log10 log1p log2 pow radians sin sinh sqrt tan tanh",
)
"""The functions with the C library's bits. CPython has its own `gamma`, `lgamma` and `fsum`."""
_OF_NUMPY = members(np, "absolute ceil fabs floor isfinite isinf isnan rint sqrt square trunc")
_OF_NUMPY |= {dtype.type for dtype in PARTS if dtype.kind != "c"}

_WRAPPING = {"+", "-", "*", "//", "%", "**", "abs()"}
_COMPLEX_IS_KNOWN = platform.machine().lower() in ("x86_64", "amd64") and sys.version_info < (3, 14)
"""Whether complex bits are known: elsewhere C fuses products, and 3.14 has mixed-type rules."""
_LEFT: dict[type[BaseException], str] = {
    exact_functions.NaN: "an element meets a NaN",
    OverflowError: "a number does not fit in 64 bits, or in the type that is to hold it",
    RuntimeWarning: "NumPy may warn of an element",
}


def _may_have_effects(node: ast.AST, parent: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(ast.Name("math")) | ast.Name("abs" | "float" | "int" | "len")):
            return False
        case ast.Call():
            return node not in getattr(parent, "decorator_list", ())
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            return True
    return isinstance(node, ast.Global | ast.Nonlocal)


class ExactTracer(FunctionTracer):
    approximates = False
    of_floats, of_numpy = _OF_FLOATS, _OF_NUMPY

    @property
    def numpy(self) -> ArrayLibrary:
        self.unsupported("NumPy's functions of arrays are left to it", "")

    def run(self, function: Callable[..., Any], *args: Value) -> Value:
        with self.promoting(self.promotes or not is_transparent(function)):
            return super().run(function, *args)

    def apply(self, op: ops.Op, *args: ir.Value, type: Type | None = None) -> ir.Value:
        if op in ops.HOST_MATH and not self.approximates:
            if args[0].type is not F64:
                self.unsupported("NumPy has its own approximations for float32", "")
            op = ops.HOST_MATH[op]
        return super().apply(op, *args, type=type)

    def check(self, condition: ir.Value, fault: ir.Fault, details: Sequence[ir.Value] = ()) -> None:
        """Emit a check that leaves the work to Python, whose original code makes the exception."""
        cause = _LEFT.get(fault.exception, "an element meets an error or an odd case")
        place = self.span
        left = ir.Fault(fault.exception, lambda _: UnsupportedError(cause, place))
        super().check(condition, left)

    def passed(self, code: ast.AST) -> None:
        """Refuse effects in dead branches, which Python may have taken for the first items."""
        for node in ast.iter_child_nodes(code):
            if isinstance(
                node, ast.Raise | ast.Assert | ast.Lambda | ast.FunctionDef | ast.arguments
            ):
                continue
            if node not in self.visited and _may_have_effects(node, code):
                self.unsupported("a branch that is not taken now may have had effects", "")
            self.passed(node)

    def operate(self, op: operators.Operator, *args: Value) -> Value:
        if self.promotes:
            return super().operate(op, *args)
        return self._for_each_type(lambda *given: self._operate(op, given), args)

    def call_known(self, function: Any, args: Args, kwargs: Mapping[str, Value]) -> Value:
        if self.promotes:
            return super().call_known(function, args, kwargs)
        function = _REPLACED.get(function, function)
        if function in _TRANSPARENT or (type(function) is type and is_plain_named_tuple(function)):
            return super().call_known(function, args, kwargs)
        return self._for_each_type(lambda *given: self._call(function, given, kwargs), args)

    def _for_each_type(self, function: Callable[..., Value], args: Args) -> Value:
        has_numbers = any(map(numbers.is_indirect, args))
        return self.by_type(function, *args) if has_numbers else function(*args)

    def _operate(self, op: operators.Operator, args: Args) -> Value:
        if op.symbol == "~" and python_type(args[0]) is bool:
            self.unsupported("Python warns of `~` on a bool", "")
        if not all(map(numbers.is_number, args)) or all(isinstance(x, Known) for x in args):
            return super().operate(op, *args)
        typed = [numbers.dtype_of(arg) for arg in args if not numbers.is_weak(arg)]
        self._check_complex(args)
        if op.symbol == "**":
            self._check_power(*args)
        with self.promoting():
            result = super().operate(op, *args)
            if typed:
                self._check_warnings(args, result)
            if typed and op.symbol in _WRAPPING and numbers.dtype_of(result).kind in "iu":
                whole = [numbers.to_python(self, x, int) for x in (*args, result)]
                same = self.call(Known(operator.eq), [super().operate(op, *whole[:-1]), whole[-1]])
                self.require(operators.truth(self, same), RuntimeWarning, "")
        return result

    def _call(self, function: Any, args: Args, kwargs: Mapping[str, Value]) -> Value:
        call = functools.partial(super().call_known, function)
        if function is float and [*map(python_type, args)] == [str]:
            return call(args, kwargs)
        if function is pow and len(args) == 2 and not kwargs:
            return self.call(Known(operator.pow), args)
        if function in self.of_floats:
            return self._of_floats(function, args, kwargs)
        name = "cmath." * (getattr(function, "__module__", "") == "cmath")
        name += getattr(function, "__name__", "this")
        if function not in (*_OF_ANY_NUMBERS, *_OF_PYTHON_NUMBERS, *self.of_numpy):
            self.unsupported(f"{name}() is not known to give the same result on a device", "")
        for arg in (*args, *kwargs.values()):
            allowed = numbers.is_weak if function in _OF_PYTHON_NUMBERS else numbers.is_number
            if not allowed(arg) or (python_type(arg) is complex and function is complex):
                self.unsupported(f"{name}() of {describe(arg)} is left to Python", "")
        self._check_complex(args, numpy=function in self.of_numpy)
        with self.promoting():
            result = call(args, kwargs)
            if function in self.of_numpy:
                self._check_warnings(args, result)
        return result

    def _of_floats(self, function: Any, args: Args, kwargs: Mapping[str, Value]) -> Value:
        """Call `math`, which raises only where the result is not finite, or for a log's base."""
        with self.promoting():
            floats = [numbers.to_python(self, arg, float) for arg in args]
            for x in floats:
                self.require(self.apply(ops.EQUAL, x.value, x.value), exact_functions.NaN, "")
                if function is math.log:
                    self.require(self.apply(ops.LESS, ir.Const(0.0, F64), x.value), ValueError, "")
            if function is math.hypot and not self.approximates:
                function = exact_functions.hypot
            result = numbers.number(self, super().call_known(function, floats, kwargs))
        self.require(self._is_below(result, math.inf), ArithmeticError, "")
        return result

    def _check_complex(self, args: Args, numpy: bool = False) -> None:
        if any(numbers.dtype_of(arg).kind == "c" for arg in args) and (
            numpy or not (_COMPLEX_IS_KNOWN and all(map(numbers.is_weak, args)))
        ):
            self.unsupported("these complex numbers may round otherwise on a device", "")

    def _check_power(self, base: Value, exponent: Value) -> None:
        dtypes = [numbers.dtype_of(x) for x in (base, exponent)]
        typed = {x.dtype for x in (base, exponent) if isinstance(x, Number) and not x.weak}
        if any(dtype.kind == "c" for dtype in dtypes):
            known = isinstance(exponent, Known) and type(exponent.value) is int
            if not (known and 0 < (numbers.constant_of(exponent) or 0) <= 100):
                self.unsupported("a complex power is compiled only for small whole exponents", "")
        elif typed - {F64.dtype} and not all(dtype.kind in "iu" for dtype in dtypes):
            self.unsupported("NumPy has its own approximations for this power", "")

    def _check_warnings(self, args: Args, result: Value) -> None:
        """Check for what NumPy warns of: overflow, zero divisors, invalid operations and casts."""
        result, given = numbers.number(self, result), [numbers.number(self, x) for x in args]
        if result.dtype.kind == "f":
            self.require(self._is_below(result, math.inf), RuntimeWarning, "")
        for x in given:
            if x.dtype.kind == "f" and result.dtype.kind in "iu" and not x.weak:
                self.unsupported("NumPy's cast of a float to an integer is left to it", "")
            if x.dtype.kind == "f" and x.weak and any(y.dtype == np.float32 for y in given):
                self.require(self._is_below(x, 2.0**127), RuntimeWarning, "")

    def _is_below(self, x: Number, limit: float) -> ir.Value:
        size = self.apply(ops.ABS, x.value)
        return self.apply(ops.LESS, size, ir.Const.of(limit, size.type))


class FastTracer(ExactTracer):
    """The exact tracer for `fastmath`, whose approximations have abreast's own last bits."""

    approximates = True
    of_floats = _OF_FLOATS | {math.gamma, math.lgamma}
    of_numpy = _OF_NUMPY | members(np, " ".join(ops.MATH))
