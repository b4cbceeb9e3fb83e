"""The launches of maps, writes, scans and searches on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ONE, TRUE, ZERO, Apply, Value
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.types import I64
from abreast.transforms.dead_code import pruned
from abreast.transforms.devices.grids import THREADS, GridWriter
from abreast.transforms.formulas import Accesses, cost_of, mask_of, moving_axes, split_values
from abreast.transforms.kernels import Position, State

_IN_FLIGHT, _HEAVY = 4, 60
"""The elements that a thread takes at once to hide memory's latency, unless each costs so much."""
_WEIGHT_OF_AN_ACCESS = 16
"""The additions that a device makes in the time that it takes to move an element."""
_RUN, _MOST_SEARCHERS = 8, 1024
"""The neighbouring positions that one thread searches at once, and the most blocks that search."""


def in_flight(formula: ir.Formula) -> int:
    return _IN_FLIGHT if moving_axes(formula.shape) and cost_of(formula.statements) < _HEAVY else 1


def work_of(out: Builder, formula: ir.Formula) -> Value:
    weight = cost_of(formula.statements) + _WEIGHT_OF_AN_ACCESS * (len(ir.reads(formula)) + 1)
    return out.multiply(*formula.shape, min(weight, 2**12))


def allocate(out: Builder, arrays: Sequence[Array]) -> None:
    for array in arrays:
        out.statements += ir.Allocate(array), ir.Transfer(array, ir.Claim.DISCARD)


def _each(
    out: Builder,
    formula: ir.Formula,
    order: Sequence[int],
    use: Callable[[GridWriter, Value, State], object],
) -> ir.Enqueue:
    """The launch that uses the values at each position, with that position's number.

    A thread computes several before it uses any. Past the end it computes its first again, since
    what another thread has read may have changed.
    """
    writer, size, count = GridWriter(), out.multiply(*formula.shape), in_flight(formula)
    axes = [axis for axis in order if axis in moving_axes(formula.shape)]

    def thread(first: Value) -> None:
        places = writer.strided(out, first, THREADS, count, axes, formula.shape)
        found = [writer.values(formula, at) for _, at in places]
        for k, ((holds, _), values) in enumerate(zip(places, found, strict=True)):
            writer.when(
                holds, functools.partial(use, writer, writer.add(first, THREADS * k), values)
            )

    def tile(number: Value) -> None:
        first = writer.add(writer.multiply(number, THREADS * count), writer.thread)
        writer.when(writer.less(first, size), lambda: thread(first))

    writer.tiles(tiles := out.divide_up(size, THREADS * count), tile)
    return writer.enqueued(out, tiles, work_of(out, formula))


def lower_map(out: Builder, made: ir.Map) -> None:
    arrays, formula, rank = made.results, made.formula, len(made.formula.shape)

    def write(writer: GridWriter, _: Value, values: State) -> None:
        for array, parts in zip(arrays, ir.grouped(arrays, values[rank:]), strict=True):
            writer.write(array, values[:rank], parts)

    allocate(out, arrays)
    placed = replace(formula, values=(*formula.indices, *formula.values))
    out.emit(
        replace(_each(out, placed, arrays[0].order, write), is_thin=not moving_axes(formula.shape))
    )


def lower_assign(out: Builder, assign: ir.Assign) -> None:
    array, formula, (place, parts) = assign.array, assign.formula, split_values(assign)
    mask, order = mask_of(assign) or TRUE, Accesses(formula, out.forms).order(array, place)

    def write(writer: GridWriter, _: Value, values: State) -> None:
        holds, *rest = values
        writer.when(holds, lambda: writer.write(array, rest[: len(place)], rest[len(place) :]))

    launch = _each(out, replace(formula, values=(mask, *place, *parts)), order, write)
    if all(read.array is not array for read in ir.reads(formula)):
        launch = replace(launch, replaced=out.multiply(*formula.shape, array.dtype.itemsize))
    rank = len(moving_axes(formula.shape))
    out.emit(replace(launch, is_thin=not rank or rank == 1 < len(moving_axes(array.shape))))


def atomic_of(scatter: ir.Scatter) -> kernel.Update | None:
    """The atomic update that is a scatter's function, if the order of the updates cannot matter."""
    match scatter.combine and scatter.combine.body.statements:
        case [Apply(result, ops.ADD, args)] if result.type.is_integer and result.type.bits >= 32:
            return "add" if scatter.combine and {*args} == {*scatter.combine.params} else None
    return None


def lower_scatter(out: Builder, scatter: ir.Scatter) -> None:
    """Launch a scatter. Of the positions that write one element, the last is elected to."""
    array, formula, rank = scatter.array, scatter.formula, len(scatter.array.shape)
    order = range(len(formula.shape))

    def update(writer: GridWriter, _: Value, values: State) -> None:
        writer.atomic("add", *writer.address(array, values[:rank]), values[rank:])

    if scatter.combine:
        return out.emit(_each(out, formula, order, update))
    allocate(out, [last := out.array(I64.dtype, array.shape, array.order)])
    places = pruned(replace(formula, values=formula.values[:rank]))

    def elect(writer: GridWriter, flat: Value, at: State) -> None:
        writer.atomic("max", *writer.address(last, at), [flat])

    def write(writer: GridWriter, flat: Value, values: State) -> None:
        is_last = writer.equal(writer.read(last, values[:rank])[0], flat)
        writer.when(is_last, lambda: writer.write(array, values[:rank], values[rank:]))

    out.emit(_each(out, places, order, lambda writer, _, at: writer.write(last, at, [ZERO])))
    out.emit(_each(out, places, order, elect))
    out.emit(_each(out, formula, order, write))


def axes_of_lines(scan: ir.Scan) -> list[int]:
    """The axes of a scan's separate lines."""
    return [k for k in scan.result.order if k != scan.axis and k in moving_axes(scan.formula.shape)]


def lower_scan(out: Builder, scan: ir.Scan) -> None:
    """Launch a scan, with a thread to each line."""
    writer, formula, axes = GridWriter(), scan.formula, axes_of_lines(scan)
    length = formula.shape[scan.axis]
    lines = out.select(out.less(0, length), out.multiply(*(formula.shape[k] for k in axes)), 0)

    def element(at: Position, before: State) -> State:
        values = writer.values(formula, at)
        total = inline(writer, scan.combine, [*before, *values]) if before else values
        writer.write(scan.result, [at.get(k, ZERO) for k in range(len(formula.shape))], total)
        return total

    def line(number: Value) -> None:
        at = writer.unravel(number, axes, formula.shape)
        writer.count(ONE, length, 1, element(at, ()), lambda i, x: element(at | {scan.axis: i}, x))

    def tile(number: Value) -> None:
        own = writer.add(writer.multiply(number, THREADS), writer.thread)
        writer.when(writer.less(own, lines), lambda: line(own))

    allocate(out, [scan.result])
    writer.tiles(tiles := out.divide_up(lines, THREADS), tile)
    out.emit(writer.enqueued(out, tiles, work_of(out, formula)))


def lower_nonzero(out: Builder, nonzero: ir.Nonzero) -> None:
    """Launch a search: each block counts in its own part, and then writes after those before it."""
    formula, rows, size = nonzero.formula, nonzero.result, out.multiply(*nonzero.formula.shape)
    rounds = out.divide_up(size, THREADS * _RUN * _MOST_SEARCHERS)
    blocks = out.divide_up(size, out.multiply(out.maximum(rounds, 1), THREADS * _RUN))
    allocate(out, [rows, counts := out.array(I64.dtype, [blocks], [0])])
    rank = range(len(formula.shape))

    def search(writer: GridWriter, block: Value, number: Value) -> list[tuple[Value, Position]]:
        """Whether the formula holds, as a count, at each of a thread's positions in one round."""
        tile = writer.add(writer.multiply(block, rounds), number)
        first = writer.multiply(writer.add(writer.multiply(tile, THREADS), writer.thread), _RUN)
        return [
            (
                writer.apply(
                    ops.CAST, writer.apply(ops.AND, *writer.values(formula, at), holds), type=I64
                ),
                at,
            )
            for holds, at in writer.strided(out, first, 1, _RUN, rank, formula.shape)
        ]

    def count(block: Value) -> None:
        def add(number: Value, total: State) -> State:
            return [
                functools.reduce(
                    counter.add, (x for x, _ in search(counter, block, number)), *total
                )
            ]

        _, total = _running_total(counter, *counter.count(ZERO, rounds, 1, [ZERO], add)[1])
        counter.when(
            counter.equal(counter.thread, 0), lambda: counter.write(counts, [block], [total])
        )

    def write(block: Value) -> None:
        def add(other: Value, total: State) -> State:
            return [writer.add(total[0], *writer.read(counts, [other]))]

        def write_row(row: Value, at: Position) -> None:
            for axis in rank:
                writer.write(rows, [row, integer(axis)], [at[axis]])

        def one_round(number: Value, start: State) -> State:
            found = search(writer, block, number)
            before, total = _running_total(
                writer, functools.reduce(writer.add, (x for x, _ in found))
            )
            row = writer.add(start[0], before)
            for holds, at in found:
                # Another thread may have changed the mask since the host's count.
                is_due = writer.apply(
                    ops.AND, writer.equal(holds, 1), writer.less(row, rows.shape[0])
                )
                writer.when(is_due, functools.partial(write_row, row, at))
                row = writer.add(row, holds)
            return [writer.add(start[0], total)]

        _, start = _running_total(
            writer, *writer.count(writer.thread, block, THREADS, [ZERO], add)[1]
        )
        writer.count(ZERO, rounds, 1, [start], one_round)

    (counter := GridWriter()).tiles(blocks, count)
    (writer := GridWriter()).tiles(blocks, write)
    out.statements += [
        each.enqueued(out, blocks, work_of(out, formula)) for each in (counter, writer)
    ]


def _running_total(writer: GridWriter, own: Value) -> tuple[Value, Value]:
    """The sum of a count over a block's earlier threads, and over all of them."""
    shared, thread, total = writer.shared(I64, 0), writer.thread, own
    for distance in (1 << k for k in range(THREADS.bit_length() - 1)):
        writer.store(shared, thread, [total])
        writer.barrier()
        is_first = writer.less(thread, integer(distance))
        (other,) = writer.load(
            shared, writer.apply(ops.SELECT, is_first, thread, writer.subtract(thread, distance))
        )
        total = writer.add(total, writer.apply(ops.SELECT, is_first, ZERO, other))
        writer.barrier()
    writer.store(shared, thread, [total])
    writer.barrier()
    (whole,) = writer.load(shared, integer(THREADS - 1))
    writer.barrier()
    return writer.subtract(total, own), whole
