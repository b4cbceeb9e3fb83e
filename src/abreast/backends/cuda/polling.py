"""The printer whose loops read the kernel's report now and then, and give up if it holds anything.

So Ctrl-C stops them, and no loop of barriers waits for ever for a thread that has failed. A barrier
itself does not wait for those that have left.

A test in every iteration would make a tight loop up to three times as slow. So an innermost loop is
strip-mined: it runs in *stretches*, between which it polls. If it has a counter, a stretch
counts in 32 bits to a nearer limit, and NVRTC can unroll it as it would the whole.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from abreast.backends.c_printer import Dialect, Printer
from abreast.ir import ops
from abreast.ir.kernel.analyses.barriers import first_barrier
from abreast.ir.kernel.analyses.trips import Bound, bounds_of, inner_trips, most_trips
from abreast.ir.kernel.nodes import (
    Apply,
    Const,
    If,
    Jump,
    Kernel,
    Loop,
    Statement,
    Value,
    Var,
    results,
    walk,
)
from abreast.ir.types import I32

_STRETCH, _OUTER_STRETCH = 1024, 128
_FEW_TRIPS, _FEW_INNER_TRIPS = 4096, 64
"""The trip counts below which a loop needs no poll, and the loop around it counts as innermost."""
_MAX_UNROLLED = 64
"""The most statements in a loop that is unrolled."""
_IS_STOPPED = "*(volatile i64*)report"


class PollingPrinter(Printer):
    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        super().__init__(kernel, dialect)
        self._nearer: dict[Statement, Apply] = {}
        self._pauses: dict[Statement, str] = {}

    def body(self) -> None:
        self.line("u32 trips = 0;")
        super().body()

    def loop(self, loop: Loop, heading: str = "for (;;) {") -> None:
        if most_trips(loop) <= _FEW_TRIPS or not (self.kernel.may_stop or first_barrier([loop])):
            super().loop(loop)
        elif inner_trips(loop) > _FEW_INNER_TRIPS:
            poll = f"if (++trips % {_OUTER_STRETCH} == 0 && {_IS_STOPPED}) return;"
            super().loop(loop, f"{heading} {poll}")
        else:
            self.line(heading)
            self.depth += 1
            if bound := _bound_at_top(loop):
                super().loop(loop, self._shortened(bound))
            else:
                is_small = len([*walk(loop.body)]) <= _MAX_UNROLLED
                self.line(f"#pragma unroll {4 if is_small else 1}")
                super().loop(loop, f"for (int trip = 0; trip < {_STRETCH}; trip++) {{")
            self.line("}")
            self.line(f"if ({_IS_STOPPED}) return;")
            self.depth -= 1

    def _shortened(self, bound: Bound) -> str:
        """Print the start of a stretch, and return the heading of its loop."""
        counter, limit = bound.comparison.args
        first, trip, trips = Var(counter.type), Var(I32), Var(I32)
        self.define(first, following := f"to_{self.value(counter)}")
        start, end, number = self.name(first), self.value(limit), self.name(trip)
        left = f"min((u64){end} - (u64){start}, (u64){_STRETCH})"
        self.define(trips, f"{start} < {end} ? {left} : 0")
        self.define(trip, "0")
        self._nearer[bound.comparison] = replace(bound.comparison, args=(trip, trips))
        self._pauses[bound.exit] = f"if ({number} == {_STRETCH}) break;"
        return f"for (;; {number}++) {{ {following} = {start} + {number};"

    def statement(self, statement: Statement) -> None:
        super().statement(self._nearer.get(statement, statement))

    def otherwise(self, branch: If) -> str:
        return f"{super().otherwise(branch)} {self._pauses.get(branch, '')}".rstrip()


def _bound_at_top(loop: Loop) -> Bound | None:
    """A bound like that of `while i < n`: nothing precedes it, so an iteration can restart."""
    statements = loop.body.statements
    before = {v for x in takewhile(lambda x: isinstance(x, Apply), statements) for v in results(x)}
    for bound in bounds_of(loop):
        counter = bound.comparison.args[0]
        is_plain = bound.comparison.op is ops.LESS and bound.limit not in before
        if is_plain and bound.exit is statements[len(before)] and _steps_by_one(loop, counter):
            return bound
    return None


def _steps_by_one(loop: Loop, counter: Value) -> bool:
    parts, step = [*walk(loop.body)], (counter, Const(1, counter.type))
    nexts = {x.result for x in parts if isinstance(x, Apply) and (x.op, x.args) == (ops.ADD, step)}
    repeats = [x.values for x in parts if isinstance(x, Jump) and x.target is loop.head]
    return any(
        param is counter and all(values[i] in nexts for values in repeats)
        for i, param in enumerate(loop.head.params)
    )
