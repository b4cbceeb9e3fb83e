"""Folds and reductions on a device, in the very order in which the CPU takes their terms.

That order (see `transforms.reductions`) is a set of *chains*: each *line* of a result, or each
piece of a fold, has a chain for each of its lanes. A chain is added up by one thread. Where there
are too few to fill a device, each has *helpers*, which compute its next terms into shared memory.
If nothing is rounded, each helper adds up a whole part of the chain instead, which gives the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, TRUE, ZERO, Const, Value
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import Builder, integer
from abreast.transforms.columns import result_indices
from abreast.transforms.devices.grids import THREADS, GridWriter
from abreast.transforms.devices.nests import allocate, in_flight, work_of
from abreast.transforms.formulas import rounds
from abreast.transforms.kernels import Position, State
from abreast.transforms.launching import Launcher, Target
from abreast.transforms.reductions import MAX_PIECES, lanes_of, wanted_pieces

_ENOUGH_THREADS = 2**17
_NEIGHBOURS = 16
"""The chains that a block should have at least, so that its reads are of whole cache lines."""
_MOST_SHARED_BYTES = 2**14
_WIDEST_VECTOR = 64


class Order(NamedTuple):
    """How the terms of a reduction are put in chains."""

    kept: Sequence[int]
    combined: Sequence[int]
    """The axes that are combined, from the outermost. Lanes take turns along the last."""
    lanes: int
    extents: Sequence[Value]
    """The formula's, but with one long row for rows that follow each other in a fold."""
    pieces: Value = ONE
    grains: Sequence[Value] = ()
    """How much of each axis one piece has, if there are pieces."""


def order_of(out: Builder, reduce: ir.Reduce) -> Order:
    formula, monoids = reduce.formula, [reduce.monoid]
    launcher = Launcher(out, formula, Target(0, 0), [])
    axes = launcher.moving(reduce.order)
    kept, combined = ([x for x in axes if (x in reduce.axes) == which] for which in (False, True))
    lanes = 1 if kept and axes[-1] in kept else lanes_of(launcher, monoids, combined)
    if not reduce.is_a_fold:
        return Order(kept, combined, lanes, formula.shape)
    launcher.flatten(axes, (), formula.values)
    extents = launcher.extents
    long = [k for k in axes if not (isinstance(n := extents[k], Const) and n.value <= lanes)]
    if lanes == 1 or not long:
        return Order(kept, combined, lanes, extents)
    return Order(
        kept, combined, lanes, extents, *_pieces(out, extents, long, wanted_pieces(out, formula))
    )


def _pieces(
    out: Builder, extents: Sequence[Value], axes: Sequence[int], wanted: Value
) -> tuple[Value, list[Value]]:
    """The pieces and their grains, by the rule with which the runtime divides a CPU's launch."""
    split, extent = integer(axes[0]), extents[axes[0]]
    for axis in axes[1:]:
        is_better = out.less(extent, out.minimum(extents[axis], out.multiply(wanted, 4)))
        split, extent = (
            out.select(is_better, axis, split),
            out.select(is_better, extents[axis], extent),
        )
    grain = out.maximum(out.divide_up(extent, wanted), 1)
    is_in_vectors = out.all([out.equal(split, axes[-1]), out.less(_WIDEST_VECTOR, grain)])
    grain = out.select(
        is_in_vectors, out.multiply(out.divide_up(grain, _WIDEST_VECTOR), _WIDEST_VECTOR), grain
    )
    grains = [
        out.select(out.equal(split, k), grain, n) if k in axes else n for k, n in enumerate(extents)
    ]
    return out.maximum(out.divide_up(extent, grain), 1), grains


Terms = Callable[[Value, int], list[State]]
"""Gives a chain's terms at so many steps from a first. Past its end they are neutral."""


class _Chains(NamedTuple):
    """What one launch adds up."""

    monoid: ir.Monoid
    lines: Value
    lanes: int
    steps: Value
    """The length of each chain."""
    in_flight: int
    terms: Callable[[GridWriter, Value, Value], Terms]
    """What gives the terms of a line and a lane."""
    store: Callable[[GridWriter, Value, State], None]


def lower_reduce(out: Builder, reduce: ir.Reduce) -> None:
    formula, monoid, order = reduce.formula, reduce.monoid, order_of(out, reduce)
    spans, combined = [*(order.grains or order.extents)], order.combined
    for axis in combined[-1:]:
        spans[axis] = out.divide_up(spans[axis], order.lanes)

    def terms(writer: GridWriter, line: Value, lane: Value) -> Terms:
        start = writer.unravel(line, order.kept, order.extents) | dict.fromkeys(combined, ZERO)
        for axis in combined if order.grains else ():
            is_split = writer.less(order.grains[axis], order.extents[axis])
            start[axis] = writer.apply(
                ops.SELECT, is_split, writer.multiply(line, order.grains[axis]), ZERO
            )

        def term(is_a_step: Value, step: Position) -> State:
            at, holds = dict(step), [is_a_step]
            for axis in combined:
                if axis == combined[-1]:
                    at[axis] = writer.add(writer.multiply(at[axis], order.lanes), lane)
                if order.grains:
                    holds.append(writer.less(at[axis], order.grains[axis]))
                at[axis] = writer.add(at[axis], start[axis])
                if order.grains or (order.lanes > 1 and axis == combined[-1]):
                    holds.append(writer.less(at[axis], order.extents[axis]))
                    at[axis] = writer.minimum(at[axis], writer.subtract(order.extents[axis], 1))
            is_inside = functools.reduce(functools.partial(writer.apply, ops.AND), holds)
            return _or_neutral(writer, is_inside, writer.values(formula, start | at), monoid)

        return lambda first, count: [
            term(*x) for x in writer.strided(out, first, 1, count, combined, spans)
        ]

    def store(writer: GridWriter, line: Value, totals: State) -> None:
        at: Position = writer.unravel(line, order.kept, order.extents)
        for array, parts in zip(reduce.results, ir.grouped(reduce.results, totals), strict=True):
            writer.write(array, result_indices(reduce, at), parts)

    allocate(out, reduce.results)
    steps, work = out.multiply(*(spans[axis] for axis in combined)), work_of(out, formula)
    steps = out.select(out.less(0, out.multiply(*formula.shape)), steps, 0)
    lines = out.multiply(order.pieces, *(order.extents[axis] for axis in order.kept))
    chains = _Chains(monoid, lines, order.lanes, steps, in_flight(formula), terms, store)
    if not order.grains:
        return _launch(out, chains, work)
    allocate(out, totals := [out.array(x.type.dtype, [lines], [0]) for x in monoid.neutral])

    kept = out.minimum(lines, MAX_PIECES)

    def keep(writer: GridWriter, piece: Value, parts: State) -> None:
        for array, part in zip(totals, parts, strict=True):
            writer.write(array, [piece], [part])

    def places(writer: GridWriter, *_: Value) -> Terms:
        """Past the last of the CPU's places for totals, a piece is added to an earlier one."""

        def read(piece: Value) -> State:
            return [part for array in totals for part in writer.read(array, [piece])]

        def add(piece: Value, total: State) -> State:
            return inline(writer, monoid.combine, [*total, *read(piece)])

        def term(holds: Value, at: Position) -> State:
            total = writer.count(
                writer.add(at[0], MAX_PIECES), lines, MAX_PIECES, read(at[0]), add
            )[1]
            return _or_neutral(writer, holds, total, monoid)

        return lambda first, count: [
            term(*x) for x in writer.strided(out, first, 1, count, [0], [kept])
        ]

    _launch(out, chains._replace(store=keep), work)
    _launch(out, _Chains(monoid, ONE, 1, kept, 1, places, store), lines)


def _or_neutral(writer: GridWriter, holds: Value, values: State, monoid: ir.Monoid) -> State:
    return [
        writer.apply(ops.SELECT, holds, *pair) for pair in zip(values, monoid.neutral, strict=True)
    ]


def _helpers(out: Builder, chains: Value, steps: Value) -> Value:
    """The logarithm of how many threads each chain has."""

    def is_due(helpers: int) -> Value:
        is_narrow = (
            out.at_most(chains, THREADS // helpers) if helpers * _NEIGHBOURS > THREADS else TRUE
        )
        has_room = out.at_most(chains, _ENOUGH_THREADS // helpers)
        return out.all([has_room, is_narrow, out.less(helpers // 2, steps)])

    return out.add(*(out.select(is_due(2 << k), 1, 0) for k in range(THREADS.bit_length() - 1)))


def _launch(out: Builder, chains: _Chains, work: Value) -> None:
    monoid, lanes, steps, writer = chains.monoid, chains.lanes, chains.steps, GridWriter()
    is_exact = not rounds(monoid.combine)
    # A neutral term may change a product, so its chain must end at its very last step.
    run = 1 if monoid.in_order else chains.in_flight * (1 + (chains.in_flight > 1 and not is_exact))
    while run > 1 and THREADS * run * sum(x.type.size for x in monoid.neutral) > _MOST_SHARED_BYTES:
        run //= 2
    staged = 1 if is_exact else run
    shared = [writer.shared(x.type, i, THREADS * staged) for i, x in enumerate(monoid.neutral)]
    count, runs = out.multiply(chains.lines, lanes), out.divide_up(steps, run)
    shift = out.minimum(_helpers(out, count, runs), (THREADS // lanes).bit_length() - 1)
    helpers = out.apply(ops.SHIFT_LEFT, ONE, shift)
    width = out.apply(ops.SHIFT_RIGHT, integer(THREADS), shift)
    thread = writer.thread
    column = writer.apply(ops.AND, thread, out.subtract(width, 1))
    helper = writer.apply(ops.SHIFT_RIGHT, thread, out.subtract(THREADS.bit_length() - 1, shift))
    lane, is_adder = writer.apply(ops.AND, thread, integer(lanes - 1)), writer.equal(helper, 0)

    def put(place: Value, values: State) -> None:
        for buffer, value in zip(shared, values, strict=True):
            writer.store(buffer, place, [value])

    def plus(totals: State, place: Value) -> State:
        return inline(
            writer, monoid.combine, [*totals, *(writer.load(x, place)[0] for x in shared)]
        )

    def group(number: Value) -> None:
        chain = writer.add(writer.multiply(number, width), column)
        line = writer.apply(ops.SHIFT_RIGHT, chain, integer(lanes.bit_length() - 1))
        terms = chains.terms(writer, writer.minimum(line, writer.subtract(chains.lines, 1)), lane)

        def add_staged(values: Sequence[State], count: Value, totals: State) -> State:
            """Have each chain's adder add what so many of its helpers have."""

            def add_helper(other: Value, totals: State) -> State:
                first = writer.add(writer.multiply(other, width), column)
                return functools.reduce(
                    plus, (writer.add(first, THREADS * k) for k in range(staged)), totals
                )

            for k, each in enumerate(values):
                put(writer.add(thread, THREADS * k), each)
            writer.barrier()
            totals = writer.count(
                ZERO, writer.select(is_adder, count, ZERO), 1, totals, add_helper
            )[1]
            writer.barrier()
            return totals

        def one_round(first: Value, totals: State) -> State:
            found = terms(writer.multiply(writer.add(first, helper), run), run)
            return add_staged(found, writer.minimum(helpers, writer.subtract(runs, first)), totals)

        def add_run(own: Value, totals: State) -> State:
            for values in terms(
                writer.multiply(writer.add(writer.multiply(helper, part), own), run), run
            ):
                totals = inline(writer, monoid.combine, [*totals, *values])
            return totals

        if is_exact:
            part = out.divide_up(runs, helpers)
            totals = add_staged(
                [writer.count(ZERO, part, 1, monoid.neutral, add_run)[1]], helpers, monoid.neutral
            )
        else:
            totals = writer.stepping(ZERO, runs, helpers, monoid.neutral, one_round)
        for distance in (lanes >> k for k in range(1, lanes.bit_length())):
            put(thread, totals)
            writer.barrier()
            totals = plus(totals, writer.apply(ops.XOR, thread, integer(distance)))
            writer.barrier()
        is_first = writer.apply(ops.AND, is_adder, writer.equal(lane, 0))
        is_due = writer.apply(ops.AND, is_first, writer.less(chain, count))
        writer.when(is_due, lambda: chains.store(writer, line, totals))

    writer.tiles(groups := ONE if chains.lines == ONE else out.divide_up(count, width), group)
    out.emit(replace(writer.enqueued(out, groups, work), is_thin=chains.lines == ONE))
