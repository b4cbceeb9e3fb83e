"""Proving that the function of a reduction or a scan is associative, and so can run in parallel.

Python's comparisons are associative only without NaNs, and its integers only without overflow. So a
parallel run may be a *speculation*, which has checks, and is done again in order if one fails.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from abreast.errors import CompileError
from abreast.frontend.tracing import merging
from abreast.frontend.tracing.specs import FunctionTracer, Spec, TentativeTracer
from abreast.frontend.tracing.tracing import Traced, trace
from abreast.frontend.tracing.values import Value
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.analyses.symbolic import Case, Failure, Lazy, Term, holds_always
from abreast.ir.kernel.passes.flatten import flatten_branches
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.kernel.printer import show
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import Type

ASSOCIATIVE: tuple[object, ...] = (
    *(operator.add, operator.mul, operator.and_, operator.or_, operator.xor, min, max),
    *(np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.gcd, math.gcd),
    *(np.minimum, np.maximum, np.fmin, np.fmax, np.logical_and, np.logical_or, np.logical_xor),
)
"""The functions known to be associative on numbers: `min` and `max`, but for NaNs."""

_NAN = ir.Fault(ArithmeticError, lambda _: ArithmeticError("a NaN is compared"))


@functools.lru_cache(maxsize=1024)
def proved(combine: Traced) -> Traced | None:
    """The function if it is associative, with checks for NaNs if it is so only without them."""
    function, fixed = simplify(combine.function), len(combine.captured)
    types = [param.type for param in function.done.params]

    def regroups(place: int, case: Case) -> bool:
        a, b, c = ([symbol(case, type, side, i) for i, type in enumerate(types)] for side in "abc")

        def f(left: Sequence[Lazy], right: Sequence[Lazy]) -> list[Lazy]:
            return case.call(function, fixed, [*left, *right])

        return agree(case, lambda: f(f(a, b), c)[place](), lambda: f(a, f(b, c))[place]())

    for with_nans in (True, False):
        claims = (functools.partial(regroups, place) for place in range(len(types)))
        if all(holds_always(claim, with_nans) for claim in claims):
            return combine if with_nans else checking_for_nans(combine)
    return None


@functools.lru_cache(maxsize=1024)
def checking_for_nans(combine: Traced) -> Traced:
    guarded = _NanChecker().function(flatten_branches(simplify(combine.function)))
    return Traced(guarded, len(combine.captured), combine.result)


@functools.lru_cache(maxsize=1024)
def is_speculative(combine: Traced) -> bool:
    """Whether it can fail a check that it would pass in order.

    A sum of Python's integers is let off: it overflows only if some neighbours' sum does.
    """
    applied = {x.op for x in ir.walk(combine.function.body) if isinstance(x, ir.Apply)}
    only_overflows = all(fault.exception is OverflowError for fault in combine.faults)
    return not only_overflows or ops.MULTIPLY_OVERFLOWS in applied


class _NanChecker(Rewriter):
    def apply(self, op: ops.Op, args: tuple[ir.Value, ...], type: Type) -> ir.Value:
        if op.typing is ops.truth and args[0].type.is_float:
            numbers = [self.out.apply(ops.EQUAL, x, x) for x in args]
            self.out.check(self.out.apply(ops.AND, *numbers), _NAN)
        return super().apply(op, args, type)


@functools.lru_cache(maxsize=1024)
def only_converts(function: Spec, total: Spec, element: Spec, working: Spec) -> bool:
    """Whether the function gives the same if both its operands are first converted to one type."""
    return _converts_freely(function, (total, element), working, count=2)


@functools.lru_cache(maxsize=1024)
def starts_alike(function: Spec, first: Spec, total: Spec, element: Spec) -> bool:
    """Whether the first step gives the same once its leftmost operand has the type of a total."""
    with contextlib.suppress(CompileError):
        return first == total or _converts_freely(function, (first, element), total, count=1)
    return False


def _converts_freely(function: Spec, operands: Sequence[Spec], to: Spec, count: int) -> bool:
    """Whether the result, as a `to`, is the same if the first `count` operands are made one too."""

    def step(count: int) -> ir.Function:
        def body(tracer: FunctionTracer) -> Value:
            callee, *given, template = (x.declare(tracer) for x in (function, *operands, to))

            def converted(value: Value) -> Value:
                return merging.rebuild(template, iter(merging.leaves_as(tracer, value, template)))

            return converted(tracer.call(callee, [*map(converted, given[:count]), *given[count:]]))

        return simplify(trace(body, TentativeTracer(checks=True)).function)

    return _are_alike(step(0), step(count))


def _are_alike(one: ir.Function, other: ir.Function) -> bool:
    def agree_at(place: int, case: Case) -> bool:
        ways = (lambda f=f: case.call(f, 0, given(case))[place]() for f in (one, other))
        return agree(case, *ways)

    def given(case: Case) -> list[Lazy]:
        types = (x.type if isinstance(x, ir.Var) else x.element for x in one.params)
        return [symbol(case, type, place) for place, type in enumerate(types)]

    claims = (functools.partial(agree_at, place) for place in range(len(one.done.params)))
    return show(one) == show(other) or all(holds_always(x, with_nans=True) for x in claims)


def symbol(case: Case, type: Type, *name: object) -> Lazy:
    return functools.partial(case.symbol, type, name)


def agree(case: Case, *ways: Lazy) -> bool:
    """Whether two computations give the same, or both fail."""
    outcomes: list[Term] = []
    for way in ways:
        with contextlib.suppress(Failure):
            outcomes.append(way())
    return not outcomes or (len(outcomes) == 2 and case.are_same(*outcomes))
