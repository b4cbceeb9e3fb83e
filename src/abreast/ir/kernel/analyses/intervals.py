"""The least and greatest value that an integer or bool can have, from those of its operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.types import I64, Type


class Interval(NamedTuple):
    low: int
    high: int

    @staticmethod
    def whole(type: Type) -> Interval:
        return Interval(type.min, type.max)

    def fits(self, type: Type) -> bool:
        return type.min <= self.low and self.high <= type.max

    def union(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def intersection(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), min(self.high, other.high))


NEVER, ALWAYS = Interval(0, 0), Interval(1, 1)
MAX_THREADS, MAX_BLOCKS = 1024, 2**31 - 1


def interval_of(op: ops.Op, args: Sequence[Interval], result: Type) -> Interval:
    """The range of an op's result, found in unbounded integers: what might wrap is anything."""
    if op in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT):
        interval = _shifted(op, args[0], args[1], result.bits)
    else:
        interval = _RULES[op](*args) if op in _RULES else None
    return interval if interval and interval.fits(result) else Interval.whole(result)


def _corners(operation: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    """The range rule for an operation that is monotonic in each operand."""

    def rule(a: Interval, b: Interval) -> Interval:
        corners = [operation(x, y) for x in a for y in b]
        return Interval(min(corners), max(corners))

    return rule


def _overflows(operation: Callable[[int, int], int]) -> Callable[..., Interval | None]:
    exact = _corners(operation)
    return lambda a, b: NEVER if exact(a, b).fits(I64) else None


def _divide(a: Interval, b: Interval) -> Interval | None:
    if b.low < 0:
        return None
    quotients = _corners(operator.floordiv)(a, Interval(max(b.low, 1), max(b.high, 1)))
    return quotients if b.low else quotients.union(NEVER)


def _and(a: Interval, b: Interval) -> Interval | None:
    bounds = [x.high for x in (a, b) if x.low >= 0]
    return Interval(0, min(bounds)) if bounds else None


def _or(a: Interval, b: Interval) -> Interval | None:
    return Interval(0, 2 ** max(a.high, b.high).bit_length() - 1) if a.low >= 0 <= b.low else None


def _less(a: Interval, b: Interval) -> Interval | None:
    return ALWAYS if a.high < b.low else NEVER if a.low >= b.high else None


def _apart(a: Interval, b: Interval) -> bool:
    return a.high < b.low or b.high < a.low


def _shifted(op: ops.Op, a: Interval, count: Interval, width: int) -> Interval | None:
    if count.low < 0 or count.high >= width:
        count = Interval(0, width - 1)
    return _corners(operator.lshift if op is ops.SHIFT_LEFT else operator.rshift)(a, count)


_RULES: dict[ops.Op, Callable[..., Interval | None]] = {
    ops.ADD: _corners(operator.add),
    ops.SUBTRACT: _corners(operator.sub),
    ops.MULTIPLY: _corners(operator.mul),
    ops.ADD_OVERFLOWS: _overflows(operator.add),
    ops.SUBTRACT_OVERFLOWS: _overflows(operator.sub),
    ops.MULTIPLY_OVERFLOWS: _overflows(operator.mul),
    ops.NEGATE: lambda a: Interval(-a.high, -a.low),
    ops.FLOOR_DIVIDE: _divide,
    ops.QUOTIENT: lambda a, b: _divide(a, b) if a.low >= 0 else None,
    ops.REMAINDER: lambda a, b: Interval(0, max(b.high - 1, 0)) if b.low >= 0 else None,
    ops.AND: _and,
    ops.OR: _or,
    ops.XOR: _or,
    ops.LESS: _less,
    ops.LESS_EQUAL: lambda a, b: _less(a, Interval(b.low + 1, b.high + 1)),
    ops.EQUAL: lambda a, b: NEVER if _apart(a, b) else None,
    ops.NOT_EQUAL: lambda a, b: ALWAYS if _apart(a, b) else None,
    ops.SELECT: lambda condition, a, b: a.union(b),
    ops.CAST: lambda a: a,
    ops.THREAD_INDEX: lambda: Interval(0, MAX_THREADS - 1),
    ops.BLOCK_INDEX: lambda: Interval(0, MAX_BLOCKS - 1),
}
