"""Scanning along an axis that is short or not the last, where a thread takes a piece in order.

The totals of the pieces are cut into groups of the same length, and so on, in *levels*. At
each level, a group's running totals are taken in order. An element's is then combined with one from
each level, the lowest first, which keeps a sum of floats flat over zeros, as in `scan`.
"""

from typing import NamedTuple

from abreast.frontend.tracing.intrinsics import Generic
from abreast.patterns.blocks import get, put
from abreast.patterns.elements import Source, produce_in_row
from abreast.patterns.reduce.axis import Cut, extent
from abreast.patterns.reduce.overflow import ExtremeFlag, is_extreme, set_flag


class Carries(NamedTuple):
    """What lies before the pieces. A thread keeps a total from each level in its registers."""

    bits: int
    """The base-2 logarithm of the number of members in a piece or a group."""
    levels: Generic
    """The running totals within each level's groups, in the shape (outer, members, inner)."""


def scan_column(
    cut: Cut,
    line: int,
    column: int,
    source: Source,
    combine: Generic,
    carries: Carries,
    flag: ExtremeFlag,
    outputs: Generic,
) -> None:
    start, length = extent(cut, line)
    first = start * cut.inner + column
    total = produce_in_row(source, start, cut.inner, column)
    offsets = _offsets(cut, line, column, carries, total)

    def finish(k: int, total: Generic) -> bool:
        for is_there, offset in offsets:
            if is_there:
                total = combine(offset, total)
        put(outputs, first + k * cut.inner, total)
        return is_extreme(flag.hazard, total)

    extreme = finish(0, total)
    for k in range(1, min(cut.piece, cut.length)):
        if k < length:
            total = combine(total, produce_in_row(source, start + k, cut.inner, column))
            extreme |= finish(k, total)
    set_flag(flag, extreme)


def _offsets(cut: Cut, line: int, column: int, carries: Carries, filler: Generic) -> Generic:
    """For each level, whether a piece's group has members before it, and their total."""
    outer = line if cut.pieces == 1 else line // cut.pieces
    member, last = line - outer * cut.pieces, cut.pieces - 1
    offsets: Generic = ()
    for totals in carries.levels:
        is_there = member & cut.piece - 1 != 0
        index = (outer * (last + 1) + member - 1) * cut.inner + column
        offsets = (*offsets, (is_there, get(totals, index) if is_there else filler))
        member, last = member >> carries.bits, last >> carries.bits
    return offsets
