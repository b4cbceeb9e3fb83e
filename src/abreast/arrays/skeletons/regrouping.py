"""The parallel form of a user's reduction or scan, if it has one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from abreast.arrays.graph import Call, Elementwise, Output
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.skeletons import associativity
from abreast.arrays.skeletons.associativity import Terms
from abreast.arrays.skeletons.combiners import Combiner, combiner
from abreast.arrays.structures import Leaves, has_unions, leaves, shape_of
from abreast.capture.numbers import mirrors
from abreast.capture.reflection import Reflector
from abreast.capture.specs import IndexSpec, KnownSpec, NumberSpec, PartialSpec, Spec, TupleSpec
from abreast.capture.tracing import trace_call
from abreast.capture.values import DType, Known
from abreast.errors import CompileError
from abreast.library import monoids
from abreast.runtime.floating_point import trapped


class Regrouped(NamedTuple):
    """An associative function, and the elements that it is to combine."""

    function: object
    call: Call
    columns: Columns
    results: tuple[DType, ...]


def regrouped(
    recording: Recording,
    function: object,
    columns: Columns,
    first: Spec,
    trusted: bool,
    starts: Sequence[Any] = (),
    positions: Callable[[], Output] | None = None,
) -> Regrouped | None:
    """`first` is the type of the leftmost operand. A reduction has its `starts`, and a scan, whose
    leftmost operand is an element, gives their `positions` along the axis."""
    element, reflector = columns.element, Reflector()
    if has_unions(element):
        return None
    spec = reflector.spec(trapped(function))
    is_known = isinstance(element, NumberSpec) and any(
        function is each for each in associativity.ASSOCIATIVE
    )
    typed = combiner if trusted or is_known else _proved
    if shape_of(first) == shape_of(element) and (found := typed(spec, leaves(first), element)):
        return Regrouped(function, recording.call(found.traced, reflector), columns, found.results)
    terms = associativity.terms_of(spec, first, element)
    if terms is None or not _can_start(terms.total, first, starts):
        return None
    return _of_terms(recording, spec, reflector, columns, terms, positions)


def _proved(function: Spec, first: Leaves, element: Spec) -> Combiner | None:
    """The function need not even be able to take two totals."""
    try:
        typed = combiner(function, first, element)
    except (CompileError, ArithmeticError):
        return None
    if typed is None or typed.traced.dtypes != tuple([leaf.dtype for leaf in leaves(element)]):
        return None
    checked = associativity.proved(typed.traced)
    return typed._replace(traced=checked) if checked else None


def _can_start(total: Spec, first: Spec, starts: Sequence[Any]) -> bool:
    """Whether the leftmost operand acts as a total does."""
    if not starts:
        return leaves(total) == leaves(first)
    return all(
        leaf == own or (own.weak and mirrors(leaf.dtype, Known(start)))
        for leaf, own, start in zip(leaves(total), leaves(first), starts, strict=True)
    )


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
    node = recording.node(columns.shape, recipe)
    outputs = tuple([Output(node, i) for i in range(len(dtypes))])

    functions = TupleSpec(tuple([KnownSpec(monoid.combine) for monoid in terms.monoids]))
    combine = trace_call(
        PartialSpec(KnownSpec(monoids.each), (functions,)), (TupleSpec(total),) * 2
    )
    if any(monoid.is_extreme for monoid in terms.monoids):
        combine = associativity.without_nans(combine)
    alone = None if total[1:] else terms.monoids[0].combine
    return Regrouped(alone, Call(combine), Columns(outputs, terms.total, columns.shape), dtypes)
