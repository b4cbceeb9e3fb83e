"""The launches of folds, reductions and scans, and so the order in which floats are added.

Along the innermost axis a sum has `SUM_LANES` running totals, which take the terms in turn and are
then added by halves. A sum of a whole array is first cut into pieces, by its shape alone, whose
totals are added in order. Along any other axis, and in a scan, the terms are added in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.transforms.columns import down_columns, store_totals
from abreast.transforms.kernels import KernelWriter, Position, State
from abreast.transforms.launching import Launcher

SUM_LANES = 16
PIECE = 2**13
"""The fewest elements in a piece of a whole sum."""
MAX_PIECES = ir.MAX_BLOCKS_AT_ONCE

_LONGEST_PIECE = 2**22
"""The most elements in a piece. Ctrl-C is heard only between pieces."""
_ROWS_SIDE_BY_SIDE = 4
"""The rows summed at once: a core reads half as much again from several places as from one."""
_LIGHT = 8


def by_monoid(
    monoids: Sequence[ir.Monoid], *states: State
) -> Iterable[tuple[ir.Monoid, list[Value]]]:
    start = 0
    for monoid in monoids:
        end = start + len(monoid.neutral)
        yield monoid, [value for state in states for value in state[start:end]]
        start = end


def lanes_of(launcher: Launcher, monoids: Sequence[ir.Monoid], axes: Sequence[int]) -> int:
    if not axes or any(monoid.in_order for monoid in monoids):
        return 1
    widest = max(value.type.size for monoid in monoids for value in monoid.neutral)
    return launcher.narrowed(SUM_LANES * (1 if widest == 8 else 2), axes[-1])


def _totals(
    writer: KernelWriter,
    formula: ir.Formula,
    monoids: Sequence[ir.Monoid],
    axes: Sequence[int],
    rows: Sequence[Position],
) -> State:
    """Emit each row's totals, over axes of which the last is in vectors. All lanes end alike."""
    monoids = [*monoids] * len(rows)

    def combined(first: State, second: State) -> State:
        groups = by_monoid(monoids, first, second)
        return [x for monoid, args in groups for x in inline(writer, monoid.combine, args)]

    def add(at: Position, totals: State) -> State:
        return combined(totals, [x for row in rows for x in writer.values(formula, row | at)])

    totals = writer.vectors(axes, {}, [x for monoid in monoids for x in monoid.neutral], add)
    for shift in reversed(range(writer.lanes.bit_length() - 1)):
        totals = combined(
            totals, [writer.apply(ops.ROTATE, x, integer(1 << shift)) for x in totals]
        )
    return totals


def wanted_pieces(out: Builder, formula: ir.Formula) -> Value:
    size = out.multiply(*formula.shape)
    most, fewest = (out.apply(ops.QUOTIENT, size, integer(x)) for x in (PIECE, _LONGEST_PIECE))
    return out.maximum(out.minimum(out.add(most, 1), MAX_PIECES), fewest)


def lower_fold(launcher: Launcher, fold: ir.Fold) -> None:
    out, formula, axes = launcher.out, launcher.formula, launcher.moving(fold.order)
    launcher.flatten(axes, (), formula.values)
    lanes = lanes_of(launcher, fold.monoids, axes)
    writer = launcher.writer(axes if lanes > 1 else (), lanes)
    pieces = [out.array(x.type.dtype, [integer(MAX_PIECES)], [0]) for x in fold.results]
    out.statements += (ir.Scratch(each, MAX_PIECES * i) for i, each in enumerate(pieces))
    _store_piece(writer, fold.monoids, pieces, _totals(writer, formula, fold.monoids, axes, [{}]))
    wanted = wanted_pieces(out, formula)
    count = out.minimum(launcher.launch(writer, may_stop=True, blocks=wanted), MAX_PIECES)

    def piece(position: Value) -> State:
        return [value for array in pieces for value in out.read(array, [position])]

    def add(position: Value, *totals: Value) -> State:
        groups = by_monoid(fold.monoids, totals, piece(out.add(position, 1)))
        return [x for monoid, args in groups for x in out.evaluate(monoid.combine, args)]

    done = ir.Label(fold.results)
    body = out.block(lambda: ir.Jump(done, out.repeat(out.subtract(count, 1), piece(ZERO), add)))
    out.emit(ir.Scope(body, done))


def _store_piece(
    writer: KernelWriter, monoids: Sequence[ir.Monoid], pieces: Sequence[Array], totals: State
) -> None:
    """Store a block's totals.

    Past the last place, a piece is added to that of an earlier one, which has ended by then.
    """
    place = writer.apply(ops.AND, writer.block_index, integer(MAX_PIECES - 1))

    def added() -> State:
        before = [value for array in pieces for value in writer.read(array, [place])]
        groups = by_monoid(monoids, before, totals)
        return [x for monoid, args in groups for x in inline(writer, monoid.combine, args)]

    is_first = writer.less(writer.block_index, integer(MAX_PIECES))
    for array, total in zip(pieces, writer.branch(is_first, lambda: totals, added), strict=True):
        writer.write(array, [place], [total])


def lower_reduce(launcher: Launcher, reduce: ir.Reduce) -> None:
    axes = launcher.moving(reduce.order)
    kept, reduced = ([x for x in axes if (x in reduce.axes) == which] for which in (False, True))
    launcher.allocate(reduce.results)
    (down_columns if kept and axes[-1] in kept else _along_rows)(launcher, reduce, kept, reduced)


def _along_rows(
    launcher: Launcher, reduce: ir.Reduce, kept: Sequence[int], reduced: Sequence[int]
) -> None:
    monoid, width = reduce.monoid, len(reduce.monoid.neutral)
    is_light = bool(kept) and width == 1 and launcher.cost <= _LIGHT
    if (down := launcher.sharing_axis(kept, reduced) if is_light else None) is not None:
        launcher.count_in_groups(down, _ROWS_SIDE_BY_SIDE)
    writer = launcher.writer(kept, lanes_of(launcher, [monoid], reduced))

    def sum_rows(rows: Sequence[Position]) -> State:
        totals = _totals(writer, reduce.formula, [monoid], reduced, rows)
        for position, row in enumerate(rows):
            store_totals(writer, reduce, row, totals[position * width : (position + 1) * width])
        return ()

    def side_by_side(at: Position, _: State) -> State:
        low, high = writer.bounds[axis := kept[-1]]

        def group(first: Value, _: State) -> State:
            return sum_rows(writer.group(at, axis, first, high, _ROWS_SIDE_BY_SIDE))

        return writer.count(low, high, _ROWS_SIDE_BY_SIDE, (), group)[1]

    def sharing(at: Position, _: State) -> State:
        """In a contraction, the rows that are side by side share what is loaded of a matrix."""
        assert down is not None
        first = writer.apply(ops.MULTIPLY, at[down], integer(_ROWS_SIDE_BY_SIDE))
        end = reduce.formula.shape[down]
        return sum_rows(writer.group(at, down, first, end, _ROWS_SIDE_BY_SIDE))

    if down is not None:
        writer.loops(kept, {}, (), sharing)
    elif is_light:
        writer.loops(kept[:-1], {}, (), side_by_side)
    else:
        writer.loops(kept, {}, (), lambda at, _: sum_rows([at]))
    launcher.launch(writer, may_stop=True)


def lower_scan(launcher: Launcher, scan: ir.Scan) -> None:
    result, along, formula = scan.result, scan.axis, scan.formula
    axes, rank = launcher.moving(result.order), range(len(formula.shape))
    others, is_inner = [axis for axis in axes if axis != along], axes[-1:] == [along]
    launcher.allocate([result])
    writer = launcher.writer(
        others, 1 if is_inner else launcher.lanes(axes, [(result, formula.indices)])
    )

    def element(at: Position, before: State) -> State:
        values = writer.values(formula, at)
        total = inline(writer, scan.combine, [*before, *values]) if before else values
        writer.write(result, [at.get(axis, ZERO) for axis in rank], total)
        return total

    def row(at: Position, _: State) -> State:
        def elements() -> State:
            first = element(at | {along: ZERO}, ())
            writer.count(
                ONE, formula.shape[along], 1, first, lambda i, x: element(at | {along: i}, x)
            )
            return ()

        return writer.branch(writer.less(ZERO, formula.shape[along]), elements, tuple)

    def across(at: Position, _: State) -> State:
        def later() -> State:
            above = at | {along: writer.add(at.get(along, ZERO), -1)}
            return element(at, writer.read(result, [above.get(axis, ZERO) for axis in rank]))

        writer.branch(writer.less(ZERO, at.get(along, ZERO)), later, lambda: element(at, ()))
        return ()

    if is_inner:
        writer.loops(others, {}, (), row)
    else:
        writer.vectors(axes, {}, (), across)
    sharing = ir.Sharing.BY_WORK if is_inner else ir.Sharing.ONE_A_CORE
    launcher.launch(writer, may_stop=True, blocks=sharing)
