"""Give parallel loops abreast's own elementary functions, in the place of the C library's.

Only those can run in lanes or on a GPU. Whether a loop has them rests on its statements alone, so
its bits are the same wherever it runs.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Value
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import with_blocks
from abreast.ir.types import Type
from abreast.transforms.formulas import uses_host_math
from abreast.transforms.parallel.planning import Serial, planned
from abreast.transforms.stretches import opening_of

_OWN = {host: own for own, host in ops.HOST_MATH.items()}


def replace_host_math(program: ir.Program) -> ir.Program:
    if not uses_host_math(program.body.statements):
        return program
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)

    def is_parallel(loop: ir.For) -> bool:
        """Draws must keep NumPy's bits."""
        if opening_of(loop) and not any(isinstance(x, ir.Foreign) for x in ir.walk((loop,))):
            with contextlib.suppress(Serial):
                return uses_host_math(planned(Builder(forms), loop, aliasing).parts.independent)
        return False

    def visit(block: ir.Block) -> ir.Block:
        return replace(block, statements=tuple(map(statement, block.statements)))

    def statement(each: ir.Statement) -> ir.Statement:
        if isinstance(each, ir.For) and uses_host_math([each]) and is_parallel(each):
            return _with_own_math(each)
        return with_blocks(each, visit)

    return replace(program, body=visit(program.body))


def _with_own_math(statement: ir.Statement) -> ir.Statement:
    match statement:
        case Apply(_, op) if op in _OWN:
            return replace(statement, op=_OWN[op])
        case ir.Evaluate(_, function) if uses_host_math([statement]):
            return replace(statement, function=_OwnMath().function(function))
    return with_blocks(
        statement,
        lambda block: replace(block, statements=tuple(map(_with_own_math, block.statements))),
    )


class _OwnMath(Rewriter):
    def apply(self, op: ops.Op, args: tuple[Value, ...], type: Type) -> Value:
        return super().apply(_OWN.get(op, op), args, type)
