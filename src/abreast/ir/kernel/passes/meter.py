"""Count the iterations of a function's loops, and fail a check once they exceed a budget.

An innermost loop counts its own iterations from zero, which is the same for all threads in
lockstep, and adds them to the thread's total when it is left. The loops around it test that total.
"""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir import ops
from abreast.ir.kernel.analyses.trips import has_long_loop
from abreast.ir.kernel.nodes import (
    ONE,
    ZERO,
    Block,
    Fault,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Scope,
    Value,
    Var,
    fresh,
)
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import I64


def meter_loops(function: Function, budget: Var, fault: Fault) -> Function:
    """Charge a function's loops to `budget`, the caller's new parameter, so that none is open."""
    return _Meter(budget, fault).function(function)


class _Meter(Rewriter):
    def __init__(self, budget: Var, fault: Fault) -> None:
        super().__init__()
        self.budget, self.fault = budget, fault
        self.total: Value = ZERO
        self.trips: Value = ZERO
        """The iterations of the innermost loop being written, which are not yet in the total."""
        self.counting: set[Label] = set()
        """The labels that take a count, after their own parameters."""
        self.heads: dict[Label, bool] = {}
        """The counting labels that begin a loop, and whether it is an innermost one."""

    def label(self, label: Label) -> Label:
        count = [Var(I64, "trips")] * (label in self.counting)
        self.labels[label] = renamed = fresh([*label.params, *count])
        return renamed

    def block(self, block: Block) -> Block:
        outer = self.total, self.trips
        copied = super().block(block)
        self.total, self.trips = outer
        return copied

    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        if not has_long_loop(Block((region,), None)):
            return super().region(region)
        self.counting.update(region.labels())
        *values, total = self.loop(region) if isinstance(region, Loop) else super().region(region)
        self.total, self.trips = total, ZERO
        return values

    def loop(self, loop: Loop) -> Sequence[Value]:
        self.heads[loop.head] = is_innermost = not has_long_loop(loop.body)
        head, done = self.label(loop.head), self.label(loop.done)
        initial = (*self.each(loop.initial), ZERO if is_innermost else self.total)
        *params, count = head.params
        self.bind(loop.head.params, params)
        self.total, self.trips = (self.total, count) if is_innermost else (count, ZERO)
        body = self.block(loop.body)
        return self.out.region(Loop(initial, head, body, done, loop.span))

    def jump(self, jump: Jump) -> Jump:
        out, copied = self.out, super().jump(jump)
        if jump.target not in self.counting:
            return copied
        is_own = self.heads.get(jump.target)
        count = self.trips if is_own else out.apply(ops.ADD, self.total, self.trips)
        if jump.target in self.heads:
            out.check(out.apply(ops.LESS, count, self.budget), self.fault)
            count = out.apply(ops.ADD, count, ONE)
        return Jump(copied.target, (*copied.values, count))
