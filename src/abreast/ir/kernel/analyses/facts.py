"""What is known at one point of a function, gathered while walking it from the top."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from abreast.ir import ops
from abreast.ir.kernel.analyses.intervals import ALWAYS, NEVER, Interval, interval_of
from abreast.ir.kernel.nodes import Const, Value, Var
from abreast.ir.types import Type

Expression = tuple[ops.Op, tuple[Value, ...], Type]

_NONE = None, (), None


class Facts:
    def __init__(self) -> None:
        self.definitions: dict[Value, Expression] = {}
        self.available: dict[Expression, Var] = {}
        """Expressions whose value is visible here."""
        self._intervals: dict[Value, Interval] = {}
        self._narrowed: list[tuple[Value, Interval]] = []

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget on exit what was learned inside, since it holds only in that block."""
        mark = self.mark()
        try:
            yield
        finally:
            self.forget(mark)

    def mark(self) -> tuple[int, int]:
        return len(self.available), len(self._narrowed)

    def forget(self, since: tuple[int, int]) -> None:
        available, narrowed = since
        while len(self.available) > available:
            self.available.popitem()
        while len(self._narrowed) > narrowed:
            value, self._intervals[value] = self._narrowed.pop()

    def interval(self, value: Value) -> Interval:
        """The range of an integer or bool."""
        if isinstance(value, Const):
            return Interval(int(value.value), int(value.value))
        return self._intervals.get(value) or Interval.whole(value.type)

    def predict(self, expression: Expression) -> Interval:
        op, args, type = expression
        if any(arg.type.is_float for arg in args):
            return Interval.whole(type)
        intervals = [self.interval(arg) for arg in args]
        test, compared, _ = self.definitions.get(args[0], _NONE) if op is ops.SELECT else _NONE
        if test in (ops.LESS, ops.LESS_EQUAL) and args[1:] in (compared, compared[::-1]):
            pick = min if args[1:] == compared else max
            return Interval(*map(pick, *intervals[1:]))
        return interval_of(op, intervals, type)

    def define(self, value: Var, expression: Expression) -> None:
        self.definitions[value] = expression
        self.available[expression] = value

    def bound(self, value: Value, interval: Interval) -> None:
        """Record a range that holds wherever `value` is visible."""
        self._intervals[value] = interval

    def narrow(self, value: Value, interval: Interval) -> None:
        """Record a range that holds from here to the end of the block."""
        known = self.interval(value)
        narrower = known.intersection(interval)
        if isinstance(value, Var) and narrower.low <= narrower.high:
            self._narrowed.append((value, known))
            self._intervals[value] = narrower

    def learn(self, condition: Value, holds: bool) -> None:
        self.narrow(condition, ALWAYS if holds else NEVER)
        op, args, _ = self.definitions.get(condition, _NONE)
        if op is ops.NOT:
            self.learn(args[0], not holds)
        elif op is (ops.AND if holds else ops.OR):
            for arg in args:
                self.learn(arg, holds)
        elif op in (ops.LESS, ops.LESS_EQUAL) and args[0].type.is_integer:
            smaller, larger = args if holds else args[::-1]
            self._order(smaller, larger, gap=int((op is ops.LESS) == holds))
        elif op is (ops.NOT_EQUAL if holds else ops.EQUAL) and args[0].type.is_integer:
            for smaller, larger in (args, args[::-1]):
                if self.interval(smaller).high <= self.interval(larger).low:
                    self._order(smaller, larger, gap=1)

    def _order(self, smaller: Value, larger: Value, gap: int) -> None:
        low, high = self.interval(smaller).low, self.interval(larger).high
        self.narrow(smaller, Interval(low, high - gap))
        self.narrow(larger, Interval(low + gap, high))
