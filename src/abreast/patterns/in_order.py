"""Reductions and scans that give each thread a *line* to take in order.

A line is the elements along the axis, for one place on the other axes. A user's function is traced
with Python's meaning, so its total may change type as it goes.
"""

from abreast.frontend.tracing.intrinsics import Generic, block_index, thread_index, transparent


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
