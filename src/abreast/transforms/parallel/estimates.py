"""About how many additions an iteration of a loop is worth, as that is known before the loop."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.ir.program.builder import integer
from abreast.transforms.formulas import cost_of
from abreast.transforms.parallel.bounds import Bounds

MOST = 2**24
"""The estimate for this much or more."""

_LANES, _ENTERING_A_NEST = 4, 16
_HOPEFUL_TRIPS, _CAUTIOUS_TRIPS = 256, 4
"""What stands for a number of iterations that the data decides."""


class Estimate:
    def __init__(self, bounds: Bounds, is_cautious: bool) -> None:
        """A cautious one leaves out the inner loops that may be skipped."""
        self._bounds, self._out, self._is_cautious = bounds, bounds.out, is_cautious
        self._assumed = integer(_CAUTIOUS_TRIPS if is_cautious else _HOPEFUL_TRIPS)
        self.is_bounded = True
        """Whether the work so far cannot be many times its estimate."""
        self.is_a_guess = False
        """Whether it may be only a small part of it."""

    def of(self, statements: Sequence[ir.Statement], is_sure: bool = True) -> Value:
        fixed, parts = 1, []
        for each in statements:
            is_loop = isinstance(each, ir.Nest | ir.Loop | ir.For)
            self.is_a_guess |= is_loop and not is_sure
            if is_loop and self._is_cautious and not is_sure:
                self.is_bounded = False
            elif isinstance(each, ir.Nest):
                steps = each.formula.statements
                weight = (cost_of(steps) + 2 * len(ir.reads(each.formula)) + 2) // _LANES + 1
                parts.append(self._times(*map(self._trips, each.formula.shape), integer(weight)))
                fixed += _ENTERING_A_NEST
            elif isinstance(each, ir.Loop | ir.For):
                parts.append(self._times(self._iterations(each), self.of(each.body.statements)))
            elif isinstance(each, ir.Control):
                is_entered = is_sure and isinstance(each, ir.Scope)
                parts += (self.of(block.statements, is_entered) for block in ir.blocks(each))
            else:
                fixed += cost_of((each,)) + isinstance(each, ir.Read | ir.Write)
            is_sure = is_sure and not exits_of(ir.Block((each,), None))
        return self._out.minimum(self._out.add(*parts, fixed), MOST)

    def nests_in(self, statements: Sequence[ir.Statement]) -> Value:
        """How many array statements run, if every branch is taken."""
        counts = []
        for each in statements:
            inner = self._out.add(*(self.nests_in(block.statements) for block in ir.blocks(each)))
            times = [self._iterations(each)] if isinstance(each, ir.Loop | ir.For) else []
            counts.append(integer(1) if isinstance(each, ir.Nest) else self._times(inner, *times))
        return self._out.minimum(self._out.add(*counts), MOST)

    def _iterations(self, loop: ir.Loop | ir.For) -> Value:
        if isinstance(loop, ir.For) and exits_of(loop.body) == {loop.head}:
            return self._trips(loop.count)
        most = self._trips(loop.count) if isinstance(loop, ir.For) else self._assumed
        return self._out.minimum(most, self._unknown())

    def _trips(self, count: Value) -> Value:
        most = self._bounds.highest(count)
        return self._out.minimum(self._out.maximum(most, 0), MOST) if most else self._unknown()

    def _unknown(self) -> Value:
        self.is_bounded, self.is_a_guess = False, True
        return self._assumed

    def _times(self, *factors: Value) -> Value:
        product = integer(1)
        for factor in factors:
            product = self._out.minimum(self._out.multiply(product, factor), MOST)
        return product
