"""The parallel form of a user's reduction or scan, if it has one."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from abreast.arrays.columns import Leaves, has_unions, leaves, shape_of, with_leaves
from abreast.arrays.graph import Call, Elementwise, Output
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import associativity
from abreast.arrays.skeletons.combiners import Combiner, combiner
from abreast.arrays.skeletons.terms import Terms, terms_of
from abreast.errors import CompileError
from abreast.frontend.tracing.numbers import mirrors
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import (
    IndexSpec,
    KnownSpec,
    LiteralSpec,
    NumberSpec,
    PartialSpec,
    Spec,
    TupleSpec,
)
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import DType, Known
from abreast.patterns.reduce import monoids
from abreast.runtime.floating_point import trapped

REMARK = "Its function allows the elements to be regrouped, so it runs in parallel."


class Regrouped(NamedTuple):
    """An associative function, and the elements that it is to combine."""

    call: Call
    columns: Columns
    results: tuple[DType, ...]
    """The dtypes of a reduction's results. A scan's must hold its first element too."""
    is_sum: bool


def regrouped(
    recording: Recording,
    function: object,
    columns: Columns,
    first: Spec,
    trusted: bool,
    starts: Sequence[Any] = (),
    positions: Callable[[], Output] | None = None,
) -> Regrouped | None:
    """The function itself if it is associative, or else what combines its terms, or None.

    `first` is the type of the leftmost operand. A reduction has its `starts`, and a scan, whose
    leftmost operand is an element, gives their `positions` along the axis.
    """
    element, reflector = columns.element, Reflector()
    if has_unions(element):
        return None
    spec = reflector.spec(trapped(function))
    is_known = _is_known(function, first, element)
    typed = combiner if trusted or is_known else _proved
    if shape_of(first) == shape_of(element) and (found := typed(spec, leaves(first), element)):
        total = with_leaves(element, iter(found.totals))
        if typed is _proved and not _starts_alike(spec, first, total, element, starts):
            return None
        results = tuple([leaf.dtype for leaf in found.totals])
        return Regrouped(
            recording.call(found.traced, reflector), columns, results, function is operator.add
        )
    terms = terms_of(spec, first, element)
    if terms is None or not _can_start(terms.total, first, starts):
        return None
    if not _starts_alike(spec, first, terms.total, element, starts):
        return None
    return _of_terms(recording, spec, reflector, columns, terms, positions)


def _is_known(function: object, first: Spec, element: Spec) -> bool:
    """Whether a function is listed as associative, and Python's numbers need no converting."""
    if not (isinstance(first, NumberSpec) and isinstance(element, NumberSpec)):
        return False
    is_listed = any(function is each for each in associativity.ASSOCIATIVE)
    return is_listed and (first.weak or not element.weak)


def _proved(function: Spec, first: Leaves, element: Spec) -> Combiner | None:
    """A function's combiner, if it is proved associative. It need not even take two totals."""
    with contextlib.suppress(CompileError):
        if (typed := combiner(function, first, element)) is None:
            return None
        pairs = zip(typed.totals, typed.working, strict=True)
        if any(a.dtype.kind in "iu" and b.dtype.kind in "fc" for a, b in pairs):
            return None
        total, working = (with_leaves(element, iter(x)) for x in (typed.totals, typed.working))
        is_uniform = total == element == working
        if is_uniform or associativity.only_converts(function, total, element, working):
            checked = associativity.proved(typed.traced)
            return typed._replace(traced=checked) if checked else None
    return None


def _can_start(total: Spec, first: Spec, starts: Sequence[Any]) -> bool:
    """Whether the leftmost operand acts as a total does."""
    if not starts:
        return leaves(total) == leaves(first)
    return all(
        leaf == own or (own.weak and mirrors(leaf.dtype, Known(start)))
        for leaf, own, start in zip(leaves(total), leaves(first), starts, strict=True)
    )


def _starts_alike(
    function: Spec, first: Spec, total: Spec, element: Spec, starts: Sequence[Any]
) -> bool:
    """Whether a start acts as a total: any of its type or, as types can be asked, this one."""
    if associativity.starts_alike(function, first, total, element):
        return True
    if not starts:
        return False
    pairs = zip(starts, leaves(first), strict=True)
    literals = (leaf if leaf.dtype.names else LiteralSpec.of(start) for start, leaf in pairs)
    return associativity.starts_alike(function, with_leaves(first, literals), total, element)


def _of_terms(
    recording: Recording,
    function: Spec,
    reflector: Reflector,
    columns: Columns,
    terms: Terms,
    positions: Callable[[], Output] | None,
) -> Regrouped:
    total, places = leaves(terms.total), (positions(),) if positions else ()
    dtypes = tuple([leaf.dtype for leaf in total])
    term = PartialSpec(KnownSpec(monoids.term), (function, terms.identity))
    traced = trace_call(term, (columns.element, *[IndexSpec()] * len(places)), dtypes)
    recipe = Elementwise(recording.call(traced, reflector), (*columns.outputs, *places))
    outputs = tuple(recording.node(columns.shape, recipe).outputs)

    functions = TupleSpec(tuple([KnownSpec(monoid.combine) for monoid in terms.monoids]))
    combine = trace_call(
        PartialSpec(KnownSpec(monoids.each), (functions,)), (TupleSpec(total),) * 2
    )
    if any(monoid.is_extreme for monoid in terms.monoids):
        combine = associativity.checking_for_nans(combine)
    is_sum = [monoid.combine for monoid in terms.monoids] == [operator.add]
    return Regrouped(Call(combine), Columns(outputs, terms.total, columns.shape), dtypes, is_sum)
