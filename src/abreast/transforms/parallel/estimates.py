"""About how many additions an iteration of a loop is worth, as that is known before the loop."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import integer
from abreast.transforms.formulas import cost_of
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.distribution import exits_of

MOST = 2**24
"""The estimate for this much or more."""

_LANES, _ENTERING_A_NEST = 4, 16


class Estimate:
    def __init__(self, bounds: Bounds, assumed_trips: int) -> None:
        """`assumed_trips` stands for a number of iterations that the data decides."""
        self._bounds, self._out, self._assumed = bounds, bounds.out, integer(assumed_trips)
        self.is_bounded = True
        """Whether the work so far cannot be many times its estimate."""

    def of(self, statements: Sequence[ir.Statement]) -> Value:
        fixed, parts = 1, []
        for each in statements:
            if isinstance(each, ir.Nest):
                steps = each.formula.statements
                weight = (cost_of(steps) + 2 * len(ir.reads(each.formula)) + 2) // _LANES + 1
                parts.append(self._times(*map(self._trips, each.formula.shape), integer(weight)))
                fixed += _ENTERING_A_NEST
            elif isinstance(each, ir.Loop | ir.For):
                parts.append(self._times(self._iterations(each), self.of(each.body.statements)))
            elif isinstance(each, ir.Control):
                parts += (self.of(block.statements) for block in ir.blocks(each))
            else:
                fixed += cost_of((each,)) + isinstance(each, ir.Read | ir.Write)
        return self._out.minimum(self._out.add(*parts, fixed), MOST)

    def _iterations(self, loop: ir.Loop | ir.For) -> Value:
        if isinstance(loop, ir.For) and exits_of(loop.body) == {loop.head}:
            return self._trips(loop.count)
        self.is_bounded = False
        most = self._trips(loop.count) if isinstance(loop, ir.For) else self._assumed
        return self._out.minimum(most, self._assumed)

    def _trips(self, count: Value) -> Value:
        if not (most := self._bounds.highest(count)):
            self.is_bounded = False
            return self._assumed
        return self._out.minimum(self._out.maximum(most, 0), MOST)

    def _times(self, *factors: Value) -> Value:
        product = integer(1)
        for factor in factors:
            product = self._out.minimum(self._out.multiply(product, factor), MOST)
        return product
