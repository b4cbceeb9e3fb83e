"""Time slices, so that a loop that never ends cannot keep another thread from failing a check.

Threads in lockstep leave a loop together, and take the arms of a branch in turn. So one that stays
in a loop for ever would hold the others back from the checks that follow. Here it is set aside when
its slice runs out, and the others go on. It then starts again with a much longer slice, which is
safe because only code with no effects is repeated.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.analyses.trips import is_unbounded, may_never_end
from abreast.ir.kernel.analyses.work import cost_of
from abreast.ir.kernel.nodes import (
    ONE,
    ZERO,
    Apply,
    Atomic,
    Barrier,
    Block,
    Check,
    Const,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    WarpOp,
    fresh,
    results,
    walk,
)
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import I64

_GROWTH = Const(64, I64)


def preempt_loops(function: Function, time_slice: int) -> Function:
    """Give time slices to the loops that may delay a check. The first is `time_slice` additions."""
    return _Preempter(time_slice).function(function) if may_never_end(function) else function


def _parts(*statements: Statement) -> list[Statement | Jump]:
    return [*walk(Block(statements, None))]


def _is_pure(statement: Statement) -> bool:
    return not any(
        isinstance(part, Store | Atomic | Barrier | WarpOp) for part in _parts(statement)
    )


def _may_spin(part: Statement | Jump) -> bool:
    return isinstance(part, Loop) and is_unbounded(part)


def _delays_a_check(statements: Sequence[Statement]) -> bool:
    """Whether a check comes after a loop that may never end, or in a loop around it."""
    parts = _parts(*statements)
    for position, outer in enumerate(parts):
        for loop in filter(_may_spin, _parts(outer) if isinstance(outer, Loop) else ()):
            assert isinstance(loop, Loop)
            if any(isinstance(x, Check) for x in {*parts[position:]}.difference(walk(loop.body))):
                return True
    return False


def _bounds_of_attempt(statements: Sequence[Statement]) -> tuple[int, int]:
    """The slice from the first statement that may never end to the last that may fail."""
    parts = [_parts(statement) for statement in statements]
    spinning = [i for i, each in enumerate(parts) if any(map(_may_spin, each))]
    failing = [i for i, each in enumerate(parts) if any(isinstance(x, Check) for x in each)]
    return spinning[0], failing[-1] + 1


class _Attempt(NamedTuple):
    slices: Value
    """How many first slices each loop may take."""
    expired: Label


class _Preempter(Rewriter):
    def __init__(self, time_slice: int) -> None:
        super().__init__()
        self.time_slice = time_slice
        self.attempt: _Attempt | None = None
        self.trips: dict[Label, Var] = {}
        """For the head of each loop that is timed, its counter."""

    def splice(self, block: Block) -> Jump | None:
        if self.attempt:
            return super().splice(block)
        for is_pure, group in itertools.groupby(block.statements, _is_pure):
            run = tuple(group)
            if is_pure and _delays_a_check(run):
                start, stop = _bounds_of_attempt(run)
                super().splice(Block(run[:start], None))
                self.retry(run[start:stop])
                run = run[stop:]
            super().splice(Block(run, None))
        return block.exit and self.jump(block.exit)

    def retry(self, run: Sequence[Statement]) -> None:
        """Emit statements in a loop that retries them with ever longer time slices.

        Arithmetic that needs nothing from the attempt precedes it, to stay uniform or linear.
        """
        out, inside, made = self.out, [], dict[Var, None]()
        for statement in run:
            if isinstance(statement, Apply) and made.keys().isdisjoint(statement.args):
                self.statement(statement)
            else:
                inside.append(statement)
                made |= dict.fromkeys(results(statement))
        head, done, finished = Label((Var(I64, "slices"),)), fresh(made), fresh(made)
        self.attempt = slices, expired = _Attempt(head.params[0], Label())
        self.labels[finished] = done

        def body() -> Jump:
            attempt = self.block(Block(tuple(inside), Jump(finished, tuple(made))))
            out.region(Scope(attempt, expired))
            return Jump(head, (out.apply(ops.MULTIPLY, slices, _GROWTH),))

        loop = Loop((ONE,), head, out.block(body), done, run[0].span, is_open=True)
        self.attempt = None
        self.bind([*made], out.region(loop))

    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        if not (self.attempt and isinstance(region, Loop) and is_unbounded(region)):
            return super().region(region)
        out, (slices, expired) = self.out, self.attempt
        per_slice = Const(self.time_slice // max(cost_of(region.body), 1) + 1, I64)
        limit, done = out.apply(ops.MULTIPLY, slices, per_slice), self.label(region.done)
        self.trips[region.head] = trips = Var(I64, "trips")
        self.labels[region.head] = head = Label((*fresh(region.head.params).params, trips))
        initial = (*self.each(region.initial), ZERO)
        self.bind(region.head.params, head.params[:-1])

        def body() -> Jump | None:
            out.jump_unless(out.apply(ops.LESS, trips, limit), Jump(expired))
            return self.splice(region.body)

        timed = replace(region, initial=initial, head=head, body=out.block(body), done=done)
        return out.region(timed)

    def jump(self, jump: Jump) -> Jump:
        copied = super().jump(jump)
        if trips := self.trips.get(jump.target):
            return Jump(copied.target, (*copied.values, self.out.apply(ops.ADD, trips, ONE)))
        return copied
