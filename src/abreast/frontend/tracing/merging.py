"""Giving one type to the values that different paths bring to the same place.

A value doubles as a type: a *template* is a value whose run-time parts, its *leaves*, are only
placeholders.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abreast.errors import TypingError
from abreast.frontend.tracing import numbers
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    Closure,
    Computed,
    Frame,
    Known,
    Maybe,
    Number,
    Record,
    Refusal,
    Refused,
    SomeTuple,
    Struct,
    Unbound,
    UnionValue,
    Value,
    View,
    ZeroDArray,
    describe,
    python_type,
    tuple_like,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, U8

_MAX_BUFFERS = 8
"""The most buffers that one view may be in, since each costs a branch at every access."""


def leaves(value: Value) -> list[ir.Value]:
    match value:
        case Number(parts) | Struct(parts):
            return list(parts)
        case View():
            choice = [value.chosen] if value.others else []
            return [*(x for x in _layout(value) if isinstance(x, ir.Var)), *choice]
        case tuple():
            return [leaf for item in value for leaf in leaves(item)]
        case Maybe(inner, assigned):
            return [assigned, *leaves(inner)]
        case UnionValue(options, chosen):
            return [chosen, *leaves(options)]
    return []


def rebuild(template: Value, given: Iterator[ir.Value]) -> Value:
    """The template, with its leaves taken from `given`."""

    def take(like: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
        return tuple([next(given) for _ in like])

    match template:
        case Number(parts, weak, enum):
            return Number(take(parts), weak, enum)
        case Struct(parts, dtype):
            return Struct(take(parts), dtype)
        case View(others=others):
            layout = [next(given) if isinstance(x, ir.Var) else x for x in _layout(template)]
            view = _with_layout(template, layout)
            return replace(view, chosen=next(given)) if others else view
        case tuple():
            return tuple_like(template, [rebuild(item, given) for item in template])
        case Maybe(inner):
            assigned = next(given)
            return Maybe(rebuild(inner, given), assigned)
        case UnionValue(options):
            chosen = next(given)
            rebuilt: Any = rebuild(options, given)
            return UnionValue(rebuilt, chosen)
    return template


def signature(value: Value) -> Hashable:
    """A key that is equal for values of the same type."""
    match value:
        case Number():
            return value.dtype, value.weak, value.enum
        case Struct():
            return value.dtype
        case View():
            constants = [x if isinstance(x, ir.Const) else None for x in _layout(value)]
            return value.buffers, value.dtype, value.writable, *constants
        case tuple():
            return python_type(value), tuple(map(signature, value))
        case Maybe(inner):
            return Maybe, signature(inner)
        case UnionValue(options):
            return UnionValue, signature(options)
        case Known(known):
            by_value = numbers.is_literal(value) or isinstance(known, str | np.dtype)
            return repr(known) if by_value else id(known)
        case Refused():
            return Refused
    return value


def generalise(value: Value) -> Value:
    """The template for a value that a loop is going to change."""
    if isinstance(value, tuple):
        return tuple_like(value, map(generalise, value))
    return _number_template(value) if numbers.is_literal(value) else value


def with_literals(wider: Value, template: Value, initial: Value) -> Value:
    """A loop's wider template, on the guess that a new union's Python number is its initial one."""
    if isinstance(wider, tuple) and isinstance(template, tuple) and isinstance(initial, tuple):
        return tuple_like(wider, map(with_literals, wider, template, initial))
    match wider, template, initial:
        case UnionValue(options) as union, Number(), Known() as literal:
            guessed = [literal if _kind(x) is _kind(literal) else x for x in options]
            return replace(union, options=tuple(guessed))
    return wider


def unify(a: Value, b: Value, promotes: bool) -> Value:
    """A template that can hold either value. Numbers keep their types, or promote as in NumPy."""
    match a, b:
        case (Refused() as refused, _) | (_, Refused() as refused):
            return refused
        case Unbound(), Unbound():
            return a
        case (Unbound() | Maybe(), _) | (_, Unbound() | Maybe()):
            first, *others = [_assigned(v) for v in (a, b) if not isinstance(v, Unbound)]
            inner = unify(first, others[0] if others else first, promotes)
            return inner if isinstance(inner, Refused) else Maybe(inner, ir.TRUE)
        case tuple(), tuple() if len(a) == len(b):
            items = [unify(*pair, promotes) for pair in zip(a, b, strict=True)]
            if python_type(a) is python_type(b):
                return tuple_like(a, items)
            if list not in (python_type(a), python_type(b)):
                return Record(SomeTuple, items)
        case Known() | Struct() | View() | ZeroDArray(), _ if signature(a) == signature(b):
            return a
        case View(), View() if _form(a) == _form(b):
            if len(buffers := tuple(dict.fromkeys(a.buffers + b.buffers))) <= _MAX_BUFFERS:
                view = _with_layout(a, [*map(_common, _layout(a), _layout(b))])
                return replace(view, others=buffers[1:], writable=a.writable and b.writable)
            cause = f"this may be any of over {_MAX_BUFFERS} arrays, depending on the path"
            return _conflict(
                cause, "Write to one array, as in `w[:] = 2 * w`, or choose among rows."
            )
        case Closure(frame=frame, defaults=defaults), _ if a is b and _is_running(frame):
            if all(isinstance(default, Known) for default in defaults.values()):
                return a
    if numbers.is_scalar(a) and numbers.is_scalar(b):
        given = (*options_of(a), *options_of(b))
        return _number_template(*given) if promotes else _union_template(given)
    if a is b and not isinstance(a, Closure):
        return _conflict(f"a {describe(a)} cannot be carried out of a branch or loop")
    kinds = {describe(a), describe(b)}
    if len(kinds) == 1:
        return _conflict(f"this is a different {kinds.pop()} on different paths")
    return _conflict(
        f"this has no single type: {describe(a)} on one path, {describe(b)} on another"
    )


def unify_all(ctx: Context, values: Sequence[Value]) -> Value:
    """A template for all. The first meets itself, which refuses what cannot leave its block."""
    return functools.reduce(lambda a, b: unify(a, b, ctx.promotes), values, values[0])


def leaves_as(ctx: Context, value: Value, template: Value) -> list[ir.Value]:
    """Convert a value to a template that was unified from it, and return its leaves."""
    match template, value:
        case Maybe(), Unbound():
            return [ir.Const.of(0, leaf.type) for leaf in leaves(template)]
        case Maybe(inner), _:
            assigned = value.assigned if isinstance(value, Maybe) else ir.TRUE
            return [assigned, *leaves_as(ctx, _assigned(value), inner)]
        case UnionValue(options), _:
            return _leaves_as_union(ctx, value, options)
        case Number(), _:
            return list(numbers.convert(ctx, value, template.dtype).parts)
        case tuple(), tuple():
            items = zip(value, template, strict=True)
            return [leaf for pair in items for leaf in leaves_as(ctx, *pair)]
        case View(), View():
            places = [ir.Const(template.buffers.index(buffer), I64) for buffer in value.buffers]
            chosen = _renumbered(ctx, value.chosen, places)
            pairs = zip(_layout(value), _layout(template), strict=True)
            varying = [given for given, place in pairs if isinstance(place, ir.Var)]
            return [*varying, chosen] if template.others else varying
        case Struct(), _:
            return leaves(value)
    return []


def checked(ctx: Context, value: Value) -> Value:
    """The result of a merge that is used at once, so that any conflict in it is an error here."""
    if isinstance(value, tuple):
        for item in value:
            checked(ctx, item)
    return ctx.usable(value)


def need_memory(ctx: Context, value: Value) -> None:
    """Give memory to the arrays in a value that leaves the block where they can be computed."""
    if isinstance(value, Computed):
        ctx.need_stored(value)
    for item in value if isinstance(value, tuple) else ():
        need_memory(ctx, item)


def options_of(value: Value) -> tuple[Any, ...]:
    return value.options if isinstance(value, UnionValue) else (value,)


def _kind(option: Value) -> Hashable:
    """What tells a union's options apart."""
    return option if isinstance(option, ZeroDArray) else python_type(option)


def _union_template(given: Sequence[Value]) -> Value:
    """The template for a union: Python's numbers first, in an order that only the types decide."""

    def option(first: Value, *others: Value) -> Any:
        if not isinstance(first, Number) and all(signature(x) == signature(first) for x in others):
            return first
        enum = first.enum if isinstance(first, Number) else None
        return replace(_number_template(first, *others), enum=enum)

    kinds: dict[Hashable, list[Value]] = {}
    for value in sorted(given, key=lambda x: (not numbers.is_weak(x), describe(x))):
        kinds.setdefault(_kind(value), []).append(value)
    options = tuple([option(*values) for values in kinds.values()])
    return UnionValue(options, ir.Const(0, U8)) if options[1:] else options[0]


def _leaves_as_union(ctx: Context, value: Value, options: Sequence[Value]) -> list[ir.Value]:
    given = options_of(value)
    chosen = value.chosen if isinstance(value, UnionValue) else ir.Const(0, U8)

    def held(option: Number) -> Sequence[ir.Value]:
        if same := [each for each in given if _kind(each) is _kind(option)]:
            return numbers.convert(ctx, same[0], option.dtype).parts
        parts = numbers.constant(0, option.dtype).parts
        for position, each in enumerate(given):
            if not option.weak and numbers.mirrors(option.dtype, each):
                is_this = ctx.apply(ops.EQUAL, chosen, ir.Const(position, U8))
                pairs = zip(numbers.convert(ctx, each, option.dtype).parts, parts, strict=True)
                parts = tuple([_selected(ctx, is_this, *pair) for pair in pairs])
        return parts

    kinds = [*map(_kind, options)]
    places = [ir.Const(kinds.index(_kind(each)), U8) for each in given]
    parts = [part for option in options if isinstance(option, Number) for part in held(option)]
    return [_renumbered(ctx, chosen, places), *parts]


def _selected(ctx: Context, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return a if condition == ir.TRUE else ctx.apply(ops.SELECT, condition, a, b)


def _renumbered(ctx: Context, number: ir.Value, places: Sequence[ir.Const]) -> ir.Value:
    """places[number]."""
    result = number
    for old, new in enumerate(places):
        if old != new.value:
            is_this = ctx.apply(ops.EQUAL, number, ir.Const(old, number.type))
            result = ctx.apply(ops.SELECT, is_this, new, result)
    return result


def _form(view: View) -> Hashable:
    """What two views must agree on to be merged."""
    return view.buffer.element, view.dtype, len(view.shape), view.containers, view.weak


def _layout(view: View) -> tuple[ir.Value, ...]:
    """A view's offset, shape and strides. Constants are part of its type, and the rest leaves."""
    return view.offset, *view.shape, *view.strides


def _with_layout(view: View, layout: Sequence[ir.Value]) -> View:
    (offset, *rest), rank = layout, len(view.shape)
    return replace(view, offset=offset, shape=tuple(rest[:rank]), strides=tuple(rest[rank:]))


def _common(a: ir.Value, b: ir.Value) -> ir.Value:
    return a if a == b or isinstance(a, ir.Var) else ir.Var(I64)


def _assigned(value: Value) -> Value:
    return value.value if isinstance(value, Maybe) else value


def _number_template(*values: Value) -> Number:
    return numbers.constant(0, *numbers.promote(values))


def _is_running(frame: Frame | None) -> bool:
    """Whether a frame and its parents run. A finished one's values may be an ended block's."""
    return frame is None or (not frame.finished and _is_running(frame.parent))


def _conflict(
    cause: str, remedy: str = "Give it a value of the same kind on every path."
) -> Refused:
    return Refused(Refusal(TypingError, cause, remedy))
