"""A whole grid as one thread, for a kernel that waits on a device that cannot.

Threads in lockstep deadlock on a spin lock: the one that holds it waits for its neighbours to leave
their loop. Here each runs alone to its next barrier, and so releases what it has taken. Nothing
else runs meanwhile, so a wait that is not over at once never will be, and fails a check.
"""

from __future__ import annotations

from abreast.errors import DeviceError
from abreast.ir import ops
from abreast.ir.kernel.analyses.waiting import waits_of
from abreast.ir.kernel.nodes import (
    ONE,
    ZERO,
    Assume,
    Block,
    Buffer,
    Const,
    Fault,
    Function,
    Jump,
    Label,
    Loop,
    Scope,
    Statement,
    Value,
    Var,
)
from abreast.ir.kernel.passes.converge import converge
from abreast.ir.kernel.passes.emulate_warps import emulate_warps
from abreast.ir.kernel.passes.serialise import serialise_threads
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import I64, Type
from abreast.span import Span

_MOST_IDLE_TRIPS = Const(256, I64)
"""The idle iterations that count as a deadlock, since a loop's flags may take a few to settle."""


def sequence_grid(function: Function, threads: int) -> Function:
    """The grid as one thread's function, with the number of blocks as its last parameter."""
    checked = emulate_warps(_DeadlockChecker(function).function(function), threads)
    return _BlockLooper().function(serialise_threads(converge(checked, threads), threads, lanes=1))


def _deadlock(span: Span | None) -> Fault:
    cause = (
        "this loop waits for a thread that cannot run until it has ended: on this device, the"
        " threads of a kernel that waits run one at a time, in order, between barriers"
    )
    remedy = (
        "Wait for a later thread with syncthreads(), and for a later block with another launch."
        " Start a lock free, and release it before a barrier or a return."
    )
    return Fault(DeviceError, lambda _: DeviceError(cause, span, remedy))


class _DeadlockChecker(Rewriter):
    """Counts each wait's idle iterations in a local array, which its progress clears."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.counters = {wait: Buffer(I64, "idle", "local", 1) for wait in waits_of(function)}

    def statement(self, statement: Statement) -> None:
        for wait, counter in self.counters.items():
            if statement is wait.loop or statement in wait.progress:
                self.out.store(counter, ZERO, [ZERO])
        super().statement(statement)

    def splice(self, block: Block) -> Jump | None:
        for (loop, *_), counter in self.counters.items():
            if block is loop.body:
                (trips,) = self.out.load(counter, ZERO)
                self.out.check(
                    self.out.apply(ops.LESS, trips, _MOST_IDLE_TRIPS), _deadlock(loop.span)
                )
                self.out.store(counter, ZERO, [self.out.apply(ops.ADD, trips, ONE)])
        return super().splice(block)


class _BlockLooper(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.number = Var(I64, "block")

    def function(self, function: Function) -> Function:
        out, blocks, head, done = self.out, Var(I64, "blocks"), Label((self.number,)), Label()

        def body() -> Jump:
            out.jump_unless(out.apply(ops.LESS, self.number, blocks), Jump(done))
            out.statements.append(Assume(out.apply(ops.LESS_EQUAL, ZERO, self.number)))
            self.region(Scope(function.body, function.done))
            return Jump(head, (out.apply(ops.ADD, self.number, ONE),))

        whole = Block((Loop((ZERO,), head, out.block(body), done),), Jump(returned := Label()))
        return Function((*function.params, blocks), whole, returned)

    def apply(self, op: ops.Op, args: tuple[Value, ...], type: Type) -> Value:
        indices: dict[ops.Op, Value] = {ops.BLOCK_INDEX: self.number, ops.THREAD_INDEX: ZERO}
        return indices[op] if op in indices else super().apply(op, args, type)
