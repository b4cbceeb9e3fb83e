"""Array statements as the loops of one thread, which adds its terms in the order of the CPU's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import ZERO, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import Builder, part_types
from abreast.ir.program.rewriter import Copier
from abreast.transforms.columns import result_indices
from abreast.transforms.deferring import side_by_side
from abreast.transforms.devices.reductions import Order, order_of
from abreast.transforms.formulas import moving_axes
from abreast.transforms.kernels import Position, State
from abreast.transforms.reductions import MAX_PIECES

Serial = ir.Map | ir.Assign | ir.Scatter | ir.Fold | ir.Reduce


def as_loops(out: Builder, nest: Serial) -> State:
    """Emit a nest that overlaps nothing that it reads, and return any scalars that it gives."""
    formula = nest.formula

    def each(axes: Sequence[int], use: Callable[[Position], object]) -> None:
        _loops(
            out, axes, [(ZERO, n) for n in formula.shape], {}, (), lambda at, _: (use(at), ())[1]
        )

    def store(indices: Sequence[Value], values: State) -> None:
        assert isinstance(nest, ir.Map | ir.Reduce)
        for array, parts in zip(nest.results, ir.grouped(nest.results, values), strict=True):
            pairs = zip(parts, part_types(array.dtype), strict=True)
            rounded = (x if x.type is to else out.apply(ops.CAST, x, type=to) for x, to in pairs)
            out.emit(ir.Write(array, tuple(indices), tuple(rounded)))

    def write(at: Position) -> None:
        assert isinstance(nest, ir.Assign | ir.Scatter)
        values, rank = _values(out, formula, at), len(nest.array.shape)
        place, parts = tuple(values[:rank]), tuple(values[rank:])
        if isinstance(nest, ir.Scatter) and nest.combine:
            parts = out.evaluate(nest.combine, [*out.read(nest.array, place), *parts])
        out.emit(ir.Write(nest.array, place, parts))

    match nest:
        case ir.Fold(_, _, monoids, axes):
            whole = ir.Reduce((), formula, side_by_side(monoids), axes, axes, is_a_fold=True)
            return _total(out, whole, order_of(out, whole), {})
        case ir.Reduce(results):
            out.statements += map(ir.Allocate, results)
            order = order_of(out, nest)
            each(
                order.kept, lambda at: store(result_indices(nest, at), _total(out, nest, order, at))
            )
        case ir.Map(results):
            out.statements += map(ir.Allocate, results)
            each(
                results[0].order, lambda at: store(_indices(formula, at), _values(out, formula, at))
            )
        case _:
            each(moving_axes(formula.shape), write)
    return ()


def _indices(formula: ir.Formula, at: Position) -> list[Value]:
    return [at.get(axis, ZERO) for axis in range(len(formula.shape))]


def _values(out: Builder, formula: ir.Formula, at: Position) -> State:
    return Copier(out).values(formula, _indices(formula, at))


def _loops(
    out: Builder,
    axes: Sequence[int],
    ranges: Sequence[tuple[Value, Value]],
    at: Position,
    state: State,
    body: Callable[[Position, State], State],
) -> State:
    """Emit a nest of loops, each of which has a first index and a count."""
    if not axes:
        return body(at, state)
    (axis, *inner), (first, count) = axes, ranges[axes[0]]
    return out.repeat(
        count,
        state,
        lambda i, *s: _loops(out, inner, ranges, at | {axis: out.add(first, i)}, s, body),
    )


def _total(out: Builder, reduce: ir.Reduce, order: Order, line: Position) -> State:
    monoid, combined = reduce.monoid, order.combined

    def summed(count: Value, term: Callable[[Value], State]) -> State:
        return out.repeat(
            count, monoid.neutral, lambda i, *s: out.evaluate(monoid.combine, [*s, *term(i)])
        )

    def piece(number: Value) -> State:
        ranges: list[tuple[Value, Value]] = [(ZERO, extent) for extent in order.extents]
        for axis in combined if order.grains else ():
            grain, extent = order.grains[axis], order.extents[axis]
            first = out.select(out.less(grain, extent), out.multiply(number, grain), 0)
            ranges[axis] = first, out.minimum(grain, out.subtract(extent, first))
        return lanes(ranges, ZERO, 1)

    def lanes(ranges: list[tuple[Value, Value]], lane: Value, apart: int) -> State:
        """The total, by halves, of the lanes that are multiples of `apart` from one."""
        if apart < order.lanes:
            has_other = out.less(out.add(lane, apart), ranges[combined[-1]][1])
            return summed(
                out.select(has_other, 2, 1),
                lambda i: lanes(ranges, out.add(lane, out.multiply(i, apart)), 2 * apart),
            )
        if order.lanes == 1:
            return _loops(out, combined, ranges, line, monoid.neutral, add)
        (first, count), steps = ranges[last := combined[-1]], [*ranges]
        steps[last] = ZERO, out.divide_up(out.subtract(count, lane), order.lanes)

        def in_turn(at: Position, totals: State) -> State:
            return add(
                at | {last: out.add(first, lane, out.multiply(at[last], order.lanes))}, totals
            )

        return _loops(out, combined, steps, line, monoid.neutral, in_turn)

    def add(at: Position, totals: State) -> State:
        return out.evaluate(monoid.combine, [*totals, *_values(out, reduce.formula, at)])

    def place(number: Value) -> State:
        count = out.divide_up(out.subtract(order.pieces, number), MAX_PIECES)
        return summed(count, lambda i: piece(out.add(number, out.multiply(i, MAX_PIECES))))

    return summed(out.minimum(order.pieces, MAX_PIECES), place) if order.grains else piece(ZERO)
