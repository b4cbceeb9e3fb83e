"""A CPU's sort by one word: split the items into parts that fit a cache, and sort each part there.

The split is one pass of the radix sort, whose digit is the number of the item's part. So the items
cross the memory bus for one pass, and not for one a digit. The lines along an axis are parts
as they stand.
"""

from typing import NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, block_index, shared_array, thread_index
from abreast.patterns.blocks import clear, get, put
from abreast.patterns.sort.counting_sort import Segment, scatter, tally
from abreast.patterns.sort.ordering import Order, shifted, words_of
from abreast.patterns.tiling import Tiling

_NARROWEST_DIGIT, _WIDEST_DIGIT = 6, 12
_MOST_RANKED = 64


class Split(NamedTuple):
    """A cut of the words from `low` to `high` into equal bins. Others go with the nearest."""

    low: Generic
    high: Generic
    shift: int
    parts: Generic
    """Each bin's part. It never falls from one bin to the next."""


def bin_of(words: Generic, split: Split, bits: int) -> Generic:
    return shifted(min(max(words[0], split.low), split.high) - split.low, split.shift)


def part_of(split: Split, bin: Generic) -> Generic:
    return split.parts[bin]


def sample_words(order: Order, key: Generic, stride: int, items: Generic, sample: Generic) -> None:
    """Sample an item of each stride, a block to each, at offsets that follow no period."""
    offset = block_index() * 2654435761 % stride
    (sample[block_index()],) = words_of(order, key, get(items, block_index() * stride + offset))


def sort_parts(
    tiling: Tiling,
    order: Order,
    key: Generic,
    firsts: Generic,
    starts: Generic,
    room: int,
    items: Generic,
    spare: Generic,
) -> None:
    """Sort in place the parts from a block's entry in `firsts` on, with `room` of `spare`."""

    def word(item: Generic) -> Generic:
        return words_of(order, key, item)[0]

    own = [column[block_index() * room :] for column in spare]
    for part in range(firsts[block_index()], firsts[block_index() + 1]):
        start, stop = int(starts[part]), int(starts[part + 1])
        if stop - start > 1:
            _sort(tiling, word, stop - start, [column[start:] for column in items], own)


def sort_lines(
    tiling: Tiling,
    order: Order,
    key: Generic,
    share: int,
    lines: int,
    length: int,
    stride: int,
    items: Generic,
    outputs: Generic,
    spare: Generic,
) -> None:
    """Sort a block's `share` of lines, with items `stride` apart, into rows of `outputs`."""

    def word(item: Generic) -> Generic:
        return words_of(order, key, item)[0]

    own = [column[block_index() * length :] for column in spare]
    for line in range(block_index() * share, min((block_index() + 1) * share, lines)):
        first = line // stride * stride * length + line % stride
        row = [column[line * length :] for column in outputs]

        def item(position: int, first: int = first) -> Generic:
            return get(items, first + position * stride)

        if length <= _MOST_RANKED:
            _rank(tiling, word, length, item, row)
        else:
            for position in range(thread_index(), length, tiling.threads):
                put(row, position, item(position))
            _sort(tiling, word, length, row, own)


def _rank(tiling: Tiling, word: Generic, size: int, item: Generic, target: Generic) -> None:
    """Sort a few items by ranking: each lane takes one, and counts those that come before it."""
    words = shared_array(_MOST_RANKED, word(item(0)).dtype)
    for position in range(thread_index(), size, tiling.threads):
        words[position] = word(item(position))
    for first in range(0, size, tiling.threads):
        position = first + thread_index()
        if position < size:
            own, place, rank = words[position], np.int32(position), np.int32(0)
            for other in range(size):
                rank += (words[other] < own) | (words[other] == own) & (np.int32(other) < place)
            put(target, rank, item(position))


def _sort(tiling: Tiling, word: Generic, size: int, items: Generic, spare: Generic) -> None:
    """Sort a part by the digits of each word's distance from the least, of which there are few."""
    low, high = _extremes(tiling, word, size, items)
    width, widest = 0, _NARROWEST_DIGIT
    while widest < _WIDEST_DIGIT and size >> widest + 1:
        widest += 1
    while width < 8 * low.dtype.itemsize and (high - low) >> type(low)(width):
        width += 1
    passes = (width + widest - 1) // widest
    bits = (width + passes - 1) // max(passes, 1)
    cursors, mask = shared_array(1 << _WIDEST_DIGIT, np.uint32), np.uint32((1 << bits) - 1)

    def sort_by(shift: int, source: Generic, target: Generic) -> None:
        def digit(item: Generic) -> Generic:
            return shifted(word(item) - low, shift) & mask

        segment = Segment(source, 0, size, digit, lambda d: d)
        clear(tiling.threads, cursors, 1 << bits)
        tally(tiling, segment, cursors)
        before = np.uint32(0)
        for d in range(1 << bits):
            cursors[d], before = before, before + cursors[d]
        scatter(tiling, segment, cursors, target)

    for done in range(0, passes, 2):
        sort_by(done * bits, items, spare)
        if done + 1 < passes:
            sort_by((done + 1) * bits, spare, items)
        else:
            for position in range(thread_index(), size, tiling.threads):
                put(items, position, get(spare, position))


def _extremes(tiling: Tiling, word: Generic, size: int, items: Generic) -> Generic:
    low = high = word(get(items, 0))
    for position in range(thread_index(), size, tiling.threads):
        found = word(get(items, position))
        low, high = min(low, found), max(high, found)
    lanes = shared_array((2, tiling.threads), low.dtype)
    lanes[0, thread_index()], lanes[1, thread_index()] = low, high
    return min(lanes[0]), max(lanes[1])
