"""When an interpreter can let go of each array, given that a checkpoint keeps what it needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, Exit

Point = ir.Statement | ir.Jump


class Lifetimes:
    def __init__(self, program: ir.Program) -> None:
        self._dying: dict[ir.Block, dict[Point, list[Array]]] = {}
        self._needed: dict[Exit, tuple[ir.Name, ...]] = {}
        self._visit(program.body, ())

    def dying(self, block: ir.Block) -> Mapping[Point, Sequence[Array]]:
        """A block's own arrays, by the statement or the jump that uses them last."""
        return self._dying[block]

    def needed_by(self, exit: Exit) -> Sequence[ir.Name]:
        return self._needed[exit]

    def _visit(self, block: ir.Block, params: Iterable[ir.Name]) -> set[ir.Name]:
        """Find the last uses of a block's arrays, and return the outer names that it uses."""
        own, last = set(params), dict[ir.Name, Point]()
        for statement in block.statements:
            names = ir.used(statement)
            if isinstance(statement, ir.Checkpoint | ir.Return):
                self._needed[statement.exit] = tuple(names)
            carried = statement.head.params if isinstance(statement, ir.Loop | ir.For) else ()
            for inner in ir.blocks(statement):
                names |= self._visit(inner, carried)
            own.update(ir.defined(statement))
            last |= dict.fromkeys((*names, *ir.defined(statement)), statement)
        if block.exit:
            last |= dict.fromkeys(ir.names_in(block.exit.values), block.exit)
        self._dying[block] = dying = dict[Point, list[Array]]()
        for name in own & last.keys():
            if isinstance(name, Array):
                dying.setdefault(last[name], []).append(name)
        return last.keys() - own
