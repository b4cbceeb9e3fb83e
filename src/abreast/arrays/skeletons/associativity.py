"""Finding whether a reduction or a scan can be regrouped, and so run in parallel.

It can if its function is proved associative. It also can if the function only adds a term of each
element to the total, as `t + x * x` does, or multiplies, or keeps the greater, and so on. Then the
terms are what it gives from that operation's identity.

Python's comparisons are associative only without NaNs, and its integers only without overflow. So a
parallel run may be a *speculation*, which has checks, and is done again in order if one fails.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.skeletons.folding import limits
from abreast.arrays.structures import Leaves, leaves, shape_of, spec_of, with_leaves
from abreast.capture import merging, numbers
from abreast.capture.specs import (
    FunctionTracer,
    KnownSpec,
    LiteralSpec,
    NumberSpec,
    Spec,
    TentativeTracer,
)
from abreast.capture.tracing import Traced, trace, trace_call
from abreast.capture.values import BOOL_, Known, Number, Value, python_type, tuple_like
from abreast.errors import CompileError
from abreast.ir import nodes as ir
from abreast.ir import ops
from abreast.ir.analyses.symbolic import (
    Case,
    Failure,
    Lazy,
    Term,
    Unproved,
    holds_always,
    is_compound,
)
from abreast.ir.passes.flatten import flatten_branches
from abreast.ir.passes.simplify import simplify
from abreast.ir.rewriter import Rewriter
from abreast.ir.types import Type
from abreast.library import monoids

ASSOCIATIVE: tuple[object, ...] = (
    *(operator.add, operator.mul, operator.and_, operator.or_, operator.xor, min, max),
    *(np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.gcd, math.gcd),
    *(np.minimum, np.maximum, np.fmin, np.fmax, np.logical_and, np.logical_or, np.logical_xor),
)
"""For single numbers. `min` and `max` are, once their NaNs have been seen to."""

_NAN = ir.Fault(ArithmeticError, lambda _: ArithmeticError("a NaN is compared"))
_PROBE = 3
"""Stands for a Python start, and is known again if the function only passes it on."""


@functools.lru_cache(maxsize=1024)
def proved(combine: Traced) -> Traced | None:
    """The function if it is associative, with checks for NaNs if it is so only without them."""
    function, fixed = simplify(combine.function), len(combine.captured)
    types = [param.type for param in function.done.params]

    def regroups(place: int, case: Case) -> bool:
        a, b, c = ([_symbol(case, type, side, i) for i, type in enumerate(types)] for side in "abc")

        def f(left: Sequence[Lazy], right: Sequence[Lazy]) -> list[Lazy]:
            return case.call(function, fixed, [*left, *right])

        return _agree(case, lambda: f(f(a, b), c)[place](), lambda: f(a, f(b, c))[place]())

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

    def step(converts: bool) -> ir.Function:
        def body(tracer: FunctionTracer) -> Value:
            callee, *given, template = (
                x.declare(tracer) for x in (function, total, element, working)
            )

            def converted(value: Value) -> Value:
                return merging.rebuild(template, iter(merging.leaves_as(tracer, value, template)))

            return converted(tracer.call(callee, [*map(converted, given)] if converts else given))

        return simplify(trace(body, TentativeTracer(checks=True)).function)

    def are_alike(place: int, case: Case) -> bool:
        ways = (lambda f=f: case.call(f, 0, given(case))[place]() for f in both)
        return _agree(case, *ways)

    def given(case: Case) -> list[Lazy]:
        types = (x.type if isinstance(x, ir.Var) else x.element for x in both[0].params)
        return [_symbol(case, type, place) for place, type in enumerate(types)]

    both = step(converts=False), step(converts=True)
    places = range(len(both[0].done.params))
    return all(holds_always(functools.partial(are_alike, x), with_nans=True) for x in places)


class Monoid(NamedTuple):
    combine: Callable[[Any, Any], Any]
    identity: Callable[[np.dtype[Any]], Any]
    kinds: str
    """Of the dtypes that it is for."""
    is_extreme: bool = False


_MONOIDS = (
    Monoid(monoids.last, lambda dtype: 0, "biufc"),
    Monoid(operator.add, lambda dtype: -dtype.type(0) if dtype.kind in "fc" else 0, "iufc"),
    Monoid(operator.mul, lambda dtype: 1, "iuf"),
    Monoid(operator.and_, lambda dtype: ~dtype.type(0), "biu"),
    Monoid(operator.or_, lambda dtype: 0, "biu"),
    Monoid(operator.xor, lambda dtype: 0, "biu"),
    *(Monoid(f, lambda dtype: limits(dtype)[1], "iuf", True) for f in monoids.MINIMA),
    *(Monoid(f, lambda dtype: limits(dtype)[0], "iuf", True) for f in monoids.MAXIMA),
)


class Terms(NamedTuple):
    """The function is `combine(total, function(identity, x))`, for each number of the total."""

    total: Spec
    identity: Spec
    monoids: tuple[Monoid, ...]


@functools.lru_cache(maxsize=1024)
def terms_of(function: Spec, first: Spec, element: Spec) -> Terms | None:
    with contextlib.suppress(CompileError):
        if total := settled_type(function, first, element):
            step = trace_call(function, (total, element), (), TentativeTracer)
            if leaves(spec_of(step.result)) == leaves(total):
                found = [*itertools.takewhile(bool, _monoids(step, leaves(total)))]
                if len(found) == len(leaves(total)):
                    return _terms(total, tuple(filter(None, found)))
    return None


def _terms(total: Spec, found: tuple[Monoid, ...]) -> Terms:
    pairs = zip(found, leaves(total), strict=True)
    identities = (_constant(monoid.identity(leaf.dtype), leaf) for monoid, leaf in pairs)
    return Terms(total, with_leaves(total, identities), found)


def _constant(value: Any, leaf: NumberSpec) -> Spec:
    number = leaf.dtype.type(value)
    return LiteralSpec.of(number.item() if leaf.weak else number)


@functools.lru_cache(maxsize=1024)
def settled_type(function: Spec, first: Spec, element: Spec) -> Spec | None:
    """The type of the total after the first element, unless that depends on the element.

    A Python number that may only be passed on unchanged takes the type that it would otherwise get.
    """
    probes = [
        _constant(_PROBE, leaf) if leaf.weak and leaf.dtype != bool else leaf
        for leaf in leaves(first)
    ]
    found: list[Value] = []

    def body(tracer: FunctionTracer) -> Value:
        callee, total = function.declare(tracer), with_leaves(first, iter(probes)).declare(tracer)
        found.append(tracer.call(callee, [total, element.declare(tracer)]))
        return ()

    def settled(result: Value) -> Value:
        if isinstance(result, tuple):
            return tuple_like(result, map(settled, result))
        options = merging.options_of(result)
        if {*map(python_type, options)} == {bool, np.bool_}:
            return numbers.constant(False, BOOL_)
        changed = [x for x in options if numbers.constant_of(x) != _PROBE or not numbers.is_weak(x)]
        match changed or options:
            case [Known() | Number(enum=None) as only] if numbers.is_number(only):
                return merging.generalise(only)
        raise _Unsettled

    try:
        trace(body, TentativeTracer(checks=True))
        total = spec_of(settled(found[0]))
    except (CompileError, _Unsettled):
        return None
    return total if shape_of(total) == shape_of(first) else None


class _Unsettled(Exception):
    pass


def _monoids(step: Traced, total: Leaves) -> Iterator[Monoid | None]:
    function, start = simplify(step.function), 0
    for leaf in total:
        candidates = (each for each in _MONOIDS if leaf.dtype.kind in each.kinds)
        fits = functools.partial(_only_combines, function, len(step.captured), leaf, start)
        yield next(filter(fits, candidates), None)
        start += 1 + (leaf.dtype.kind == "c")


def _only_combines(
    step: ir.Function, fixed: int, leaf: NumberSpec, start: int, monoid: Monoid
) -> bool:
    """Whether the total's number whose parts begin at `start` is only combined with a term."""
    combine = trace_call(KnownSpec(monoid.combine), (leaf, leaf), (leaf.dtype,)).function
    identity = numbers.constant(leaf.dtype.type(monoid.identity(leaf.dtype)).item(), leaf.dtype)
    own, width = slice(start, start + len(identity.parts)), len(step.done.params)
    types = [param.type for param in step.params[fixed:] if isinstance(param, ir.Var)]

    def is_the_same(part: int, case: Case) -> bool:
        given = [_symbol(case, type, "given", i) for i, type in enumerate(types)]
        other = [_symbol(case, type, "other", i) for i, type in enumerate(types[:width])]
        other[own] = [_identity(case, monoid, constant) for constant in identity.parts]

        def from_a_term() -> Term:
            term = case.call(step, fixed, [*other, *given[width:]], len(types) - width)[own]
            if monoid.is_extreme and any(case.is_nan(x()) for x in (*given[own], *term)):
                raise _Checked
            if monoid.combine is operator.mul and leaf.dtype.kind == "f" and is_compound(term[0]()):
                raise Unproved  # In `t * x * y`, the product of `x` and `y` alone may overflow.
            return case.call(combine, 0, [*given[own], *term])[part]()

        def directly() -> Term:
            return case.call(step, fixed, given, len(types) - width)[own][part]()

        with contextlib.suppress(_Checked):
            return _agree(case, directly, from_a_term)
        return True

    claims = (functools.partial(is_the_same, part) for part in range(len(identity.parts)))
    return all(holds_always(claim, with_nans=True) for claim in claims)


class _Checked(Exception):
    """The case has a NaN that `checking_for_nans` will find."""


def _identity(case: Case, monoid: Monoid, constant: ir.Value) -> Lazy:
    assert isinstance(constant, ir.Const)
    if monoid.is_extreme:
        return lambda: case.extreme(constant.type, greatest=constant.value > 0)
    return lambda: constant


def _symbol(case: Case, type: Type, *name: object) -> Lazy:
    return functools.partial(case.symbol, type, name)


def _agree(case: Case, *ways: Lazy) -> bool:
    """Whether two computations give the same, or both fail."""
    outcomes: list[Term] = []
    for way in ways:
        with contextlib.suppress(Failure):
            outcomes.append(way())
    return not outcomes or (len(outcomes) == 2 and case.are_same(*outcomes))
