"""Combining a formula's values by the lazy graph's tree."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.arrays.graph import (
    Call,
    Collective,
    Output,
    distinct,
    make,
)
from abreast.arrays.programs.formulas import Step, grouped, traced
from abreast.arrays.running.backlog import record
from abreast.arrays.sites import Site
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import DType
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.patterns.jobs import Shape
from abreast.patterns.reduce.axis_driver import around, reduction
from abreast.transforms.formulas import rounds


class Reduction:
    """A monoid, as the lazy graph's collectives take it."""

    def __init__(self, monoid: ir.Monoid) -> None:
        self.multiplies = rounds(monoid.combine, [ops.MULTIPLY])
        """Whether it is a product, which needs one pass lest an overflow meet a zero later."""
        self._words = tuple(distinct(x.value) for x in monoid.neutral)
        numbers = zip(monoid.dtypes, grouped(monoid.dtypes, self._words), strict=True)
        self.identity = [
            dtype.type(complex(*parts) if parts[1:] else parts[0]) for dtype, parts in numbers
        ]
        self._combine = combiner(monoid.combine, monoid.dtypes)

    def in_a_tree(self, shape: Shape, axes: range) -> Step:
        along, combine = around(shape, axes.start, axes.stop), self._combine
        algorithm, call = reduction(combine, self._words, along, commutes=True), Call(combine)

        rest = Collective(algorithm, (), call)[2:]

        def step(terms: Sequence[Output], site: Site) -> Sequence[Output]:
            recipe = make(Collective, (algorithm, (*terms,), *rest))
            return record(along.kept, combine.dtypes, recipe, site).outputs

        return step


def combiner(combine: kernel.Function, dtypes: Sequence[DType]) -> Traced:
    """A function of two sets of parts, as one of two sets of numbers."""
    out = Builder()
    return traced(out, combine.params, 0, grouped(dtypes, inline(out, combine, combine.params)))
