"""A loop's counters: what values they take, and how long their tests let it run.

No loop is taken to run 2 ** 60 times, which would take decades. So a counter, which starts
somewhere and goes up by a little in each iteration, has a range.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import (
    Apply,
    Block,
    Const,
    Function,
    If,
    Jump,
    Loop,
    Region,
    Value,
    Var,
    results,
    walk,
)
from abreast.ir.types import I64

_FEW_TRIPS = 2**16


class Bound(NamedTuple):
    """A limit on a loop's trip count: a counter that always rises, and ends it at a fixed limit."""

    first: Value
    limit: Value
    comparison: Apply
    exit: If
    """The branch that leaves: one of the body's own statements, which every iteration reaches."""


def most_trips(loop: Loop) -> float:
    """About how often a loop's innermost body can run: infinite, unless bounds are constants."""
    spans = [
        max(limit.value - first.value, 1)
        for first, limit, *_ in bounds_of(loop)
        if isinstance(first, Const) and isinstance(limit, Const)
    ]
    return min(spans, default=math.inf) * inner_trips(loop)


def inner_trips(loop: Loop) -> float:
    """About how often a loop's innermost body can run in one iteration of that loop."""
    return max(map(most_trips, _loops_in(loop.body)), default=1)


def _loops_in(block: Block) -> Iterator[Loop]:
    """The outermost loops of a block."""
    for statement in block.statements:
        if isinstance(statement, Loop):
            yield statement
        elif isinstance(statement, Region):
            yield from (loop for inner in statement.blocks() for loop in _loops_in(inner))


def is_long(loop: Loop) -> bool:
    """Whether a loop is not known to be over in a moment."""
    return most_trips(loop) > _FEW_TRIPS


def has_long_loop(block: Block) -> bool:
    return any(map(is_long, _loops_in(block)))


def may_never_end(function: Function) -> bool:
    return any(is_unbounded(part) for part in walk(function.body) if isinstance(part, Loop))


def is_unbounded(loop: Loop) -> bool:
    return loop.is_open and not any(bounds_of(loop))


def bounds_of(loop: Loop) -> Iterator[Bound]:
    """A loop's bounds, from tests such as `while i < n and ...` and `if i >= n or ...: break`."""
    made: dict[Value, Apply] = {x.result: x for x in walk(loop.body) if isinstance(x, Apply)}
    starts, varying = _counters(loop, made), varying_in(loop)

    for branch in loop.body.statements:
        if isinstance(branch, Region) and loop.head in branch.escapes():
            return
        if not isinstance(branch, If):
            continue
        for arm, joiner, order in (branch.otherwise, ops.AND, 1), (branch.then, ops.OR, -1):
            if branch.done not in arm.targets:
                for comparison in _comparisons(branch.condition, joiner, made):
                    counter, limit = comparison.args[::order]
                    if counter in starts and limit not in varying:
                        yield Bound(starts[counter], limit, comparison, branch)


def _comparisons(condition: Value, joiner: ops.Op, made: Mapping[Value, Apply]) -> Iterator[Apply]:
    """The comparisons that `joiner` joins to make a condition, each once."""
    unvisited, unseen = [condition], {**made}
    while unvisited:
        if (apply := unseen.pop(unvisited.pop(), None)) and apply.op is joiner:
            unvisited += apply.args
        elif apply and apply.op in (ops.LESS, ops.LESS_EQUAL):
            yield apply


def _counters(loop: Loop, made: Mapping[Value, Apply]) -> dict[Value, Value]:
    """The first value of each parameter that always rises, under its name and its next value's.

    A narrow one may well wrap before it reaches its limit.
    """
    repeats = [x for x in walk(loop.body) if isinstance(x, Jump) and x.target is loop.head]

    def rises(before: Value, after: Value) -> bool:
        match made.get(after):
            case Apply(_, ops.ADD, (operand, Const(int(step)))):
                return step > 0 and operand is before
        return False

    return {
        name: loop.initial[i]
        for i, param in enumerate(loop.head.params)
        if param.type.bits >= 32 and all(rises(param, jump.values[i]) for jump in repeats)
        for name in (param, *[jump.values[i] for jump in repeats])
    }


def varying_in(loop: Loop) -> set[Value]:
    """The values that may differ from one iteration to the next."""
    found: set[Value] = {*loop.head.params}
    for part in walk(loop.body):
        is_fixed = isinstance(part, Apply) and found.isdisjoint(part.args)
        if not (is_fixed or isinstance(part, Jump)):
            found.update(results(part), part.head.params if isinstance(part, Loop) else ())
    return found


_MAX_STEP, _MAX_TRIPS = 4, 2**60


def counters_of(loop: Loop, repeats: Sequence[Jump]) -> set[Var]:
    """The parameters of a loop that are counters. `repeats` are the jumps to its head."""
    stepped: dict[Value, Value] = {}
    for part in walk(loop.body):
        match part:
            case Apply(result, ops.ADD, (before, Const(int(step)))) if 0 <= step <= _MAX_STEP:
                stepped[result] = before
    return {
        param
        for i, param in enumerate(loop.head.params)
        if param.type is I64
        and all(param in (jump.values[i], stepped.get(jump.values[i])) for jump in repeats)
    }


def counted(initial: Interval) -> Interval:
    reached = Interval(initial.low, initial.high + _MAX_STEP * _MAX_TRIPS)
    return reached if reached.fits(I64) else Interval.whole(I64)
