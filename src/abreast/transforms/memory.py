"""Let go of each array after its last use, so that the next one can have its memory.

Each allocation, result of a call and parameter of a label holds one reference. A view borrows from
its source, and a statement that can fail uses all that its checkpoint gives back to Python. What is
still held at an exit is released by the runtime.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array, Handle, Object
from abreast.ir.program.rewriter import with_blocks


def plan_memory(program: ir.Program) -> ir.Program:
    return replace(program, body=_Planner(Aliasing(program)).block(program.body, (), frozenset()))


def _handles(names: Iterable[object]) -> list[Handle]:
    return [name for name in names if isinstance(name, Array | Object)]


class _Planner:
    def __init__(self, aliasing: Aliasing) -> None:
        self._aliasing = aliasing
        self._held: list[list[Handle]] = []
        """The references that each of the open blocks holds."""
        self._depths: dict[ir.Label, int] = {}
        """How many blocks stay open at a jump to each label."""

    def _owners(self, names: Iterable[object]) -> frozenset[Handle]:
        return frozenset(
            self._aliasing.owner(x) if isinstance(x, Array) else x for x in _handles(names)
        )

    def _needs(
        self, block: ir.Block, saved: frozenset[Handle]
    ) -> list[tuple[frozenset[Handle], frozenset[Handle]]]:
        """For each statement and then the exit: what it uses as it begins, and what inside it."""
        needs = []
        for statement in block.statements:
            own = self._owners(ir.used(statement))
            if isinstance(statement, ir.Checkpoint):
                saved = own
            pairs = (pair for each in ir.blocks(statement) for pair in self._needs(each, saved))
            inner = [*itertools.chain(*pairs)]
            if not isinstance(statement, ir.Control):
                inner = [own, saved] if ir.can_fail(statement) else [own]
            needs.append((own, frozenset[Handle]().union(*inner)))
        return [*needs, (frozenset(), self._owners(block.exit.values if block.exit else ()))]

    def block(
        self, block: ir.Block, params: Iterable[ir.Name], saved: frozenset[Handle]
    ) -> ir.Block:
        needs, statements = self._needs(block, saved), list[ir.Statement]()
        last = {x: i for i, used in enumerate(itertools.chain(*needs)) for x in used}
        self._held.append(held := _handles(params))

        def release(unless_used_from: int) -> None:
            statements.extend(ir.Release(x) for x in held if last.get(x, -1) < unless_used_from)
            held[:] = [x for x in held if last.get(x, -1) >= unless_used_from]

        for position, statement in enumerate(block.statements):
            release(2 * position)
            if isinstance(statement, ir.Checkpoint):
                saved = needs[position][0]
            elif isinstance(statement, ir.Loop | ir.For):
                statements += map(ir.Retain, _handles(statement.initial))
                release(2 * position + 1)
            statements.append(self._statement(statement, saved))
            if not isinstance(statement, ir.Alias | ir.Scratch):
                held += _handles(ir.defined(statement))
        if block.exit:
            statements += map(ir.Retain, _handles(block.exit.values))
            leaving = self._held[self._depths[block.exit.target] :]
            statements += (ir.Release(handle) for each in leaving for handle in each)
        self._held.pop()
        return ir.Block(tuple(statements), block.exit)

    def _statement(self, statement: ir.Statement, saved: frozenset[Handle]) -> ir.Statement:
        if isinstance(statement, ir.Loop | ir.For):
            self._depths[statement.head] = len(self._held)
            return replace(statement, body=self.block(statement.body, statement.head.params, saved))
        if isinstance(statement, ir.If | ir.Scope | ir.Parallel):
            self._depths[statement.done] = len(self._held)
        return with_blocks(statement, lambda block: self.block(block, (), saved))
