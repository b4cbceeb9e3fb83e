"""Sums of integers that pass through a loop's inner loops and branches, which may be regrouped."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.types import I64


def is_a_sum(loop: ir.For, total: Var) -> bool:
    """Whether a loop only adds to an integer that it carries, and never looks at it."""
    if total.type is not I64:
        return False
    inside = [x for x in ir.walk(loop.body.statements) if not isinstance(x, ir.Checkpoint)]
    passings = [
        pair
        for label, values in jumps_in(loop.body)
        for pair in zip(label.params, values, strict=True)
    ]
    partial: set[object] = {total}
    while more := {
        *(param for param, value in passings if value in partial),
        *(x.result for x in inside if isinstance(x, Apply) and _passes_on(x, partial)),
    }.difference(partial):
        partial |= more

    def is_harmless(statement: ir.Statement) -> bool:
        if isinstance(statement, Apply):
            return _passes_on(statement, partial) or _tests_overflow(statement, inside)
        count = statement.count if isinstance(statement, ir.For) else None
        return isinstance(statement, ir.Loop | ir.For) and count not in partial

    return (
        partial.intersection(loop.head.params) == {total}
        and all(value in partial for param, value in passings if param in partial)
        and all(is_harmless(each) for each in inside if not partial.isdisjoint(ir.used(each)))
    )


def _passes_on(step: Apply, partial: set[object]) -> bool:
    """Whether an op gives a partial sum, plus something that does not depend on it."""
    given = tuple(arg in partial for arg in step.args)
    return (step.op, given) in {
        (ops.ADD, (True, False)),
        (ops.ADD, (False, True)),
        (ops.SUBTRACT, (True, False)),
        (ops.SELECT, (False, True, True)),
    }


def _tests_overflow(step: Apply, inside: Sequence[ir.Statement]) -> bool:
    """Whether an op is there only for a check that a sum fits."""
    if step.op not in (ops.ADD_OVERFLOWS, ops.SUBTRACT_OVERFLOWS):
        return False
    users = [each for each in inside if step.result in ir.used(each)]
    return all(isinstance(each, Apply) and each.op is ops.NOT for each in users)
