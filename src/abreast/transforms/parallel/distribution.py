"""Loop distribution: the part of an iteration that needs no earlier one, and the part that does.

    for i in range(n):                      for i in range(n):      # independent
        total += simulate(i)                    terms[i] = simulate(i)
                                            for i in range(n):      # ordered
                                                total += terms[i]

The ordered part is the user's own code. So a sum of floats keeps its order, an extremum its first
position, and a search its first `break`. Only sums of integers are regrouped, since they are exact.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from abreast.ir import ops
from abreast.ir.kernel.nodes import ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import I64
from abreast.transforms.stretches import opening_of

_CALLS = ir.Call | ir.Foreign
_MOST_RECOMPUTED = 2
"""The cost of an op that both parts compute, where a dearer one is stored."""


class Parts(NamedTuple):
    """An iteration, after its opening checkpoint and poll."""

    independent: tuple[ir.Statement, ...]
    terms: tuple[ir.Name, ...]
    """What the ordered part takes from the independent one."""
    ordered: ir.Block


def needs(block: ir.Block) -> set[ir.Name]:
    """The names that a block computes with. Those that it only saves for Python are left out."""
    inside = (x for x in ir.walk(block.statements) if not isinstance(x, ir.Checkpoint))
    passed = (ir.names_in(values) for _, values in jumps_in(block))
    return set[ir.Name]().union(*map(ir.used, inside), *passed)


def exits_of(block: ir.Block) -> set[ir.Label | None]:
    """The labels outside a block that it may jump to, and None if it may return."""
    inside = [*ir.walk(block.statements)]
    own = {ir.label_of(each) for each in inside if isinstance(each, ir.Control)}
    returns = {None for each in inside if isinstance(each, ir.Return)}
    return {label for label, _ in jumps_in(block)} - own | returns


def has_effects(statements: Sequence[ir.Statement]) -> bool:
    return any(ir.written(x) or isinstance(x, _CALLS) for x in ir.walk(tuple(statements)))


def distributed(loop: ir.For, held_back: Collection[ir.Statement] = ()) -> Parts:
    """Split a loop's body. The statements that are `held_back`, and all after, are ordered."""
    statements = loop.body.statements[len(opening_of(loop)) :]
    independent, ordered = list[ir.Statement](), list[ir.Statement]()
    late, is_closed = {*loop.head.params}, False
    for statement in statements:
        alone = ir.Block((statement,), None)
        calls = any(isinstance(each, _CALLS) for each in ir.walk(alone.statements))
        is_closed = is_closed or calls or statement in held_back or bool(exits_of(alone))
        if is_closed or isinstance(statement, ir.Checkpoint) or not late.isdisjoint(needs(alone)):
            ordered.append(statement)
            late.update(ir.defined(statement))
            is_closed = is_closed or _is_a_barrier(statement)
        else:
            independent.append(statement)
    if has_effects(ordered):  # Only a checkpoint that follows an effect says more than the first.
        first = next(i for i, statement in enumerate(ordered) if has_effects([statement]))
    else:
        first = len(ordered)
    ordered[:first] = [x for x in ordered[:first] if not isinstance(x, ir.Checkpoint)]
    recomputed = [*_recomputed(independent)]
    rest = ir.Block((*recomputed, *ordered), loop.body.exit)
    wanted = needs(rest).union(*map(ir.used, ir.walk(rest.statements[len(recomputed) :])))
    made = (name for x in independent if x not in recomputed for name in ir.defined(x))
    return Parts(tuple(independent), tuple(name for name in made if name in wanted), rest)


def _is_a_barrier(statement: ir.Statement) -> bool:
    """Whether what follows must stay behind it. A later access may be safe only after its check."""
    return any(isinstance(x, ir.Read | ir.Write) or ir.can_fail(x) for x in ir.walk((statement,)))


def _recomputed(statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    stored: set[ir.Name] = set()
    for each in statements:
        is_cheap = isinstance(each, Apply) and each.op.cost <= _MOST_RECOMPUTED
        if is_cheap and stored.isdisjoint(ir.used(each)):
            yield each
        else:
            stored.update(ir.defined(each))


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


class Unsaved(Copier):
    """Copies statements without their checkpoints."""

    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Checkpoint):
            super().statement(statement)
