"""Loop distribution: the part of an iteration that needs no earlier one, and the part that does.

    for i in range(n):                      for i in range(n):      # independent
        total += simulate(i)                    terms[i] = simulate(i)
                                            for i in range(n):      # ordered
                                                total += terms[i]

The ordered part is the user's own code. So a sum of floats keeps its order, an extremum its first
position, and a search its first `break`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

from abreast.ir.kernel.nodes import Apply, Const, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of, jumps_in
from abreast.ir.program.rewriter import Copier
from abreast.transforms.stretches import opening_of

_CALLS = ir.Call | ir.Foreign
_MOST_RECOMPUTED = 2
"""The cost of an op that both parts compute, where a dearer one is stored."""


class Parts(NamedTuple):
    """An iteration, after its opening checkpoint and poll."""

    independent: tuple[ir.Statement, ...]
    terms: dict[ir.Name, ir.Name]
    """What the ordered part takes from the independent one, and the name that it has there."""
    ordered: ir.Block


def needs(block: ir.Block) -> set[ir.Name]:
    """The names that a block computes with. Those that it only saves for Python are left out."""
    inside = (x for x in ir.walk(block.statements) if not isinstance(x, ir.Checkpoint))
    passed = (ir.names_in(values) for _, values in jumps_in(block))
    return set[ir.Name]().union(*map(ir.used, inside), *passed)


def has_effects(statements: Sequence[ir.Statement]) -> bool:
    return any(ir.written(x) or isinstance(x, _CALLS) for x in ir.walk(tuple(statements)))


def distributed(loop: ir.For, held_back: Collection[ir.Statement] = ()) -> Parts:
    """Split a loop's body. The statements that are `held_back`, and all after, are ordered."""
    body = _with_guards(ir.Block(loop.body.statements[len(opening_of(loop)) :], loop.body.exit))
    independent, ordered = list[ir.Statement](), list[ir.Statement]()
    late, is_closed, guards = {*loop.head.params}, False, list[tuple[int, ir.If]]()
    for statement in body.statements:
        alone = ir.Block((statement,), None)
        if not is_closed and _is_a_guard(statement) and statement.condition not in late:
            guards.append((len(independent), statement))
            ordered.append(statement)
            continue
        calls = any(isinstance(each, _CALLS) for each in ir.walk(alone.statements))
        is_closed = is_closed or calls or statement in held_back or bool(exits_of(alone))
        if is_closed or isinstance(statement, ir.Checkpoint) or not late.isdisjoint(needs(alone)):
            ordered.append(statement)
            late.update(ir.defined(statement))
            is_closed = is_closed or _is_a_barrier(statement)
        else:
            independent.append(statement)
    # Only a checkpoint that follows an effect says more than the opening one.
    first = next((i for i, each in enumerate(ordered) if has_effects([each])), len(ordered))
    ordered[:first] = [x for x in ordered[:first] if not isinstance(x, ir.Checkpoint)]
    recomputed = [*_recomputed(independent)]
    rest = ir.Block((*recomputed, *ordered), body.exit)
    wanted = needs(rest).union(*map(ir.used, ir.walk(tuple(ordered))))
    made = (name for x in independent if x not in recomputed for name in ir.defined(x))
    terms = {name: name for name in made if name in wanted}
    for start, guard in reversed(guards):
        independent[start:] = [_guarded(guard, independent[start:], terms)]
    return Parts(tuple(independent), terms, rest)


def _is_a_guard(statement: ir.Statement) -> TypeGuard[ir.If]:
    """Whether a statement is like `if ...: continue`: one arm leaves, and the other is empty."""
    if not isinstance(statement, ir.If) or statement.done.params:
        return False
    staying = [arm for arm in ir.blocks(statement) if statement.done in exits_of(arm)]
    return len(staying) == 1 and not staying[0].statements


def _with_guards(body: ir.Block) -> ir.Block:
    """The same iteration, with a guard before what its last `if` has, if that has no `else`."""
    if not (body.statements and body.exit and isinstance(last := body.statements[-1], ir.If)):
        return body
    target, values, arms = body.exit.target, body.exit.values, ir.blocks(last)
    exits = [arm.exit for arm in arms if arm.exit and arm.exit.target is last.done]
    full = [arm for arm in arms if arm.statements]
    if (
        len(exits) < 2
        or len(full) != 1
        or last.done in exits_of(ir.Block(full[0].statements, None))
    ):
        return body

    def onwards(arm: ir.Block) -> ir.Jump:
        given: dict[Any, Any] = dict(
            zip(last.done.params, exits[arms.index(arm)].values, strict=True)
        )
        return ir.Jump(target, tuple(given.get(value, value) for value in values))

    done = ir.Label()
    then, otherwise = (ir.Block((), ir.Jump(done) if x.statements else onwards(x)) for x in arms)
    statements = *body.statements[:-1], ir.If(last.condition, then, otherwise, done)
    return _with_guards(ir.Block((*statements, *full[0].statements), onwards(full[0])))


def _guarded(guard: ir.If, statements: list[ir.Statement], terms: dict[Any, Any]) -> ir.If:
    """Statements that run only past a guard. The terms that they define get new names."""
    defined = {name for each in statements for name in ir.defined(each) if isinstance(name, Var)}
    own = {term: name for term, name in terms.items() if name in defined}
    done = ir.Label(tuple(Var(name.type) for name in own.values()))
    terms |= zip(own, done.params, strict=True)
    passed = ir.Block(tuple(statements), ir.Jump(done, (*own.values(),)))
    zeros = tuple(Const(name.type.dtype.type().item(), name.type) for name in own.values())
    skipped = ir.Block((), ir.Jump(done, zeros))
    then, otherwise = (passed if guard.done in exits_of(x) else skipped for x in ir.blocks(guard))
    return ir.If(guard.condition, then, otherwise, done)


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


class Unsaved(Copier):
    """Copies statements without their checkpoints."""

    def statement(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Checkpoint):
            super().statement(statement)
