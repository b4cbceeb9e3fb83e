"""Reductions and scans that give each thread a *line* to take in order.

A line is the elements along the axis, for one place on the other axes. A user's function is traced
with Python's meaning, so its total may change type as it goes. The `*_total` functions add stored
terms in the order that a region takes on the CPU.
"""

from abreast.frontend.tracing.intrinsics import Generic, block_index, thread_index, transparent
from abreast.patterns.blocks import get


@transparent
def reduced(function: Generic, lines: Generic, initial: Generic, *place: int) -> Generic:
    line = lines(*place)
    total = function(initial, line[0])
    for item in line[1:]:
        total = function(total, item)
    return total


@transparent
def last_total(function: Generic, lines: Generic) -> Generic:
    """The last total of a scan. It can have each type that any of the totals has."""
    line = lines()
    total = line[0]
    for item in line[1:]:
        total = function(total, item)
    return total


@transparent
def scanned(function: Generic, lines: Generic, store: Generic, outer: int, inner: int) -> bool:
    line, put = lines(outer, inner), store(outer, inner)
    total = line[0]
    put(0, total)
    for position, item in enumerate(line[1:], 1):
        total = function(total, item)
        put(position, total)
    return True


def each_line(threads: int, steps: int, count: int, width: int, visit: Generic) -> None:
    first = (block_index() * threads + thread_index()) * steps
    for line in range(first, min(first + steps, count)):
        visit(line // width, line % width)


def column_total(
    lanes: int, combine: Generic, neutral: Generic, terms: Generic, sizes: Generic, column: int
) -> Generic:
    (rows, width), total = sizes, neutral
    for row in range(rows):
        total = combine(total, get(terms, row * width + column))
    return total


def lane_total(
    lanes: int, combine: Generic, neutral: Generic, terms: Generic, sizes: Generic, *at: int
) -> Generic:
    """The total of one lane's terms in one piece of each of a line's rows."""
    (rows, length, grain), (line, piece, lane), total = sizes, at, neutral
    for row in range(line * rows, (line + 1) * rows):
        for column in range(piece * grain + lane, min((piece + 1) * grain, length), lanes):
            total = combine(total, get(terms, row * length + column))
    return total


def row_total(
    lanes: int, combine: Generic, neutral: Generic, totals: Generic, sizes: Generic, line: int
) -> Generic:
    """The total of a line: each piece's lanes by halves, and then the pieces in order."""
    (pieces, used), total = sizes, neutral

    def of_lanes(start: int, first: int, step: int) -> Generic:
        if step == lanes:
            return get(totals, start + first) if first < used else neutral
        return combine(of_lanes(start, first, 2 * step), of_lanes(start, first + step, 2 * step))

    for piece in range(line * pieces, (line + 1) * pieces):
        total = combine(total, of_lanes(piece * used, 0, 1))
    return total
