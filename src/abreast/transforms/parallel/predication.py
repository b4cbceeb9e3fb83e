"""If-conversion of a loop's body, which leaves the steps that keep an extremum in one plain form.

Most branches on a type's tag do the same in both arms, and so vanish here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, Apply, Const, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of, jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier
from abreast.transforms.dead_code import remove_dead_code
from abreast.transforms.formulas import cost_of
from abreast.transforms.parallel.distribution import Unsaved, needs
from abreast.transforms.parallel.tags import Tags
from abreast.transforms.stretches import opening_of

_MAX_COST = 8
"""Of the ops that are computed where they may not be needed."""
_LEAVES_MEMORY = Apply | ir.Evaluate | ir.Check | ir.Index | ir.If | ir.Scope | ir.Checkpoint


def predicated(
    out: Builder, loop: ir.For, tags: Tags, settled: Mapping[Any, Const]
) -> ir.For | None:
    """A loop with selects for its cheap branches, for where some of its tags have `settled`.

    It reads no element twice in a row, and has only its opening checkpoint. There is none if one
    of those tags could change again.
    """
    opening, copier = opening_of(loop), _Predicating(out, tags, settled)
    copier.names |= settled
    body = copier.block(ir.Block(loop.body.statements[len(opening) :], loop.body.exit))
    kept = copier.kept | {x: settled[x] for x in loop.head.params if x in settled}
    passed = (x for label, values in jumps_in(body) for x in zip(label.params, values, strict=True))
    if any(kept.get(param, value) != value for param, value in passed):
        return None
    body = remove_dead_code(ir.Program((), body)).body
    return replace(loop, body=ir.Block((*opening, *body.statements), body.exit))


def results_of(branch: ir.If) -> list[tuple[Any, Any]] | None:
    """Each result of a branch by either arm, if both run to their ends and then join."""
    then, otherwise = arms = ir.blocks(branch)
    if any(exits_of(ir.Block(arm.statements, None)) for arm in arms):
        return None
    if not (then.exit and otherwise.exit):
        return None
    joins = then.exit.target is otherwise.exit.target is branch.done
    return [*zip(then.exit.values, otherwise.exit.values, strict=True)] if joins else None


class _Predicating(Unsaved):
    def __init__(self, out: Builder, tags: Tags, settled: Mapping[Any, Const]) -> None:
        super().__init__(out)
        self._tags, self._settled = tags, settled
        self._memory = object()
        """Stands for what memory holds, and is replaced when that may change."""
        self.kept: dict[Any, Const] = {}
        """The new loops' parameters that are taken to have one value."""

    def label(self, label: ir.Label) -> ir.Label:
        copy = super().label(label)
        for old, new in zip(label.params, copy.params, strict=True):
            if old in self._settled:
                self.names[old] = self.kept[new] = self._settled[old]
        return copy

    def block(self, block: ir.Block) -> ir.Block:
        return super().block(self._threaded(block))

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.If):
            self._branch(statement)
        elif isinstance(statement, ir.Read):
            self._once(statement, self._memory, statement.array, statement.indices)
        elif isinstance(statement, ir.Index):
            self._once(statement, "index", statement.value, statement.extent)
        elif isinstance(statement, _LEAVES_MEMORY):
            super().statement(statement)
        else:
            self._memory = object()
            super().statement(statement)
            self._memory = object()

    def _once(self, statement: ir.Read | ir.Index, kind: object, *operands: object) -> None:
        known, key = self.out.known, (kind, self.renamed(operands))
        if key not in known:
            super().statement(statement)
            known[key] = self.renamed(ir.defined(statement))
        self.bind(ir.defined(statement), known[key])

    def _branch(self, branch: ir.If) -> None:
        out, params, known = self.out, branch.done.params, self.renamed(branch.condition)
        if isinstance(known, Const) and (pairs := results_of(branch)) is not None:
            self.statements(self._threaded(ir.blocks(branch)[not known.value]).statements)
            return self.bind(params, [self.renamed(pair[not known.value]) for pair in pairs])
        super().statement(branch)
        copy = out.statements[-1]
        assert isinstance(copy, ir.If)
        if (pairs := results_of(copy)) is None or not all(isinstance(x, Var) for x in params):
            return None
        self.names |= {x: a for x, (a, b) in zip(params, pairs, strict=True) if a == b}
        steps = (*copy.then.statements, *copy.otherwise.statements)
        if all(isinstance(x, Apply) for x in steps) and cost_of(steps) <= _MAX_COST:
            out.statements.pop()
            (inner := Copier(out)).statements(steps)
            for param, (a, b) in zip(params, map(inner.renamed, pairs), strict=True):
                merged = self._tags.merged(self, branch.condition, a, b)
                self.names[param] = merged or out.select(known, a, b)
        return None

    def _threaded(self, block: ir.Block) -> ir.Block:
        """Jump threading, by which `if a and b:` becomes `if a:` around `if b:`."""
        statements = [x for x in block.statements if not isinstance(x, ir.Checkpoint)]
        for position in reversed(range(len(statements) - 1)):
            first, second, *rest = statements[position:]
            if isinstance(first, ir.If) and isinstance(second, ir.If):
                later = (*ir.blocks(second), ir.Block(tuple(rest), block.exit))
                if nested := self._nested(first, second, later):
                    statements[position : position + 2] = [nested]
        return ir.Block(tuple(statements), block.exit)

    def _nested(self, first: ir.If, second: ir.If, later: Iterable[ir.Block]) -> ir.If | None:
        params, skipped, pairs = second.done.params, second.otherwise, results_of(first)
        if first.done.params != (second.condition,) or skipped.statements:
            return None
        if not (pairs and results_of(second) and all(isinstance(x, Var) for x in params)):
            return None
        is_arithmetic = all(isinstance(x, Apply | ir.If) for x in ir.walk((first,)))
        if is_arithmetic or any(second.condition in needs(x) for x in later):
            return None
        test, (a, b) = self._tags.steps.get(first.condition), pairs[0]
        if not first.then.statements and test and (test.op, test.args) == (ops.NOT, (a,)):
            outer, statements, inner = a, first.otherwise.statements, b
        elif not first.otherwise.statements and b in (FALSE, first.condition):
            outer, statements, inner = first.condition, first.then.statements, a
        else:
            return None
        done = ir.Label(tuple(map(replace, params)))
        then, otherwise = (
            replace(x, exit=x.exit and ir.Jump(done, x.exit.values)) for x in ir.blocks(second)
        )
        statements += (ir.If(inner, then, otherwise, done),)
        passed = ir.Block(statements, ir.Jump(second.done, done.params))
        return ir.If(outer, passed, skipped, second.done)
