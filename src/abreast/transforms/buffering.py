"""Double buffering: a stencil that updates an array in place goes to a spare and back in two steps.

Otherwise each step would be computed elsewhere and copied. The spare begins as a copy of the array,
so the two agree in what the stencil never writes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.transforms.stretches import Versioned, opening_of

_FEWEST_STEPS = 4


class Pairs(Versioned):
    """A loop of writes, which are the same in every step, as a loop of pairs of steps."""

    def __init__(
        self,
        out: Builder,
        loop: ir.For,
        in_place: Sequence[ir.Assign],
        emit_loop: Callable[[ir.For], None],
    ) -> None:
        """Each of the writes `in_place` must be the only one to its array."""
        super().__init__(out, loop)
        self._arrays, self._emit_loop = [assign.array for assign in in_place], emit_loop
        self.conditions.append(out.at_most(_FEWEST_STEPS, loop.count))
        for assign in in_place:
            written = out.multiply(2, *(self.before(x) or ZERO for x in assign.formula.shape))
            self.conditions.append(out.at_most(out.multiply(*assign.array.shape), written))

    def fast_version(self) -> tuple[ir.Operand, ...]:
        out, loop = self.out, self.loop
        self._open(ZERO)
        spares = {x: out.array(x.dtype, x.shape, x.order) for x in self._arrays}
        for array, spare in spares.items():
            copy = out.formula(array.shape, functools.partial(out.read, array))
            out.emit(ir.Map((spare,), copy))
        odd, own = out.apply(ops.AND, loop.count, ONE), {array: array for array in spares}
        out.choose(out.equal(odd, 1), lambda: self._step(ZERO, spares, own), tuple)
        count = out.apply(ops.QUOTIENT, loop.count, integer(2))
        number, head = out.counter(count), ir.Label()

        def pair() -> ir.Jump:
            self._open(first := out.add(odd, out.multiply(number, 2)))
            self._step(first, own, spares)
            return ir.Jump(head, self._step(out.add(first, 1), spares, own))

        self._emit_loop(ir.For(count, number, (), head, out.block(pair)))
        return ()

    def _open(self, counter: Value) -> None:
        (copier := Copier(self.out)).bind([self.loop.counter], [counter])
        copier.statements(opening_of(self.loop))

    def _step(
        self, counter: Value, sources: dict[Array, Array], targets: dict[Array, Array]
    ) -> tuple[()]:
        copier = self.unchecked()
        copier.bind([self.loop.counter, *sources], [counter, *sources.values()])
        for statement in self.loop.body.statements:
            if isinstance(statement, ir.Assign) and (target := targets.get(statement.array)):
                self.out.emit(ir.Assign(target, copier.formula(statement.formula)))
                copier.bind([statement.array], [target])
            elif not isinstance(statement, ir.Checkpoint):
                copier.statement(statement)
        return ()
