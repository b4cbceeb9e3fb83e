"""Totals of stored terms, a thread to each, in the order that a region takes on the CPU."""

from abreast.frontend.prelude.generic import Generic
from abreast.patterns.blocks import get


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
