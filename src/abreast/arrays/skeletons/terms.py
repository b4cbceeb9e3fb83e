"""Finding the terms in a function that is not associative, but can run in parallel all the same.

Such a function only adds a term of each element to the total, as `t + x * x` does, or multiplies,
or keeps the greater, and so on. The terms are what it gives from that operation's identity.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.columns import Leaves, leaves, shape_of, spec_of, with_leaves
from abreast.arrays.skeletons.associativity import agree, symbol
from abreast.errors import CompileError
from abreast.frontend.tracing import merging, numbers
from abreast.frontend.tracing.specs import (
    FunctionTracer,
    KnownSpec,
    LiteralSpec,
    NumberSpec,
    Spec,
    TentativeTracer,
)
from abreast.frontend.tracing.tracing import Traced, trace, trace_call
from abreast.frontend.tracing.values import (
    BOOL_,
    Known,
    Number,
    Value,
    limits,
    python_type,
    tuple_like,
)
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.analyses.symbolic import (
    Case,
    Lazy,
    Term,
    Unproved,
    holds_always,
    is_compound,
)
from abreast.ir.kernel.passes.simplify import simplify
from abreast.patterns.reduce import monoids

_PROBE = 3
"""A stand-in for a Python start, which is known again if the function only passes it on."""


class Monoid(NamedTuple):
    combine: Callable[[Any, Any], Any]
    identity: Callable[[np.dtype[Any]], Any]
    kinds: str
    """The kinds of the dtypes that it is for."""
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
    """A function as `combine(total, function(identity, x))`, for each number of the total."""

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
        given = [symbol(case, type, "given", i) for i, type in enumerate(types)]
        other = [symbol(case, type, "other", i) for i, type in enumerate(types[:width])]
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
            return agree(case, directly, from_a_term)
        return True

    claims = (functools.partial(is_the_same, part) for part in range(len(identity.parts)))
    return all(holds_always(claim, with_nans=True) for claim in claims)


class _Checked(Exception):
    """Raised for a case with a NaN that `checking_for_nans` will find."""


def _identity(case: Case, monoid: Monoid, constant: ir.Value) -> Lazy:
    assert isinstance(constant, ir.Const)
    if monoid.is_extreme:
        return lambda: case.extreme(constant.type, greatest=constant.value > 0)
    return lambda: constant
