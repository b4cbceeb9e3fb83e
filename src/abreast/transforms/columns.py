"""The launches of reductions down columns: a lane to each total, which takes its terms in order.

The totals stay in registers for a *band* of terms. In a contraction, such as
`(a[:, :, None] * b).sum(1)`, several rows of them do, and share each vector of `b` that is loaded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, TRUE, ZERO, Const, Value
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import integer
from abreast.transforms.kernels import KernelWriter, Position, State
from abreast.transforms.launching import Launcher

_BAND = 8
"""How many rows a plain sum reads at once. More streams than this defeat the prefetcher."""
_ROWS_IN_REGISTERS = 4
_TILE_ROWS, _TILE_VECTORS, _TILE_BAND = 32, 16, 32
"""A contraction's tile of totals, with its part of a band, fits the nearest cache."""
_FEWEST_TERMS = 2**8
"""Each product in a stack must have so many, to repay finding its tiles."""
_LIGHT = 16


def down_columns(
    launcher: Launcher, reduce: ir.Reduce, kept: Sequence[int], reduced: Sequence[int]
) -> None:
    result = reduce.results[0], result_indices(reduce, dict(enumerate(reduce.formula.indices)))
    lanes = launcher.lanes(kept, [result])
    plain = functools.partial(_plain, launcher, reduce, kept, reduced, lanes)
    is_light = launcher.cost <= _LIGHT and len(reduce.monoid.neutral) <= 2
    down = launcher.sharing_axis(kept, reduced) if is_light and lanes > 1 else None
    if down is None:
        plain()
        return
    out, shape = launcher.out, reduce.formula.shape
    tiled = functools.partial(_contraction, launcher, reduce, kept, reduced, down, lanes)
    terms = out.multiply(*(shape[axis] for axis in (down, kept[-1], *reduced)))
    pays = out.at_most(_FEWEST_TERMS, terms) if len(kept) > 2 else TRUE
    out.choose(pays, tiled, plain)


def _plain(
    launcher: Launcher, reduce: ir.Reduce, kept: Sequence[int], reduced: Sequence[int], lanes: int
) -> State:
    writer = launcher.writer(kept, lanes)

    def row(at: Position, _: State) -> State:
        def band(is_first: Value) -> State:
            return writer.vectors(
                kept[-1:], at, (), lambda x, _: _add_band(writer, reduce, reduced, [x], is_first)
            )

        return _in_bands(writer, reduce, reduced[0], _BAND, band) if reduced else band(TRUE)

    writer.loops(kept[:-1], {}, (), row)
    sharing = ir.Sharing.ONE_A_CORE if len(kept) == 1 else ir.Sharing.BY_WORK
    launcher.launch(writer, may_stop=True, blocks=sharing)
    return ()


def _contraction(
    launcher: Launcher,
    reduce: ir.Reduce,
    kept: Sequence[int],
    reduced: Sequence[int],
    down: int,
    lanes: int,
) -> State:
    """Launch a reduction in tiles of the axis `down` and the innermost. `down` numbers them."""
    out, extents, across = launcher.out, [*reduce.formula.shape], kept[-1]
    height, width, tile_width = extents[down], extents[across], _TILE_VECTORS * lanes
    tiles_down = out.divide_up(height, _TILE_ROWS)
    extents[down] = out.multiply(tiles_down, out.divide_up(width, tile_width))
    writer = KernelWriter(extents, kept[:-1], lanes)
    count = min(height.value if isinstance(height, Const) else _TILE_ROWS, _ROWS_IN_REGISTERS) or 1

    def part(number: Value, size: int, extent: Value) -> tuple[Value, Value]:
        start = writer.apply(ops.MULTIPLY, number, integer(size))
        return start, writer.minimum(writer.add(start, size), extent)

    def tile(at: Position, _: State) -> State:
        column = writer.apply(ops.QUOTIENT, at[down], tiles_down)
        row = writer.apply(ops.SUBTRACT, at[down], writer.apply(ops.MULTIPLY, column, tiles_down))
        top, bottom = part(row, _TILE_ROWS, height)
        writer.bounds[across] = part(column, tile_width, width)

        def group(first: Value, is_first: Value) -> State:
            def vector(place: Position, _: State) -> State:
                rows = writer.group(place, down, first, bottom, count)
                return _add_band(writer, reduce, reduced, rows, is_first)

            return writer.vectors([across], at, (), vector)

        def band(is_first: Value) -> State:
            return writer.count(top, bottom, count, (), lambda i, _: group(i, is_first))[1]

        return _in_bands(writer, reduce, reduced[0], _TILE_BAND, band)

    writer.loops(kept[:-1], {}, (), tile)
    launcher.launch(writer, may_stop=True)
    return ()


def _in_bands(
    writer: KernelWriter, reduce: ir.Reduce, axis: int, size: int, band: Callable[[Value], State]
) -> State:
    """Emit a loop over the bands of an axis, at least one. Each is told whether it is the first."""
    depth = reduce.formula.shape[axis]

    def iteration(first: Value, _: State) -> State:
        writer.bounds[axis] = first, writer.minimum(writer.add(first, size), depth)
        return band(writer.apply(ops.EQUAL, first, ZERO))

    at_least_one = writer.apply(ops.SELECT, writer.less(depth, ONE), ONE, depth)
    return writer.count(ZERO, at_least_one, size, (), iteration)[1]


def _add_band(
    writer: KernelWriter,
    reduce: ir.Reduce,
    reduced: Sequence[int],
    rows: Sequence[Position],
    is_first: Value,
) -> State:
    """Add a band's terms to the totals at some positions, which wait in the results meanwhile."""
    monoid, size = reduce.monoid, len(reduce.monoid.neutral)

    def so_far() -> State:
        places = (result_indices(reduce, row) for row in rows)
        return [x for at in places for array in reduce.results for x in writer.read(array, at)]

    def add(at: Position, totals: State) -> State:
        terms = (writer.values(reduce.formula, row | at) for row in rows)
        pairs = ([*totals[i * size : (i + 1) * size], *each] for i, each in enumerate(terms))
        return [x for args in pairs for x in inline(writer, monoid.combine, args)]

    start = writer.branch(is_first, lambda: monoid.neutral * len(rows), so_far)
    totals = writer.loops(reduced, {}, start, add)
    for i, row in enumerate(rows):
        store_totals(writer, reduce, row, totals[i * size : (i + 1) * size])
    return ()


def result_indices(reduce: ir.Reduce, at: Position) -> list[Value]:
    return [at.get(k, ZERO) for k in range(len(reduce.formula.shape)) if k not in reduce.axes]


def store_totals(writer: KernelWriter, reduce: ir.Reduce, at: Position, totals: State) -> State:
    for array, parts in zip(reduce.results, ir.grouped(reduce.results, totals), strict=True):
        writer.write(array, result_indices(reduce, at), parts)
    return ()
