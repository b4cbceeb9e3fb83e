"""Strip mining: a counted loop runs in stretches of iterations that neither check nor poll.

An index that is affine in the counter is in range all through the loop if it is at both ends. Where
that test fails, a twin of the loop runs with its checks in place: the index may be negative and
mean the end, or be guarded by a condition, or raise only after earlier iterations' effects.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

from abreast.ir.kernel.nodes import TRUE, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import SMALL
from abreast.ir.program.builder import Builder, Integer
from abreast.ir.program.rewriter import Copier
from abreast.transforms.invariants import Invariants

_MAX_STEP = 2**10


def opening_of(loop: ir.For | ir.Loop) -> tuple[ir.Statement, ...]:
    """The statements up to an iteration's poll, with the checkpoint for Python to repeat it."""
    statements = loop.body.statements
    end = next((i + 1 for i, x in enumerate(statements) if isinstance(x, ir.Poll)), 0)
    return statements[:end] if any(isinstance(x, ir.Checkpoint) for x in statements[:end]) else ()


def loops_inside_twins(program: ir.Program) -> set[ir.Label]:
    """The heads of the loops inside a parallel loop's serial twin, which repay no compiling."""
    rounds = (x for x in ir.walk(program.body.statements) if isinstance(x, ir.Scope) and x.is_exact)
    twins = (x for each in rounds for x in ir.walk((each,)) if isinstance(x, ir.For))
    inside = (x for twin in twins for x in ir.walk(twin.body.statements))
    return {each.head for each in inside if isinstance(each, ir.For)}


class Versioned(Invariants, ABC):
    """The test that proves a loop's checks before it runs. A subclass says how it is then run."""

    def __init__(self, out: Builder, loop: ir.For, steady: Sequence[Var] = ()) -> None:
        """Find the checks to prove, given parameters that the caller shows to be `steady`."""
        super().__init__(out, loop, steady)
        self.conditions: list[Value] = []
        self.proven = {each for each in ir.walk(loop.body.statements) if self._proves(each)}
        """The checks that cannot fail if the conditions hold."""

    def _proves(self, statement: ir.Statement) -> bool:
        out = self.out
        match statement:
            case ir.Check(Var() as condition) if holds := self.before(condition):
                self.conditions.append(holds)
                return True
            case ir.Index(_, value, extent) if (n := self.before(extent)) and (
                ends := self._ends(value)
            ):
                self.conditions += [
                    test for x in ends for test in (out.at_most(0, x), out.less(x, n))
                ]
                self.conditions.append(out.at_most(self.loop.count, SMALL))
                return True
        return False

    def _ends(self, value: Value) -> Sequence[Value]:
        out, loop, form = self.out, self.loop, self.out.forms(value)
        rest, step = form.without(loop.counter), form.factor(loop.counter)
        if not all(map(self.before, rest.terms)) or abs(step) > _MAX_STEP:
            return ()
        terms = (out.multiply(self._before.renamed(x), n) for x, n in rest.terms.items())
        first = out.add(*terms, rest.constant)
        return first, out.add(first, out.multiply(out.subtract(loop.count, 1), step))

    def unchecked(self) -> Copier:
        proven = self.proven

        class Unchecked(Copier):
            def statement(self, statement: ir.Statement) -> None:
                if isinstance(statement, ir.Index) and statement in proven:
                    self.names[statement.result] = self.renamed(statement.value)
                elif not (statement in proven or isinstance(statement, ir.Poll)):
                    super().statement(statement)

        return Unchecked(self.out)

    def emit(self) -> None:
        out, loop = self.out, self.loop
        safe, done = out.all(self.conditions), ir.Label(loop.head.params)
        fast = out.block(lambda: ir.Jump(done, self.fast_version()))

        def checked() -> ir.Jump:
            (copier := Copier(out)).statement(loop)
            return ir.Jump(done, copier.renamed(loop.head.params))

        out.emit(
            ir.Scope(fast, done) if safe == TRUE else ir.If(safe, fast, out.block(checked), done)
        )

    @abstractmethod
    def fast_version(self) -> tuple[ir.Operand, ...]:
        """Emit the loop as it runs if the conditions hold, and return what it then carries."""


def lines_of(loop: ir.For | ir.Loop) -> frozenset[ir.Line]:
    """The line of a loop that is the user's."""
    return frozenset(x.line for x in opening_of(loop) if isinstance(x, ir.Poll) and x.line)


class Stretches(Versioned):
    """A loop whose fast version is in stretches. A subclass says how a stretch is run."""

    length: Integer
    """The iterations in a stretch."""

    def fast_version(self) -> tuple[ir.Operand, ...]:
        """Emit the loop of stretches. Each polls first, from its first iteration's checkpoint."""
        out, loop, copier = self.out, self.loop, Copier(self.out)
        count = out.divide_up(loop.count, self.length)
        stretch, head = out.counter(count), copier.label(loop.head)
        opening = itertools.takewhile(lambda x: not isinstance(x, ir.Poll), loop.body.statements)

        def body() -> ir.Jump:
            copier.names[loop.counter] = first = out.multiply(stretch, self.length)
            iterations = out.minimum(out.subtract(loop.count, first), self.length)
            copier.statements(opening)
            out.emit(ir.Poll(iterations))
            return ir.Jump(head, self.stretch(first, iterations, head.params))

        out.emit(ir.For(count, stretch, loop.initial, head, out.block(body)))
        return head.params

    @abstractmethod
    def stretch(
        self, first: Value, count: Value, state: Sequence[ir.Operand]
    ) -> tuple[ir.Operand, ...]:
        """Emit at least one iteration, and return what the loop then carries."""
