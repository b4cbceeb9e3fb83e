"""The values that are the same in all of a loop's iterations, computed before the loop."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir.kernel.nodes import Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier


class Invariants:
    """Loop-invariant code motion of copies, on which the tests that precede a loop are built."""

    def __init__(self, out: Builder, loop: ir.For, steady: Sequence[Var] = ()) -> None:
        """Emit the invariants in `out`, given parameters that the caller shows to be `steady`."""
        self.out, self.loop, self._before = out, loop, Copier(out)
        first = dict(zip(loop.head.params, loop.initial, strict=True))
        self._before.bind(steady, [first.pop(param) for param in steady])
        self._varying: dict[object, int] = dict.fromkeys((loop.counter, *first), 0)
        """The names that change within the loop, each with its place in the order of writing."""
        for statement in ir.walk(loop.body.statements):
            if not self._hoisted(statement):
                self._varying.update(dict.fromkeys(_introduced(statement), len(self._varying)))

    def before(self, value: Value) -> Value | None:
        """A value that is the same in every iteration, as it is known before the loop."""
        return None if value in self._varying else self._before.renamed(value)

    def _hoisted(self, statement: ir.Statement) -> bool:
        if is_invariant := isinstance(statement, Apply) and all(map(self.before, statement.args)):
            self._before.statement(statement)
        return is_invariant


def _introduced(statement: ir.Statement) -> tuple[ir.Name, ...]:
    """The names that a statement gives to those after it, or inside it."""
    if isinstance(statement, ir.Loop):
        return statement.head.params
    if isinstance(statement, ir.For):
        return *statement.head.params, statement.counter
    indices = statement.formula.indices if isinstance(statement, ir.Nest) else ()
    return *ir.defined(statement), *indices
