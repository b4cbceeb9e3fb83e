"""Take the checks and the polling out of innermost loops, so that LLVM can vectorise them."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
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
        isinstance(x, ir.For | ir.Loop | ir.Nest | ir.Call | ir.Allocate) for x in inside
    )
    return not has_more and len(inside) <= _MAX_SIZE and any(isinstance(x, ir.Poll) for x in inside)


class _ScalarStretches(Stretches):
    length = 2**14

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
