"""`raise` and `assert`. The device reports a few numbers, and the host builds the exception."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from abreast.frontend.tracing import numbers, unions
from abreast.frontend.tracing.expressions import Expressions
from abreast.frontend.tracing.values import Known, Number, Value, describe
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.builder import Leave
from abreast.ir.types import F64, I64
from abreast.span import OWN_FOLDER

Recipe = Callable[[Sequence[int]], object]
"""Makes a Python object from the details that the device reported."""

_CONVERSIONS: dict[int, Callable[[object], object]] = {
    ord("r"): repr,
    ord("s"): str,
    ord("a"): ascii,
}


def raise_(scope: Expressions, node: ast.expr | None) -> NoReturn:
    call = node if isinstance(node, ast.Call) else None
    match scope.evaluate(call.func if call else node) if node else None:
        case Known(type() as kind) if issubclass(kind, BaseException):
            if not (call and call.keywords):
                _fail(scope, kind, call.args if call else [])
    scope.ctx.unsupported(
        "a device function can only raise an exception class, with positional arguments",
        'Write it like `raise ValueError("why")`.',
    )


def fail_assertion(scope: Expressions, message: ast.expr | None) -> NoReturn:
    _fail(scope, AssertionError, [message] if message else [])


def _fail(scope: Expressions, kind: type[BaseException], args: Sequence[ast.expr]) -> NoReturn:
    ctx, place, library = scope.ctx, scope.ctx.span, scope.library
    details: list[ir.Value] = []
    recipes = [_recipe(scope, arg, details) for arg in args]
    if len(details) > ir.MAX_DETAILS:
        cause = f"an exception can bring back at most {ir.MAX_DETAILS} numbers from a device"
        ctx.unsupported(cause, "Leave some out of the message.")

    def build(reported: Sequence[int]) -> BaseException:
        values = [recipe(reported) for recipe in recipes]
        if library:
            return kind("\n".join(str(part) for part in (*values, place) if part))
        error = kind(*values)
        if place and not place.filename.startswith(OWN_FOLDER):
            error.add_note(f"raised on a device at\n{place}")
        return error

    ctx.check(ir.FALSE, ir.Fault(kind, build), details)
    raise Leave(None)


def _recipe(scope: Expressions, node: ast.expr, details: list[ir.Value]) -> Recipe:
    match node:
        case ast.JoinedStr(values):
            parts = [_recipe(scope, value, details) for value in values]
            return lambda reported: "".join(str(part(reported)) for part in parts)
        case ast.FormattedValue(value, conversion, format_spec):
            shown = _recipe(scope, value, details)
            style = _recipe(scope, format_spec or ast.JoinedStr([]), details)
            convert = _CONVERSIONS.get(conversion, lambda same: same)
            return lambda reported: format(convert(shown(reported)), str(style(reported)))
    with scope.at(node):
        return _recipe_of(scope, scope.evaluate(node), details)


def _recipe_of(scope: Expressions, value: Value, details: list[ir.Value]) -> Recipe:
    ctx = scope.ctx
    if isinstance(known := value, Known):
        return lambda reported: known.value
    if numbers.is_indirect(value):
        value = unions.as_element(ctx, value)
    if not isinstance(value, Number):
        ctx.unsupported(
            f"a {describe(value)} cannot go into an exception", "Give it numbers and text."
        )
    start, dtype, weak = len(details), value.dtype, value.weak
    for part in value.parts:
        if part.type.is_float:
            part = ctx.apply(ops.BITCAST, numbers.cast(ctx, part, F64), type=I64)
        details.append(numbers.cast(ctx, part, I64))
    stop = len(details)

    def number(reported: Sequence[int]) -> object:
        words = np.array([*itertools.islice(reported, start, stop)], np.int64)
        scalar = words.view({"f": "f8", "c": "c16"}.get(dtype.kind, "i8")).astype(dtype)[0]
        return scalar.item() if weak else scalar

    return number
