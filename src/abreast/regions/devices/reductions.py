"""Combining a formula's values: by the lazy graph's tree, or in the order that the CPU takes.

The CPU's order (see `transforms.reductions`) has long chains of additions and needs the terms
stored, so on a GPU it is cheap only for a sum of moderate size.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from abreast.arrays import backlog
from abreast.arrays.array import Array, arrays_of
from abreast.arrays.graph import Call, Elementwise, Node, Output, Scalar, Whole, distinct
from abreast.arrays.skeletons.folding import Fold, folded
from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Apply, Value, Var
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.patterns.compiling import Function
from abreast.patterns.jobs import Shape
from abreast.patterns.reduce.ordered_sums import column_total, lane_total, row_total
from abreast.patterns.specs import columns, trace_own
from abreast.regions.devices.elements import Origin, traced
from abreast.transforms.reductions import MAX_PIECES, PIECE, SUM_LANES

MOST_TERMS = 2**22
LONGEST_CHAIN = 2**12
"""Beyond either, a sum is not worth taking in the CPU's order."""

_PIECE_ALIGNMENT = 64


def rounds(combine: kernel.Function) -> bool:
    """Whether the order in which it is given its values shows in the result."""
    applied = (each for each in kernel.walk(combine.body) if isinstance(each, Apply))
    return any(x.op in (ops.ADD, ops.MULTIPLY) and x.result.type.is_float for x in applied)


class Reduction:
    """Some monoids side by side, which take an output of a node for each of their values."""

    def __init__(self, monoids: Sequence[ir.Monoid], origin: Origin) -> None:
        self.in_order = any(monoid.in_order for monoid in monoids)
        self.rounds = any(rounds(monoid.combine) for monoid in monoids)
        neutral = [value for monoid in monoids for value in monoid.neutral]
        self.identity = tuple(x.type.dtype.type(x.value) for x in neutral)
        self._words = tuple(distinct(x.value) for x in neutral)
        self._lanes = SUM_LANES * (1 if max(x.type.size for x in neutral) == 8 else 2)
        self._combine, self._origins = _side_by_side(monoids), (origin.sibling(), origin.sibling())

    def by_tree(self, terms: Node, axes: range) -> list[Output]:
        how = Fold(Call(self._combine), self.identity, self._words, commutes=True)
        return _outputs(folded(how, arrays_of(terms), tuple(axes)))

    def longest_chain(self, shape: Shape, axes: range) -> int:
        """How many values one thread combines, in the CPU's order."""
        count = math.prod(shape[axis] for axis in axes)
        if self._is_by_columns(shape, axes):
            return count
        return count // (self._lanes * (_pieces(count) if len(axes) == len(shape) else 1))

    def as_on_the_cpu(self, terms: Node, axes: range) -> list[Output]:
        """The axes are the first or the last. All of them count as one long row."""
        shape = terms.shape
        kept = tuple(length for axis, length in enumerate(shape) if axis not in axes)
        count, lines = terms.size // math.prod(kept), math.prod(kept)
        if self._is_by_columns(shape, axes):
            totals = self._stage(0, column_total, terms, (count, lines), (lines,), kept)
            return _outputs(arrays_of(totals))
        length = grain = shape[-1] if kept else count
        if not kept and (grain := -(-count // _pieces(count))) > _PIECE_ALIGNMENT:
            grain = -(-grain // _PIECE_ALIGNMENT) * _PIECE_ALIGNMENT
        pieces, used = -(-length // grain), min(self._lanes, length)
        space = lines, pieces, used
        lanes = self._stage(0, lane_total, terms, (count // length, length, grain), space, space)
        return _outputs(arrays_of(self._stage(1, row_total, lanes, (pieces, used), (lines,), kept)))

    def _is_by_columns(self, shape: Shape, axes: range) -> bool:
        return self.in_order or len(shape) - 1 not in axes

    def _stage(
        self, number: int, total: Generic, terms: Node, sizes: Shape, space: Shape, shape: Shape
    ) -> Node:
        function = _traced_stage(total, self._combine, self._lanes, len(sizes), len(space))
        captured: list[Scalar | Whole] = [
            *(Scalar(x.dtype, (word,)) for x, word in zip(self.identity, self._words, strict=True)),
            *map(Whole, _outputs(arrays_of(terms))),
            *(Scalar(INT64, (size,)) for size in sizes),
        ]
        recipe = Elementwise(Call(function, tuple(captured)), (), space)
        return backlog.record(shape, function.dtypes, recipe, self._origins[number])


def _outputs(arrays: Sequence[Array]) -> list[Output]:
    return [array._output for array in arrays]


def _pieces(count: int) -> int:
    return min(count // PIECE + 1, MAX_PIECES)


def _side_by_side(monoids: Sequence[ir.Monoid]) -> Traced:
    out, first, second, results = Builder(), list[Var](), list[Var](), list[Value]()
    for monoid in monoids:
        left, right = ([Var(x.type) for x in monoid.neutral] for _ in range(2))
        results += inline(out, monoid.combine, [*left, *right])
        first, second = first + left, second + right
    return traced(out, [*first, *second], 0, [[result] for result in results])


def combiner(combine: kernel.Function) -> Traced:
    """For one element, which may be complex."""
    out = Builder()
    return traced(out, combine.params, 0, [inline(out, combine, combine.params)])


@functools.lru_cache(maxsize=256)
def _traced_stage(
    total: Callable[..., Any], combine: Traced, lanes: int, sizes: int, rank: int
) -> Traced:
    neutral = TupleSpec(tuple(map(NumberSpec, combine.dtypes)))
    captured = KnownSpec(lanes), Function(combine), neutral, columns(combine.dtypes)
    return trace_own(total, (*captured, TupleSpec((IndexSpec(),) * sizes)), (IndexSpec(),) * rank)
