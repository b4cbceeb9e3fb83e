"""Functions of single numbers that NumPy's functions need."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Value, Var
from abreast.ir.types import BOOL, I64, Type
from abreast.numpy import scalars
from abreast.numpy.trace import Trace


@functools.cache
def first_extreme(type: Type, is_least: bool) -> kernel.Function:
    """Picks one of two elements and their positions, in either order. A NaN beats any number."""
    out = Builder()
    params = a, i, b, j = Var(type), Var(I64), Var(type), Var(I64)

    def beats(x: Value, y: Value) -> Value:
        is_no_better = out.apply(ops.LESS_EQUAL, *((y, x) if is_least else (x, y)))
        return out.apply(ops.AND, out.apply(ops.NOT, is_no_better), out.apply(ops.EQUAL, y, y))

    is_first = out.apply(ops.AND, out.apply(ops.LESS, i, j), out.apply(ops.NOT, beats(b, a)))
    wins = out.apply(ops.OR, beats(a, b), is_first)
    return _finished(out, params, [out.apply(ops.SELECT, wins, *pair) for pair in ((a, b), (i, j))])


@functools.cache
def flagged_extreme(type: Type, is_least: bool) -> kernel.Function:
    """Picks one of two floats with no care for NaNs, and joins the flags that tell of those."""
    out = Builder()
    params = a, p, b, q = Var(type), Var(BOOL), Var(type), Var(BOOL)
    wins = out.apply(ops.LESS, *((a, b) if is_least else (b, a)))
    return _finished(out, params, [out.apply(ops.SELECT, wins, a, b), out.apply(ops.OR, p, q)])


def _finished(out: Builder, params: tuple[Var, ...], values: Sequence[Value]) -> kernel.Function:
    exit = kernel.Jump(done := kernel.fresh(values), tuple(values))
    return kernel.Function(params, kernel.Block(tuple(out.statements), exit), done)


def sorts_before(a: Any, b: Any) -> Any:
    """A NaN comes after any number."""
    return (a < b) | ((b != b) & (a == a))


def interpolated(t: Trace, x: Any, x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    """On the line between two knots. Where an infinity spoils it, it is drawn from the other."""
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = scalars.select(t, y == y, y, slope * (x - x1) + y1)
    y = scalars.select(t, (x == x0) | ((y != y) & (y0 == y1)), y0, y)
    return scalars.select(t, x == x, y, x)
