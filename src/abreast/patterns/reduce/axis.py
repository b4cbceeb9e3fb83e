"""Reducing along the middle axis of elements that have the shape (outer, length, inner).

A launch cuts that axis into pieces, and reduces each to one element. The host repeats it on the
result until one piece is left, and that launch applies `initial` too. A *line* is one piece at one
outer index, so a launch's outputs have the shape (lines, inner).

The order depends on the shape alone, so each has a form for a CPU and one for a GPU. Long rows are
the tree of `reduction`. Middling ones go by lanes, if the function commutes. Short rows, and the
pieces of any other axis, are taken in order. A pattern's `results` are its outputs, after an
`ExtremeFlag`.
"""

from typing import NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import (
    Generic,
    assume,
    barrier,
    block_index,
    shared_array,
    thread_index,
)
from abreast.patterns.blocks import get, put, reduce_lanes, stage
from abreast.patterns.elements import Source, produce, produce_at, produce_in_row
from abreast.patterns.reduce.overflow import is_extreme, set_flag
from abreast.patterns.reduce.whole import partial_branch, reduce_share, whole_branch
from abreast.patterns.tiling import Tiling

SHORT_ROW = 32
"""The length below which a row is taken in order: a tree would cost a CPU more than it saves."""


class Cut(NamedTuple):
    """How a launch cuts the middle axis into pieces, and deals them out."""

    length: int
    inner: int
    piece: int
    """The length of every piece but the last."""
    pieces: int
    tasks: int
    """How many steps all the blocks take together."""
    steps: int
    """How many steps one block takes."""


def reduce_rows(
    unit: int,
    tiling: Tiling,
    cut: Cut,
    source: Source,
    combine: Generic,
    initial: Generic,
    *results: Generic,
) -> None:
    """Reduce a long last axis: the whole block takes a line, in the tree of a whole reduction.

    Lines start at multiples of `unit`. A GPU's compiler must see that, to widen the loads.
    """

    def produced(position: int) -> Generic:
        return produce(source, position, 1)[0]

    def reduce_line(start: int, length: int) -> Generic:
        def branch(offset: int) -> Generic:
            if offset + tiling.run <= length:
                return whole_branch(produce(source, start + offset, tiling.run), combine)
            if tiling.run == 1 or offset >= length:
                return initial
            return partial_branch(produced, combine, start + offset, start + length, tiling.run)

        return reduce_share(tiling, length, branch, combine, [out.dtype for out in results[-1]])

    for line in own_tasks(cut):
        start, length = extent(cut, line)
        total = reduce_line(start & -unit, length)
        if thread_index() == 0:
            _store(results, line, combine(initial, total) if cut.pieces == 1 else total)
        barrier()


def reduce_rows_by_lanes(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, initial: Generic, *results: Generic
) -> None:
    """Reduce rows of a few vectors by a commutative function: each lane keeps its own total."""
    lanes, lane = tiling.threads, thread_index()
    for line in own_tasks(cut):
        (total,) = _lane_totals(lanes, [lane], cut, line, source, combine)
        total = combine(initial, reduce_lanes(lanes, total, combine))
        if lane == 0:
            _store(results, line, total)


def reduce_rows_by_teams(
    lanes: int,
    tiling: Tiling,
    cut: Cut,
    source: Source,
    combine: Generic,
    initial: Generic,
    *results: Generic,
) -> None:
    """`reduce_rows_by_lanes` on a GPU: a few threads take a row, and each stands for some lanes."""
    assume(cut.length > 0)
    thread, team, lines = thread_index(), lanes // tiling.run, source.size // cut.length
    rows = tiling.threads // team
    first = block_index() * rows
    # The spare column makes the rows start in different banks of shared memory.
    table = [shared_array((rows, team + 1), output.dtype) for output in results[-1]]
    row, member = thread // team, thread % team
    if first + row < lines:
        own = [member + k * team for k in range(tiling.run)]
        totals = _lane_totals(lanes, own, cut, first + row, source, combine)
        put(table, (row, member), _by_halves(totals, combine))
    barrier()
    if (thread < rows) & (first + thread < lines):
        total = _by_halves([get(table, (thread, k)) for k in range(team)], combine)
        _store(results, first + thread, combine(initial, total))


def _lane_totals(
    lanes: int, own: Generic, cut: Cut, line: int, source: Source, combine: Generic
) -> Generic:
    """The totals of some of a row's lanes. Its last vector overlaps the one before, to be whole."""
    totals = [produce_in_row(source, line, cut.length, lane) for lane in own]
    for first in range(lanes, cut.length, lanes):
        overlap = max(first + lanes - cut.length, 0)
        terms = [produce_in_row(source, line, cut.length, first - overlap + lane) for lane in own]
        totals = [
            combine(total, term) if np.int32(lane) >= np.int32(overlap) else total
            for lane, total, term in zip(own, totals, terms, strict=True)
        ]
    return totals


def _by_halves(values: Generic, combine: Generic) -> Generic:
    """The total of a power of two of values, in the order of `reduce_lanes`."""
    for level in tuple(range(len(values).bit_length() - 2, -1, -1)):
        values = [combine(values[k], values[k + (1 << level)]) for k in range(1 << level)]
    return values[0]


def reduce_branches(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, initial: Generic, *results: Generic
) -> None:
    """Reduce rows that would leave a GPU's block mostly idle: a thread takes a tree's branch."""

    def produced(position: int) -> Generic:
        return produce(source, position, 1)[0]

    assume(cut.length > 0)
    line = block_index() * tiling.threads + thread_index()
    if line < source.size // cut.length * cut.pieces:
        start, length = extent(cut, line)
        total = partial_branch(produced, combine, start, start + length, tiling.run)
        _store(results, line, combine(initial, total) if cut.pieces == 1 else total)


def reduce_short_rows(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, initial: Generic, *results: Generic
) -> None:
    """Reduce short rows, a thread to each. The source's last index, if any, runs along them."""

    def reduce_line(line: int, row: Generic) -> None:
        def element(k: int) -> Generic:
            return produce_at(source, line * cut.length + k, (*row, k))

        total = initial
        for k in range(cut.length):
            total = combine(total, element(k))
        _store(results, line, total)

    assume(cut.length > 0)
    for task in own_tasks(cut):
        line = task * tiling.threads + thread_index()
        if line < source.size // cut.length:
            if source.has_rows:
                source.locate(
                    lambda row, line=line: reduce_line(line, row), line, source.shape[:-1]
                )
            else:
                reduce_line(line, ())


def by_columns(tiling: Tiling, cut: Cut, source: Source, visit: Generic, *rest: Generic) -> None:
    """Visit many inner indices: the threads share a line, so a vector's accesses are contiguous.

    The last vector of a line overlaps the one before, so as to be whole.
    """
    groups = (cut.inner - 1) // tiling.threads + 1
    assume(groups > 0)
    for task in own_tasks(cut):
        line, first = task // groups, task % groups * tiling.threads
        column = max(min(first, cut.inner - tiling.threads), 0) + thread_index()
        if column < cut.inner:
            visit(cut, line, column, source, *rest)


def by_short_rows(tiling: Tiling, cut: Cut, source: Source, visit: Generic, *rest: Generic) -> None:
    """Visit short rows on a CPU: elements are produced in vectors, and combined one by one."""
    staged = [shared_array(tiling.threads * SHORT_ROW, output.dtype) for output in rest[-1]]
    assume(cut.length > 0)
    lines, rows = source.size // cut.length, Cut(cut.length, 1, cut.length, 1, 0, 0)
    for task in own_tasks(cut):
        first, last = task * tiling.threads, min((task + 1) * tiling.threads, lines)
        start, stop = first * cut.length, last * cut.length
        for base in range(start, stop, tiling.threads):
            stage(source, base, stop, [column[base - start :] for column in staged])

        def element(position: int, items: Generic, start: int = start) -> Generic:
            return get(staged, position - start)

        for line in range(first, last):
            visit(rows, line, 0, Source(source.size, (), element), *rest)


def scattered(tiling: Tiling, cut: Cut, source: Source, visit: Generic, *rest: Generic) -> None:
    """Visit columns on a GPU: each thread takes the next, whichever line that is in."""
    assume(cut.inner > 0)
    assume(cut.length > 0)
    count = source.size // cut.length * cut.pieces
    for task in own_tasks(cut):
        output = task * tiling.threads + thread_index()
        if output < count:
            line = output if cut.inner == 1 else output // cut.inner
            visit(cut, line, output - line * cut.inner, source, *rest)


def _store(results: Generic, index: int, total: Generic) -> None:
    flag, outputs = results
    put(outputs, index, total)
    set_flag(flag, is_extreme(flag.hazard, total))


def own_tasks(cut: Cut) -> range:
    first = block_index() * cut.steps
    return range(first, min(first + cut.steps, cut.tasks))


def extent(cut: Cut, line: int) -> tuple[int, int]:
    """Where a line starts, counting along the outer and the middle axis, and how long it is."""
    assume(cut.pieces > 0)
    outer = line if cut.pieces == 1 else line // cut.pieces
    offset = (line - outer * cut.pieces) * cut.piece
    return outer * cut.length + offset, min(cut.piece, cut.length - offset)


def reduce_column(
    cut: Cut,
    line: int,
    column: int,
    source: Source,
    combine: Generic,
    initial: Generic,
    *results: Generic,
) -> None:
    start, length = extent(cut, line)
    total = produce_in_row(source, start, cut.inner, column)
    if initial and cut.pieces == 1:
        total = combine(initial, total)
    for k in range(1, min(cut.piece, cut.length)):
        if k < length:
            total = combine(total, produce_in_row(source, start + k, cut.inner, column))
    _store(results, line * cut.inner + column, total)
