"""Combining a formula's values: by the lazy graph's tree, or in the order that the CPU takes.

The CPU's order (see `transforms.reductions`) has long chains of additions and needs the terms
stored, so on a GPU it is cheap only for a sum of moderate size.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from abreast.arrays.graph import (
    Call,
    Collective,
    Elementwise,
    Output,
    Scalar,
    Whole,
    distinct,
    make,
)
from abreast.arrays.programs.formulas import Origin, Step, grouped, traced
from abreast.arrays.running.backlog import record
from abreast.arrays.sites import Site
from abreast.frontend.tracing.intrinsics import Generic
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64, DType
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.patterns.compiling import Function, columns, trace_own
from abreast.patterns.in_order import column_total, lane_total, row_total
from abreast.patterns.jobs import Shape
from abreast.patterns.reduce.axis_driver import around, reduction
from abreast.transforms.formulas import rounds
from abreast.transforms.reductions import MAX_PIECES, PIECE, SUM_LANES

MOST_TERMS = 2**22
LONGEST_CHAIN = 2**12
"""The limits beyond which a sum is not worth taking in the CPU's order."""

_PIECE_ALIGNMENT = 64


class Reduction:
    """A monoid, as the lazy graph's collectives take it."""

    def __init__(self, monoid: ir.Monoid, origin: Origin) -> None:
        self.in_order, self.rounds = monoid.in_order, rounds(monoid.combine)
        self.multiplies = rounds(monoid.combine, [ops.MULTIPLY])
        """Whether it is a product, which needs one pass lest an overflow meet a zero later."""
        self._words = tuple(distinct(x.value) for x in monoid.neutral)
        self._neutral = [Scalar(x.type.dtype, (distinct(x.value),)) for x in monoid.neutral]
        numbers = zip(monoid.dtypes, grouped(monoid.dtypes, self._words), strict=True)
        self.identity = [
            dtype.type(complex(*parts) if parts[1:] else parts[0]) for dtype, parts in numbers
        ]
        self._lanes = SUM_LANES * (1 if max(x.type.size for x in monoid.neutral) == 8 else 2)
        self._combine = combiner(monoid.combine, monoid.dtypes)
        self._origins = origin.sibling(), origin.sibling()

    def in_a_tree(self, shape: Shape, axes: range) -> Step:
        along, combine = around(shape, axes.start, axes.stop), self._combine
        algorithm, call = reduction(combine, self._words, along, commutes=True), Call(combine)

        rest = Collective(algorithm, (), call)[2:]

        def step(terms: Sequence[Output], site: Site | None) -> Sequence[Output]:
            recipe = make(Collective, (algorithm, (*terms,), *rest))
            return record(along.kept, combine.dtypes, recipe, site or self._origins[0]).outputs

        return step

    def longest_chain(self, shape: Shape, axes: range) -> int:
        """How many values one thread combines, in the CPU's order."""
        count = math.prod(shape[axis] for axis in axes)
        if self._is_by_columns(shape, axes):
            return count
        return count // (self._lanes * (_pieces(count) if len(axes) == len(shape) else 1))

    def as_on_the_cpu(self, terms: Sequence[Output], axes: range) -> list[Output]:
        """Combine the first or the last axes in the CPU's order. All axes count as one row."""
        shape = terms[0].node.shape
        kept = tuple(length for axis, length in enumerate(shape) if axis not in axes)
        count, lines = math.prod(shape) // math.prod(kept), math.prod(kept)
        if self._is_by_columns(shape, axes):
            return self._stage(0, column_total, terms, (count, lines), (lines,), kept)
        length = grain = shape[-1] if kept else count
        if not kept and (grain := -(-count // _pieces(count))) > _PIECE_ALIGNMENT:
            grain = -(-grain // _PIECE_ALIGNMENT) * _PIECE_ALIGNMENT
        pieces, used = -(-length // grain), min(self._lanes, length)
        space = lines, pieces, used
        lanes = self._stage(0, lane_total, terms, (count // length, length, grain), space, space)
        return self._stage(1, row_total, lanes, (pieces, used), (lines,), kept)

    def _is_by_columns(self, shape: Shape, axes: range) -> bool:
        return self.in_order or len(shape) - 1 not in axes

    def _stage(
        self,
        number: int,
        total: Generic,
        terms: Sequence[Output],
        sizes: Shape,
        space: Shape,
        shape: Shape,
    ) -> list[Output]:
        function = _traced_stage(total, self._combine, self._lanes, len(sizes), len(space))
        captured: list[Scalar | Whole] = [
            *self._neutral,
            *map(Whole, terms),
            *(Scalar(INT64, (size,)) for size in sizes),
        ]
        recipe = Elementwise(Call(function, tuple(captured)), (), space)
        return record(shape, function.dtypes, recipe, self._origins[number]).outputs


def _pieces(count: int) -> int:
    return min(count // PIECE + 1, MAX_PIECES)


def combiner(combine: kernel.Function, dtypes: Sequence[DType]) -> Traced:
    """A function of two sets of parts, as one of two sets of numbers."""
    out = Builder()
    return traced(out, combine.params, 0, grouped(dtypes, inline(out, combine, combine.params)))


@functools.lru_cache(maxsize=256)
def _traced_stage(
    total: Callable[..., Any], combine: Traced, lanes: int, sizes: int, rank: int
) -> Traced:
    neutral = TupleSpec(tuple(map(NumberSpec, combine.dtypes)))
    captured = KnownSpec(lanes), Function(combine), neutral, columns(combine.dtypes)
    return trace_own(total, (*captured, TupleSpec((IndexSpec(),) * sizes)), (IndexSpec(),) * rank)
