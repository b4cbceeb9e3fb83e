"""Take the checks and the polling out of innermost loops, so that LLVM can vectorise them.

An index that is affine in the counter is in range all through the loop if it is at both ends. Where
that test fails, a twin of the loop runs with its checks in place: the index may be negative and
mean the end, or be guarded by a condition, or raise only after some turns have had their effects.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from abreast.ir.nodes import TRUE, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.boundary import SMALL
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, rewrite_blocks

_TURNS_PER_POLL = 2**14
_MAX_STEP = 2**10
_MAX_SIZE = 600


def hoist_checks(program: ir.Program) -> ir.Program:
    forms = AffineForms(program.body.statements)

    def hoist(block: ir.Block) -> Iterable[ir.Statement]:
        out = Builder(forms)
        for statement in block.statements:
            if isinstance(statement, ir.For) and _is_innermost(statement):
                _Hoister(out, statement).rewrite()
            else:
                out.statements.append(statement)
        return out.statements

    return rewrite_blocks(program, hoist)


def _is_innermost(loop: ir.For) -> bool:
    inside = [*ir.walk(loop.body.statements)]
    is_scalar = not any(
        isinstance(x, ir.For | ir.Loop | ir.Nest | ir.Call | ir.Allocate) for x in inside
    )
    return is_scalar and len(inside) <= _MAX_SIZE and any(isinstance(x, ir.Poll) for x in inside)


class _Hoister:
    def __init__(self, out: Builder, loop: ir.For) -> None:
        self._out, self._loop = out, loop
        self._proven: set[ir.Statement] = set()

    def rewrite(self) -> None:
        out, loop = self._out, self._loop
        safe, done = self._condition(), ir.Label(loop.head.params)
        fast = out.block(lambda: ir.Jump(done, self._in_stretches()))
        if safe == TRUE:
            return out.emit(ir.Scope(fast, done))

        def checked() -> ir.Jump:
            (copier := Copier(out)).statement(loop)
            return ir.Jump(done, copier.renamed(loop.head.params))

        out.emit(ir.If(safe, fast, out.block(checked), done))

    def _condition(self) -> Value:
        """That under which no check that it notes as proven can fail."""
        out, loop, before = self._out, self._loop, Copier(self._out)
        inside = [*ir.walk(loop.body.statements)]
        varying = {
            loop.counter,
            *loop.head.params,
            *(x for each in inside for x in ir.defined(each)),
        }
        conditions = []

        def ends(value: Value) -> list[Value] | None:
            form = out.forms(value)
            rest, step = form.without(loop.counter), form.factor(loop.counter)
            if not varying.isdisjoint(rest.terms) or abs(step) > _MAX_STEP:
                return None
            first = out.add(
                rest.constant, *(out.multiply(before.renamed(x), n) for x, n in rest.terms.items())
            )
            return [first, out.add(first, out.multiply(out.subtract(loop.count, 1), step))]

        for each in inside:
            match each:
                case Apply(result, _, args) if varying.isdisjoint(args):
                    varying.remove(result)
                    before.statement(each)
                case ir.Check(Var() as condition) if condition not in varying:
                    self._proven.add(each)
                    conditions.append(before.renamed(condition))
                case ir.Index(_, value, extent) if extent not in varying and (found := ends(value)):
                    self._proven.add(each)
                    conditions += [out.at_most(0, x) for x in found]
                    conditions += [out.less(x, before.renamed(extent)) for x in found]
        return out.all([*conditions, out.at_most(loop.count, SMALL)] if conditions else [])

    def _in_stretches(self) -> tuple[ir.Name, ...]:
        """Poll before each stretch of turns, from the checkpoint at the head of its first."""
        out, loop = self._out, self._loop
        if isinstance(loop.count, Const) and loop.count.value <= _TURNS_PER_POLL:
            return self._turns(out.add(0), loop.count, loop.initial)
        count = out.divide_up(loop.count, _TURNS_PER_POLL)
        stretch, head = out.counter(count), (copier := Copier(out)).label(loop.head)

        def body() -> ir.Jump:
            copier.names[loop.counter] = first = out.multiply(stretch, _TURNS_PER_POLL)
            turns = out.minimum(out.subtract(loop.count, first), _TURNS_PER_POLL)
            copier.statements(
                itertools.takewhile(lambda x: not isinstance(x, ir.Poll), loop.body.statements)
            )
            out.emit(ir.Poll(turns))
            return ir.Jump(head, self._turns(first, turns, head.params))

        out.emit(ir.For(count, stretch, loop.initial, head, out.block(body)))
        return head.params

    def _turns(
        self, first: Value, count: Value, initial: Sequence[ir.Operand]
    ) -> tuple[ir.Name, ...]:
        out, loop, proven = self._out, self._loop, self._proven

        class Unchecked(Copier):
            def statement(self, statement: ir.Statement) -> None:
                if isinstance(statement, ir.Index) and statement in proven:
                    self.names[statement.result] = self.renamed(statement.value)
                elif not (statement in proven or isinstance(statement, ir.Poll)):
                    super().statement(statement)

        counter, head = out.counter(count), (copier := Unchecked(out)).label(loop.head)

        def body() -> ir.Jump | None:
            copier.names[loop.counter] = out.add(first, counter)
            copier.statements(loop.body.statements)
            return copier.renamed(loop.body.exit)

        out.emit(ir.For(count, counter, tuple(initial), head, out.block(body)))
        return head.params
