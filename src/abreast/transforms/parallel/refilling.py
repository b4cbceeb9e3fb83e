"""Lane refill: a lane whose inner loop has ended takes the next iteration, and waits for no other.

The lanes run in rounds, in which the inner loop has a few laps. A lane that needs more keeps what
that loop carries. In the next round it repeats its iteration up to the loop, and resumes there.
Only a round's last lap has branches, since some lane would often mispredict one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, ZERO, Apply, Buffer, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import BOOL, I64
from abreast.transforms.parallel.undoing import unless
from abreast.transforms.statements import StatementWriter

_STRETCHES, _LAPS = 2, 8
"""A round has so many stretches of so many laps. One ends early if every lane has stopped."""
_ARITHMETIC = Apply | ir.Check | ir.If | ir.Scope | ir.Checkpoint | ir.Poll

_Arrival = tuple[Value, Sequence[Any]]
"""The condition on which a jump is taken, and what it passes."""
_Jumps = defaultdict[ir.Label, list[_Arrival]]


def can_refill(statements: tuple[ir.Statement, ...]) -> bool:
    """Whether an iteration has one loop, which ends by its own data, and can be repeated so far."""
    inside = [*ir.walk(statements)]
    loops = [x for x in inside if isinstance(x, ir.Loop | ir.For)]
    if len(loops) != 1 or not exits_of(loops[0].body) > {loops[0].head}:
        return False
    return not (
        any(isinstance(x, ir.Write) for x in inside[: inside.index(loops[0])])
        or any(isinstance(x, ir.Allocate | ir.Nest) for x in inside)
        or not all(isinstance(x, _ARITHMETIC) for x in ir.walk(loops[0].body.statements))
    )


def write_refilled(writer: StatementWriter, loop: ir.For) -> None:
    """Write the kernel of a loop. Its lanes take their iterations from a counter, in order."""
    copier = _Resuming(loop)
    iteration = copier.out.block(copier.iteration)
    following = Buffer(I64, space="shared", length=1)
    writer.store(following, ZERO, [integer(writer.lanes)])
    names = loop.counter, copier.is_resumed, *copier.saved
    head, done, blank = kernel.fresh(names), kernel.Label(), [Const.of(0, x.type) for x in names]
    writer.names.update(zip(names, head.params, strict=True))
    writer.names[copier.suspended] = suspended = kernel.fresh(copier.saved)

    def finish() -> kernel.Jump:
        for statement in iteration.statements:
            writer.statement(statement)
        return kernel.Jump(head, (writer.atomic("add", following, ZERO, [ONE]), FALSE, *blank[2:]))

    def one_round() -> kernel.Jump:
        writer.jump_unless(writer.less(head.params[0], loop.count), kernel.Jump(done))
        saved = writer.region(kernel.Scope(writer.block(finish), suspended))
        return kernel.Jump(head, (head.params[0], TRUE, *saved))

    first = writer.apply(ops.THREAD_INDEX), *blank[1:]
    writer.region(kernel.Loop(first, head, writer.block(one_round), done))


class _Resuming(Copier):
    """Copies an iteration. Its loop begins at what was `saved`, and jumps out after some laps."""

    def __init__(self, loop: ir.For) -> None:
        super().__init__(Builder())
        self._loop = loop
        (inner,) = (x for x in ir.walk(loop.body.statements) if isinstance(x, ir.Loop | ir.For))
        counter = [inner.counter] if isinstance(inner, ir.For) else []
        self._carried: list[Any] = [*inner.head.params, *counter]
        self.is_resumed, self.saved = Var(BOOL), tuple(Var(x.type) for x in self._carried)
        self.suspended = ir.Label(self.saved)

    def iteration(self) -> None:
        self.statement(ir.Scope(self._loop.body, self._loop.head))

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Loop | ir.For):
            self._resume(statement)
        else:
            super().statement(statement)

    def _resume(self, loop: ir.Loop | ir.For) -> None:
        out, size = self.out, len(loop.head.params)
        initial: tuple[Any, ...] = (*self.renamed(loop.initial), ZERO)
        first = [out.select(self.is_resumed, *x) for x in zip(self.saved, initial, strict=False)]
        state, done = self._skip_ahead(loop, first), self.label(loop.head)

        def lap() -> ir.Jump:
            end = self.label(loop.head)
            self.bind(self._carried, state)
            unless(out, self._is_due(loop, state), ir.Jump(done, state[:size]))
            out.emit(ir.Scope(self.block(loop.body), end))
            return ir.Jump(self.suspended, (*end.params, *(out.add(x, 1) for x in state[size:])))

        out.emit(ir.Scope(out.block(lap), done))
        self.bind(loop.head.params, done.params)

    def _is_due(self, loop: ir.Loop | ir.For, state: Sequence[Value]) -> Value:
        count = self.renamed(loop.count) if isinstance(loop, ir.For) else None
        return self.out.less(state[-1], count) if count else TRUE

    def _skip_ahead(self, loop: ir.Loop | ir.For, first: Sequence[Value]) -> tuple[Value, ...]:
        """The state after some laps, or else before the first that would leave the loop or fail.

        A lane that has stopped computes on, so that no lap waits for the last one's answer.
        """
        out, count = self.out, len(first)

        def lap(_: Value, goes_on: Value, *both: Value) -> Sequence[Value]:
            state, kept, jumps = both[:count], both[count:], _Jumps(list)
            (copier := self.nested()).bind(self._carried, state)
            _predicate(copier, loop.body, self._is_due(loop, state), jumps)
            repeats, values = _joined(out, jumps[loop.head])
            following = *values, *(out.add(x, 1) for x in state[len(values) :])
            goes_on = out.all([goes_on, repeats])
            chosen = (out.select(goes_on, *pair) for pair in zip(following, kept, strict=True))
            return goes_on, *following, *chosen

        def stretch(_: Value, goes_on: Value, *state: Value) -> Sequence[Value]:
            def run() -> Sequence[Value]:
                still, *both = out.repeat(integer(_LAPS), (TRUE, *state, *state), lap)
                return still, *both[count:]

            return out.choose(goes_on, run, lambda: (goes_on, *state))

        return out.repeat(integer(_STRETCHES), (TRUE, *first), stretch)[1:]


def _predicate(copier: Copier, block: ir.Block, reached: Value, jumps: _Jumps) -> None:
    """Emit a block without branches or checks, and note on what condition it takes each jump."""
    out = copier.out
    for each in block.statements:
        if isinstance(each, ir.If | ir.Scope):
            holds = copier.renamed(each.condition) if isinstance(each, ir.If) else TRUE
            for arm, test in zip(ir.blocks(each), (holds, out.negated(holds)), strict=False):
                _predicate(copier, arm, out.all([reached, test]), jumps)
            if not jumps[each.done]:
                return
            reached, values = _joined(out, jumps[each.done])
            copier.bind(each.done.params, values)
        elif isinstance(each, ir.Check):
            reached = out.all([reached, copier.renamed(each.condition)])
        elif isinstance(each, Apply):
            copier.statement(each)
    if block.exit:
        jumps[block.exit.target].append((reached, copier.renamed(block.exit.values)))


def _joined(out: Builder, arrivals: Sequence[_Arrival]) -> _Arrival:
    *others, (taken, values) = arrivals
    for condition, own in others:
        taken = out.any([taken, condition])
        values = [out.select(condition, *pair) for pair in zip(own, values, strict=True)]
    return taken, values
