"""Take the checks and the polling out of innermost loops, so that LLVM can vectorise them."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import rewrite_statements
from abreast.transforms.stretches import Stretches

_MAX_SIZE = 600


def hoist_checks(program: ir.Program) -> ir.Program:
    def hoist(out: Builder, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For) and _is_innermost(statement):
            _ScalarStretches(out, statement).emit()
        else:
            out.emit(statement)

    return rewrite_statements(program, hoist)


def _is_innermost(loop: ir.For) -> bool:
    inside = [*ir.walk(loop.body.statements)]
    has_more = any(
        isinstance(x, ir.For | ir.Loop | ir.Nest | ir.Call | ir.Allocate | ir.OnDevice)
        for x in inside
    )
    return not has_more and len(inside) <= _MAX_SIZE and any(isinstance(x, ir.Poll) for x in inside)


class _ScalarStretches(Stretches):
    def __init__(self, out: Builder, loop: ir.For) -> None:
        """A whole stretch is counted as work, so it is short if the loop may be left early."""
        super().__init__(out, loop)
        self.length = 2**14 if exits_of(loop.body) == {loop.head} else 2**8

    def stretch(
        self, first: Value, count: Value, state: Sequence[ir.Operand]
    ) -> tuple[ir.Operand, ...]:
        out, loop, copier = self.out, self.loop, self.unchecked()
        counter, head = out.counter(count), copier.label(loop.head)

        def body() -> ir.Jump | None:
            copier.names[loop.counter] = out.add(first, counter)
            copier.statements(loop.body.statements)
            return copier.renamed(loop.body.exit)

        out.emit(ir.For(count, counter, tuple(state), head, out.block(body)))
        return head.params
