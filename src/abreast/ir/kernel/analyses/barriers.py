"""Which control flow a block's threads must go through together, and whether they do.

A region is *collective* if it has a barrier in it, or steers the threads of one that has. All else
is *private*. A private statement may let some threads return, since a barrier waits only for those
that are left. It may let some skip ahead too, if they skip no barrier.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NoReturn

from abreast.errors import CompileError
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.nodes import (
    Barrier,
    Block,
    Function,
    If,
    Label,
    Loop,
    Region,
    Statement,
    walk,
)


def first_barrier(statements: Iterable[Statement]) -> Barrier | None:
    return next((s for s in walk(Block(tuple(statements), None)) if isinstance(s, Barrier)), None)


def check_barriers(function: Function, threads: int) -> Function:
    """The pass that only refuses divergent barriers, for a device that needs no other."""
    if first_barrier(function.body.statements):
        Barriers(function, threads)
    return function


class Barriers:
    def __init__(self, function: Function, threads: int) -> None:
        """Raise `CompileError` for a barrier that only some threads might reach."""
        self.exits = {function.done}
        """The labels after which a thread has nothing left to do."""
        self._find_exits(function.body)
        self._uniformity = Uniformity(function, threads, self.exits)
        self._check(function.body, None)

    def is_collective(self, statement: Statement) -> bool:
        if first_barrier([statement]):
            return True
        if not isinstance(statement, Region) or self._uniformity.diverges(statement):
            return False
        return bool(statement.escapes())

    def first_stray(self, statements: Sequence[Statement]) -> int | None:
        """The position of the first private statement by which some threads skip ahead."""
        for position, statement in enumerate(statements):
            skips = isinstance(statement, Region) and statement.escapes() - self.exits
            if skips and not self.is_collective(statement):
                return position
        return None

    def _find_exits(self, block: Block) -> None:
        last = block.statements[-1] if block.statements else None
        if isinstance(last, Region) and (block.exit is None or block.exit.target in self.exits):
            self.exits.add(last.done)
            for inner in last.blocks():
                self._find_exits(inner)

    def _check(self, block: Block, nearby: Barrier | None) -> None:
        for statement in block.statements:
            if isinstance(statement, Region) and self.is_collective(statement):
                barrier = first_barrier([statement]) or nearby
                if isinstance(statement, If) and self._uniformity.stride(statement.condition) != 0:
                    _refuse(barrier, statement)
                for inner in statement.blocks():
                    self._check(inner, barrier)
        if (stray := self.first_stray(block.statements)) is not None:
            rest = Block(block.statements[stray:], block.exit)
            if (skipped := first_barrier(rest.statements)) or len(self.destinations(rest)) > 1:
                _refuse(skipped or nearby, block.statements[stray])

    def destinations(self, block: Block) -> set[Label]:
        return set(block.targets - self.exits)


def _refuse(barrier: Barrier | None, cause: Statement) -> NoReturn:
    what = "loop" if isinstance(cause, Loop) else "condition"
    where = f" on line {cause.span.line}" if cause.span else ""
    raise CompileError(
        f"only some threads reach this barrier, because the {what}{where} depends on the thread",
        barrier.span if barrier else cause.span,
        "Move the barrier out of it, or make it the same for all the threads of a block.",
    )
