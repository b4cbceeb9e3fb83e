"""Reducing along the middle axis of elements that have the shape (outer, length, inner).

A launch cuts that axis into pieces, and reduces each to one element. The host repeats it on the
result until one piece is left, and that launch applies `initial` too. A *line* is one piece at one
outer index, so a launch's outputs have the shape (lines, inner).
"""

from typing import NamedTuple

import numpy as np

from abreast.capture.intrinsics import assume, barrier, block_index, shared_array, thread_index
from abreast.capture.prelude.generic import Generic
from abreast.library.blocks import get, put, stage
from abreast.library.elements import Source, produce, produce_at, produce_in_row
from abreast.library.lanes import reduce_lanes
from abreast.library.reduction import partial_branch, reduce_share, whole_branch
from abreast.library.tiling import Tiling

SHORT_ROW = 32
"""A tree over fewer elements costs a CPU more than it saves."""


class Cut(NamedTuple):
    length: int
    inner: int
    piece: int
    """The length of every piece but the last."""
    pieces: int
    tasks: int
    """How many steps all the blocks take together."""
    steps: int
    """How many of them one block takes."""


def reduce_rows(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, initial: Generic, outputs: Generic
) -> None:
    """For a long last axis: the whole block takes a line, in the tree of a whole reduction."""

    def produced(position: int) -> Generic:
        return produce(source, position, 1)[0]

    def reduce_line(start: int, length: int) -> Generic:
        def branch(offset: int) -> Generic:
            if offset + tiling.run <= length:
                return whole_branch(produce(source, start + offset, tiling.run), combine)
            if tiling.run == 1 or offset >= length:
                return initial
            return partial_branch(produced, combine, start + offset, start + length, tiling.run)

        return reduce_share(tiling, length, branch, combine, [out.dtype for out in outputs])

    for line in own_tasks(cut):
        total = reduce_line(*extent(cut, line))
        if thread_index() == 0:
            put(outputs, line, combine(initial, total) if cut.pieces == 1 else total)
        barrier()


def reduce_rows_by_lanes(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, initial: Generic, outputs: Generic
) -> None:
    """For a commutative function, and rows of a few vectors: each lane keeps a total of its own."""
    lanes, lane = tiling.threads, thread_index()
    for line in own_tasks(cut):
        total = produce_in_row(source, line, cut.length, lane)
        for first in range(lanes, cut.length, lanes):
            overlap = max(first + lanes - cut.length, 0)
            element = produce_in_row(source, line, cut.length, first - overlap + lane)
            if np.int32(lane) >= np.int32(overlap):
                total = combine(total, element)
        total = combine(initial, reduce_lanes(lanes, total, combine))
        if lane == 0:
            put(outputs, line, total)


def reduce_short_rows(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, initial: Generic, outputs: Generic
) -> None:
    """Each thread takes a row. The source has no indices, or else the last runs along the rows."""

    def reduce_line(line: int, row: Generic) -> None:
        def element(k: int) -> Generic:
            return produce_at(source, line * cut.length + k, (*row, k))

        total = initial
        for k in range(cut.length):
            total = combine(total, element(k))
        put(outputs, line, total)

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
    """For many inner indices: the threads share a line, so a vector's accesses are contiguous.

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
    """For a CPU: elements are produced a vector at a time, and combined one by one."""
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
    """For a GPU: each thread takes the next column, whichever line that is in."""
    assume(cut.inner > 0)
    assume(cut.length > 0)
    count = source.size // cut.length * cut.pieces
    for task in own_tasks(cut):
        output = task * tiling.threads + thread_index()
        if output < count:
            line = output if cut.inner == 1 else output // cut.inner
            visit(cut, line, output - line * cut.inner, source, *rest)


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
    outputs: Generic,
) -> None:
    start, length = extent(cut, line)
    total = produce_in_row(source, start, cut.inner, column)
    for k in range(1, min(cut.piece, cut.length)):
        if k < length:
            total = combine(total, produce_in_row(source, start + k, cut.inner, column))
    put(outputs, line * cut.inner + column, combine(initial, total) if cut.pieces == 1 else total)
