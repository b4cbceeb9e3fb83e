"""Keep all of a block's threads on one path through its barriers.

A thread may return while others go on to a barrier, but not in a block that is run as loops over
its threads. So there a thread that returns is only marked as gone: it follows the others through
every barrier, and skips all that they do in between.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.ir import ops
from abreast.ir.kernel.analyses.barriers import Barriers, first_barrier
from abreast.ir.kernel.nodes import (
    FALSE,
    TRUE,
    ZERO,
    Apply,
    Assume,
    Barrier,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Region,
    Scope,
    Statement,
    Value,
    fresh,
    operands,
    results,
    walk,
)
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import BOOL, I32


def converge(function: Function, threads: int) -> Function:
    if not first_barrier(function.body.statements):
        return function
    barriers = Barriers(function, threads)
    return _Converger(barriers, _lost_values(function, barriers)).function(function)


def _lost_values(function: Function, barriers: Barriers) -> set[Value]:
    """The values that a thread cannot compute once it has returned."""
    lost: set[Value] = set()
    flows: list[tuple[Sequence[Value], Value]] = []
    for part in walk(function.body):
        if isinstance(part, Apply):
            flows.append((part.args, part.result))
        elif isinstance(part, Jump | Loop):
            label = part.target if isinstance(part, Jump) else part.head
            flows += [([v], param) for v, param in zip(operands(part), label.params, strict=True)]
        if not (isinstance(part, Apply | Jump) or barriers.is_collective(part)):
            lost.update(results(part))
    while found := {to for given, to in flows if to not in lost and not lost.isdisjoint(given)}:
        lost |= found
    return lost


class _Converger(Rewriter):
    def __init__(self, barriers: Barriers, lost: set[Value]) -> None:
        super().__init__()
        self.barriers, self.lost = barriers, lost
        self.present = Buffer(BOOL, "present", "local", 1)
        self.vote = Buffer(I32, "vote", "shared", 1)
        self.endless: set[Block] = set()
        """The bodies of loops that might go round for ever once all the threads are gone."""
        self.some_gone = False
        """Whether any thread may be gone by now."""
        self.way_out: Label | None = None
        """Inside a private run, where a thread goes when it returns."""

    def function(self, function: Function) -> Function:
        self.returned = self.label(function.done)

        def body() -> Jump | None:
            self.out.store(self.present, ZERO, [TRUE])
            return self.collective(function.body)

        return Function(function.params, self.out.block(body), self.returned)

    def block(self, block: Block) -> Block:
        if self.way_out:
            return super().block(block)
        return self.out.block(lambda: self.collective(block))

    def collective(self, block: Block) -> Jump | None:
        if block in self.endless:
            self.agreed(TRUE)
        stray = self.barriers.first_stray(block.statements)
        runs = itertools.groupby(block.statements[:stray], self.barriers.is_collective)
        for collective, run in runs:
            if collective:
                for statement in run:
                    self.together(statement)
            else:
                self.private(list(run))
        exit = block.exit
        if stray is not None:
            exit = self.gather_strays(Block(block.statements[stray:], exit))
        return super().jump(exit) if exit else Jump(self.returned)

    def gather_strays(self, rest: Block) -> Jump:
        """Let the threads that skip ahead meet just before the one place that they all go to."""
        (destination,) = self.barriers.destinations(rest)
        redirector, meeting = Rewriter(), fresh(destination.params)
        redirector.labels = {**{label: label for label in rest.targets}, destination: meeting}
        self.private([Scope(redirector.block(rest), meeting)])
        return Jump(destination, meeting.params)

    def together(self, statement: Statement) -> None:
        self.out.span = statement.span
        if isinstance(statement, Loop) and self.returns_alone(statement):
            self.some_gone = True
            self.endless.add(statement.body)
        if isinstance(statement, If) and self.some_gone and statement.condition in self.lost:
            statement = replace(statement, condition=self.agreed(self.value(statement.condition)))
        self.statement(statement)

    def returns_alone(self, statement: Statement) -> bool:
        if not isinstance(statement, Region):
            return False
        if not self.barriers.is_collective(statement):
            return not statement.escapes().isdisjoint(self.barriers.exits)
        return any(map(self.some_return_in, statement.blocks()))

    def some_return_in(self, block: Block) -> bool:
        stray = self.barriers.first_stray(block.statements)
        if stray is not None:
            rest = Block(block.statements[stray:], block.exit)
            if not rest.targets.isdisjoint(self.barriers.exits):
                return True
        return any(map(self.returns_alone, block.statements[:stray]))

    def private(self, run: Sequence[Statement]) -> None:
        """Emit statements that only the threads which are present run.

        Arithmetic is harmless, and is left outside the guard to stay uniform or linear.
        """
        guarded: list[Statement] = []
        made: dict[Value, None] = {}
        returns = not Block(tuple(run), None).targets.isdisjoint(self.barriers.exits)
        for statement in run:
            self.out.span = statement.span
            if isinstance(statement, Apply) and made.keys().isdisjoint(operands(statement)):
                self.statement(statement)
            elif not (isinstance(statement, Assume) and (returns or self.some_gone)):
                guarded.append(statement)
                made |= dict.fromkeys(results(statement))
        self.way_out = done = fresh(made)
        body = Block(tuple(guarded), Jump(done, tuple(made)))
        self.labels[done], absent = done, Block((), _empty_handed(done))
        try:
            present = self.out.load(self.present, ZERO)[0] if self.some_gone else TRUE
            region = If(present, self.block(body), absent, done)
            self.bind([v for s in guarded for v in results(s)], self.out.region(region))
        finally:
            self.way_out, self.some_gone = None, returns or self.some_gone

    def jump(self, jump: Jump) -> Jump:
        if not (self.way_out and jump.target in self.barriers.exits):
            return super().jump(jump)
        self.out.store(self.present, ZERO, [FALSE])
        return _empty_handed(self.way_out)

    def when(self, condition: Value, then: Callable[[], Jump | None]) -> None:
        done = Label()
        arm = self.out.block(lambda: then() or Jump(done))
        self.out.region(If(condition, arm, Block((), Jump(done)), done))

    def agreed(self, condition: Value) -> Value:
        """The condition as the threads that are present see it. If none is, the block is done."""
        out, nobody, no, yes = self.out, Const(0, I32), Const(1, I32), Const(2, I32)
        out.store(self.vote, ZERO, [nobody])
        out.statements.append(Barrier())
        ballot = out.apply(ops.SELECT, condition, yes, no)
        self.when(out.load(self.present, ZERO)[0], lambda: out.store(self.vote, ZERO, [ballot]))
        out.statements.append(Barrier())
        (outcome,) = out.load(self.vote, ZERO)
        out.statements.append(Barrier())
        self.when(out.apply(ops.EQUAL, outcome, nobody), lambda: Jump(self.returned))
        return out.apply(ops.EQUAL, outcome, yes)


def _empty_handed(label: Label) -> Jump:
    return Jump(label, tuple(Const.of(0, param.type) for param in label.params))
