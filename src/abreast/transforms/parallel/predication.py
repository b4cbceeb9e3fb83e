"""If-conversion of a loop's body, which leaves the steps that keep an extremum in one plain form.

A variable that begins as `0.0` and is given NumPy's floats has a tag for its type, and each use of
it branches on that. Most such branches do the same in both arms, and so vanish here.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of, jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier
from abreast.transforms.dead_code import remove_dead_code
from abreast.transforms.formulas import cost_of
from abreast.transforms.parallel.distribution import Unsaved, needs
from abreast.transforms.stretches import opening_of

_MAX_COST = 8
"""Of the ops that are computed where they may not be needed."""
_LEAVES_MEMORY = Apply | ir.Evaluate | ir.Check | ir.Index | ir.If | ir.Scope | ir.Checkpoint


def predicated(out: Builder, loop: ir.For) -> tuple[ir.For, Value]:
    """A loop with selects for its cheap branches, and the condition on which it does the same.

    It reads no element twice in a row, and has only its opening checkpoint.
    """
    opening, copier = opening_of(loop), _Predicating(out, loop)
    body = copier.block(ir.Block(loop.body.statements[len(opening) :], loop.body.exit))
    body = remove_dead_code(ir.Program((), body)).body
    holds = (out.any(out.equal(x, tag) for tag in tags) for x, tags in copier.assumed.items())
    return replace(loop, body=ir.Block((*opening, *body.statements), body.exit)), out.all(holds)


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
    def __init__(self, out: Builder, loop: ir.For) -> None:
        super().__init__(out)
        self._loop, self._memory = loop, object()
        """The second stands for what memory holds, and is replaced when that may change."""
        self._sources: dict[object, list[Any]] = {}
        for label, values in jumps_in(ir.Block((loop,), None)):
            for param, value in zip(label.params, values, strict=True):
                self._sources.setdefault(param, []).append(value)
        inside = ir.walk(loop.body.statements)
        self._steps: dict[Value, Apply] = {x.result: x for x in inside if isinstance(x, Apply)}
        self.assumed: dict[Value, list[Const]] = {}
        """The tags from before the loop, and the values that each is taken to be among."""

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
        out = self.out
        super().statement(branch)
        copy = out.statements[-1]
        assert isinstance(copy, ir.If)
        steps, pairs = (*copy.then.statements, *copy.otherwise.statements), results_of(copy)
        is_cheap = all(isinstance(x, Apply) for x in steps) and cost_of(steps) <= _MAX_COST
        if pairs is None or not (is_cheap and all(isinstance(x, Var) for x in copy.done.params)):
            return
        out.statements.pop()
        (inner := Copier(out)).statements(steps)
        for param, pair in zip(branch.done.params, pairs, strict=True):
            a, b = inner.renamed(pair)
            self.names[param] = self._by_tag(branch.condition, a, b) or out.select(
                copy.condition, a, b
            )

    def _by_tag(self, condition: Value, a: Value, b: Value) -> Value | None:
        """A choice by a tag, with no test of it: where the tag is known, a constant is the tag."""
        match self._steps.get(condition):
            case Apply(_, ops.EQUAL, (tag, Const() as tested)) if a != b:
                tags, given = self._origins(tag)
            case _:
                return None
        if len(tags) != 2 or tested not in tags or not given <= {*self._loop.initial}:
            return None

        def merged(a: Value, b: Value) -> Value | None:
            if a == b or (a == tested and b in tags):
                return a if a == b else self.renamed(tag)
            for value in (a, b):
                match self.out.facts.definitions.get(value):
                    case (ops.SELECT, (test, _, _), _):
                        x, y = (merged(arm(a, test, k), arm(b, test, k)) for k in (1, 2))
                        return self.out.select(test, x, y) if x and y else None
            return None

        def arm(value: Value, test: Value, position: int) -> Value:
            op, args, _ = self.out.facts.definitions.get(value, (None, (), None))
            return args[position] if op is ops.SELECT and args[0] is test else value

        if found := merged(a, b):
            self.assumed.update(dict.fromkeys(given, tags))
        return found

    def _origins(self, value: Value) -> tuple[list[Const], set[Any]]:
        """The constants that a value may be a copy of, and whatever else it may."""
        seen, pending, ends = set[Value](), [value], list[Any]()
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                step = self._steps.get(each)
                arms = step.args[1:] if step and step.op is ops.SELECT else ()
                pending += (sources := self._sources.get(each, arms))
                ends += [each] * (not sources)
        constants = [x for x in ends if isinstance(x, Const)]
        return constants, {*ends}.difference(constants)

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
        if any(second.condition in needs(x) for x in later):
            return None
        test, (a, b) = self._steps.get(first.condition), pairs[0]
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
