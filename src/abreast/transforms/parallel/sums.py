"""Sums of integers that pass through a loop's inner loops and branches, which may be regrouped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from abreast.ir import ops
from abreast.ir.kernel.nodes import ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of, jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.types import I64
from abreast.transforms.parallel.distribution import Unsaved
from abreast.transforms.stretches import opening_of


def with_sums_apart(out: Builder, loop: ir.For) -> ir.For | None:
    """The same loop, in which each iteration sums its integers from zero, and adds them last.

    If it carries nothing else its body becomes one scope, so that it may have a `continue`.
    """
    opening, copier, params = opening_of(loop), Unsaved(out), loop.head.params
    rest = ir.Block(loop.body.statements[len(opening) :], loop.body.exit)
    sums = [param for param in params if _is_a_sum(loop, param)]
    is_straight = not exits_of(ir.Block(rest.statements, None))
    if exits_of(rest) != {loop.head} or not (len(sums) == len(params) or (sums and is_straight)):
        return None
    copier.bind(sums, [ZERO] * len(sums))

    def added(total: Any, term: Any) -> Value:
        out.check(out.negated(out.apply(ops.ADD_OVERFLOWS, total, term)))
        return out.add(total, term)

    def iteration() -> ir.Jump:
        out.statements += opening
        if len(sums) == len(params):
            copier.names[loop.head] = done = ir.Label(tuple(Var(I64) for _ in sums))
            out.emit(ir.Scope(copier.block(rest), done))
            return ir.Jump(loop.head, tuple(map(added, sums, done.params)))
        copier.statements(rest.statements)
        pairs = zip(params, copier.renamed(cast(ir.Jump, rest.exit).values), strict=True)
        return ir.Jump(loop.head, tuple(added(x, y) if x in sums else y for x, y in pairs))

    return replace(loop, body=out.block(iteration))


def _is_a_sum(loop: ir.For, total: ir.Name) -> bool:
    """Whether a loop only adds to an integer that it carries, and never looks at it."""
    if not (isinstance(total, Var) and total.type is I64):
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
