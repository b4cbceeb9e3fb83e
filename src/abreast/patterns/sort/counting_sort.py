"""The two halves of a counting sort, for a CPU's block.

Digits are found a vector at a time, and then used one by one, since neighbours may share a counter.
"""

from typing import NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, shared_array, thread_index
from abreast.patterns.blocks import get, put
from abreast.patterns.tiling import Tiling

_UNROLLED = 8


class Segment(NamedTuple):
    """The items from `start` to `stop`, each of which has the counter `row(digit(item))`."""

    items: Generic
    start: int
    stop: int
    digit: Generic
    row: Generic
    """The counter for a digit. A table belongs here: scalar code reads it faster than a gather."""


def tally(tiling: Tiling, segment: Segment, counts: Generic) -> None:
    """Add each item to its counter."""

    def count(position: int, row: Generic) -> None:
        counts[row] += 1

    _in_turn(tiling, segment, count)


def scatter(tiling: Tiling, segment: Segment, cursors: Generic, outputs: Generic) -> None:
    """Move each item to where its counter points, and move that on."""

    def move(position: int, row: Generic) -> None:
        target = cursors[row]
        cursors[row] = target + 1
        put(outputs, target, get(segment.items, position))

    _in_turn(tiling, segment, move)


def _in_turn(tiling: Tiling, segment: Segment, visit: Generic) -> None:
    digits = shared_array(tiling.step, np.uint32)
    for base in range(segment.start, segment.stop, tiling.step):
        length = min(segment.stop - base, tiling.step)
        for first in range(0, length, tiling.threads):
            own = first + thread_index()
            if own < length:
                digits[own] = segment.digit(get(segment.items, base + own))
        whole = length - length % _UNROLLED
        for first in range(0, whole, _UNROLLED):
            for k in tuple(range(_UNROLLED)):
                visit(base + first + k, segment.row(digits[first + k]))
        for k in range(whole, length):
            visit(base + k, segment.row(digits[k]))
